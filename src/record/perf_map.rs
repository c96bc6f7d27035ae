//! Finds the perf map of a running process, which names it by its own pid in its own /tmp.

use crate::capture::{procfs, system};
use crate::resolve::MapFile;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

/// A map may seem this much older than its process, since file times and /proc's ticks are both coarse.
const SLACK: Duration = Duration::from_millis(100);
/// The unit of times in /proc.
const TICK_MILLISECONDS: u64 = 10;

fn age(pid: u32) -> Option<Duration> {
    let ticks = procfs::start_time(pid)?;
    let uptime = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Some(Duration::try_from_secs_f64(uptime).ok()?.saturating_sub(Duration::from_millis(ticks * TICK_MILLISECONDS)))
}

/// Says where a process's perf map would be, and how to know that it is that process's. `folder` is a path to the
/// process's /tmp. A process that is gone is taken to have had our uid and pid namespace, and to have started at
/// `seen_at`.
pub fn locate(pid: u32, folder: &Path, seen_at: u64) -> Option<MapFile> {
    let status = procfs::Status::of(pid).unwrap_or_default();
    let now = system::now();
    let age = age(pid).unwrap_or(Duration::from_nanos(now.saturating_sub(seen_at)));
    Some(MapFile {
        path: folder.join(format!("perf-{}.map", status.last_number("NSpid").unwrap_or(pid))),
        owner: status.last_number("Uid").or_else(|| Some(fs::metadata("/proc/self").ok()?.uid()))?,
        modified_after: SystemTime::now().checked_sub(age + SLACK),
        created_before: None,
        clock: Some((now, Instant::now())),
    })
}
