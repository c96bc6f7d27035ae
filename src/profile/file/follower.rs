//! Reads a recording while it is being made, one write of its [`Writer`](super::Writer) at a time.

use super::chunk::{HEADER_LEN, Header, MAGIC, SEGMENT_HEADER_LEN, Unpacker, kind};
use super::columns::TableReader;
use super::definitions::{CatalogBuilder, CatalogIds};
use super::row_codec::Row;
use super::{FileError, Malformed};
use crate::profile::{Catalog, Loss, Rows, Signal, Syscall, Wait};

/// Decodes the bytes of a live recording as they are written, and keeps its catalog up to date.
pub struct Follower {
    builder: CatalogBuilder,
    ids: CatalogIds,
    unpacker: Unpacker,
    table: TableReader,
    /// How many bytes were read so far, for error messages.
    offset: u64,
}

impl Follower {
    pub fn new() -> Result<Self, FileError> {
        let (ids, table) = Default::default();
        Ok(Self { builder: CatalogBuilder::new(), ids, unpacker: Unpacker::new()?, table, offset: 0 })
    }

    /// Takes the bytes of one write. Returns the catalog so far, and that write's system calls, waits, signals and
    /// losses.
    pub fn read(&mut self, mut bytes: &[u8]) -> Result<(&mut Catalog, Rows), FileError> {
        let mut rows = Rows::default();
        while !bytes.is_empty() {
            let length = self.read_one(bytes, &mut rows).map_err(|Malformed| FileError::Malformed(self.offset))?;
            bytes = bytes.get(length..).ok_or(FileError::Malformed(self.offset))?;
            self.offset += length as u64;
        }
        Ok((self.builder.catalog(), rows))
    }

    /// Returns the length of the segment header or chunk that `bytes` start with.
    fn read_one(&mut self, bytes: &[u8], rows: &mut Rows) -> Result<usize, Malformed> {
        if bytes.starts_with(MAGIC) {
            self.ids = self.ids.for_next_segment();
            return Ok(SEGMENT_HEADER_LEN);
        }
        let header = bytes.first_chunk().and_then(Header::parse).ok_or(Malformed)?;
        let stored = bytes[HEADER_LEN..].get(..header.stored_len).filter(|stored| header.matches(stored));
        let payload = self.unpacker.unpack(&header, stored.ok_or(Malformed)?)?;
        let (table, ids) = (&mut self.table, &mut self.ids);
        match header.kind {
            ..kind::FIRST_ROWS => self.builder.add(ids, header.kind, payload)?,
            kind if Syscall::is_in(kind) => rows.syscalls.extend(Syscall::decode_chunk(kind, payload, table, ids)?),
            kind @ Wait::KIND => rows.waits.extend(Wait::decode_chunk(kind, payload, table, ids)?),
            kind @ Signal::KIND => rows.signals.extend(Signal::decode_chunk(kind, payload, table, ids)?),
            kind @ Loss::KIND => rows.losses.extend(Loss::decode_chunk(kind, payload, table, ids)?),
            _ => {}
        }
        Ok(HEADER_LEN + header.stored_len)
    }
}
