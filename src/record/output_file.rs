//! Makes the file for a recording without putting any other recording at risk.
//!
//! A writer holds a lock on its file until it is done. A locked file is never moved or replaced: whoever else wants
//! its name takes `FILE.1`, `FILE.2` and so on.

use crate::capture::system;
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, CWD, linkat};
use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::TempPath;

/// The file that a recording goes to. Until `publish`, an earlier recording stays in place, and dropping this leaves
/// nothing behind.
pub struct OutputFile {
    path: PathBuf,
    /// The same file as the writer's. This handle holds the lock.
    file: File,
    stage: Stage,
}

enum Stage {
    /// Not yet under its final name. Where the file system allows it, a draft has no name at all, so that not even a
    /// killed writer leaves it behind.
    Draft {
        name: Option<TempPath>,
        created: SystemTime,
    },
    Published,
    /// A device or a pipe, which is written directly.
    Stream,
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

fn draft_name(path: &Path) -> PathBuf {
    with_suffix(path, &format!(".{:x}.part", system::now()))
}

/// A path that leads to an open file, whatever became of its name.
pub(super) fn path_of_descriptor(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn is_at(path: &Path, file: &Metadata) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == (file.dev(), file.ino()))
}

/// Fails if the file is locked. Otherwise it returns the lock, if we are allowed to take one.
fn lock_if_idle(path: &Path, file: &Metadata) -> Result<Option<File>, ()> {
    // NFS gives an exclusive lock only to writers.
    match OpenOptions::new().write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path) {
        Ok(opened) if matches!(opened.try_lock(), Err(TryLockError::WouldBlock)) => Err(()),
        Ok(opened) => Ok(Some(opened)),
        // The file may be another user's, as after `sudo wallprof record`, so look for its lock in /proc/locks.
        Err(_) => {
            let (locks, inode) = (fs::read_to_string("/proc/locks").unwrap_or_default(), format!(":{} ", file.ino()));
            if locks.lines().any(|line| line.contains("FLOCK") && line.contains(&inode)) { Err(()) } else { Ok(None) }
        }
    }
}

/// Fails if a recorder is writing to `path`. Commands call it before they overwrite their output.
pub fn ensure_no_recorder_writes(path: &Path) -> Result<()> {
    let Ok(real) = fs::canonicalize(path) else { return Ok(()) };
    let is_busy = fs::metadata(&real).is_ok_and(|file| file.is_file() && lock_if_idle(&real, &file).is_err());
    ensure!(!is_busy, "another process is recording into {path:?}; wait for it, or give -o another file");
    Ok(())
}

/// Moves an earlier recording to `FILE.old`. Returns false, and moves nothing, if the file belongs to a writer that
/// runs beside us: one that still holds it, or that wrote it after `since`.
fn make_way(path: &Path, since: SystemTime) -> io::Result<bool> {
    let Ok(earlier) = fs::symlink_metadata(path) else { return Ok(true) };
    let Ok(_lock) = lock_if_idle(path, &earlier) else { return Ok(false) };
    let written = earlier.modified()?;
    if !is_at(path, &earlier) || (since < written && written <= SystemTime::now()) {
        return Ok(false);
    }
    let old = with_suffix(path, ".old");
    if fs::symlink_metadata(&old).is_ok_and(|file| lock_if_idle(&old, &file).is_err()) {
        return Ok(false);
    }
    fs::rename(path, old).map(|()| true)
}

/// Gives a draft the first free name of `FILE`, `FILE.1`, `FILE.2`…, from the one with the number `first`.
fn take_free_name(mut draft: TempPath, path: &Path, first: u64) -> Result<PathBuf, (TempPath, io::Error)> {
    let mut number = first;
    loop {
        let name = if number == 0 { path.into() } else { with_suffix(path, &format!(".{number}")) };
        match draft.persist_noclobber(&name) {
            Ok(()) => return Ok(name),
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => draft = failure.path,
            Err(failure) => return Err((failure.path, failure.error)),
        }
        number += 1;
    }
}

fn create_draft(path: &Path) -> io::Result<(File, Option<TempPath>)> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    let name = std::path::absolute(draft_name(path))?;
    // A name that is too long must fail now, and not once the target runs.
    let file = options.clone().create_new(true).open(&name)?;
    let name = TempPath::try_from_path(name)?;
    let unnamed = name.parent().and_then(|folder| options.custom_flags(libc::O_TMPFILE).open(folder).ok());
    // A file without a name can be given one only through /proc, so it is used only if that is mounted.
    Ok(unnamed.filter(|file| path_of_descriptor(file).exists()).map_or((file, Some(name)), |file| (file, None)))
}

