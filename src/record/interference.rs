//! Measures what slows a target from outside: the hypervisor, its cgroup's CPU limit, and the recorder.

use crate::capture::system;
use crate::profile::Interference;
use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// /proc/stat counts in hundredths of a second, whatever the kernel's tick is.
const TICK: u64 = 10_000_000;

/// The counters as they stood at the start of the recording.
pub struct Baseline {
    machine: Option<MachineTimes>,
    throttled: Vec<(PathBuf, u64)>,
    own_cpu: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct MachineTimes {
    busy: u64,
    steal: u64,
}

impl Baseline {
    pub fn take(pids: &[u32]) -> Self {
        let mounts = read("/proc/self/mountinfo");
        let mut files: Vec<_> =
            pids.iter().flat_map(|pid| cpu_stat_files(&read(format!("/proc/{pid}/cgroup")), &mounts)).collect();
        files.sort_unstable();
        files.dedup();
        let throttled = files.into_iter().filter_map(|file| throttled_time(&read(&file)).map(|time| (file, time)));
        let machine = machine_times(&read("/proc/stat"));
        Self { machine, throttled: throttled.collect(), own_cpu: system::own_cpu_time() }
    }

    /// How far each counter has moved since the baseline was taken.
    pub fn since(&self) -> Interference {
        let machine = self.machine.zip(machine_times(&read("/proc/stat")));
        let throttled =
            self.throttled.iter().filter_map(|(file, before)| throttled_time(&read(file))?.checked_sub(*before));
        Interference {
            steal_ns: machine.map(|(before, after)| after.steal.saturating_sub(before.steal)),
            machine_busy_ns: machine.map(|(before, after)| after.busy.saturating_sub(before.busy)),
            // Nested limits can hold at the same time, so a sum would count twice.
            throttled_ns: throttled.max(),
            recorder_cpu_ns: Some(system::own_cpu_time().saturating_sub(self.own_cpu)),
        }
    }
}

fn read(path: impl AsRef<Path>) -> String {
    read_to_string(path).unwrap_or_default()
}

fn machine_times(stat: &str) -> Option<MachineTimes> {
    let fields = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace();
    let ticks: Vec<u64> = fields.map_while(|field| field.parse().ok()).collect();
    let &[user, nice, system, _idle, _iowait, irq, softirq, steal] = ticks.first_chunk()?;
    Some(MachineTimes { busy: (user + nice + system + irq + softirq) * TICK, steal: steal * TICK })
}

/// The throttled time in a cgroup's `cpu.stat`, in nanoseconds. Version 1 of cgroups counts nanoseconds, and version 2
/// microseconds.
fn throttled_time(stat: &str) -> Option<u64> {
    stat.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_time", time) => time.parse().ok(),
        ("throttled_usec", time) => time.parse::<u64>().ok()?.checked_mul(1000),
        _ => None,
    })
}

/// The `cpu.stat` files of a process's cgroups and of all their ancestors, since a limit holds for everything below it.
fn cpu_stat_files(cgroups: &str, mounts: &str) -> Vec<PathBuf> {
    let has_cpu = |list: &str| list.split(',').any(|name| name == "cpu");
    let folder = |cgroup: &str, mount: &str| {
        let (controllers, path) = cgroup.split_once(':')?.1.split_once(':')?;
        let (place, filesystem) = mount.split_once(" - ")?;
        let is_its_mount = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controllers.is_empty(),
            ["cgroup", _, options] => has_cpu(options) && has_cpu(controllers),
            _ => false,
        };
        let mut place = place.split(' ').skip(3);
        let (below, top) = (Path::new(path).strip_prefix(place.next()?).ok()?, Path::new(place.next()?));
        is_its_mount.then(|| below.ancestors().map(|part| top.join(part).join("cpu.stat")).collect::<Vec<_>>())
    };
    cgroups.lines().filter_map(|cgroup| mounts.lines().find_map(|mount| folder(cgroup, mount))).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_versions_are_read() {
        let mounts = "1 0 0:1 /box /v1 rw - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 / /v2 rw - cgroup2 cgroup2 rw";
        let files = cpu_stat_files("3:cpuset:/box/x\n2:cpu,cpuacct:/box/a\n0::/b", mounts);
        assert_eq!(files, ["/v1/a/cpu.stat", "/v1/cpu.stat", "/v2/b/cpu.stat", "/v2/cpu.stat"].map(PathBuf::from));
        assert_eq!(throttled_time("nr_throttled 2\nthrottled_time 7"), Some(7));
        assert_eq!(throttled_time("throttled_usec 7"), Some(7000));
        assert_eq!(throttled_time("usage_usec 7"), None);
    }

    #[test]
    fn steal_is_apart_from_busy_time() {
        let times = machine_times("cpu  1 2 3 400 500 6 7 8 0 0\n");
        assert_eq!(times, Some(MachineTimes { busy: 19 * TICK, steal: 8 * TICK }));
    }
}
