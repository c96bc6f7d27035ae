//! A folder of pprof files, from which the oldest are removed.

use crate::views::console::tell;
use crate::views::text::{bytes, counted};
use anyhow::{Context, Result};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const PREFIX: &str = "wallprof-";
const ENDING: &str = ".pb.gz";
const DIGITS: usize = 13;

/// The folder of `--dir`. Only files with our own form of name are ever removed from it.
pub struct Folder {
    path: PathBuf,
    retain: Duration,
    max_bytes: u64,
    has_been_full: bool,
}

/// The start of its period, in milliseconds since 1970, if the file is one of ours.
fn time_in(name: &str) -> Option<u64> {
    let digits = name.strip_prefix(PREFIX)?.strip_suffix(ENDING)?;
    digits.parse().ok().filter(|_| digits.len() == DIGITS)
}

impl Folder {
    pub fn open(path: &Path, retain: Duration, max_bytes: u64) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.and_then(|()| tempfile::tempfile_in(path))
            .with_context(|| format!("cannot write in {}; name another folder with --dir", path.display()))?;
        Ok(Self { path: path.into(), retain, max_bytes, has_been_full: false })
    }

    /// Adds a period's file, which appears whole or not at all. `start` is in nanoseconds since 1970.
    pub fn add(&mut self, start: u64, content: &[u8]) -> Result<()> {
        let now = start / 1_000_000;
        let mut add = || -> io::Result<()> {
            // Old files are removed first, since that may be what makes room on a full disk.
            self.prune(now, content.len() as u64)?;
            let mut draft = tempfile::Builder::new().prefix(".wallprof-").tempfile_in(&self.path)?;
            draft.write_all(content)?;
            // Another daemon may share the folder, and want the same name at the same moment.
            for time in now.. {
                match draft.persist_noclobber(self.path.join(format!("{PREFIX}{time:0DIGITS$}{ENDING}"))) {
                    Ok(_) => break,
                    Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => draft = failure.file,
                    Err(failure) => return Err(failure.error),
                }
            }
            Ok(())
        };
        add().with_context(|| format!("cannot write in {}", self.path.display()))
    }

    /// Removes the files that are too old, and as many more as it takes for `incoming` bytes to fit.
    fn prune(&mut self, now: u64, incoming: u64) -> io::Result<()> {
        let ours = |entry: fs::DirEntry| {
            let time = time_in(entry.file_name().to_str()?)?;
            Some((time, entry.metadata().ok().filter(|file| file.is_file())?.len(), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(&self.path)?.flatten().filter_map(ours).collect();
        files.sort_unstable();
        let mut total = incoming + files.iter().map(|file| file.1).sum::<u64>();
        let mut early = 0;
        for (time, size, path) in files {
            let is_old = Duration::from_millis(now.saturating_sub(time)) > self.retain;
            if !is_old && total <= self.max_bytes {
                break;
            }
            fs::remove_file(path)
                .or_else(|error| (error.kind() == io::ErrorKind::NotFound).then_some(()).ok_or(error))?;
            total -= size;
            early += u64::from(!is_old);
        }
        if early > 0 && !std::mem::replace(&mut self.has_been_full, true) {
            tell(&format!(
                "{} has reached --dir-size ({}), so files go before --retain is up, starting with {}",
                self.path.display(),
                bytes(self.max_bytes),
                counted(early, "file")
            ));
        }
        Ok(())
    }
}
