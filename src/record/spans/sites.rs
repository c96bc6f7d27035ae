//! Finds the instructions of one file at which spans begin and end.

use super::pattern::SpanPattern;
use crate::arch::{Exit, Parts};
use crate::binary::{Binary, Callers, DebugSearch, Functions, UsdtProbe, demangle};
use crate::capture::{Probed, SpanSite, SpanSites};
use crate::events::SpanStep;
use crate::record::go_sites::GoFile;
use crate::runtimes::go::is_go;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

/// The most functions of one file that are timed. Each uprobe costs every new process some microseconds.
const MOST_TIMED: usize = 1000;
/// A function with more callers than this is probed at its own returns.
const MOST_CALLERS: usize = 32;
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
    /// The exits of each timed function, which have no sites yet.
    exits: BTreeMap<u64, Vec<(u64, Exit)>>,
    hooks: BTreeMap<u64, Hook>,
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
    let mut finder = find_beginnings(binary, search, patterns, problems);
    finder.add_ends();
    finder.add_pairs(binary, patterns);
    let sites = finder.sites.into_iter().filter_map(|(address, mut site)| {
        site.steps.sort();
        site.steps.dedup();
        Some(SpanSite { offset: binary.code_offset(address)?, ..site })
    });
    SpanSites { sites: sites.collect(), matched: finder.matched.into_iter().collect() }
}

/// Whether the pattern matches a function that can be timed.
pub fn can_time(binary: &Binary, search: &DebugSearch, pattern: &SpanPattern, problems: &mut Vec<String>) -> bool {
    !find_beginnings(binary, search, std::slice::from_ref(pattern), problems).matched.is_empty()
}

fn find_beginnings<'a>(
    binary: &'a Binary,
    search: &DebugSearch,
    patterns: &[SpanPattern],
    problems: &mut Vec<String>,
) -> Finder<'a> {
    let (mut symbols, mut hooks, mut matches) = (Vec::new(), BTreeMap::new(), BTreeMap::<u64, Match>::new());
    binary.for_each_function(search, |symbol, range| {
        hooks.extend(hook_of(symbol).filter(|_| binary.is_64_bit()).map(|hook| (range.start, hook)));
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
    let (sites, matched, exits) = Default::default();
    let mut finder = Finder { functions: Functions::new(binary, symbols), sites, matched, exits, hooks };
    finder.add_entries(&matches, problems);
    finder
}

/// Whether a probe at this offset would see a call return, and little else.
pub fn is_return_site(file: File, offset: u64) -> bool {
    let Ok(binary) = Binary::open(file) else { return false };
    let address = binary.load_bias(0, 1, offset).map(u64::wrapping_neg);
    address.is_some_and(|address| Functions::new(&binary, []).return_site(address).is_some())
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

    fn add_entries(&mut self, matches: &BTreeMap<u64, Match>, problems: &mut Vec<String>) {
        let mut refused = BTreeMap::<_, Vec<&str>>::new();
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
            self.exits.insert(start, found.exits);
        }
        for (reason, names) in refused {
            let more = if names.len() > 1 { format!(" (and {} more)", names.len() - 1) } else { String::new() };
            problems.push(format!("{}{more} cannot be timed, since {reason}", names[0]));
        }
    }

    fn add_ends(&mut self) {
        let mut all_callers = self.functions.callers(&self.exits.keys().copied().collect());
        for (start, exits) in std::mem::take(&mut self.exits) {
            let callers = all_callers.remove(&start).unwrap_or_default();
            let returns = self.cheaper_returns(&callers).unwrap_or_else(|| self.add_exits(&exits, &callers));
            returns.into_iter().for_each(|address| _ = self.add(address, SpanStep::Lands { above: 0 }));
        }
        for (start, hook) in std::mem::take(&mut self.hooks) {
            match hook {
                Hook::Catch => _ = self.add(start, SpanStep::Lands { above: self.functions.pushed_by_call() }),
                Hook::LongJump => self.add(start, SpanStep::Lands { above: 0 }).instruction = Probed::LongJump,
            }
        }
    }

    /// On x86-64 a probed return must be single-stepped. If all callers are known, probes in those can do instead.
    fn cheaper_returns(&self, Callers { calls, has_others }: &Callers) -> Option<Vec<u64>> {
        (!has_others && (1..=MOST_CALLERS).contains(&calls.len())).then_some(())?;
        calls.iter().map(|&address| self.functions.return_site(address)?.cheaper).collect()
    }

    /// Returns the places in the callers that need probes too, since a call that has left for unknown code is next seen
    /// there.
    fn add_exits(&mut self, exits: &[(u64, Exit)], callers: &Callers) -> Vec<u64> {
        for &(address, exit) in exits {
            match exit {
                Exit::Return => _ = self.add(address, SpanStep::Returns),
                Exit::BeforeReturn { above } => _ = self.add(address, SpanStep::Lands { above }),
                Exit::Jump { condition } => {
                    self.add(address, SpanStep::Leaves).instruction = condition.map_or(Probed::Other, Probed::Branch);
                }
            }
        }
        let leaves = exits.iter().any(|(_, exit)| matches!(exit, Exit::Jump { .. }));
        callers.calls.iter().copied().filter(|&at| leaves && self.functions.return_site(at).is_some()).collect()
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
