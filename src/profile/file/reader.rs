//! Opens a recording: checks every chunk, loads the catalog, and remembers where the rows are.

mod append;

use super::chunk::{CHUNK_MAGIC, HEADER_LEN, Header, SEGMENT_HEADER_LEN, Unpacker, kind};
use super::columns::TableReader;
use super::definitions::{CatalogBuilder, CatalogIds};
use super::row_codec::Row;
use super::{FORMAT_VERSION, FileError, MAGIC, Malformed};
use crate::profile::Catalog;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

enum Storage {
    File(File),
    Memory(Vec<u8>),
}

impl Storage {
    fn read_at(&self, offset: u64, len: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.resize(len, 0);
        match self {
            Self::File(file) => file.read_exact_at(buffer, offset),
            Self::Memory(bytes) => {
                let source = bytes.get(offset as usize..).and_then(|rest| rest.get(..len));
                buffer.copy_from_slice(source.ok_or(io::ErrorKind::UnexpectedEof)?);
                Ok(())
            }
        }
    }
}

/// Where a chunk of rows lies, and which segment's ids it uses.
struct RowChunk {
    offset: u64,
    header: Header,
    segment: usize,
}

/// An open recording.
pub struct Profile {
    pub catalog: Catalog,
    /// The size of the file.
    pub bytes: u64,
    /// Bytes that were skipped because they fail their checksum, or because the file ends inside them.
    pub damaged_bytes: u64,
    /// Chunks of kinds that only a newer wallprof knows.
    pub unknown_chunks: u64,
    storage: Storage,
    segments: Vec<CatalogIds>,
    row_chunks: Vec<RowChunk>,
    /// The offset and header of each run chunk, which a merge may have to rewrite.
    run_chunks: Vec<(u64, Header)>,
}

