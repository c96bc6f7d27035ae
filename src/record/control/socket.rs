//! The socket's file: private from its first moment, and never taken from a live owner.

use crate::capture::system;
use anyhow::{Context, Result, bail};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

/// Removes the socket when it is dropped, unless another file has taken its name.
pub struct SocketFile {
    path: PathBuf,
    identity: Option<(u64, u64)>,
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Keeps two profilers that start at once from both replacing a stale socket. Anyone may hold a folder's lock, so it
/// is not waited for long.
fn lock_folder_of(path: &Path) -> Option<File> {
    let folder = File::open(Path::new(".").join(path).parent()?).ok()?;
    let is_locked =
        |_| folder.try_lock().inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(5))).is_ok();
    (0..100).any(is_locked).then_some(folder)
}

impl SocketFile {
    pub fn bind(path: &Path) -> Result<(Self, UnixListener)> {
        let advice =
            || format!("cannot make the socket {path:?}; give --socket a short path in a folder that you may write");
        let _lock = lock_folder_of(path);
        if let Ok(existing) = fs::symlink_metadata(path) {
            if !existing.file_type().is_socket() {
                bail!("{path:?} exists and is not a socket; give --socket another path");
            }
            match UnixStream::connect(path) {
                Ok(_) => bail!("another profiler already listens on {path:?}; end it, or give --socket another path"),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
                Err(error) => Err(error),
            }
            .with_context(advice)?;
        }
        let listener = system::with_private_files(|| UnixListener::bind(path)).with_context(advice)?;
        Ok((Self { path: path.into(), identity: identity(path) }, listener))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path) == self.identity {
            let _ = fs::remove_file(&self.path);
        }
    }
}
