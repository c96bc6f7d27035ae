//! The rows that travel together.

use super::rows::{
    CallCount, HeapChange, Interval, Loss, Mark, ResidentShare, ResidentSize, Sample, Signal, Slice, Wait,
};
use super::syscall_rows::{SyscallRows, room_for};

/// A batch of rows on their way to a file, or from one that is being followed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub samples: Vec<Sample>,
    pub slices: Vec<Slice>,
    pub waits: Vec<Wait>,
    pub syscalls: SyscallRows,
    pub heap: Vec<HeapChange>,
    pub resident_shares: Vec<ResidentShare>,
    pub resident_sizes: Vec<ResidentSize>,
    pub calls: Vec<CallCount>,
    pub signals: Vec<Signal>,
    pub marks: Vec<Mark>,
    pub losses: Vec<Loss>,
    pub intervals: Vec<Interval>,
}

impl Rows {
    /// Leaves an empty batch with room for as many rows again, so that a steady stream is not copied as its lists grow.
    pub fn take(&mut self) -> Self {
        let syscalls = self.syscalls.take();
        let next = Self {
            samples: room_for(&self.samples),
            slices: room_for(&self.slices),
            waits: room_for(&self.waits),
            syscalls: std::mem::take(&mut self.syscalls),
            heap: room_for(&self.heap),
            ..Self::default()
        };
        Self { syscalls, ..std::mem::replace(self, next) }
    }

    pub fn count(&self) -> usize {
        let timed = self.samples.len() + self.slices.len() + self.waits.len() + self.syscalls.count();
        let instants = self.heap.len() + self.calls.len() + self.signals.len() + self.marks.len() + self.losses.len();
        timed + instants + self.intervals.len() + self.resident_shares.len() + self.resident_sizes.len()
    }
}
