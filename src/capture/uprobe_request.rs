//! What to put uprobes on. The caller finds the places in each file, since this folder reads no symbols.

use super::span_request::SpanSites;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

/// What the uprobes are to measure.
#[derive(Clone)]
pub struct UprobeRequest {
    /// The mean bytes between sampled allocations, or zero for all of them.
    pub heap: Option<u64>,
    /// The pattern of the functions to count.
    pub calls: Option<String>,
    /// Record the waits of goroutines.
    pub goroutines: bool,
    /// The patterns of the spans to time.
    pub spans: Vec<String>,
    pub find_sites: SiteFinder,
    /// Whether a probe at this offset in a file would see a call return, and little else.
    pub is_return_site: fn(File, u64) -> bool,
    /// Trace every process, and not only those that are known to need probes.
    pub traces_all: bool,
}

impl UprobeRequest {
    /// Whether any program may need probes, whoever sees its heap.
    pub fn probes_every_program(&self) -> bool {
        self.calls.is_some() || self.goroutines || !self.spans.is_empty()
    }
}

/// Finds the places for probes in a mapped file. It also gets the path by which the process knows that file.
pub type SiteFinder = Arc<dyn Fn(File, &Path) -> Sites + Send + Sync>;

/// Where probes may go in one file, as offsets in it.
#[derive(Default)]
pub struct Sites {
    /// The functions whose calls are to be counted.
    pub counted: Vec<u64>,
    /// Some functions match the pattern, and are left out.
    pub has_uncounted: bool,
    pub allocator: Vec<(u64, Role)>,
    pub spans: SpanSites,
    /// Set if the file holds Go's runtime.
    pub go: Option<GoSites>,
    /// The function that a loader calls whenever its list of libraries changes.
    pub library_hook: Option<u64>,
    /// Whether the runtime library is linked into the file.
    pub has_runtime: bool,
    /// Whether a sanitizer with a leak checker is linked into the file.
    pub has_sanitizer: bool,
    /// Why some of its functions are left out.
    pub problems: Vec<String>,
}

/// The places in Go code. Each is the branch of a function's stack check.
#[derive(Default)]
pub struct GoSites {
    /// Those of [`Sites::counted`] that are such branches, in rising order.
    pub stack_checks: Vec<u64>,
    /// The functions of the runtime that the request needs.
    pub runtime: Vec<(u64, GoProbe)>,
    /// Why a goroutine can wait, by this version's numbers.
    pub wait_reasons: Arc<[String]>,
    /// The program has C code too, which may call `malloc`.
    pub uses_cgo: bool,
}

/// What a function of Go's runtime does. The build checks the numbers against the probes'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GoProbe {
    Allocates = 1,
    /// It passes small sizes on to functions that have probes of their own.
    AllocatesUnlessSmall,
    Parks,
    Resumes,
}

/// What a function of the malloc family does with its arguments. The build checks the numbers against the probes'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Malloc = 1,
    Calloc,
    Realloc,
    Memalign,
    PosixMemalign,
    Free,
}
