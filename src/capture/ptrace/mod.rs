//! Capture through ptrace: system calls without eBPF, and samples where perf events are forbidden.
//!
//! The tracer is a process of its own, which copies registers and memory into a pipe (`link`). In the recorder,
//! [`PtraceSource`] reads that pipe and `decoder` turns its records into events. So the recorder stays an ordinary
//! parent that may be stopped or killed at any time: the tracer then exits, which detaches it. A target with our
//! seccomp filter needs a tracer for as long as it lives, so there the tracer stays, and only lets system calls pass.
//!
//! Inside the tracer, `Tracer` is the loop. It hands each stop to one of its parts: `syscall_stops`, `tasks` (fork,
//! exec and exit), `sampler` or `release`. They all work on `Tracees`, which holds the threads and the link.
//!
//! Beside perf events, only a stopped thread gives a sample with script frames. `script_clocks` stops those threads.
//! If system calls are not traced, [`VisitSource`] starts a tracer for that alone, in which `visitor` seizes them.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod accounts;
mod arguments;
mod attach;
mod decoder;
mod filter;
mod go;
mod handling;
mod interpreters;
mod interruptions;
pub(super) mod kernel;
mod link;
mod release;
mod sampler;
mod script_clocks;
mod source;
mod syscall_stops;
mod tasks;
mod tracees;
mod tracer;
mod visitor;
mod visits;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as host;
#[cfg(target_arch = "x86_64")]
use x86_64 as host;

pub(super) use attach::refusal_for;
pub use attach::try_out;
pub(super) use host::{Registers, Restarts};
pub(super) use interruptions::undo_interruption;
pub use source::PtraceSource;
pub use visits::VisitSource;
