//! A call graph in Graphviz's language, pruned and coloured by heat.

use super::text::{clip_middle, count, counted, escape, percentage, quantity};
use crate::profile::ModuleKind;
use crate::query::{CallGraph, FunctionId, Limits, Query, percent};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

const LABEL_WIDTH: usize = 60;
/// Graphviz refuses a string of over 16 KiB, and escaping can make a character ten bytes.
const MAX_TEXT_CHARS: usize = 1000;
/// An edge is drawn if its share is at least this fraction of the least share at which a function is drawn.
const EDGE_FRACTION: f64 = 0.2;

/// Draws the graph's first measure. The graph must have been built by function, and not by line.
pub fn write(
    query: &Query,
    graph: &CallGraph,
    limits: Limits,
    (title, notes): (&str, &[String]),
    out: &mut dyn Write,
) -> io::Result<()> {
    let (measure, sum) = (&graph.measures[0], graph.sums[0]);
    let figure = |weight| format!("{} ({})", quantity(weight, measure.unit()), percentage(weight, sum));
    let own: BTreeMap<FunctionId, u64> = graph.own.iter().map(|(site, values)| (site.function, values[0])).collect();
    let own = |id: FunctionId| own.get(&id).copied().unwrap_or(0);
    let total = |id: FunctionId| graph.totals[&id][0];

    // In a graph of call counts, a caller can be large only by its edges.
    let mut sizes: BTreeMap<FunctionId, u64> = graph.totals.keys().map(|&id| (id, total(id))).collect();
    for ((site, _), edge) in &graph.edges {
        sizes.entry(site.function).and_modify(|size| *size = edge.through[0].max(*size));
    }
    let mut shown = Vec::from_iter(sizes.keys().copied());
    shown.retain(|id| sizes[id] > 0 && percent(sizes[id], sum) >= limits.min_percent);
    let candidates = sizes.values().filter(|&&size| size > 0).count();
    shown.sort_by_key(|&id| Reverse((sizes[&id], own(id))));
    shown.truncate(limits.rows);
    shown.sort_unstable();

    let mut heading = vec![title.to_owned(), format!("{}: {}", measure.name(), quantity(sum, measure.unit()))];
    if let hidden @ 1.. = candidates - shown.len() {
        let cost = shown.iter().fold(sum, |rest, &id| rest.saturating_sub(own(id)));
        heading.push(format!("not shown: {}, self {}", counted(hidden as u64, "small function"), figure(cost)));
    }
    heading.extend(notes.iter().take(8).map(|note| format!("note: {note}")));
    let heading: Vec<String> = heading.iter().map(|line| text(&clip_middle(line, 160))).collect();
    writeln!(out, "digraph wallprof {{")?;
    writeln!(out, r#"  graph [fontname="sans-serif", labelloc=t, label="{}"];"#, heading.join("\\n"))?;
    writeln!(out, r#"  node [fontname="sans-serif", shape=box, style=filled];"#)?;
    writeln!(out, r#"  edge [fontname="sans-serif", fontsize=11];"#)?;
    for &id in &shown {
        let function = &query.functions[id];
        let mut lines = vec![&*function.name];
        lines.extend((function.kind != ModuleKind::Marker).then(|| query.catalog[function.module].name()));
        let lines: Vec<String> = lines.iter().map(|line| text(&clip_middle(line, LABEL_WIDTH))).collect();
        let label = format!("{}\\ntotal {}\\nself {}", lines.join("\\n"), figure(total(id)), figure(own(id)));
        let (fill, size) = (heat(percent(total(id), sum)), 11.0 + percent(own(id), sum).sqrt());
        write!(out, r#"  f{} [label="{label}", tooltip="{}", fillcolor="{fill}", "#, id.0, text(&function.name))?;
        writeln!(out, "fontsize={size:.0}, self={}, total={}];", own(id), total(id))?;
    }
    for (&(site, callee), edge) in &graph.edges {
        let (weight, share) = (edge.through[0], percent(edge.through[0], sum));
        let joins_shown = [site.function, callee].iter().all(|id| shown.binary_search(id).is_ok());
        if joins_shown && share >= limits.min_percent * EDGE_FRACTION {
            let calls = if edge.count > 0 { format!("\\n{}×", count(edge.count)) } else { String::new() };
            write!(out, r#"  f{} -> f{} [label=" {}{calls}", "#, site.function.0, callee.0, percentage(weight, sum))?;
            writeln!(out, "penwidth={:.1}, total={weight}];", 0.7 + share / 25.0)?;
        }
    }
    writeln!(out, "}}")
}

/// The colour for a share: from near white through yellow to red, all light enough for black text.
fn heat(percent: f64) -> String {
    let heat = (percent / 100.0).sqrt();
    format!("#ff{:02x}{:02x}", (250.0 - 140.0 * heat * heat) as u8, (235.0 - 260.0 * heat).max(80.0) as u8)
}

/// Escapes a text for use inside quotes, where Graphviz expands backslashes and HTML entities.
fn text(text: &str) -> String {
    let text: String = text.chars().take(MAX_TEXT_CHARS).collect();
    escape(&text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
