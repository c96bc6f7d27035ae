//! What the user asked a source for, and what the source can give.

use super::perf::event_names::EventSpec;

#[derive(Clone, Debug)]
pub enum Target {
    /// Our own child, which has not called `exec` yet, and all its descendants.
    Launched(u32),
    /// Running processes, and all their descendants.
    Running(Vec<u32>),
}

pub struct Request {
    /// CPU samples a second.
    pub frequency: u64,
    pub events: Vec<EventSpec>,
    /// Events between two samples of each of `events`.
    pub period: Option<u64>,
    /// In bytes, for bulk events.
    pub buffer_size: Option<u64>,
}

impl Request {
    /// In nanoseconds.
    pub fn cpu_period(&self) -> u64 {
        1_000_000_000 / self.frequency.max(1)
    }
}

pub struct SampledMetric {
    pub name: String,
    pub is_time: bool,
}

#[derive(Default)]
pub struct Description {
    pub source: String,
    /// Events refer to these by index. CPU time comes first.
    pub metrics: Vec<SampledMetric>,
    pub cpu_period: u64,
    pub kernel_stacks: bool,
    pub switches: bool,
    /// Sentences about what was left out or changed, and why.
    pub notes: Vec<String>,
}
