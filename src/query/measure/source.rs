//! Where the figures of a measure come from. Measures of one source differ only in which sum they pick.

use crate::profile::{IntervalKind, Recorded, WaitReason};
use crate::query::tally::{HeapSums, IntervalSums, ResidentSums, SyscallSums, WaitSums};

/// A kind of row, with a function that picks a measure's figure from the sums of such rows.
#[derive(Clone, Copy)]
pub enum Source {
    /// Slices for the amount of time, and samples for what it was spent on.
    CpuTime,
    /// CPU time and both parts of every wait.
    WallTime,
    /// Wall time along the critical path.
    PathTime,
    /// The samples of the metric that has the measure's name.
    Samples,
    WaitRows(fn(WaitReason, &WaitSums) -> u64),
    SyscallRows(fn(&SyscallSums) -> u64),
    HeapRows(fn(&HeapSums) -> u64),
    ResidentRows(fn(&ResidentSums) -> u64),
    CallRows,
    /// The intervals of one kind, and the flag that records them.
    IntervalRows(IntervalKind, &'static str, fn(&IntervalSums) -> u64),
}

impl Source {
    /// Whether it rests on waits, which come from context switches.
    pub fn has_waits(self) -> bool {
        matches!(self, Self::WallTime | Self::PathTime | Self::WaitRows(_))
    }

    /// Whether CPU time is all of it, or a part.
    pub fn has_cpu_time(self) -> bool {
        matches!(self, Self::CpuTime | Self::WallTime | Self::PathTime)
    }

    /// Whether its rows say when each event happened. Others sum what happened over some milliseconds.
    pub fn has_exact_times(self) -> bool {
        self.has_cpu_time()
            || self.has_waits()
            || matches!(self, Self::Samples | Self::SyscallRows(_) | Self::IntervalRows(..))
    }

    /// Whether a run looked for these rows. `name` is that of the measure.
    pub fn is_in(self, recorded: &Recorded, name: &str) -> bool {
        let is_sampled = || recorded.metrics.iter().any(|metric| metric == name);
        match self {
            Self::CpuTime => recorded.switches || is_sampled(),
            Self::Samples => is_sampled(),
            Self::WallTime | Self::PathTime | Self::WaitRows(_) => recorded.switches,
            Self::SyscallRows(_) => recorded.syscalls,
            Self::HeapRows(_) => recorded.heap,
            Self::ResidentRows(_) => recorded.memory,
            Self::CallRows => recorded.calls,
            Self::IntervalRows(kind, ..) => recorded.intervals.contains(&kind),
        }
    }

    pub fn how_to_record(self) -> String {
        let flag = match self {
            Self::CpuTime | Self::WallTime | Self::PathTime | Self::WaitRows(_) => {
                return "`wallprof record` takes it by default".into();
            }
            Self::Samples => "-e",
            Self::SyscallRows(_) => "--syscalls",
            Self::HeapRows(_) => "--heap",
            Self::ResidentRows(_) => "--memory",
            Self::CallRows => "--calls",
            Self::IntervalRows(_, flag, _) => flag,
        };
        format!("record with `{flag}`")
    }
}
