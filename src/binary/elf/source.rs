//! The bytes of a binary, on disk or in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::SystemTime;

/// No single read or decompressed section may be larger than this.
pub const SIZE_LIMIT: u64 = 4 << 30;

/// A container that bytes can be read straight into. Debug sections are too large to read into one and copy to another.
pub trait Buffer: Sized {
    /// Exactly `size` bytes, or `None` if the input or the memory runs out.
    fn read(input: impl Read, size: u64) -> Option<Self>;
}

impl Buffer for Vec<u8> {
    fn read(input: impl Read, size: u64) -> Option<Self> {
        let mut bytes = reserve(size)?;
        input.take(size).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 == size).then_some(bytes)
    }
}

impl Buffer for Rc<[u8]> {
    fn read(mut input: impl Read, size: u64) -> Option<Self> {
        // `Rc` aborts when memory is short, so a `Vec` finds out first whether there is enough.
        drop(reserve(size)?);
        let mut bytes: Rc<[u8]> = std::iter::repeat_n(0, size as usize).collect();
        input.read_exact(Rc::get_mut(&mut bytes)?).ok()?;
        Some(bytes)
    }
}

fn reserve(size: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    (size <= SIZE_LIMIT && bytes.try_reserve_exact(size as usize).is_ok()).then_some(bytes)
}

/// A file's length and time are those from when it was opened, so that a later change can be noticed.
pub enum Source {
    File { file: File, length: u64, modified: SystemTime },
    Bytes(Vec<u8>),
}

impl Source {
    pub fn len(&self) -> u64 {
        match self {
            Source::File { length, .. } => *length,
            Source::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// Whether the file was written to since it was opened. Deleting or renaming it is no change.
    pub fn has_changed(&self) -> bool {
        let Source::File { file, length, modified } = self else { return false };
        !file.metadata().is_ok_and(|now| now.len() == *length && now.modified().ok() == Some(*modified))
    }

    /// Exactly these bytes, as they were when the file was opened.
    pub fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        if offset.checked_add(size)? > self.len() {
            return None;
        }
        Vec::read(self.cursor(offset), size).filter(|_| !self.has_changed())
    }

    pub fn cursor(&self, position: u64) -> Cursor<'_> {
        Cursor { source: self, position }
    }
}

/// A reader with a position of its own, since threads share the descriptor.
pub struct Cursor<'a> {
    source: &'a Source,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.source {
            Source::File { file, .. } => file.read_at(buffer, self.position)?,
            Source::Bytes(bytes) => bytes.get(self.position as usize..).unwrap_or_default().read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.source.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
