//! Sources of raw events, and the system calls that they need. All `unsafe` lives here.
//!
//! A [`Target`] says whom to record and a [`Request`] says what. Opening a [`Source`] for them gives a [`Description`]
//! of what it can really deliver. There are four main sources, for different privileges and measures: `bpf`, `perf`,
//! `ptrace` and `preload`. Each owns some buffers, and each buffer is a [`Stream`] of events in time order. A
//! [`Capture`] holds the sources of one recording, and merges their streams into one [`Sink`], the recorder. Sources
//! only copy registers and stack bytes. They never unwind, so all of them share one unwinder and none needs a target's
//! files.
//!
//! The other files serve all sources: `procfs` and `proc_stat` read /proc, `system` wraps system calls, `launch` starts
//! a command, and `event_names` parses the names of `-e`.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod announce;
mod blocked;
pub mod bpf;
mod c_layout;
mod capabilities;
mod cgroup;
mod crew;
mod description;
mod descriptors;
pub mod event_names;
mod kernel_modules;
mod launch;
mod look_ahead;
mod merge;
pub mod perf;
pub mod permissions;
pub mod preload;
mod proc_stat;
pub mod procfs;
pub mod ptrace;
mod request;
mod scripts;
mod signals;
pub mod snapshot;
mod span_request;
mod stream_swap;
pub mod system;
mod target;
mod uprobe_request;
#[cfg(target_arch = "x86_64")]
mod x86_64;

pub use bpf::KernelNames;
pub use cgroup::Cgroup;
pub use description::{Description, Escort, SampledMetric, Timing};
pub use host::HOST;
pub use kernel_modules::ModuleWatch;
pub use launch::{Child, LaunchError, find_program};
pub use merge::{Capture, Sink, Source, Stream};
pub use request::{Request, SyscallRequest};
pub use signals::{Received, Signals};
pub use span_request::{Probed, SpanSite, SpanSites};
pub use stream_swap::StreamSwap;
pub use target::Target;
pub use uprobe_request::{GoProbe, GoSites, Role, Sites, UprobeRequest};
// The processor that we record on.
#[cfg(target_arch = "aarch64")]
use aarch64 as host;
#[cfg(target_arch = "x86_64")]
use x86_64 as host;
