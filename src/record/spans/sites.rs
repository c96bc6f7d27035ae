//! Finds the instructions of one file at which spans begin and end.

use super::pattern::SpanPattern;
use crate::arch::{Exit, Parts};
use crate::binary::{Binary, DebugSearch, Functions, UsdtProbe, demangle};
use crate::capture::{Probed, SpanSite, SpanSites};
use crate::events::SpanStep;
use crate::record::go_sites::GoFile;
use crate::runtimes::go::is_go;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The most functions of one file that are timed. Each uprobe costs every new process some microseconds.
const MOST_TIMED: usize = 1000;
const IS_GO: &str = "Go functions cannot be timed, since a goroutine changes threads and its stack moves; \
                     --calls=REGEX counts their calls, and --goroutines shows their waits";

/// A function through which frames end without returning.
#[derive(Clone, Copy, PartialEq)]
enum Hook {
    /// An exception has come as far as the frame that calls it.
    Catch,
    LongJump,
}

fn hook_of(symbol: &str) -> Option<Hook> {
    const RUST_CATCHES: [&str; 2] = ["std::panicking::try::cleanup", "std::panicking::catch_unwind::cleanup"];
    match symbol.split('@').next()? {
        "__cxa_begin_catch" | "_Unwind_Resume" => Some(Hook::Catch),
        "longjmp" | "_longjmp" | "siglongjmp" | "__longjmp_chk" => Some(Hook::LongJump),
        _ if symbol.contains("7cleanup") && RUST_CATCHES.contains(&&*demangle(symbol)) => Some(Hook::Catch),
        _ => None,
    }
}

/// The sites so far, by address.
struct Finder<'a> {
    functions: Functions<'a>,
    sites: BTreeMap<u64, SpanSite>,
    matched: BTreeSet<usize>,
}

/// The functions that match at one address.
struct Match {
    name: Arc<str>,
    patterns: Vec<usize>,
}

/// Adds to `problems` a clause for whatever matches and cannot be timed.
pub fn find_span_sites(
    binary: &Binary,
    search: &DebugSearch,
    patterns: &[SpanPattern],
    problems: &mut Vec<String>,
) -> SpanSites {
    if patterns.is_empty() {
        return SpanSites::default();
    }
    let (mut symbols, mut hooks, mut matches) = (Vec::new(), BTreeMap::new(), BTreeMap::<u64, Match>::new());
    binary.for_each_function(search, |symbol, range| {
        hooks.extend(hook_of(symbol).map(|hook| (range.start, hook)));
        for index in (0..patterns.len()).filter(|&index| patterns[index].matches_function(symbol)) {
            let name = Arc::<str>::from(demangle(symbol));
            let found =
                matches.entry(range.start).or_insert_with(|| Match { name: name.clone(), patterns: Vec::new() });
            found.patterns.push(index);
            // Of several names, programs call it by the plainest.
            if name.len() < found.name.len() {
                found.name = name;
            }
        }
        symbols.push(range);
    });
    matches.retain(|start, _| hooks.get(start) != Some(&Hook::LongJump));
    if is_go(binary) {
        leave_out_go(binary, patterns, &mut matches, problems);
    }
    if matches.len() > MOST_TIMED {
        let count = std::mem::take(&mut matches).len();
        problems
            .push(format!("nothing is timed, since {count} functions match; narrow --spans to {MOST_TIMED} a file"));
    }
    let mut finder =
        Finder { functions: Functions::new(binary, symbols), sites: BTreeMap::new(), matched: BTreeSet::new() };
    finder.add_functions(&matches, problems);
    finder.add_pairs(binary, patterns);
    for (start, hook) in hooks {
        let above = if hook == Hook::Catch { size_of::<u64>() as u32 } else { 0 };
        let site = finder.add(start, SpanStep::Lands { above });
        site.instruction = if hook == Hook::LongJump { Probed::LongJump } else { site.instruction };
    }
    let sites = finder.sites.into_iter().filter_map(|(address, mut site)| {
        site.steps.sort();
        site.steps.dedup();
        Some(SpanSite { offset: binary.code_offset(address)?, ..site })
    });
    SpanSites { sites: sites.collect(), matched: finder.matched.into_iter().collect() }
}

