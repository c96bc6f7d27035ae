//! Calls and allocations through uprobes, for programs that the runtime library cannot serve.
//!
//! Each probe is attached for one process, so no other gets a breakpoint. To be in time, `tracer` holds a new
//! process or program with ptrace while `programs` attaches. `reports` reads what the probes find.

mod links;
mod loading;
mod programs;
mod reports;
mod source;
mod tracer;

pub(super) use reports::Reports;
pub use source::UprobeSource;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

/// What a function of the malloc family does with its arguments. It mirrors probes/layout.h.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Malloc = 1,
    Calloc,
    Realloc,
    Memalign,
    PosixMemalign,
    Free,
}

/// Where probes may go in one file, as offsets in it.
#[derive(Default)]
pub struct Sites {
    pub counted: Vec<u64>,
    pub allocator: Vec<(u64, Role)>,
    /// The function that a loader calls whenever its list of libraries changes.
    pub library_hook: Option<u64>,
    /// The runtime library is linked into it.
    pub has_runtime: bool,
    /// Why some of its functions are left out.
    pub problem: Option<String>,
}

/// Gets a mapped file, and the path by which its process knows it.
pub type SiteFinder = Arc<dyn Fn(File, &Path) -> Sites + Send + Sync>;

#[derive(Clone)]
pub struct UprobeRequest {
    /// The mean bytes between sampled allocations, or zero for all of them.
    pub heap: Option<u64>,
    /// The pattern of the functions to count.
    pub calls: Option<String>,
    pub find_sites: SiteFinder,
    /// Trace every process, and not only those that are known to need probes.
    pub traces_all: bool,
}
