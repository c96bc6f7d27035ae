//! Where one program describes its generated code.

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

/// A perf map that may not exist yet. Anyone can write to /tmp, and files outlive their pids, hence the conditions.
pub struct MapFile {
    pub path: PathBuf,
    /// Root may own it too.
    pub owner: u32,
    pub modified_after: Option<SystemTime>,
    pub created_before: Option<SystemTime>,
    /// One moment on both the events' clock and ours, if the program still runs.
    pub clock: Option<(u64, Instant)>,
}

impl MapFile {
    /// Opening a device or a FIFO has effects. So look first, and open what was seen.
    pub(super) fn open(&self) -> Option<File> {
        let handle =
            OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(&self.path).ok()?;
        let file = handle.metadata().ok()?;
        let is_stale = self.modified_after > file.modified().ok();
        let is_later = self.created_before.is_some_and(|limit| file.created().is_ok_and(|time| time > limit));
        let is_theirs = file.is_file() && [0, self.owner].contains(&file.uid()) && !is_stale && !is_later;
        is_theirs.then(|| File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok())?
    }
}

pub struct JitFiles {
    pub map: Option<MapFile>,
    pub dump: OnceLock<File>,
}

/// Whose generated code a frame is in, and when.
pub struct Site {
    pub files: Arc<JitFiles>,
    pub during: Range<u64>,
}
