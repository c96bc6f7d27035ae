//! Lends a standard stream to a child.

use super::system::check;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

/// Makes one of our standard streams lead elsewhere until it is dropped, for a child to inherit.
pub struct StreamSwap {
    stream: RawFd,
    original: OwnedFd,
}

impl StreamSwap {
    pub fn new(stream: BorrowedFd, other: BorrowedFd) -> io::Result<Self> {
        let swap = Self { stream: stream.as_raw_fd(), original: stream.try_clone_to_owned()? };
        // SAFETY: both descriptors are open, and `stream` stays so.
        check(unsafe { libc::dup2(other.as_raw_fd(), swap.stream) })?;
        Ok(swap)
    }
}

impl Drop for StreamSwap {
    fn drop(&mut self) {
        // SAFETY: as in `new`; a standard stream is never closed.
        unsafe { libc::dup2(self.original.as_raw_fd(), self.stream) };
    }
}
