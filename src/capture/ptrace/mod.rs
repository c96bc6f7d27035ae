//! Capture through ptrace: system calls without eBPF, and samples where perf events are forbidden.
//!
//! The tracer is a process of its own, which copies registers and memory into a pipe. So the recorder stays an
//! ordinary parent that may be stopped or killed at any time: the tracer then exits, which detaches it. A target with
//! our seccomp filter needs a tracer for as long as it lives, so there the tracer stays, and only lets calls pass.

mod accounts;
mod arguments;
mod attach;
mod calls;
mod decoder;
mod filter;
mod kernel;
mod link;
mod sampler;
mod source;
mod tasks;
mod tracer;
mod x86_64;

pub use attach::try_out;
pub use source::PtraceSource;
