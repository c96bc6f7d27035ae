//! What the user asked to record. Each source takes the parts that it can serve.

use super::event_names::EventSpec;
use super::preload::Runtime;
use super::uprobe_request::UprobeRequest;

/// What to record, and how much it may cost.
pub struct Request {
    /// CPU samples a second. With zero nothing is sampled, not even `events`.
    pub frequency: u64,
    /// The events of `-e`, which are sampled beside CPU time.
    pub events: Vec<EventSpec>,
    /// How many occurrences lie between two samples of each of `events`.
    pub period: Option<u64>,
    /// The size in bytes of the buffers for frequent events, such as samples and system calls.
    pub buffer_size: Option<u64>,
    /// Context switches serve only to measure CPU time, and waits are not recorded.
    pub without_waits: bool,
    /// With `without_waits`: CPU time is estimated from the samples too, unless system calls need the switches.
    pub without_switches: bool,
    pub syscalls: Option<SyscallRequest>,
    /// Charge resident memory to the stacks that touched it.
    pub memory: bool,
    /// Copy every stack, and recognise none. It is slower, and must give the same stacks.
    pub copy_stacks: bool,
    /// Leave interpreters alone, and take native frames only.
    pub without_scripts: bool,
    /// With eBPF, leave the timers running on CPUs that no target uses.
    pub keeps_timers: bool,
    /// The library inside the target that reports allocations and `-pg` calls.
    pub runtime: Option<Runtime>,
    /// Uprobes, for the allocations and calls that the runtime library cannot see.
    pub uprobes: Option<UprobeRequest>,
}

impl Request {
    /// Whether context switches can be left alone.
    pub fn takes_only_samples(&self) -> bool {
        self.without_waits && self.without_switches && self.syscalls.is_none()
    }

    /// Whether uprobes are to count calls.
    pub fn probes_calls(&self) -> bool {
        self.uprobes.as_ref().is_some_and(|uprobes| uprobes.calls.is_some())
    }

    pub fn probes_goroutines(&self) -> bool {
        self.uprobes.as_ref().is_some_and(|uprobes| uprobes.goroutines)
    }

    pub fn probes_spans(&self) -> bool {
        self.uprobes.as_ref().is_some_and(|uprobes| !uprobes.spans.is_empty())
    }

    /// A flag of the request that nothing but uprobes can serve.
    pub fn needs_uprobes_for(&self) -> Option<&'static str> {
        self.probes_calls()
            .then_some("--calls=REGEX")
            .or(self.probes_goroutines().then_some("--goroutines"))
            .or(self.probes_spans().then_some("--spans"))
    }
}

/// Which system calls to record, and how much of each.
#[derive(Clone, Default)]
pub struct SyscallRequest {
    /// The numbers of the system calls to record, or `None` for all.
    pub only: Option<Vec<u32>>,
    /// How much to keep of each data buffer.
    pub buffer_bytes: u16,
    /// Send a `Pending` event for a system call that blocks, so that it can be shown before it returns.
    pub pending: bool,
    /// Nobody will look at stacks, so a source need take none.
    pub without_stacks: bool,
}
