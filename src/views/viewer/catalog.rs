//! The things that the page's rows refer to. `web/query/types.mjs` describes each field.

use super::columns::Kind::{Id, NearId};
use super::columns::{Numbering, Tables};
use crate::profile::{Catalog, FrameId, Process, Run, WaitReason};
use crate::query::{
    self, EventColumns, Label, Measure, Query, command_line, is_wrapper, process_label, program_name, subcommand,
};
use crate::views::text;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use std::path::Path;

/// Returns the catalog as JSON, and the page's node for each stack. The large lists go into `tables`.
pub fn describe(query: &Query, tables: &mut Tables) -> (Value, Vec<u32>) {
    let catalog = query.catalog;
    let (files, nodes) = add_stacks(query, tables);
    let functions = || query.functions.iter().map(|(_, function)| function);
    let facts = functions()
        .map(|function| [function.module.0, is_wrapper(&function.name).into(), function.first_line.unwrap_or(0)]);
    tables.add("functions", [("module", Id), ("isWrapper", Id), ("firstLine", Id)], facts);

    let (labels, short_labels) = (Label::Command.all(catalog), Label::Name.all(catalog));
    let processes = catalog.processes.iter().enumerate().map(|(id, process)| {
        json!({
            "run": process.run, "pid": process.pid, "parent": process.parent, "name": process.name,
            "program": program_name(process), "subcommand": subcommand(process), "command": process_label(process),
            "brief": brief(process), "label": labels[id], "shortLabel": short_labels[id], "end": process.end,
            "exit": process.exit.map(text::exit), "replaced": process.replaced, "placeholder": process.placeholder,
        })
    });
    let threads = catalog.threads.iter().zip(query::creators(catalog)).map(|(thread, creator)| {
        json!({
            "process": thread.process, "tid": thread.tid, "name": thread.name, "start": thread.start,
            "end": thread.end, "creator": creator,
        })
    });
    let modules = catalog.modules.iter().zip(module_labels(catalog)).map(|(module, label)| {
        json!({"name": module.name(), "label": label, "kind": module.kind, "language": module.language})
    });
    let measures = query.measures().into_iter().map(|measure| {
        json!({"name": measure.name(), "unit": measure.unit(), "isEvent": matches!(measure, Measure::Event(_))})
    });
    let description = json!({
        "runs": Value::from_iter(catalog.runs.iter().map(describe_run)),
        "shape": query.shape(),
        "processes": Value::from_iter(processes),
        "threads": Value::from_iter(threads),
        "modules": Value::from_iter(modules),
        "measures": Value::from_iter(measures),
        "events": describe_events(query),
        "metrics": Value::from_iter(catalog.metrics.iter().map(|metric| &*metric.name)),
        "functions": Value::from_iter(functions().map(|function| &*function.name)),
        "files": files,
        "reasons": Value::from_iter(WaitReason::ALL.iter().map(|reason| reason.name())),
        "pauses": Value::from_iter(WaitReason::ALL.iter().map(|reason| reason.is_pause())),
    });
    (description, nodes)
}

/// A command in few words, for a narrow place: `cc1 inflate.c`. The first file that it names tells it from its like.
fn brief(process: &Process) -> String {
    let paths = process.command.iter().skip(1).filter(|word| !word.starts_with('-') && !word.contains([' ', '=']));
    let file = paths.map(Path::new).find(|path| path.extension().is_some()).and_then(Path::file_name);
    let words = [program_name(process), subcommand(process), &file.unwrap_or_default().to_string_lossy()];
    Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(" ")
}

/// For each module, the shortest end of its path that no other path has: `json/__init__.py`.
fn module_labels(catalog: &Catalog) -> Vec<&str> {
    fn endings(path: &str) -> impl Iterator<Item = &str> {
        path.rmatch_indices('/').map(|(slash, _)| &path[slash + 1..]).chain([path])
    }
    let paths = || catalog.modules.iter().map(|module| &*module.path);
    let mut counts = FxHashMap::<&str, usize>::default();
    FxHashSet::from_iter(paths()).into_iter().flat_map(endings).for_each(|end| *counts.entry(end).or_default() += 1);
    paths().map(|path| endings(path).find(|end| counts[end] == 1).unwrap_or(path)).collect()
}

/// The columns of the table of events. Null if there is nothing to put side by side.
fn describe_events(query: &Query) -> Option<Value> {
    let columns = EventColumns::new(query, None, &[], &[]).ok().filter(|columns| columns.measures.len() > 1)?;
    let measures = columns.measures.iter();
    let measures = measures.map(|measure| json!({"name": measure.name(), "coverage": columns.coverage_of(measure)}));
    let ratios = columns.ratios.iter().map(|ratio| {
        json!({
            "name": ratio.name, "meaning": columns.meaning(ratio), "numerator": ratio.numerator,
            "denominator": ratio.denominator, "factor": ratio.factor, "isPercent": ratio.is_percent,
        })
    });
    Some(json!({"columns": Value::from_iter(measures), "ratios": Value::from_iter(ratios)}))
}

fn describe_run(run: &Run) -> Value {
    json!({
        "command": command_line(&run.command), "launched": !run.command.is_empty(), "source": run.source,
        "duration": run.duration, "exit": run.exit.map(text::exit), "cpuPeriod": run.cpu_period,
        "usage": run.usage, "recorded": run.recorded,
        "sampleCounts": run.totals.as_ref().map(|totals| &totals.sample_counts),
    })
}

/// The page has a node for each function of each frame, so that inlined ones need no case of their own. Nodes keep
/// the order of their stacks, on which the rounding of CPU time depends.
fn add_stacks<'q>(query: &'q Query, tables: &mut Tables) -> (Vec<&'q str>, Vec<u32>) {
    let catalog = query.catalog;
    let (mut files, mut places, mut first_places) = (Numbering::new(""), Vec::new(), Vec::new());
    for (id, frame) in catalog.frames.iter().enumerate() {
        first_places.push(places.len() as u32);
        for (depth, (symbol, function)) in frame.symbols.iter().zip(query.functions.of(FrameId::from(id))).enumerate() {
            let has_line = !symbol.file.is_empty() && symbol.line != 0;
            let (file, line) = if has_line { (files.id(&symbol.file), symbol.line) } else { (0, 0) };
            places.push([function.0, file, line, (depth > 0).into()]);
        }
    }
    let (mut nodes, mut node_of_stack) = (vec![[0, 0]], vec![0_u32]);
    for stack in &catalog.stacks[1..] {
        let mut node = node_of_stack[stack.caller.index()];
        for place in (first_places[stack.frame.index()]..).take(catalog[stack.frame].symbols.len()) {
            nodes.push([node, place]);
            node = nodes.len() as u32 - 1;
        }
        node_of_stack.push(node);
    }
    tables.add("places", [("function", Id), ("file", Id), ("line", Id), ("isInlined", Id)], places);
    tables.add("nodes", [("caller", NearId), ("place", Id)], nodes);
    (files.values, node_of_stack)
}