/// C code in a Go program runs on its thread's own stack, and can be timed.
fn leave_out_go(
    binary: &Binary,
    patterns: &[SpanPattern],
    matches: &mut BTreeMap<u64, Match>,
    problems: &mut Vec<String>,
) {
    let (go, before) = (GoFile::read(binary), matches.len());
    matches.retain(|&start, _| go.as_ref().zip(binary.code_offset(start)).is_some_and(|(go, at)| !go.holds(at)));
    let is_in_table = |pattern: &SpanPattern| match (pattern, &go) {
        (SpanPattern::Functions(pattern), Some(go)) => !go.matching(pattern).is_empty(),
        _ => false,
    };
    if matches.len() < before || patterns.iter().any(is_in_table) {
        problems.push(IS_GO.into());
    }
}

impl Finder<'_> {
    fn add(&mut self, address: u64, step: SpanStep) -> &mut SpanSite {
        let site = self.sites.entry(address).or_default();
        site.steps.push(step);
        site
    }

    fn add_functions(&mut self, matches: &BTreeMap<u64, Match>, problems: &mut Vec<String>) {
        let (mut refused, mut leaving) = (BTreeMap::<_, Vec<&str>>::new(), BTreeSet::new());
        for (&start, Match { name, patterns }) in matches {
            let found = match self.functions.boundaries(start) {
                Ok(found) => found,
                Err(reason) => {
                    refused.entry(reason).or_default().push(name);
                    continue;
                }
            };
            self.matched.extend(patterns);
            let (depth, loops, jumps_away) = (found.depth, found.loops, found.jumps_away);
            self.add(found.entry, SpanStep::Enters { name: name.clone(), depth, loops, jumps_away });
            for (address, exit) in found.exits {
                self.add_exit(address, exit);
                leaving.extend(matches!(exit, Exit::Jump { .. }).then_some(start));
            }
        }
        // A call that has left for unknown code is next seen where it comes back to.
        for address in self.functions.return_sites(&leaving) {
            self.add(address, SpanStep::Lands { above: 0 });
        }
        for (reason, names) in refused {
            let more = if names.len() > 1 { format!(" (and {} more)", names.len() - 1) } else { String::new() };
            problems.push(format!("{}{more} cannot be timed, since {reason}", names[0]));
        }
    }

    fn add_exit(&mut self, address: u64, exit: Exit) {
        // Other probes go on a function's first instruction, and must find the registers as they were.
        let is_first = || self.functions.part_at(address).is_none_or(|part| part.range.start == address);
        let (step, instruction) = match exit {
            Exit::Return { is_plain } if is_plain && !is_first() => (SpanStep::Returns, Probed::Return),
            Exit::Return { .. } => (SpanStep::Returns, Probed::Other),
            Exit::Jump { condition } => (SpanStep::Leaves, condition.map_or(Probed::Other, Probed::Branch)),
        };
        self.add(address, step).instruction = instruction;
    }

    /// The two probes of a pair may be in different files.
    fn add_pairs(&mut self, binary: &Binary, patterns: &[SpanPattern]) {
        let has_pairs = patterns.iter().any(|pattern| matches!(pattern, SpanPattern::Usdt { .. }));
        let probes = if has_pairs { binary.usdt_probes() } else { Vec::new() };
        for (index, pattern) in patterns.iter().enumerate() {
            let SpanPattern::Usdt { start, done } = pattern else { continue };
            let name = Arc::<str>::from(pattern.to_string());
            let ends = Vec::from_iter(probes.iter().filter(|probe| done.matches(probe)));
            let function_of = |probe: &UsdtProbe| self.functions.part_at(probe.address).map(|part| part.range.start);
            let ends_with_frame =
                |probe| function_of(probe).is_some_and(|it| ends.iter().any(|end| function_of(end) == Some(it)));
            let starts = probes.iter().filter(|probe| start.matches(probe));
            let starts =
                starts.map(|it| (it, SpanStep::Start { name: name.clone(), ends_with_frame: ends_with_frame(it) }));
            let starts = Vec::from_iter(starts);
            self.matched.extend((!starts.is_empty()).then_some(index));
            for (probe, step) in
                starts.into_iter().chain(ends.iter().map(|&it| (it, SpanStep::Done { name: name.clone() })))
            {
                self.add(probe.address, step).semaphore = probe.semaphore.unwrap_or(0);
            }
        }
    }
}