impl OutputFile {
    /// Returns the file, and a second handle on it for the writer.
    pub fn create(path: &Path) -> Result<(Self, File)> {
        let advice = || format!("cannot write {path:?}; choose another place with -o FILE");
        let (path, file, stage) = match fs::metadata(path) {
            _ if path == Path::new("-") => bail!("a recording cannot share stdout with its target; give -o a file"),
            Ok(existing) if existing.is_dir() => bail!("{path:?} is a folder; give -o the name of a file"),
            Ok(existing) if !existing.is_file() => {
                (path.into(), OpenOptions::new().write(true).open(path).with_context(advice)?, Stage::Stream)
            }
            _ => {
                // Follow a link, as a shell's `>` does, so that /dev/stdout is never renamed.
                let behind_link = fs::canonicalize(path).ok().filter(|_| path.is_symlink());
                let path = behind_link.unwrap_or_else(|| path.into());
                let (file, name) = create_draft(&path).with_context(advice)?;
                // A file system without locks can still hold a recording.
                let _ = file.try_lock();
                (path, file, Stage::Draft { name, created: SystemTime::now() })
            }
        };
        let for_writer = file.try_clone().context("cannot open the recording; raise `ulimit -n`")?;
        Ok((Self { path, file, stage }, for_writer))
    }

    /// Gives the file its name, and keeps an earlier one as `.old`. Returns a notice for the user if it had to take
    /// another name. After an error the file keeps its draft name.
    pub fn publish(&mut self) -> Result<Option<String>> {
        let Stage::Draft { name, created } = &mut self.stage else { return Ok(None) };
        let (name, created, wanted) = (name.take(), *created, self.path.clone());
        self.stage = Stage::Published;
        let draft = name.map_or_else(|| self.name_draft(), Ok).with_context(|| format!("cannot make {wanted:?}"))?;
        let placed = match make_way(&wanted, created) {
            Ok(is_free) => take_free_name(draft, &wanted, if is_free { 0 } else { 1 }),
            Err(error) => Err((draft, error)),
        };
        match placed {
            Ok(path) => self.path = path,
            Err((draft, error)) => {
                self.path = draft.keep()?;
                bail!("cannot replace {wanted:?}, so the recording is in {:?}: {error}", self.path);
            }
        }
        let notice = || format!("another recorder is using {wanted:?}, so this recording is in {:?}", self.path);
        Ok((self.path != wanted).then(notice))
    }

    fn name_draft(&self) -> io::Result<TempPath> {
        let name = draft_name(&self.path);
        linkat(CWD, path_of_descriptor(&self.file), CWD, &name, AtFlags::SYMLINK_FOLLOW)?;
        TempPath::try_from_path(name)
    }

    /// Call it when the writing is over. If the file has lost its name meanwhile, as to the target's `git clean`, this
    /// saves it again, and returns a notice for the user.
    pub fn ensure_saved(&mut self) -> Result<Option<String>> {
        if self.is_stream() || is_at(&self.path, &self.file.metadata()?) {
            return Ok(None);
        }
        let wanted = self.path.clone();
        let problem = format!("{wanted:?} was moved or removed during the recording");
        if self.file.metadata()?.nlink() > 0 {
            return Ok(Some(format!("{problem}; the recording is whole under its new name")));
        }
        let mut save_again = || -> Result<()> {
            let (mut again, mut copy) = Self::create(&wanted)?;
            io::copy(&mut File::open(path_of_descriptor(&self.file))?, &mut copy)?;
            // Whatever has the name now came during our run, so it stays.
            if let Stage::Draft { created, .. } = &mut again.stage {
                *created = SystemTime::UNIX_EPOCH;
            }
            again.publish()?;
            *self = again;
            Ok(())
        };
        save_again().with_context(|| format!("{problem}, and cannot be saved again"))?;
        Ok(Some(format!("{problem}, and is saved again as {:?}", self.path)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.stage, Stage::Stream)
    }

    /// Where a reader finds this recording. `None` for a stream, and for a file that was moved.
    pub fn saved_path(&self) -> Option<&Path> {
        let is_there = !self.is_stream() && self.file.metadata().is_ok_and(|file| is_at(&self.path, &file));
        is_there.then_some(&self.path)
    }

    /// The recording itself, and not whatever has its name by now. A stream cannot be read back.
    pub fn read_back(&self) -> io::Result<File> {
        self.file.try_clone()
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        // Closing is not enough: a forked tracer can outlive us with a copy of the descriptor.
        let _ = self.file.unlock();
    }
}
