//! Spans and goroutine waits through uprobes, and the calls and allocations that the runtime library cannot see.
//!
//! Each probe is attached for one process, so no other process gets a breakpoint. To be in time, `tracer` holds each
//! new process, program or library with ptrace, while `programs` decides on its probes and `links` attaches them.
//! [`UprobeSource`] owns those three, and says which programs are covered. What the probes find comes through the eBPF
//! source's rings and maps, and `Reports` hands it on.

mod go;
mod links;
mod programs;
mod reports;
mod returns;
mod seccomp;
mod source;
mod span_sites;
mod spans;
mod tracer;

pub(super) use reports::Reports;
pub use source::UprobeSource;
