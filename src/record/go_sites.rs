//! Chooses the functions of a Go file that get uprobes, from its function table, which a stripped file has too.

use crate::arch::{Executable, GoEntry};
use crate::binary::Binary;
use crate::capture::{GoProbe, GoSites, Sites};
use crate::runtimes::go::{self, Function, Table};
use regex::Regex;
use rustc_hash::FxHashSet;

/// With `GOEXPERIMENT=sizespecializedmalloc`, compiled code calls these directly, and so does `mallocgc`. Each name
/// goes on with a size or a size class.
const SIZED_ALLOCATORS: [&str; 3] =
    ["runtime.mallocgcTinySize", "runtime.mallocgcSmallNoScanSC", "runtime.mallocgcSmallScanNoHeaderSC"];
/// The largest of those classes, whose size the probes know as `GO_LARGEST_SMALL`.
const LAST_SIZE_CLASS: u32 = 26;
/// In FIPS mode, a program takes a checksum of this code as it starts, and would panic at a breakpoint.
const CHECKSUMMED: &str = "crypto/internal/fips140";
pub const UNSAFE_ENTRY: &str = "the kernel cannot probe the first instruction safely";

/// One Go file, with its table.
pub struct GoFile<'a> {
    binary: &'a Binary,
    table: Table,
}

fn name_of<'a>(function: &Function<'a>) -> &'a str {
    function.name().and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
}

pub fn note_uncounted(names: &[&str], reason: &str, sites: &mut Sites) {
    let [first, others @ ..] = names else { return };
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    sites.problems.push(format!("calls of {first}{more} are not counted, since {reason}"));
    sites.has_uncounted = true;
}

impl<'a> GoFile<'a> {
    pub fn read(binary: &'a Binary) -> Option<Self> {
        Some(Self { binary, table: Table::read(binary)? })
    }

    /// Whether the code at this offset in the file is in the table. C code may lie around it.
    pub fn holds(&self, offset: u64) -> bool {
        let Some(code) = self.table.code_range() else { return false };
        let start = self.binary.code_offset(code.start);
        start.and_then(|start| offset.checked_sub(start)).is_some_and(|at| at < code.end.saturating_sub(code.start))
    }

    /// The functions whose names match. A wrapper that has the name of its function is left out, or a call through it
    /// would count twice.
    pub fn matching(&self, pattern: &Regex) -> Vec<Function<'_>> {
        let shown = |function: &Function| go::without_type_arguments(name_of(function));
        let is_wanted = |function: &Function| {
            let name = name_of(function);
            let is_code = !name.is_empty() && !name.starts_with("go:") && name != "go.buildid";
            let is_called = is_code && function.range.start != self.binary.entry_point();
            is_called && (pattern.is_match(name) || pattern.is_match(&shown(function)))
        };
        let mut found = Vec::from_iter(self.table.functions().filter(is_wanted));
        let wrapped = FxHashSet::from_iter(found.iter().filter(|function| !function.is_wrapper()).map(shown));
        found.retain(|function| !(function.is_wrapper() && wrapped.contains(&shown(function))));
        found
    }

    /// Adds the places at which the calls of `functions` are counted, and those in the runtime that are wanted.
    pub fn add_sites(&self, functions: &[Function], heap: bool, goroutines: bool, sites: &mut Sites) {
        let mut go = GoSites { uses_cgo: self.table.find("crosscall2").is_some(), ..GoSites::default() };
        self.add_counted(functions, &mut go, sites);
        if heap {
            match self.allocators() {
                Some(allocators) => go.runtime.extend(allocators),
                None => sites.problems.push("the allocator of this version of Go is unknown".into()),
            }
        }
        if goroutines {
            match self.scheduler().zip(go::wait_reasons(self.binary)) {
                Some((scheduler, reasons)) => {
                    go.runtime.extend(scheduler);
                    go.wait_reasons = reasons.into();
                }
                None => sites.problems.push("goroutines are not followed, since this version of Go is unknown".into()),
            }
        }
        sites.go = Some(go);
    }

    fn add_counted(&self, functions: &[Function], go: &mut GoSites, sites: &mut Sites) {
        let (mut looping, mut checksummed, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for function in functions {
            let name = name_of(function);
            match self.binary.go_entry(function.range.clone()) {
                _ if name.starts_with(CHECKSUMMED) => checksummed.push(name),
                Some(GoEntry::StackCheck(branch)) => go.stack_checks.extend(self.binary.code_offset(branch)),
                Some(GoEntry::Plain) => sites.counted.extend(self.binary.code_offset(function.range.start)),
                Some(GoEntry::Loop) => looping.push(name),
                Some(GoEntry::Unsafe) => refused.push(name),
                None => {}
            }
        }
        go.stack_checks.sort_unstable();
        sites.counted.extend(&go.stack_checks);
        note_uncounted(&looping, "a loop returns to the first instruction", sites);
        note_uncounted(&checksummed, "Go may refuse to start with probes in that code", sites);
        note_uncounted(&refused, UNSAFE_ENTRY, sites);
    }

    fn site(&self, function: &Function, role: GoProbe) -> Option<(u64, GoProbe)> {
        let GoEntry::StackCheck(branch) = self.binary.go_entry(function.range.clone())? else { return None };
        Some((self.binary.code_offset(branch)?, role))
    }

    /// Each allocation passes exactly one of these that reports it.
    fn allocators(&self) -> Option<Vec<(u64, GoProbe)>> {
        let number_of = |function: &Function| {
            SIZED_ALLOCATORS.iter().find_map(|start| name_of(function).strip_prefix(start)?.parse::<u32>().ok())
        };
        let sized = Vec::from_iter(self.table.functions().filter(|it| number_of(it).is_some() && !it.is_wrapper()));
        let role = match sized.iter().filter_map(number_of).max() {
            None => GoProbe::Allocates,
            Some(LAST_SIZE_CLASS) => GoProbe::AllocatesUnlessSmall,
            Some(_) => return None,
        };
        let general = self.site(&self.table.find("runtime.mallocgc")?, role);
        sized.iter().map(|function| self.site(function, GoProbe::Allocates)).chain([general]).collect()
    }

    /// A goroutine leaves its thread through `gopark`, and gets one through `execute`, whatever has woken it.
    fn scheduler(&self) -> Option<[(u64, GoProbe); 2]> {
        let site = |name, role| self.site(&self.table.find(name)?, role);
        Some([site("runtime.gopark", GoProbe::Parks)?, site("runtime.execute", GoProbe::Resumes)?])
    }
}
