//! Tells Go programs from others, since their stacks go on in memory that no copy holds.

use std::fs::File;
use std::io::Read;

/// The type and the name of the ELF note with Go's build id.
const NOTE: &[u8] = b"\x04\0\0\0Go\0\0";
/// Linkers put notes in a file's first page, so that core dumps have them.
const HEADER_BYTES: u64 = 4096;

pub fn runs_go(tid: u32) -> bool {
    let mut header = Vec::with_capacity(HEADER_BYTES as usize);
    let read = File::open(format!("/proc/{tid}/exe")).and_then(|file| file.take(HEADER_BYTES).read_to_end(&mut header));
    read.is_ok() && header.windows(NOTE.len()).step_by(4).any(|bytes| bytes == NOTE)
}
