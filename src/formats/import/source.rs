//! The content of a file or a pipe, unpacked as it is read, so that a bad one is refused at its first fault.

use super::Progress;
use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Take};
use std::time::SystemTime;

const HEAD_LEN: u64 = 256 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// Keeps an endless pipe from filling the disk.
const MAX_STREAM_GIB: u64 = 4;
/// The highest ratio of unpacked to packed size. Real profiles stay far below it; a file made to fill the memory does
/// not.
const MAX_PACKING: u64 = 500;
const ALWAYS_UNPACKED: u64 = 32 << 20;
const MAX_IN_MEMORY_MIB: u64 = 256;

/// The content of an input, whose start can be looked at before it is read.
pub struct Source {
    /// The start of the content, by which formats are told apart.
    pub head: Vec<u8>,
    pub written_at: Option<SystemTime>,
    rest: Box<dyn Read>,
    /// Set where the content is a whole regular file.
    plain: Option<File>,
}

impl Source {
    pub fn of_file(file: File) -> Result<Self> {
        Self::with_progress(file, &Progress::default())
    }

    pub fn with_progress(mut file: File, progress: &Progress) -> Result<Self> {
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            bail!("it is a folder; name a file");
        }
        // Files of /proc claim to be empty.
        let is_whole = metadata.is_file() && metadata.len() > 0 && file.stream_position()? == 0;
        let plain = is_whole.then(|| file.try_clone()).transpose()?;
        let written_at = metadata.modified().ok().filter(|_| metadata.is_file());
        let file = progress.track(file, if is_whole { metadata.len() } else { 0 });
        Ok(Self { written_at, ..Self::new(Box::new(file), plain)? })
    }

    pub fn of_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(Box::new(Cursor::new(bytes.to_vec())), None)
    }

    fn new(mut rest: Box<dyn Read>, mut plain: Option<File>) -> Result<Self> {
        let mut head = head_of(&mut rest)?;
        if head.starts_with(GZIP_MAGIC) {
            let packed: Box<dyn Read> = Box::new(Cursor::new(head).chain(rest));
            rest = Box::new(Unpacker { gzip: MultiGzDecoder::new(packed.take(u64::MAX)), unpacked: 0 });
            (head, plain) = (head_of(&mut rest)?, None);
        }
        if plain.is_none() {
            rest = Box::new(Bounded(rest.take(MAX_STREAM_GIB << 30)));
        }
        if head.is_empty() {
            bail!("it is empty");
        }
        Ok(Self { head, written_at: None, rest, plain })
    }

    pub fn into_stream(self) -> impl Read {
        Cursor::new(self.head).chain(self.rest)
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let (mut bytes, limit) = (Vec::new(), MAX_IN_MEMORY_MIB << 20);
        let mut stream = self.into_stream();
        (&mut stream).take(limit).read_to_end(&mut bytes)?;
        if stream.read(&mut [0])? > 0 {
            bail!("it is over {MAX_IN_MEMORY_MIB} MiB, the limit for this format");
        }
        Ok(bytes)
    }

    /// A regular file, positioned at its start, for readers that seek.
    pub fn into_file(mut self) -> Result<File> {
        let mut file = match self.plain.take() {
            Some(file) => file,
            None => {
                let advice = "cannot make a temporary file; set TMPDIR to a writable folder";
                let mut file = tempfile::tempfile().context(advice)?;
                io::copy(&mut self.into_stream(), &mut file)?;
                file
            }
        };
        file.rewind()?;
        Ok(file)
    }
}

fn head_of(stream: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(HEAD_LEN).read_to_end(&mut head)?;
    Ok(head)
}

struct Bounded(Take<Box<dyn Read>>);

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 {
            return Err(io::Error::other(format!(
                "it is over {MAX_STREAM_GIB} GiB, the limit for pipes and gzip; save it as a plain file and name that"
            )));
        }
        self.0.read(buffer)
    }
}

struct Unpacker {
    gzip: MultiGzDecoder<Take<Box<dyn Read>>>,
    unpacked: u64,
}

impl Read for Unpacker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let failure = |error| io::Error::other(format!("cannot unpack its gzip stream: {error}"));
        let count = self.gzip.read(buffer).map_err(failure)?;
        self.unpacked += count as u64;
        let packed = u64::MAX - self.gzip.get_ref().limit();
        if self.unpacked > ALWAYS_UNPACKED && self.unpacked / MAX_PACKING > packed {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_PACKING} times its size, the limit for gzip; unpack it first"
            )));
        }
        Ok(count)
    }
}
