//! Capture through perf events, which needs no privilege where `perf_event_paranoid` is at most 2.
//!
//! A `PerfEvent` is one open event. `attach` opens a list of them on each thread of a target, or on each CPU for a
//! cgroup or the machine. [`PerfSource`] sends their records to a few `Ring`s for each CPU, and each ring is a stream
//! of events. perf does not say where a thread blocks or who is in a cgroup, so `sleepers` and `roster` find that out
//! from /proc.
//!
//! The same events have two other users. [`Counters`] only counts them, for `stat`. The eBPF source has its probes take
//! their samples, and uses a `PerfSource` for forks and mappings alone. All three learn from `trial` which counters an
//! event has here, and from `meter` how to scale those that took turns.

mod attach;
mod buffers;
mod counters;
mod each_cpu;
pub(super) mod event;
mod meter;
mod probed;
mod refusal;
mod ring;
mod roster;
mod sampled;
mod sleepers;
mod source;
mod tally;
mod trial;

pub use counters::{Count, Counters};
pub use event::may_watch_kernel;
pub use refusal::prohibition;
pub use source::PerfSource;
pub(super) use {
    each_cpu::EachCpu, event::Wanted, probed::ProbedCounters, sampled::Sampled, sampled::choose_for_probes,
};
