//! The bytes of a binary, on disk or in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

/// No single read or decompressed section may be larger than this.
pub const SIZE_LIMIT: u64 = 4 << 30;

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
        if size > SIZE_LIMIT || offset.checked_add(size)? > self.len() {
            return None;
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size as usize).ok()?;
        self.cursor(offset).take(size).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 == size && !self.has_changed()).then_some(bytes)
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
