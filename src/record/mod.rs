//! Joins capture to resolve: watches over a target, drains its events, and has them written.
//!
//! A [`Subject`] is the target's life: launched or attached, and told when to end. A [`Recorder`] is the flow of its
//! events into a file. It opens the best sources that the machine allows, drains them into a resolver on the calling
//! thread, and passes batches of rows to a second thread that names and writes them, so that a slow disk costs no
//! events. [`Recorder::follow`] runs this until the subject is over.
//!
//! Other threads steer a recorder through a [`Remote`]: they can pause it, or split the recording into segments that
//! each open alone. [`control`] offers the same to other processes through a socket. [`OutputFile`] and [`write_file`]
//! put files in place without harming an earlier recording, and [`doctor`] says what could be recorded here.

mod adoption;
mod attention;
pub mod backlog;
pub mod control;
mod controlled_file;
pub mod doctor;
mod excess;
mod go_sites;
mod interference;
mod kernel_symbols;
mod live_host;
mod lock;
mod output_file;
mod perf_map;
mod probe_sites;
mod process_memory;
mod recorder;
mod remote;
mod sink;
mod size_watch;
mod snapshot;
mod sources;
mod spans;
mod store_thread;
mod stream_copy;
mod subject;
mod whole_file;

pub use controlled_file::{ControlledFile, SharedFile};
pub use lock::lock;
pub use output_file::{OutputFile, ensure_no_recorder_writes};
pub use probe_sites::uprobe_request;
pub use recorder::Recorder;
pub use remote::{Order, Remote, SegmentLimits};
pub use snapshot::{Snapshot, take_snapshot};
pub use sources::SourceChoice;
pub use spans::{SlowSpan, SpanLimits, SpanNews, SpanPattern, check_spans};
pub use store_thread::CannotWrite;
pub use stream_copy::StreamCopy;
pub use subject::{Ending, Subject, Whom};
pub use whole_file::{is_same_file, scratch_file, write_file, write_file_with_mode};
