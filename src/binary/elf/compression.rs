//! Compressed sections, expanded within a limit.

use std::io::{self, BufReader, Read, Write};

use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};

use super::source::Buffer;

/// Deflate cannot do better than 1,032 to 1, and real debug data stays far below that.
const RATIO_LIMIT: u64 = 1100;
const MINI_DEBUG_INFO_LIMIT: usize = 256 << 20;

/// Expands an `SHF_COMPRESSED` section of `stored` bytes.
pub fn expand_section<B: Buffer>(mut input: impl Read, stored: u64, is_64: bool) -> Option<B> {
    let mut word = || {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes).ok().map(|()| u32::from_le_bytes(bytes))
    };
    // This is an `Elf64_Chdr` or an `Elf32_Chdr`.
    let (format, size) = if is_64 {
        let [format, _, low, high, _, _] = [word()?, word()?, word()?, word()?, word()?, word()?];
        (format, u64::from(high) << 32 | u64::from(low))
    } else {
        let [format, size, _] = [word()?, word()?, word()?];
        (format, size.into())
    };
    if format == ELFCOMPRESS_ZLIB.0 {
        read_exactly(flate2::read::ZlibDecoder::new(input), size, stored)
    } else if format == ELFCOMPRESS_ZSTD.0 {
        read_exactly(zstd::Decoder::new(input).ok()?, size, stored)
    } else {
        None
    }
}

/// Expands a `.zdebug_*` section of `stored` bytes.
pub fn expand_gnu_section<B: Buffer>(mut input: impl Read, stored: u64) -> Option<B> {
    let mut header = [0; 12];
    input.read_exact(&mut header).ok()?;
    let size = u64::from_be_bytes(header.strip_prefix(b"ZLIB")?.try_into().ok()?);
    read_exactly(flate2::read::ZlibDecoder::new(input), size, stored)
}

/// Expands `.gnu_debugdata`.
pub fn expand_xz(input: &[u8]) -> Option<Vec<u8>> {
    let mut output = Capped(Vec::new());
    lzma_rs::xz_decompress(&mut BufReader::new(input), &mut output).ok()?;
    Some(output.0)
}

/// Refuses a size that `stored` bytes cannot really expand to, before any memory is taken for it.
fn read_exactly<B: Buffer>(decoder: impl Read, size: u64, stored: u64) -> Option<B> {
    (size <= stored.saturating_mul(RATIO_LIMIT)).then(|| B::read(decoder, size))?
}

/// A writer that fails at `MINI_DEBUG_INFO_LIMIT` bytes.
struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MINI_DEBUG_INFO_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
