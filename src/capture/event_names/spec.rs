//! An event in the numbers that the kernel takes.

use super::generic;

/// One event that the user named.
#[derive(Clone, Debug, PartialEq)]
pub struct EventSpec {
    /// The metric's name: as typed, without modifiers unless only they tell it from another event.
    pub name: String,
    /// As typed.
    pub text: String,
    /// One for each PMU that counts the event.
    pub counters: Vec<Counter>,
    /// Whether it counts in user mode. `kernel` says the same of kernel mode.
    pub user: bool,
    pub kernel: bool,
    /// The event counts nanoseconds.
    pub is_clock: bool,
    pub needs_hardware: bool,
    /// It comes from a unit outside the cores, such as a memory controller or a power meter. Such a unit knows no
    /// threads and no modes, and takes no samples.
    pub is_machine_wide: bool,
    pub scale: Option<Scale>,
}

/// What one count of an event stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Scale {
    pub factor: f64,
    /// Such as `Joules` or `MiB`. It may be empty.
    pub unit: String,
}

/// An event on one PMU, in the fields of `perf_event_attr`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    /// `perf_event_attr.type`.
    pub kind: u32,
    pub config: u64,
    pub config1: u64,
    pub config2: u64,
    /// The CPUs of its kind of core, or those through which a unit outside the cores is read, one for each package.
    pub cpus: Option<Vec<u32>>,
}

impl Counter {
    pub(super) fn new(kind: u32, config: u64) -> Self {
        Self { kind, config, config1: 0, config2: 0, cpus: None }
    }
}

impl EventSpec {
    pub fn new(name: &str, counters: Vec<Counter>, needs_hardware: bool) -> Self {
        Self {
            name: name.to_owned(),
            text: name.to_owned(),
            user: true,
            kernel: true,
            is_clock: counters.iter().all(|counter| generic::is_clock(counter.kind, counter.config)),
            counters,
            needs_hardware,
            is_machine_wide: false,
            scale: None,
        }
    }
}
