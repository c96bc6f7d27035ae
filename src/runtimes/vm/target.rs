//! The live process, as a virtual machine's reader sees it while it unwinds one stack.

use super::Names;

/// The memory of the machine's processes. Tests supply arrays.
pub trait LiveMemory {
    /// Fills `buffer` with one part after another, each given by its address and length. Returns how many bytes it got.
    fn read_parts(&self, pid: u32, parts: &[(u64, usize)], buffer: &mut [u8]) -> usize;

    /// Whether the process lives, and we may not read it.
    fn is_forbidden(&self, _pid: u32) -> bool {
        false
    }

    /// Whether the process has no memory any more.
    fn has_ended(&self, pid: u32) -> bool;

    /// The time on the events' clock.
    fn now(&self) -> u64;
}

/// When a stack was taken, and when it is read. Times are on the events' clock.
///
/// Stacks are read in rounds, one for each drain. All of a round's events come before its start, and all its reads
/// after.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub event: u64,
    pub round: u64,
    /// The machine's turnover in this round, and in the one before.
    pub turnover: Option<u64>,
    pub earlier_turnover: Option<u64>,
}

pub struct Target<'a> {
    pub memory: &'a dyn LiveMemory,
    pub pid: u32,
    pub moment: Moment,
    pub names: &'a mut Names,
    /// Lines for the summary, such as that a version is unknown. One that is repeated is shown once.
    pub problems: &'a mut Vec<String>,
}

impl Target<'_> {
    /// Returns how many bytes it got, which is fewer where the memory ends.
    pub fn read_up_to(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read_parts(self.pid, &[(address, buffer.len())], buffer)
    }

    pub fn array<const LEN: usize>(&self, address: u64) -> Option<[u8; LEN]> {
        let mut bytes = [0; LEN];
        (self.read_up_to(address, &mut bytes) == LEN).then_some(bytes)
    }

    /// The caller must have bounded `len`.
    pub fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        (len == 0 || self.read_up_to(address, &mut bytes) == len).then_some(bytes)
    }

    pub fn u64(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    pub fn u16(&self, address: u64) -> Option<u16> {
        self.array(address).map(u16::from_le_bytes)
    }
}
