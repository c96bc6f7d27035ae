//! Capture through eBPF: samples, context switches with wakers, and system calls, each with its stack.
//!
//! The probes (in `probes/`) write records to a ring, and `decoder` turns those into events. A probe sends a stack as
//! a copy only the first time: the recorder unwinds it, and writes back which words the result depended on, and from
//! then on the probe compares those words and sends an id. When the ring is full, events are added to `totals`.

mod decoder;
mod files;
mod gaps;
mod kernel_types;
mod known_stacks;
mod layout;
mod loader;
mod maps;
mod pattern;
mod plans;
mod program_info;
mod ring;
mod source;
mod stacks;
mod totals;
mod uprobes;

pub use loader::check_allowed;
pub use source::BpfSource;
pub use uprobes::{Role, Sites, UprobeRequest};
