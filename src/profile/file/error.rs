//! Why a file cannot be read.

use super::chunk::FORMAT_VERSION;

/// Why a recording cannot be read. The messages say "it", since the caller names the file.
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
