//! The exports that are sums by stack or by address.

use super::content::Export;
use crate::formats::proc_profile::ProcProfile;
use crate::formats::{folded, gmon, pprof};
use crate::query::{Measure, Weights};
use crate::views::console::print_caveats;
use crate::views::flamegraph;
use anyhow::Result;
use std::io::Write;

pub fn write_folded(export: &Export, out: &mut dyn Write) -> Result<()> {
    Ok(folded::write(&export.tree(), out)?)
}

pub fn write_flamegraph(export: &Export, out: &mut dyn Write) -> Result<()> {
    export.query.require_stacks("a flame graph")?;
    Ok(flamegraph::write(&export.tree(), &export.title(), export.caveats, out)?)
}

pub fn write_pprof(export: &Export, out: &mut dyn Write) -> Result<()> {
    let weights = &Vec::from_iter(std::iter::once(export.weights).chain(export.other_weights()?));
    let Export { query, process, labels, caveats, .. } = *export;
    let content = pprof::Content { weights, process, labels: Some(labels), comments: caveats };
    Ok(pprof::stream(query, &content, out)?)
}

pub fn write_proc_profile(export: &Export, out: &mut dyn Write) -> Result<()> {
    Ok(ProcProfile::of_recording(export.query, export.weights)?.write(out)?)
}

pub fn write_gmon(export: &Export, out: &mut dyn Write) -> Result<()> {
    let (query, catalog) = (export.query, export.query.catalog);
    let weights = |measure| -> Result<Weights> {
        let all = query.weights(measure)?;
        Ok(match export.process {
            Some(process) => all.of_process(catalog, process),
            None => all,
        })
    };
    // Call counts go into the arcs, whatever the metric.
    let cpu = (export.weights.measure == Measure::Calls).then(|| weights(&Measure::Cpu)).transpose()?;
    let calls = if query.allows(&Measure::Calls).is_ok() { weights(&Measure::Calls)?.entries } else { Vec::new() };
    let (file, mut notes) = gmon::of_program(query, cpu.as_ref().unwrap_or(export.weights), &calls);
    if let Some(process) = export.process {
        notes.iter_mut().for_each(|note| *note = format!("pid {}: {note}", catalog[process].pid));
    }
    print_caveats(&notes);
    Ok(file.write(out)?)
}
