//! The recording file, which docs/file-format.md describes.
//!
//! A file is a run of segments, and a segment is a run of checksummed chunks. A segment defines all that its rows
//! refer to, under ids of its own, so segments can be cut apart and joined. Within one, a chunk depends only on
//! earlier chunks, so any prefix of a file opens.

mod chunk;
mod columns;
mod definitions;
mod follower;
mod reader;
mod rebase;
pub mod resealing;
mod row_codec;
mod segment_ids;
#[cfg(test)]
mod tests;
mod writer;

pub use chunk::{FORMAT_VERSION, MAGIC};
pub use follower::Follower;
pub use reader::Profile;
pub use row_codec::Row;
pub use writer::Writer;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is not a wallprof recording")]
    NotARecording,
    #[error("it has format version {0}, and this wallprof reads up to {FORMAT_VERSION}; install a newer wallprof")]
    Newer(u32),
    #[error("it is cut short or damaged before its first event, so nothing can be read; record again")]
    NothingReadable,
    #[error("the chunk at byte {0} is malformed, or the file changed while it was read; record again")]
    Malformed(u64),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Bytes that passed their checksum, and still make no sense.
#[derive(Debug)]
pub struct Malformed;
