//! Writes exports and other finished files, so that a failure never leaves half of one or harms a recording.

use super::output_file::ensure_no_recorder_writes;
use anyhow::{Context, Result};
use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// Whether both paths lead to one regular file.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    let identity =
        |path: &Path| fs::metadata(path).ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    identity(first).is_some_and(|first| Some(first) == identity(second))
}

/// A temporary file that has no name, and so vanishes when it is closed.
pub fn scratch_file() -> Result<File> {
    tempfile::tempfile().context("cannot make a temporary file; set TMPDIR to a writable folder")
}

/// Has `write` fill a draft, and then renames it. So `path` holds the whole new file, or what was there before.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_file_with_mode(path, 0o666, write)
}

/// As [`write_file`], with the mode for a new file. A file that exists keeps its own mode.
pub fn write_file_with_mode(path: &Path, mode: u32, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let fill = |file: &File| -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out)?;
        Ok(out.flush()?)
    };
    let replace = || -> Result<()> {
        let existing = fs::metadata(path).ok();
        // Devices and pipes must be written to, never replaced.
        if existing.as_ref().is_some_and(|file| !file.is_file()) || path.starts_with("/dev/fd") || path == "/dev/stdout"
        {
            return fill(&File::options().append(true).open(path)?);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let permissions = existing.map_or_else(|| Permissions::from_mode(mode), |file| file.permissions());
        let mut draft = tempfile::Builder::new();
        let draft = draft.prefix(".wallprof-").permissions(permissions).tempfile_in(path.parent().unwrap_or(&path));
        // The error is reworded, since it names the draft, which would only confuse.
        let draft = draft.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => anyhow::anyhow!("its folder does not exist"),
            kind => std::io::Error::from(kind).into(),
        })?;
        fill(draft.as_file())?;
        ensure_no_recorder_writes(&path)?;
        draft.persist(&path).map_err(|failure| failure.error)?;
        Ok(())
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
