//! Finds mistakes in `--spans` before the target starts.

use super::files::{self, CodeFile};
use super::pattern::{ProbeName, SpanPattern};
use super::sites::can_time;
use crate::binary::{DebugSearch, UsdtProbe, demangle};
use crate::capture::{bpf, find_program};
use crate::record::Whom;
use anyhow::{Context, Result, bail};
use std::collections::BTreeSet;
use std::path::Path;

const LATER: &str = "If the code is loaded or started later, add --late-spans";
const NEAR_NAMES: usize = 5;

fn search_for(path: &Path) -> DebugSearch {
    DebugSearch { path: path.into(), roots: vec!["/".into()], ..DebugSearch::default() }
}

/// Fails unless uprobes can be used and each pattern matches in the target. With `may_come_later`, or if the command is
/// a script, which can start anything, only the recording can tell whether a pattern matches.
pub fn check_spans(patterns: &[SpanPattern], whom: &Whom, may_come_later: bool) -> Result<()> {
    if patterns.is_empty() {
        return Ok(());
    }
    let files: Box<dyn Iterator<Item = CodeFile>> = match whom {
        Whom::Wide(..) => bail!("--spans cannot follow -a or --cgroup; record the command, or use -p"),
        Whom::Processes(pids) => Box::new(files::of_processes(pids)),
        Whom::Command(words) => match words.first().and_then(|name| find_program(name)) {
            Some(program) if !files::is_script(&program) => Box::new(files::of_command(words)),
            _ => Box::new(std::iter::empty()),
        },
    };
    bpf::check_uprobes_allowed().context("--spans needs eBPF and uprobes")?;
    let mut searches = Vec::from_iter(patterns.iter().filter(|_| !may_come_later).flat_map(Search::all_for));
    let mut searched = Vec::new();
    for file in files {
        searches.retain_mut(|search| !search.is_found_in(&file));
        if searches.is_empty() {
            break;
        }
        searched.push(file);
    }
    // With no file to look at, the target cannot be run or found, which has an error of its own.
    match searches.first().filter(|_| !searched.is_empty()) {
        Some(search) => bail!(search.explain(&searched)),
        None => Ok(()),
    }
}

/// Something that has yet to be found.
enum Search<'a> {
    /// With the first reason why a function that matches cannot be timed.
    Function(&'a SpanPattern, Option<String>),
    Probe(&'a ProbeName),
}

impl<'a> Search<'a> {
    fn all_for(pattern: &'a SpanPattern) -> Vec<Self> {
        match pattern {
            SpanPattern::Functions(_) => vec![Self::Function(pattern, None)],
            SpanPattern::Usdt { start, done } => vec![Self::Probe(start), Self::Probe(done)],
        }
    }

    fn is_found_in(&mut self, (path, binary): &CodeFile) -> bool {
        match self {
            Self::Probe(name) => binary.usdt_probes().iter().any(|probe| name.matches(probe)),
            Self::Function(pattern, refusal) => {
                let mut problems = Vec::new();
                let is_found = can_time(binary, &search_for(path), pattern, &mut problems);
                let problem = problems.first().map(|problem| format!("in {path:?}, {}", printable(problem)));
                *refusal = refusal.take().or(problem);
                is_found
            }
        }
    }

    fn explain(&self, files: &[CodeFile]) -> String {
        let place = format!("{:?} or its libraries", files[0].0);
        match self {
            Self::Function(pattern, Some(refusal)) => format!("--spans '{pattern}': {refusal}"),
            Self::Function(pattern, None) => {
                let mut names = BTreeSet::new();
                for (path, binary) in files {
                    binary.for_each_function(&search_for(path), |symbol, _| _ = names.insert(demangle(symbol).into()));
                }
                let near = near_names(&pattern.to_string().replace(['^', '$', '\\'], ""), names);
                let advice = "A function that is inlined or stripped has no name; `nm -C` lists those that have";
                format!("--spans '{pattern}' matches no function in {place}. {near}{advice}. {LATER}")
            }
            Self::Probe(_) if !files[0].1.is_64_bit() => {
                format!("--spans: {:?} is a 32-bit program, whose USDT probes cannot be timed", files[0].0)
            }
            Self::Probe(name) => {
                let probes = files.iter().flat_map(|(_, binary)| binary.usdt_probes());
                let names = BTreeSet::from_iter(probes.map(|UsdtProbe { provider, name, .. }| provider + ":" + &name));
                let advice = match names.len() {
                    0 => "There are none at all, so it may have to be built with them".into(),
                    count => format!("{}`readelf -n` lists all {count}", near_names(&name.name, names)),
                };
                format!("--spans: there is no USDT probe {name} in {place}. {advice}. {LATER}")
            }
        }
    }
}

/// Names come from the target, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.into() }).collect()
}

/// A sentence with the names that are most like `wanted`, or nothing.
fn near_names(wanted: &str, names: BTreeSet<String>) -> String {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let (name, score) = (name.to_lowercase(), |name: &str| strsim::normalized_damerau_levenshtein(&wanted, name));
        let last_part = name.rsplit(':').next().unwrap_or_default();
        score(&name).max(score(last_part)) + if name.contains(&wanted) { 0.5 } else { 0.0 }
    };
    let mut near = Vec::from_iter(names.iter().map(|name| (likeness(name), name)).filter(|near| near.0 >= 0.6));
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near = Vec::from_iter(near.iter().take(NEAR_NAMES).map(|near| printable(near.1)));
    if near.is_empty() { String::new() } else { format!("Did you mean {}? ", near.join(", ")) }
}
