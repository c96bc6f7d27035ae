//! Sources of raw events, and the calls into the kernel that they need. All `unsafe` lives here.
//!
//! A [`Source`] owns some buffers, each a [`Stream`] of events in time order. A [`Capture`] holds the sources of one
//! recording, and merges their streams.
#![allow(unsafe_code)]

mod blocked;
pub mod bpf;
mod cgroup;
mod descriptors;
mod kernel_modules;
mod launch;
mod merge;
pub mod perf;
pub mod permissions;
pub mod preload;
pub mod procfs;
pub mod ptrace;
mod request;
mod signals;
mod stream_swap;
pub mod system;
mod x86_64;

pub use cgroup::Cgroup;
pub use kernel_modules::ModuleWatch;
pub use launch::{Child, LaunchError};
pub use merge::{Capture, Sink, Source, Stream};
pub use request::{CallRequest, Description, Escort, Request, SampledMetric, Target, Timing};
pub use signals::{Received, Signals};
pub use stream_swap::StreamSwap;
