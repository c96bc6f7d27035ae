//! Keeps a copy of a recording that goes to a pipe or a device, from which no summary could be read back.

use super::lock::lock;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

/// The copy is bounded, since whoever records into a pipe may be short of disk space, which the target may need too.
const LARGEST_COPY: u64 = 1 << 30;

/// A temporary copy of a recording. If writing it fails it is given up, and the recording itself goes on.
#[derive(Clone)]
pub struct StreamCopy(Arc<Mutex<io::Result<File>>>);

struct Copying<W> {
    out: W,
    copy: StreamCopy,
    bytes: u64,
}

impl StreamCopy {
    /// Returns the copy, and the writer to use in place of `out`.
    pub fn of(out: impl Write + Send + 'static) -> (Self, impl Write + Send + 'static) {
        let copy = Self(Arc::new(Mutex::new(tempfile::tempfile())));
        (copy.clone(), Copying { out, copy, bytes: 0 })
    }

    pub fn into_file(self) -> Result<File> {
        let file = std::mem::replace(&mut *lock(&self.0), Err(io::ErrorKind::NotFound.into()));
        file.context("cannot keep a copy of it in TMPDIR")
    }
}

impl<W: Write> Write for Copying<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.out.write(bytes)?;
        self.bytes += len as u64;
        let mut copy = lock(&self.copy.0);
        let copied = match &mut *copy {
            Ok(_) if self.bytes > LARGEST_COPY => Err(io::Error::other("it is larger than 1 GiB")),
            Ok(file) => file.write_all(&bytes[..len]),
            Err(_) => Ok(()),
        };
        if let Err(error) = copied {
            *copy = Err(error);
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
