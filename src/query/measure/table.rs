//! The table of measures. A new one is one line here.

use super::source::Source;
use super::source::Source::*;
use crate::profile::{IntervalKind, Metric, Unit, WaitReason};
use crate::query::tally::WaitSums;
use Trait::*;

/// What sets a measure apart from the others of its source.
#[derive(Clone, Copy, PartialEq)]
pub enum Trait {
    /// It can be split by what ended each wait.
    ByWaker,
    /// It is a part of other measures, so lists of what a file holds leave it out.
    Unlisted,
    /// It belongs to no single moment of one thread, so it cannot be drawn on a timeline.
    Timeless,
    /// `script --metric` prints only the rows that add to it, and not all rows of its source.
    ListsOnlyItsRows,
    /// It is unknown for blocks that a garbage collector frees.
    NeedsFrees,
}

/// Each line is: `Variant: name, unit, source, traits…;`.
macro_rules! measures {
    ($($(#[$doc:meta])* $variant:ident: $name:expr, $unit:ident, $source:expr $(, $trait:ident)*;)*) => {
        /// What `--metric` names.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Measure {
            $($(#[$doc])* $variant,)*
            /// A sampled event, or a metric of an imported file.
            Event(Metric),
        }

        impl Measure {
            /// In the order of the table, which is the order in which they are listed.
            pub const BUILT_IN: &[Self] = &[$(Self::$variant),*];

            pub fn name(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Event(metric) => &metric.name,
                }
            }

            pub fn unit(&self) -> Unit {
                match self {
                    $(Self::$variant => Unit::$unit,)*
                    Self::Event(metric) => metric.unit,
                }
            }

            pub(in crate::query) fn source(&self) -> Source {
                match self {
                    $(Self::$variant => $source,)*
                    Self::Event(_) => Samples,
                }
            }

            pub(in crate::query) fn has(&self, wanted: Trait) -> bool {
                let traits: &[Trait] = match self {
                    $(Self::$variant => &[$($trait),*],)*
                    Self::Event(_) => &[],
                };
                traits.contains(&wanted)
            }
        }
    };
}

measures! {
    Cpu: Metric::CPU, Nanoseconds, CpuTime;
    Wait: "wait", Nanoseconds, WaitRows(|_, sums| sums.blocked), ByWaker;
    Runqueue: "runqueue", Nanoseconds, WaitRows(|_, sums| sums.runqueue);
    Wall: "wall", Nanoseconds, WallTime, ByWaker;
    Switches: "switches", Count, WaitRows(|_, sums| sums.switches);
    Syscalls: "syscalls", Count, SyscallRows(|sums| sums.calls);
    SyscallTime: "syscall-time", Nanoseconds, SyscallRows(|sums| sums.time);
    SyscallErrors: "syscall-errors", Count, SyscallRows(|sums| sums.errors), ListsOnlyItsRows;
    AllocCount: "alloc-count", Count, HeapRows(|sums| sums.allocations);
    AllocBytes: "alloc-bytes", Bytes, HeapRows(|sums| sums.allocated_bytes);
    LeakedBytes: "leaked-bytes", Bytes, HeapRows(|sums| sums.leaked_bytes()), Timeless, NeedsFrees;
    PeakBytes: "peak-bytes", Bytes, HeapRows(|sums| sums.peak_bytes), Timeless, NeedsFrees;
    /// Allocations that their thread freed before its next one.
    Temporary: "temporary", Count, HeapRows(|sums| sums.temporary), NeedsFrees;
    /// What was resident at the end, or when its process ended.
    ResidentBytes: "resident-bytes", Bytes, ResidentRows(|sums| sums.bytes), Timeless;
    PeakResidentBytes: "peak-resident-bytes", Bytes, ResidentRows(|sums| sums.peak_bytes), Timeless;
    Calls: "calls", Count, CallRows;
    GoroutineWait: "goroutine-wait", Nanoseconds,
        IntervalRows(IntervalKind::GoroutineWait, "--goroutines", |sums| sums.time);
    /// Time inside spans. Where they nest, each moment belongs to the innermost.
    SpanTime: "span-time", Nanoseconds, IntervalRows(IntervalKind::Span, "--spans", |sums| sums.time);
    /// The context switches that the thread did not ask for.
    Preemptions: "preemptions", Count, WaitRows(preemptions), Unlisted;
    /// Wall time along the critical path.
    CriticalPath: "critical-path", Nanoseconds, PathTime, Unlisted, Timeless;
}

fn preemptions(reason: WaitReason, sums: &WaitSums) -> u64 {
    if reason == WaitReason::Preempted { sums.switches } else { 0 }
}

impl Measure {
    /// Whether its entries say which system call they belong to.
    pub fn is_of_syscalls(&self) -> bool {
        matches!(self.source(), SyscallRows(_))
    }

    pub fn is_of_resident_memory(&self) -> bool {
        matches!(self.source(), ResidentRows(_))
    }

    pub fn is_of_heap(&self) -> bool {
        matches!(self.source(), HeapRows(_))
    }
}
