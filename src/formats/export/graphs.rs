//! The exports that are call graphs or timelines.

use super::content::Export;
use crate::formats::{Timeline, callgrind, firefox, perfetto};
use crate::query::{CallGraph, Limits, Query, Tracks};
use crate::views::{dot, events};
use anyhow::{Context, Result, bail, ensure};
use flate2::{Compression, write::GzEncoder};
use std::io::{self, BufWriter, Seek, Write};
use std::process::{Command, Stdio};

/// The most functions to draw. Graphviz takes minutes over more, and nobody can read the result.
const MAX_DOT_NODES: usize = 300;
const PICTURE_ENDINGS: [&str; 3] = ["svg", "png", "pdf"];

impl Export<'_> {
    /// The output's extension in lower case. It is empty with `--per-process`, where the output is a folder.
    fn ending(&self) -> String {
        let ending = self.output.extension().filter(|_| self.process.is_none());
        ending.unwrap_or_default().to_string_lossy().to_ascii_lowercase()
    }

    fn refuse_wakers(&self) -> Result<()> {
        ensure!(!self.wakers, "a call graph cannot hold wakers; drop --wakers, or use flamegraph, folded or pprof");
        Ok(())
    }
}

pub fn write_callgrind(export: &Export, out: &mut dyn Write) -> Result<()> {
    export.refuse_wakers()?;
    let weights = Vec::from_iter(std::iter::once(export.weights).chain(export.other_weights()?));
    let graph = CallGraph::new(export.query, &weights, export.process, true);
    let notes = [export.caveats, &overall_ratios(export)?].concat();
    Ok(callgrind::export::write(export.query, &graph, &export.title(), &notes, out)?)
}

/// The callgrind format can derive only sums of events, so ratios go into its description.
fn overall_ratios(export: &Export) -> Result<Vec<String>> {
    let Some(mut columns) = export.event_columns().cloned() else { return Ok(Vec::new()) };
    if let Some(process) = export.process {
        let (catalog, others) = (export.query.catalog, export.other_weights()?);
        for (measure, total) in columns.measures.iter().zip(&mut columns.totals) {
            let weights = others.iter().find(|weights| weights.measure == *measure).unwrap_or(export.weights);
            let own = weights.entries.iter().filter(|entry| catalog[entry.thread].process == process);
            *total = own.map(|entry| entry.amount).sum();
        }
    }
    Ok(events::overall_ratios(&columns))
}

pub fn write_dot(export: &Export, out: &mut dyn Write) -> Result<()> {
    export.refuse_wakers()?;
    let graph = CallGraph::new(export.query, &[export.weights], None, false);
    let limits = Limits { rows: MAX_DOT_NODES, min_percent: export.min_percent };
    let write = |out: &mut dyn Write| dot::write(export.query, &graph, limits, (&export.title(), export.caveats), out);
    if !PICTURE_ENDINGS.contains(&&*export.ending()) {
        return Ok(write(out)?);
    }
    let mut source = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR to a writable folder")?;
    write(&mut source)?;
    source.rewind()?;
    let drawn = match Command::new("dot").args(["-T", &export.ending()]).stdin(source).stderr(Stdio::inherit()).output()
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("a picture needs Graphviz's `dot`, which is not on the PATH; install it, or end the name in .dot")
        }
        drawn => drawn.context("cannot run Graphviz's `dot`")?,
    };
    ensure!(
        drawn.status.success(),
        "Graphviz's `dot` failed ({}); end the name in .dot to get its input",
        drawn.status
    );
    Ok(out.write_all(&drawn.stdout)?)
}

pub fn write_firefox(export: &Export, out: &mut dyn Write) -> Result<()> {
    write_timeline(export, firefox::write, out)
}

pub fn write_perfetto(export: &Export, out: &mut dyn Write) -> Result<()> {
    write_timeline(export, perfetto::write, out)
}

fn write_timeline(
    export: &Export,
    write: fn(&Query, &Timeline, &mut dyn Write) -> io::Result<()>,
    out: &mut dyn Write,
) -> Result<()> {
    let Export { query, process, labels, caveats: notes, .. } = *export;
    let has_times = query.catalog.runs.iter().all(|run| run.totals.is_none());
    ensure!(has_times, "a timeline needs times, and this file holds only totals; use flamegraph, dot or pprof");
    let tracks = match export.cache.tracks.get() {
        Some(tracks) => tracks,
        None => {
            let tracks = Tracks::new(query, &export.weights.measure)?;
            export.cache.tracks.get_or_init(|| tracks)
        }
    };
    let timeline = Timeline { tracks, process, labels, title: &export.title(), notes };
    if export.ending() != "gz" {
        return Ok(write(query, &timeline, out)?);
    }
    let mut packer = BufWriter::new(GzEncoder::new(out, Compression::fast()));
    write(query, &timeline, &mut packer)?;
    packer.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
    Ok(())
}
