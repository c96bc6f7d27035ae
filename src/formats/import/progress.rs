//! How much of a file has been read, for another thread to show.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The bytes read so far, and how many there are. Clones share their figures.
#[derive(Clone, Default)]
pub struct Progress {
    done: Arc<AtomicU64>,
    all: Arc<AtomicU64>,
}

impl Progress {
    /// Begins a pass over `all` bytes, which is zero if unknown.
    pub fn begin(&self, all: u64) {
        self.all.store(all, Relaxed);
        self.set_done(0);
    }

    pub fn set_done(&self, bytes: u64) {
        self.done.store(bytes, Relaxed);
    }

    pub fn end(&self) {
        self.done.fetch_max(self.all.load(Relaxed), Relaxed);
    }

    /// The bytes done, and those in all where known.
    pub fn get(&self) -> (u64, Option<u64>) {
        (self.done.load(Relaxed), Some(self.all.load(Relaxed)).filter(|&all| all > 0))
    }

    /// Begins a pass that goes on as `input` is read.
    pub fn track<R>(&self, input: R, all: u64) -> Tracked<R> {
        self.begin(all);
        Tracked { input, progress: self.clone() }
    }
}

/// A reader that counts what it reads.
pub struct Tracked<R> {
    input: R,
    progress: Progress,
}

impl<R: Read> Read for Tracked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.progress.done.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl<R: Seek> Seek for Tracked<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.input.seek(to).inspect(|&position| self.progress.set_done(position))
    }
}
