//! The framing of a file: segment headers and checksummed, compressed chunks.

use std::io::{self, Write};

pub const MAGIC: &[u8; 8] = b"WALLPROF";
pub const FORMAT_VERSION: u32 = 2;
pub const SEGMENT_HEADER_LEN: usize = 12;
pub const CHUNK_MAGIC: &[u8; 4] = b"WPck";
pub const HEADER_LEN: usize = 24;
/// Bounds what a hostile header can make a reader allocate. Writers stay far below it.
pub const MAX_PAYLOAD: usize = 64 << 20;

/// The levels of zstd. Rows that come in bulk cost the target CPU time, and gain little from a longer search.
const LEVEL: i32 = 3;
const BULK_LEVEL: i32 = 1;
const BULK_LEN: usize = 32 << 10;

/// Bytes that passed their checksum, and still make no sense.
#[derive(Debug)]
pub struct Malformed;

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
    pub const SYSCALLS: u32 = 74;
    pub const RESIDENT_SHARES: u32 = 75;
    pub const RESIDENT_SIZES: u32 = 76;
    pub const LAST_ROWS: u32 = RESIDENT_SIZES;

    pub fn is_known(kind: u32) -> bool {
        matches!(kind, RUN..=LATE_NAMES | FIRST_ROWS..=LAST_ROWS)
    }
}

/// What stands before each chunk's compressed bytes.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: u32,
    /// The same in all chunks of a segment, so that a reader notices a new segment whose header is damaged.
    pub segment_tag: u32,
    /// The length before compression.
    pub payload_len: usize,
    /// The length in the file.
    pub stored_len: usize,
    checksum: u32,
}

impl Header {
    /// `None` if the bytes cannot be a header. The checksum is tested later, by [`Header::matches`].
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

/// A payload in the making.
#[derive(Default)]
pub struct Payload {
    pub bytes: Vec<u8>,
    /// The offsets at which bytes of another sort begin. Each part is compressed with codes of its own.
    cuts: Vec<usize>,
}

impl Payload {
    /// Appends bytes that are alike, and unlike those around them.
    pub fn append_part(&mut self, part: &[u8]) {
        /// A shorter part would not pay for its table of codes.
        const SHORTEST_PART: usize = 1024;
        if part.len() >= SHORTEST_PART {
            // The few bytes that announce a part stay with it.
            let is_long = self.bytes.len() - self.cuts.last().unwrap_or(&0) >= SHORTEST_PART / 16;
            self.cuts.extend(is_long.then_some(self.bytes.len()));
            self.cuts.push(self.bytes.len() + part.len());
        }
        self.bytes.extend_from_slice(part);
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.cuts.clear();
    }
}

/// Compresses payloads, and frames them as chunks.
pub struct Packer(zstd::bulk::Compressor<'static>);

impl Packer {
    pub fn new() -> io::Result<Self> {
        zstd::bulk::Compressor::new(LEVEL).map(Self)
    }

    pub fn append(&mut self, out: &mut Vec<u8>, kind: u32, segment_tag: u32, payload: &[u8]) -> io::Result<()> {
        self.append_cut(out, kind, segment_tag, payload, &[])
    }

    pub fn append_parts(
        &mut self,
        out: &mut Vec<u8>,
        kind: u32,
        segment_tag: u32,
        payload: &Payload,
    ) -> io::Result<()> {
        self.append_cut(out, kind, segment_tag, &payload.bytes, &payload.cuts)
    }

    fn append_cut(
        &mut self,
        out: &mut Vec<u8>,
        kind: u32,
        segment_tag: u32,
        payload: &[u8],
        cuts: &[usize],
    ) -> io::Result<()> {
        if payload.len() > MAX_PAYLOAD {
            return Err(io::Error::other("a name or command line is too large to store"));
        }
        let is_bulk = kind >= kind::FIRST_ROWS && payload.len() >= BULK_LEN;
        self.0.set_compression_level(if is_bulk { BULK_LEVEL } else { LEVEL })?;
        let start = out.len();
        out.extend([0; HEADER_LEN]);
        self.compress(out, payload, cuts)?;
        let (head, stored) = out[start..].split_at_mut(HEADER_LEN);
        let header = Header { kind, segment_tag, payload_len: payload.len(), stored_len: stored.len(), checksum: 0 };
        let checksum = header.compute_checksum(stored).to_le_bytes();
        head.copy_from_slice(&[CHUNK_MAGIC, header.fields().as_flattened(), &checksum].concat());
        Ok(())
    }

    /// Appends one frame, in which a new block starts at each cut.
    fn compress(&mut self, out: &mut Vec<u8>, payload: &[u8], cuts: &[usize]) -> io::Result<()> {
        let mut encoder = zstd::Encoder::with_context(out, self.0.context_mut());
        encoder.set_pledged_src_size(Some(payload.len() as u64))?;
        let mut done = 0;
        for &cut in cuts {
            encoder.write_all(&payload[std::mem::replace(&mut done, cut)..cut])?;
            encoder.flush()?;
        }
        encoder.write_all(&payload[done..])?;
        encoder.finish().map(drop)
    }
}

/// Decompresses chunks into a buffer that it reuses.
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
