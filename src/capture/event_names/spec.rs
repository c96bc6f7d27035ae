//! An event in the numbers that the kernel takes.

use super::generic;

/// One event that the user named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSpec {
    /// The metric's name: as typed, without modifiers.
    pub name: String,
    /// One for each PMU that counts the event.
    pub counters: Vec<Counter>,
    /// Whether it counts in user mode. `kernel` says the same of kernel mode.
    pub user: bool,
    pub kernel: bool,
    /// The event counts nanoseconds.
    pub is_clock: bool,
    pub needs_hardware: bool,
}

/// An event on one PMU, in the fields of `perf_event_attr`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    /// `perf_event_attr.type`.
    pub kind: u32,
    pub config: u64,
    pub config1: u64,
    pub config2: u64,
    /// The CPUs on which it can be opened, if not all.
    pub cpus: Option<Vec<u32>>,
}

impl Counter {
    pub(super) fn new(kind: u32, config: u64) -> Self {
        Self { kind, config, config1: 0, config2: 0, cpus: None }
    }
}

impl EventSpec {
    pub(super) fn new(name: &str, counters: Vec<Counter>, needs_hardware: bool) -> Self {
        let is_clock = counters.iter().all(|counter| generic::is_clock(counter.kind, counter.config));
        Self { name: name.to_owned(), counters, user: true, kernel: true, is_clock, needs_hardware }
    }
}
