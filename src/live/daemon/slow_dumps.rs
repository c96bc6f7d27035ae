//! Saves the daemon's data by itself when a span has been slow.

use crate::record::control::Snapshot;
use crate::record::{SlowSpan, write_file_with_mode};
use crate::views::console::tell;
use crate::views::text::{duration, escape};
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A daemon removes its own older dumps, so that a server that stays slow cannot fill the disk.
const MOST_DUMPS: usize = 20;

pub struct SlowDumps {
    folder: PathBuf,
    /// Oldest first.
    saved: VecDeque<PathBuf>,
}

impl SlowDumps {
    /// Fails unless files can be made in the folder.
    pub fn new(folder: &Path) -> Result<Self> {
        tempfile::tempfile_in(folder).with_context(|| format!("cannot save dumps in {folder:?}; check --dump-dir"))?;
        Ok(Self { folder: std::path::absolute(folder)?, saved: VecDeque::new() })
    }

    /// Says on stderr what has happened, and returns that sentence.
    pub fn save(&mut self, slow: &SlowSpan, snapshot: Result<Snapshot>) -> String {
        let others = if slow.count > 1 { format!(", the slowest of {}", slow.count) } else { String::new() };
        let what = format!("A span of {} took {}{others}", escape(&slow.name), duration(slow.duration));
        let sentence = match snapshot.and_then(|snapshot| self.write(snapshot)) {
            Ok(path) => format!("{what}. It is saved in {path:?}."),
            Err(error) => format!("{what}. It could not be saved: {error:#}."),
        };
        tell(&sentence);
        sentence
    }

    fn write(&mut self, mut snapshot: Snapshot) -> Result<PathBuf> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let path = self.folder.join(format!("wallprof-slow-{now}.data"));
        write_file_with_mode(&path, 0o600, |file| Ok(std::io::copy(&mut snapshot.data, file).map(drop)?))?;
        self.saved.push_back(path.clone());
        if self.saved.len() > MOST_DUMPS {
            let _ = self.saved.pop_front().map(std::fs::remove_file);
        }
        Ok(path)
    }
}
