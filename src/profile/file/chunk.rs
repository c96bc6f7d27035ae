//! The framing of a file: segment headers and checksummed, compressed chunks.

use super::Malformed;
use std::io;

pub const MAGIC: &[u8; 8] = b"WALLPROF";
pub const FORMAT_VERSION: u32 = 1;
pub const SEGMENT_HEADER_LEN: usize = 12;
pub const CHUNK_MAGIC: &[u8; 4] = b"WPck";
pub const HEADER_LEN: usize = 24;
/// Bounds what a hostile header can make a reader allocate. Writers stay far below it.
pub const MAX_PAYLOAD: usize = 64 << 20;

/// Chunk kinds. Those from `FIRST_ROWS` up hold rows; those below define what rows refer to.
pub mod kind {
    pub const RUN: u32 = 1;
    pub const PROCESSES: u32 = 2;
    pub const THREADS: u32 = 3;
    pub const METRICS: u32 = 4;
    pub const MODULES: u32 = 5;
    pub const STRINGS: u32 = 6;
    pub const FRAMES: u32 = 7;
    pub const STACKS: u32 = 8;
    pub const LATE_NAMES: u32 = 9;
    pub const FIRST_ROWS: u32 = 64;
    pub const LAST_ROWS: u32 = 72;

    pub fn is_known(kind: u32) -> bool {
        matches!(kind, RUN..=LATE_NAMES | FIRST_ROWS..=LAST_ROWS)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: u32,
    /// The same in all chunks of a segment, so that a reader notices a new segment whose header is damaged.
    pub segment_tag: u32,
    pub payload_len: usize,
    pub stored_len: usize,
    checksum: u32,
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER_LEN]) -> Option<Self> {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks::<4>().0[index]);
        let header = Self {
            kind: word(1),
            segment_tag: word(2),
            payload_len: word(3) as usize,
            stored_len: word(4) as usize,
            checksum: word(5),
        };
        let plausible = header.payload_len <= MAX_PAYLOAD && header.stored_len <= 2 * MAX_PAYLOAD;
        (bytes.starts_with(CHUNK_MAGIC) && plausible).then_some(header)
    }

    fn fields(&self) -> [[u8; 4]; 4] {
        [self.kind, self.segment_tag, self.payload_len as u32, self.stored_len as u32].map(u32::to_le_bytes)
    }

    fn compute_checksum(&self, stored: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.fields().as_flattened());
        hasher.update(stored);
        hasher.finalize()
    }

    pub fn matches(&self, stored: &[u8]) -> bool {
        self.compute_checksum(stored) == self.checksum
    }
}

pub fn append_segment_header(out: &mut Vec<u8>) {
    out.extend(MAGIC);
    out.extend(FORMAT_VERSION.to_le_bytes());
}

pub struct Packer(zstd::bulk::Compressor<'static>);

impl Packer {
    pub fn new() -> io::Result<Self> {
        zstd::bulk::Compressor::new(3).map(Self)
    }

    pub fn append(&mut self, out: &mut Vec<u8>, kind: u32, segment_tag: u32, payload: &[u8]) -> io::Result<()> {
        if payload.len() > MAX_PAYLOAD {
            return Err(io::Error::other("a name or command line is too large to store"));
        }
        let stored = self.0.compress(payload)?;
        let header = Header { kind, segment_tag, payload_len: payload.len(), stored_len: stored.len(), checksum: 0 };
        out.extend(CHUNK_MAGIC);
        out.extend(header.fields().as_flattened());
        out.extend(header.compute_checksum(&stored).to_le_bytes());
        out.extend(stored);
        Ok(())
    }
}

pub struct Unpacker {
    decompressor: zstd::bulk::Decompressor<'static>,
    payload: Vec<u8>,
}

impl Unpacker {
    pub fn new() -> io::Result<Self> {
        Ok(Self { decompressor: zstd::bulk::Decompressor::new()?, payload: Vec::new() })
    }

    pub fn unpack(&mut self, header: &Header, stored: &[u8]) -> Result<&[u8], Malformed> {
        self.payload.clear();
        self.payload.reserve(header.payload_len);
        match self.decompressor.decompress_to_buffer(stored, &mut self.payload) {
            Ok(len) if len == header.payload_len => Ok(&self.payload),
            _ => Err(Malformed),
        }
    }
}
