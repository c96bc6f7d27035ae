//! A call graph as a callgrind file, with an event for each measure.

use crate::profile::{ModuleKind, Unit};
use crate::query::{CallGraph, FunctionId, Measure, Query, Site, escape};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{self, Write};

const UNKNOWN: &str = "???";

/// One of the format's tables of names. Every name gets an id, so none can be mistaken for one.
#[derive(Default)]
struct Names<'a>(FxHashMap<&'a str, usize>);

impl<'a> Names<'a> {
    fn write(&mut self, key: &str, name: &'a str, out: &mut dyn Write) -> io::Result<()> {
        let name = if escape(name).trim().is_empty() { UNKNOWN } else { name };
        let next = self.0.len() + 1;
        match *self.0.entry(name).or_insert(next) {
            id if id == next => writeln!(out, "{key}=({id}) {}", escape(name)),
            id => writeln!(out, "{key}=({id})"),
        }
    }
}

/// A cost line: of the function itself, or of an edge, which has a callee and a count of calls.
struct Cost<'g> {
    site: Site<'g>,
    edge: Option<(FunctionId, u64)>,
    values: Vec<u64>,
}

pub fn write(query: &Query, graph: &CallGraph, title: &str, notes: &[String], out: &mut dyn Write) -> io::Result<()> {
    write_header(graph, title, notes, out)?;
    let costs = costs(graph);
    let home = |function: FunctionId| {
        let sites = costs.get(&function).into_iter().flatten().map(|cost| (cost.site.file, cost.site.line));
        sites.min_by_key(|&(file, line)| (file.is_empty(), file, line == 0, line)).unwrap_or_default()
    };
    let homes: FxHashMap<FunctionId, (&str, u32)> = graph.totals.keys().map(|&id| (id, home(id))).collect();
    let object = |id: FunctionId| match &query.functions[id] {
        function if function.kind == ModuleKind::Marker => UNKNOWN,
        function => &query.catalog[function.module].path,
    };
    let (mut objects, mut files, mut functions) = (Names::default(), Names::default(), Names::default());
    for (&id, costs) in &costs {
        let mut file = homes[&id].0;
        writeln!(out)?;
        objects.write("ob", object(id), out)?;
        files.write("fl", file, out)?;
        functions.write("fn", &query.functions[id].name, out)?;
        for Cost { site, edge, values } in costs {
            // Readers split a function by file, so code without one stays with the rest.
            if !site.file.is_empty() && std::mem::replace(&mut file, site.file) != site.file {
                files.write("fi", file, out)?;
            }
            if let &Some((callee, count)) = edge {
                objects.write("cob", object(callee), out)?;
                files.write("cfi", homes[&callee].0, out)?;
                functions.write("cfn", &query.functions[callee].name, out)?;
                // After `calls=0`, callgrind_annotate books the next line as the caller's own cost.
                writeln!(out, "calls={} {}", count.max(1), homes[&callee].1)?;
            }
            writeln!(out, "{} {}", site.line, joined(values))?;
        }
    }
    writeln!(out, "\ntotals: {}", joined(&graph.sums))
}

fn costs<'g>(graph: &CallGraph<'g>) -> BTreeMap<FunctionId, Vec<Cost<'g>>> {
    let mut costs: BTreeMap<FunctionId, Vec<Cost>> = BTreeMap::new();
    for (&site, values) in &graph.own {
        costs.entry(site.function).or_default().push(Cost { site, edge: None, values: values.clone() });
    }
    let mut edges = Vec::from_iter(&graph.edges);
    edges.sort_by_key(|(_, edge)| edge.count == 0);
    // A site that only samples saw would add a made-up call to an exact count, so its cost joins a counted site.
    let mut counted: FxHashMap<(FunctionId, FunctionId), usize> = FxHashMap::default();
    for (&(site, callee), edge) in edges {
        let costs = costs.entry(site.function).or_default();
        if let Some(&index) = counted.get(&(site.function, callee)).filter(|_| edge.count == 0) {
            let pairs = costs[index].values.iter_mut().zip(&edge.entering);
            pairs.for_each(|(sum, &value)| *sum = sum.saturating_add(value));
            continue;
        }
        if edge.count > 0 {
            counted.insert((site.function, callee), costs.len());
        }
        costs.push(Cost { site, edge: Some((callee, edge.count)), values: edge.entering.clone() });
    }
    costs.values_mut().for_each(|costs| costs.sort_by_key(|cost| cost.site));
    costs
}

fn write_header(graph: &CallGraph, title: &str, notes: &[String], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "# callgrind format\nversion: 1\ncreator: wallprof {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "cmd: {}", escape(title))?;
    for note in notes {
        writeln!(out, "desc: Note: {}", escape(note))?;
    }
    writeln!(out, "desc: Calls: a count of 1 stands in where calls were not counted\npositions: line")?;
    let mut events: Vec<String> = Vec::new();
    for measure in &graph.measures {
        let mut name = event_name(measure);
        while events.contains(&name) {
            name += &events.len().to_string();
        }
        let unit = match measure.unit() {
            Unit::Nanoseconds => " (nanoseconds)",
            Unit::Bytes => " (bytes)",
            Unit::Count => "",
        };
        writeln!(out, "event: {name} : {}{unit}", escape(measure.name()))?;
        events.push(name);
    }
    writeln!(out, "events: {}\nsummary: {}", events.join(" "), joined(&graph.sums))
}

/// The grammar allows a letter, then letters and digits: `alloc-bytes` becomes `allocBytes`.
fn event_name(measure: &Measure) -> String {
    let mut name = String::new();
    for word in measure.name().split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        let (first, rest) = word.split_at(1);
        name += &if name.is_empty() { word.into() } else { first.to_ascii_uppercase() + rest };
    }
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("event{name}") }
}

fn joined(values: &[u64]) -> String {
    values.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
}