impl Profile {
    /// `file` must be a regular file, since rows are read from it again for each query.
    pub fn from_file(file: File) -> Result<Self, FileError> {
        let len = file.metadata()?.len();
        Self::open(Storage::File(file), len)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, FileError> {
        let len = bytes.len() as u64;
        Self::open(Storage::Memory(bytes), len)
    }

    /// Whether the recorder finished the file, and none of it is damaged.
    pub fn is_complete(&self) -> bool {
        self.damaged_bytes == 0 && self.catalog.runs.iter().all(|run| run.closed)
    }

    /// Streams the rows of one kind in file order, a chunk at a time.
    pub fn chunks<R: Row>(&self) -> impl Iterator<Item = Result<Vec<R>, FileError>> {
        let mut scratch = None;
        self.row_chunks.iter().filter(|chunk| R::is_in(chunk.header.kind)).map(move |chunk| {
            let (stored, unpacker, table) = match &mut scratch {
                Some(scratch) => scratch,
                None => scratch.insert((Vec::new(), Unpacker::new()?, TableReader::default())),
            };
            self.storage.read_at(chunk.offset + HEADER_LEN as u64, chunk.header.stored_len, stored)?;
            self.decode(chunk, stored, unpacker, table).map_err(|Malformed| FileError::Malformed(chunk.offset))
        })
    }

    /// Calls `visit` with each row of one kind, in file order.
    pub fn for_each<R: Row>(&self, mut visit: impl FnMut(&R)) -> Result<(), FileError> {
        self.chunks::<R>().try_for_each(|rows| rows.map(|rows| rows.iter().for_each(&mut visit)))
    }

    /// How many items [`Profile::chunks`] yields, for showing progress.
    pub fn chunk_count<R: Row>(&self) -> usize {
        self.row_chunks.iter().filter(|chunk| R::is_in(chunk.header.kind)).count()
    }

    fn decode<R: Row>(
        &self,
        chunk: &RowChunk,
        stored: &[u8],
        unpacker: &mut Unpacker,
        table: &mut TableReader,
    ) -> Result<Vec<R>, Malformed> {
        if !chunk.header.matches(stored) {
            return Err(Malformed);
        }
        R::decode_chunk(
            chunk.header.kind,
            unpacker.unpack(&chunk.header, stored)?,
            table,
            &self.segments[chunk.segment],
        )
    }

    fn open(storage: Storage, bytes: u64) -> Result<Self, FileError> {
        let mut profile = Self {
            catalog: Catalog::default(),
            bytes,
            damaged_bytes: 0,
            unknown_chunks: 0,
            storage,
            segments: Vec::new(),
            row_chunks: Vec::new(),
            run_chunks: Vec::new(),
        };
        let mut buffer = Vec::new();
        profile.storage.read_at(0, MAGIC.len().min(bytes as usize), &mut buffer)?;
        if buffer.is_empty() || !MAGIC.starts_with(&buffer) {
            return Err(FileError::NotARecording);
        }
        let mut builder = CatalogBuilder::new();
        let may_lack_definitions = profile.scan(&mut builder, &mut buffer)?;
        if !builder.has_run() {
            return Err(FileError::NothingReadable);
        }
        if may_lack_definitions {
            let owner = builder.add_damaged_owner();
            profile.segments.iter_mut().for_each(|ids| ids.damaged = Some(owner));
        }
        profile.catalog = builder.finish(&mut profile.segments);
        Ok(profile)
    }

    /// Walks the whole file: loads definitions, notes where rows are, and skips damage. Returns whether any chunk
    /// follows damage, in which case its definitions may be missing.
    fn scan(&mut self, builder: &mut CatalogBuilder, buffer: &mut Vec<u8>) -> Result<bool, FileError> {
        let mut unpacker = Unpacker::new()?;
        let (mut last_tag, mut after_header, mut after_damage) = (None, false, false);
        let mut offset = 0;
        while offset < self.bytes {
            let next_tag = last_tag.map(|tag: u32| tag.wrapping_add(1));
            if self.has_segment_header(offset, next_tag, buffer)? {
                (offset, after_header) = (offset + SEGMENT_HEADER_LEN as u64, true);
                continue;
            }
            let Some(header) = self.read_intact_chunk(offset, buffer)? else {
                let next = self.find_magic(offset + 1, buffer)?;
                self.damaged_bytes += next - offset;
                offset = next;
                continue;
            };
            after_damage = self.damaged_bytes > 0;
            let tag = Some(header.segment_tag);
            if std::mem::take(&mut after_header) || tag != last_tag {
                let previous = self.segments.last().filter(|_| tag == next_tag);
                self.segments.push(previous.map(CatalogIds::for_next_segment).unwrap_or_default());
            }
            last_tag = tag;
            let segment = self.segments.len() - 1;
            self.unknown_chunks += u64::from(!kind::is_known(header.kind));
            self.run_chunks.extend((header.kind == kind::RUN).then_some((offset, header)));
            if header.kind >= kind::FIRST_ROWS {
                self.row_chunks.push(RowChunk { offset, header, segment });
            } else if kind::is_known(header.kind) {
                let payload = unpacker.unpack(&header, buffer);
                let added = payload.and_then(|payload| builder.add(&mut self.segments[segment], header.kind, payload));
                added.map_err(|Malformed| FileError::Malformed(offset))?;
            }
            offset += (HEADER_LEN + header.stored_len) as u64;
        }
        Ok(after_damage)
    }

    /// Whether a segment starts at `offset`. A header has no checksum, so a higher version in a later one may be
    /// damage. It is believed only if a chunk from another writer follows.
    fn has_segment_header(&self, offset: u64, next_tag: Option<u32>, buffer: &mut Vec<u8>) -> Result<bool, FileError> {
        self.read_up_to(offset, SEGMENT_HEADER_LEN, buffer)?;
        let Some(&version) = buffer.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk) else { return Ok(false) };
        match u32::from_le_bytes(version) {
            0 => Ok(false),
            1..=FORMAT_VERSION => Ok(true),
            newer if offset == 0 => Err(FileError::Newer(newer)),
            newer => match self.read_intact_chunk(offset + SEGMENT_HEADER_LEN as u64, buffer)? {
                Some(chunk) if Some(chunk.segment_tag) != next_tag => Err(FileError::Newer(newer)),
                _ => Ok(false),
            },
        }
    }

    fn read_up_to(&self, offset: u64, len: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        self.storage.read_at(offset, (self.bytes - offset).min(len as u64) as usize, buffer)
    }

    /// The header of the chunk at `offset`, if it is whole and passes its checksum. `buffer` then holds its stored
    /// bytes.
    fn read_intact_chunk(&self, offset: u64, buffer: &mut Vec<u8>) -> io::Result<Option<Header>> {
        self.read_up_to(offset, HEADER_LEN, buffer)?;
        let header = buffer.first_chunk().and_then(Header::parse);
        let start = offset + HEADER_LEN as u64;
        let Some(header) = header.filter(|header| start + header.stored_len as u64 <= self.bytes) else {
            return Ok(None);
        };
        self.storage.read_at(start, header.stored_len, buffer)?;
        Ok(header.matches(buffer).then_some(header))
    }

    /// The next offset that looks like the start of a segment or a chunk, or the end of the file.
    fn find_magic(&self, mut offset: u64, buffer: &mut Vec<u8>) -> io::Result<u64> {
        while offset + SEGMENT_HEADER_LEN as u64 <= self.bytes {
            self.read_up_to(offset, 4096, buffer)?;
            let is_start = |window: &[u8]| window == MAGIC || window.starts_with(CHUNK_MAGIC);
            if let Some(position) = buffer.windows(MAGIC.len()).position(is_start) {
                return Ok(offset + position as u64);
            }
            offset += (buffer.len() - MAGIC.len() + 1) as u64;
        }
        Ok(self.bytes)
    }
}
