//! Runs, processes and threads. These change while they are recorded, and the file keeps their last state.

use super::{IntervalKind, ProcessId, RunId};
use crate::arch::{self, Processor};
use serde::{Deserialize, Serialize};

/// One use of the recorder, or one imported file. A merged recording has several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// A random number that identifies the run. Segments with the same key describe the same processes and threads.
    pub key: u64,
    /// The launched command; empty if the recorder attached.
    pub command: Vec<String>,
    /// Where the events came from, in words: `perf events`, `eBPF`, `perf.data`.
    pub source: String,
    pub host: String,
    pub kernel: String,
    /// As `uname -m` prints it; empty if the file does not say. [`Run::processor()`] interprets it.
    #[serde(rename = "processor", skip_serializing_if = "String::is_empty")]
    pub processor_name: String,
    /// In bytes; zero if the file does not say. [`Run::page_size()`] interprets it.
    #[serde(rename = "page_size", skip_serializing_if = "is_zero")]
    pub stated_page_size: u64,
    pub recorder_version: String,
    /// Time zero, in nanoseconds since 1970.
    pub started_at: u64,
    /// The time from which a segment holds events. Readers make the earliest one time zero, so they see zero here.
    #[serde(skip_serializing_if = "is_zero")]
    pub start: u64,
    /// For how long recording has been switched off so far. Readers turn it into a note.
    #[serde(skip_serializing_if = "is_zero")]
    pub paused: u64,
    /// The time up to which the file holds events.
    pub duration: u64,
    /// Whether the recorder finished the file.
    pub closed: bool,
    pub exit: Option<Exit>,
    /// The kernel's own account of the target, its waited-for descendants included.
    pub usage: Option<Usage>,
    pub interference: Interference,
    /// What the recorder was looking for, so that "none happened" differs from "not measured".
    pub recorded: Recorded,
    /// Nanoseconds of CPU time between two samples of `cpu`; zero if unknown.
    pub cpu_period: u64,
    /// The metrics that need a hardware counter.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<CounterTime>,
    /// Where each event of `-e` counted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub event_scopes: Vec<EventScope>,
    /// Where the kernel's own code started and ended, if that could be read.
    pub kernel_text: Option<(u64, u64)>,
    /// Sentences about what the recording lacks or what was changed to make it.
    pub notes: Vec<String>,
    /// Set for an imported file whose rows are sums, and not single samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totals: Option<Totals>,
}

impl Run {
    /// `None` if this build does not know the processor that the run was recorded on.
    pub fn processor(&self) -> Option<&'static Processor> {
        arch::by_name(&self.processor_name)
    }

    pub fn page_size(&self) -> u64 {
        if self.stated_page_size == 0 { arch::ASSUMED_PAGE_SIZE } else { self.stated_page_size }
    }

    pub fn shape(&self) -> Shape {
        self.totals.as_ref().map_or(Shape::Stacks, |totals| totals.shape)
    }
}

/// Where an event counted, which its name need not tell. Only events that agree in this have a meaningful ratio.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventScope {
    pub metric: String,
    pub user: bool,
    pub kernel: bool,
    /// The CPUs that have the event, as in `0-7`, if others lack it.
    pub only_on: Option<String>,
}

/// For how long a metric had a hardware counter. Its samples are already scaled up to the time that it wanted one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CounterTime {
    pub metric: String,
    pub wanted_ns: u64,
    pub counted_ns: u64,
}

/// What the rows of an imported file of sums stand for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub shape: Shape,
    /// The metrics whose weights are numbers of samples.
    pub sample_counts: Vec<String>,
}

/// What a run knows of callers, from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    #[default]
    Stacks,
    /// Own costs, and the cost of each edge from caller to callee.
    Edges,
    /// Own costs, and at most counts of calls.
    Flat,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// What a run looked for, whether or not it found any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recorded {
    /// The names of the sampled metrics, even those that got no sample.
    pub metrics: Vec<String>,
    /// Whether samples were taken in kernel mode too.
    pub kernel: bool,
    /// Whether every CPU was sampled, idle or not.
    pub machine: bool,
    /// Whether context switches were followed, which gives slices and waits.
    pub switches: bool,
    pub syscalls: bool,
    pub heap: bool,
    /// Whether a garbage collector owns all blocks that were seen, so that nothing is known of frees.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_collectable: bool,
    /// Whether resident memory was charged to stacks.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub memory: bool,
    /// Whether calls of functions were counted.
    pub calls: bool,
    /// The kinds of interval that were looked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub intervals: Vec<IntervalKind>,
}

/// How a process ended: with an exit code, or by a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// Decodes the status that `wait` gives for a process that has ended.
    pub fn from_wait_status(status: i32) -> Self {
        match status & 0x7f {
            0 => Self::Code((status >> 8) & 0xff),
            signal => Self::Signal(signal),
        }
    }

    /// What a shell would put in `$?`.
    pub fn shell_status(self) -> u8 {
        match self {
            Self::Code(code) => code as u8,
            Self::Signal(signal) => (signal as u8).wrapping_add(128),
        }
    }
}

/// The kernel's account of a command, from `rusage`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub user_ns: u64,
    pub system_ns: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    /// The most resident memory that any one process had.
    pub peak_rss_bytes: u64,
}

/// What slowed the target from outside during a run. `None` means that it was not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interference {
    /// CPU time that the hypervisor withheld from the whole machine.
    pub steal_ns: Option<u64>,
    /// CPU time that the whole machine used.
    pub machine_busy_ns: Option<u64>,
    /// The time for which a CPU limit held the target's cgroup back, summed over CPUs.
    pub throttled_ns: Option<u64>,
    /// The CPU time of the recorder's process. Probes run on the target's time, and are not in it.
    pub recorder_cpu_ns: Option<u64>,
}

/// One program in one process. A child that soon calls `exec` is one entry, under its new name. A program that
/// replaces itself, as `env` does, gives two entries with the same pid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    #[serde(skip)]
    pub run: RunId,
    /// The pid, as the recorder's pid namespace sees it.
    pub pid: u32,
    /// The process that forked it, or the program that it replaced. Its id is always lower than this entry's.
    pub parent: Option<ProcessId>,
    /// The kernel's short name for it.
    pub name: String,
    /// The command line. It is empty if the process was gone before that could be read.
    pub command: Vec<String>,
    pub executable: String,
    /// The path of its cgroup when the program started or was first seen; empty if unknown.
    pub cgroup: String,
    pub start: u64,
    /// `None` if it outlived the recording.
    pub end: Option<u64>,
    pub exit: Option<Exit>,
    /// Whether it ended by `exec`, so that a later entry goes on with its pid.
    pub replaced: bool,
    /// Not a process, but the owner of costs that belong to no single one. Lists of processes leave it out.
    pub placeholder: bool,
}

/// One thread of one program. Tids are reused, so several entries can have the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    /// The thread that started it, or its own tid if `exec` did.
    pub creator_tid: Option<u32>,
    pub name: String,
    /// Set for a forked child whose entry is that of the program which it went on to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_exec: Option<FormerName>,
    pub start: u64,
    pub end: Option<u64>,
}

/// The name that a thread had up to its `exec`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FormerName {
    pub name: String,
    pub until: u64,
}

impl Thread {
    pub fn name_at(&self, time: u64) -> &str {
        self.before_exec.as_ref().filter(|former| time < former.until).map_or(&self.name, |former| &former.name)
    }
}
