//! Finds the perf map of a running process, which names it by its own pid in its own /tmp.

use crate::capture::system;
use crate::resolve::MapFile;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

/// File times and /proc's ticks are both coarse.
const SLACK: Duration = Duration::from_millis(100);
/// The unit of times in /proc.
const TICK_MILLISECONDS: u64 = 10;

fn age(pid: u32) -> Option<Duration> {
    const START_TIME_AFTER_NAME: usize = 19;
    let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(START_TIME_AFTER_NAME)?.parse().ok()?;
    let uptime = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Some(Duration::try_from_secs_f64(uptime).ok()?.saturating_sub(Duration::from_millis(ticks * TICK_MILLISECONDS)))
}

/// `folder` reaches its /tmp. A process that is gone is taken to have been like us, and to have started at `seen_at`.
pub fn locate(pid: u32, folder: &Path, seen_at: u64) -> Option<MapFile> {
    let status = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).unwrap_or_default()).into_owned();
    // The innermost pid, and the uid that files get.
    let last_of = |key| status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().last()?.parse().ok();
    let now = system::now();
    let age = age(pid).unwrap_or(Duration::from_nanos(now.saturating_sub(seen_at)));
    Some(MapFile {
        path: folder.join(format!("perf-{}.map", last_of("NSpid:").unwrap_or(pid))),
        owner: last_of("Uid:").or_else(|| Some(fs::metadata("/proc/self").ok()?.uid()))?,
        modified_after: SystemTime::now().checked_sub(age + SLACK),
        created_before: None,
        clock: Some((now, Instant::now())),
    })
}
