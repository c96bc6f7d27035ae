//! Joins capture to resolve: watches over a target, drains its events, and has them written.
//!
//! A [`Subject`] is the target's life: launched or attached, and told when to end. A [`Recorder`] is the flow of
//! its events into a file. [`Recorder::follow`] runs the one until the other ends.

mod adoption;
pub mod backlog;
pub mod control;
mod controlled_file;
pub mod daemon;
mod excess;
mod interference;
mod live_host;
mod output_file;
mod perf_map;
mod probe_sites;
mod recorder;
mod remote;
mod sources;
mod store_thread;
mod subject;

pub use controlled_file::{ControlledFile, SharedFile};
pub use output_file::OutputFile;
pub use probe_sites::uprobe_request;
pub use recorder::Recorder;
pub use remote::SegmentLimits;
pub use sources::SourceChoice;
pub use subject::{Ending, Subject, Whom};
