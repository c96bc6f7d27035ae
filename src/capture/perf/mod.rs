//! Capture through perf events, which needs no privilege where `perf_event_paranoid` is at most 2.

mod attach;
mod buffers;
mod counters;
mod each_cpu;
pub(super) mod event;
pub mod event_names;
mod probed;
mod refusal;
mod ring;
mod roster;
mod sampled;
mod sleepers;
mod source;
mod tally;

pub use counters::{Count, Counters};
pub use event::may_watch_kernel;
pub use probed::ProbedEvents;
pub use refusal::prohibition;
pub use source::PerfSource;
