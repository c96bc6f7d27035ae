//! Capture through eBPF: samples, context switches with wakers, and system calls, each with its stack.
//!
//! `loader` puts the probes (C, in `probes/`) into the kernel. They write records to a few rings, [`BpfSource`] merges
//! those, and `decoder` turns them into events. `layout` is the Rust side of everything that the two share.
//!
//! Copying stacks is the main cost, so a probe sends a copy only the first time. The recorder unwinds it, and writes
//! back which words the result depended on (`evidence`, `known_stacks`). From then on the probes compare those words,
//! in every thread and process of that program, and send an id.
//!
//! When a ring is full, the probes add each event to an overflow total (`totals`), so counts and times stay right
//! and only detail is lost.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod command;
mod decoder;
mod evidence;
mod fault_hooks;
mod files;
mod interpreters;
mod kernel_names;
mod kernel_types;
mod known_stacks;
mod layout;
mod loader;
mod maps;
mod object;
mod pages;
mod pattern;
mod permission;
mod plans;
mod program_info;
mod ring;
mod samplers;
mod skipped_ranges;
mod source;
mod stacks;
mod timers;
mod totals;
mod tracepoints;
mod upcoming;
mod uprobes;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as processor;
#[cfg(target_arch = "x86_64")]
use x86_64 as processor;

pub use kernel_names::KernelNames;
pub(super) use kernel_types::BTF_PATH;
pub use permission::{check_allowed, check_uprobes_allowed};
pub use source::BpfSource;
