//! What the user asked a source for, and what the source can give.

use super::Cgroup;
use super::bpf::UprobeRequest;
use super::perf::event_names::EventSpec;
use super::preload::Runtime;

#[derive(Clone, Debug)]
pub enum Target {
    /// Our own child, which has not called `exec` yet, and all its descendants.
    Launched(u32),
    /// Running processes, and all their descendants.
    Running(Vec<u32>),
    /// The threads in a cgroup or below it, for as long as they are there.
    Cgroup(Cgroup),
    /// Every thread, and the CPUs' idle time.
    Machine,
}

impl Target {
    /// Ask it after each look into /proc. A thread that has left a cgroup may be another program by then, and no event
    /// tells of that.
    pub fn still_holds(&self, tid: u32) -> bool {
        !matches!(self, Self::Cgroup(cgroup) if !cgroup.holds(tid))
    }

    /// It is watched CPU by CPU and not task by task, and it does not end with any process.
    pub fn is_wide(&self) -> bool {
        matches!(self, Self::Cgroup(_) | Self::Machine)
    }
}

pub struct Request {
    /// CPU samples a second. Zero samples nothing, `events` included.
    pub frequency: u64,
    pub events: Vec<EventSpec>,
    /// Events between two samples of each of `events`.
    pub period: Option<u64>,
    /// In bytes, for bulk events.
    pub buffer_size: Option<u64>,
    /// Only CPU time is wanted of context switches.
    pub without_waits: bool,
    pub syscalls: Option<CallRequest>,
    /// Copy every stack, and recognise none. It is slower, and must give the same stacks.
    pub copy_stacks: bool,
    /// For allocations and calls.
    pub runtime: Option<Runtime>,
    /// For those that the runtime library cannot see.
    pub uprobes: Option<UprobeRequest>,
}

impl Request {
    /// Whether uprobes are to count calls.
    pub fn probes_calls(&self) -> bool {
        self.uprobes.as_ref().is_some_and(|uprobes| uprobes.calls.is_some())
    }
}

#[derive(Clone, Default)]
pub struct CallRequest {
    /// The numbers of the calls to record; all if `None`.
    pub only: Option<Vec<u32>>,
    /// How much to keep of each data buffer.
    pub buffer_bytes: u16,
    /// Send a `Pending` event for a call that blocks.
    pub pending: bool,
    /// Nobody will look at stacks, so a source need take none.
    pub without_stacks: bool,
}

/// Given a process and its thread, has the next program that the thread starts get uprobes in time.
pub type Escort = std::rc::Rc<dyn Fn(u32, u32)>;

pub struct SampledMetric {
    pub name: String,
    pub is_time: bool,
}

/// How a source tells what each thread's time went to.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Timing {
    #[default]
    None,
    Switches,
    Intervals,
}

#[derive(Default)]
pub struct Description {
    pub source: String,
    /// Events refer to these by index. CPU time comes first.
    pub metrics: Vec<SampledMetric>,
    pub cpu_period: u64,
    pub kernel_stacks: bool,
    pub timing: Timing,
    pub syscalls: bool,
    pub heap: bool,
    pub calls: bool,
    pub escort: Option<Escort>,
    /// The process that holds the target through ptrace.
    pub tracer: Option<u32>,
    /// Sentences about what was left out or changed, and why.
    pub notes: Vec<String>,
}
