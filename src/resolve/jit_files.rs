//! The files in which a JIT compiler describes its code. They are found here while its process lives, and read by
//! `store`.

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

/// A perf map that may not exist yet. Anyone can write to /tmp, and files outlive their pids, so a file at the path
/// counts only if it meets these conditions.
pub struct MapFile {
    pub path: PathBuf,
    /// The user who must own the file, unless root does.
    pub owner: u32,
    pub modified_after: Option<SystemTime>,
    pub created_before: Option<SystemTime>,
    /// One moment on both the events' clock and ours, to date the lines of a program that still runs.
    pub clock: Option<(u64, Instant)>,
}

impl MapFile {
    /// Opens the file if it meets the conditions. Opening a device or a FIFO has effects, so this first takes a handle
    /// that opens nothing, checks it, and then opens the very file that it checked.
    pub fn open(&self) -> Option<File> {
        let handle =
            OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(&self.path).ok()?;
        let file = handle.metadata().ok()?;
        // `None` is less than any time, so without a limit no file is stale.
        let is_stale = self.modified_after > file.modified().ok();
        let is_later = self.created_before.is_some_and(|limit| file.created().is_ok_and(|time| time > limit));
        let is_theirs = file.is_file() && [0, self.owner].contains(&file.uid()) && !is_stale && !is_later;
        is_theirs.then(|| File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok())?
    }
}

/// The perf map and jitdump of one program. The store takes the program as ended once nobody else holds these.
pub struct JitFiles {
    pub map: Option<MapFile>,
    pub dump: OnceLock<File>,
}

/// Whose generated code a frame is in, and the times of its epoch.
#[derive(Clone)]
pub struct Site {
    pub files: Arc<JitFiles>,
    pub during: Range<u64>,
}
