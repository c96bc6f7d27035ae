//! Makes the file for a recording without putting an earlier one at risk.

use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The recording starts under another name, and is removed if this is dropped before `publish`.
pub struct OutputFile {
    path: PathBuf,
    /// `None` once published, and for a device or pipe, which is written directly.
    draft: Option<PathBuf>,
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<(Self, File)> {
        let advice = || format!("cannot write {path:?}; choose another place with -o FILE");
        match fs::metadata(path) {
            _ if path == Path::new("-") => bail!("a recording cannot share stdout with its target; give -o a file"),
            Ok(existing) if existing.is_dir() => bail!("{path:?} is a folder; give -o the name of a file"),
            Ok(existing) if !existing.is_file() => {
                let file = OpenOptions::new().write(true).open(path).with_context(advice)?;
                Ok((Self { path: path.into(), draft: None }, file))
            }
            _ => {
                // Through a link, as a shell's `>` goes: /dev/stdout must not be renamed.
                let behind_link = fs::canonicalize(path).ok().filter(|_| path.is_symlink());
                let path = behind_link.unwrap_or_else(|| path.into());
                let draft = with_suffix(&path, &format!(".{:x}.part", crate::capture::system::now()));
                let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft);
                let file = file.with_context(advice)?;
                Ok((Self { path, draft: Some(draft) }, file))
            }
        }
    }

    /// Gives the file its name, and keeps an earlier one as `.old`. If that fails, the file keeps its draft name.
    pub fn publish(&mut self) -> Result<()> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        let keep_earlier = match fs::rename(&self.path, with_suffix(&self.path, ".old")) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            result => result,
        };
        keep_earlier.and_then(|()| fs::rename(&draft, &self.path)).with_context(|| {
            let wanted = std::mem::replace(&mut self.path, draft);
            format!("cannot replace {wanted:?}, so the recording is in {:?}", self.path)
        })
    }

    /// Where the recording can be read back from, if anywhere.
    pub fn readable_path(&self) -> Option<&Path> {
        self.path.is_file().then_some(&self.path)
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            let _ = fs::remove_file(draft);
        }
    }
}
