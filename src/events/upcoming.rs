//! Copies of stacks that still wait in a source's buffer, shown ahead of their turn so that threads can share them.

use crate::arch::Registers;

/// A copy that its source will soon hand on, with this time and thread.
pub struct UpcomingCopy<'a> {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub registers: Registers,
    /// The address and bytes of each part of the stack.
    pub pieces: Vec<(u64, &'a [u8])>,
}

impl UpcomingCopy<'_> {
    /// The eight bytes at `address`, if one piece has them.
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        self.pieces.iter().find_map(|(start, bytes)| {
            bytes.get(address.checked_sub(*start)? as usize..)?.first_chunk().copied().map(u64::from_le_bytes)
        })
    }
}

/// Some threads, of which the caller's is one.
pub trait Threads {
    fn count(&self) -> usize;

    /// Calls `job` on each thread, with that thread's number. Returns when all calls have.
    fn run(&self, job: &(dyn Fn(usize) + Sync));
}
