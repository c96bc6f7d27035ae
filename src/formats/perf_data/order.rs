//! Puts records in time order.
//!
//! perf empties each CPU's buffer in turn, and marks the end of each round. Whatever a round brings is newer than
//! all that came before the previous one, so two rounds are the most that must be held.

use crate::events::perf::Header;
use std::collections::BTreeMap;

/// The most memory for waiting records, which matters for files without rounds or with huge ones. Beyond it, the oldest
/// records leave early.
const MEMORY_LIMIT: usize = 128 << 20;
const RECORD_OVERHEAD: usize = 128;

/// An undecoded record, with the index of the event that it belongs to.
pub struct Record {
    pub header: Header,
    pub attribute: usize,
    pub body: Box<[u8]>,
}

/// Holds records until no older one can come.
#[derive(Default)]
pub struct Queue {
    /// By time, then by place in the file.
    records: BTreeMap<(u64, u64), Record>,
    count: u64,
    bytes: usize,
    newest: u64,
    newest_of_last_round: Option<u64>,
    /// Nothing older than this is still to come.
    safe_until: Option<u64>,
    pub has_overflowed: bool,
}

impl Queue {
    pub fn push(&mut self, time: u64, record: Record) {
        self.count += 1;
        self.bytes += record.body.len() + RECORD_OVERHEAD;
        self.newest = self.newest.max(time);
        self.records.insert((time, self.count), record);
    }

    pub fn end_round(&mut self) {
        self.safe_until = self.newest_of_last_round.replace(self.newest);
    }

    pub fn end_file(&mut self) {
        self.safe_until = Some(u64::MAX);
    }

    pub fn pop(&mut self) -> Option<Record> {
        let oldest = self.records.first_entry()?;
        let is_safe = Some(oldest.key().0) <= self.safe_until;
        if !is_safe && self.bytes <= MEMORY_LIMIT {
            return None;
        }
        self.has_overflowed |= !is_safe;
        self.bytes -= oldest.get().body.len() + RECORD_OVERHEAD;
        Some(oldest.remove())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(label: usize, len: usize) -> Record {
        Record { header: Header::from_word(0), attribute: label, body: vec![0; len].into() }
    }

    #[test]
    fn a_record_leaves_one_round_after_its_own() {
        let mut queue = Queue::default();
        let left = [&[30, 10][..], &[20, 50], &[40, 60], &[]].map(|round| {
            round.iter().for_each(|&time| queue.push(time, record(time as usize, 0)));
            queue.end_round();
            std::iter::from_fn(|| queue.pop()).map(|record| record.attribute).collect::<Vec<_>>()
        });
        assert_eq!(left, [&[][..], &[10, 20, 30], &[40, 50], &[60]]);
    }

    #[test]
    fn a_file_without_rounds_is_held_only_up_to_the_limit() {
        let mut queue = Queue::default();
        for time in 0..100 {
            queue.push(time, record(0, MEMORY_LIMIT / 10));
            while queue.pop().is_some() {}
        }
        assert!(queue.has_overflowed && queue.records.len() == 9);
    }
}
