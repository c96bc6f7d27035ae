//! Reads a recording while it is being made, one write of its [`Writer`](super::Writer) at a time.

use super::chunk::{HEADER_LEN, Header, MAGIC, SEGMENT_HEADER_LEN, Unpacker, kind};
use super::columns::TableReader;
use super::definitions::{CatalogBuilder, CatalogIds};
use super::row_codec::{Row, RowSource};
use super::{FileError, Malformed};
use crate::profile::{Catalog, Gap, Rows, Signal, Syscall, Wait};

pub struct Follower {
    builder: CatalogBuilder,
    ids: CatalogIds,
    unpacker: Unpacker,
    table: TableReader,
    offset: u64,
}

fn append<R: Row>(
    rows: &mut Vec<R>,
    payload: &[u8],
    table: &mut TableReader,
    ids: &CatalogIds,
) -> Result<(), Malformed> {
    let tail = table.load(payload)?;
    let mut source = RowSource { table, row: 0, tail, ids };
    for row in 0..table.rows() {
        source.row = row;
        rows.push(R::decode(&mut source)?);
    }
    Ok(())
}

impl Follower {
    pub fn new() -> Result<Self, FileError> {
        let (ids, table) = Default::default();
        Ok(Self { builder: CatalogBuilder::new(), ids, unpacker: Unpacker::new()?, table, offset: 0 })
    }

    /// The catalog so far, and the system calls, waits, signals and gaps of this write.
    pub fn read(&mut self, mut bytes: &[u8]) -> Result<(&Catalog, Rows), FileError> {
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
            Syscall::KIND => append(&mut rows.syscalls, payload, table, ids)?,
            Wait::KIND => append(&mut rows.waits, payload, table, ids)?,
            Signal::KIND => append(&mut rows.signals, payload, table, ids)?,
            Gap::KIND => append(&mut rows.gaps, payload, table, ids)?,
            _ => {}
        }
        Ok(HEADER_LEN + header.stored_len)
    }
}
