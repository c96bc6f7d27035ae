//! Copies records out of the rings, and says which thread wrote each.
//!
//! A ring belongs to no thread. One that needs a ring goes on where another has paused, after a record that names its
//! slot. So memory and polling are bounded by the number of rings, however many threads live.

use super::layout::{self, HEAD_SHIFT, RINGS, RecordHeader, SLOTS, header, record, ring_ends, slot, slot_field};
use super::memory::Memory;
use super::slots;

/// Whole records that one thread wrote in a row.
pub struct Run {
    pub slot: usize,
    /// The sequence of its last record that was there at the first look. All that caused it has been read too.
    pub last_sure: Option<u32>,
    /// It is left from an earlier round.
    pub is_held: bool,
    last: u32,
    words: Vec<u64>,
    next: usize,
}

impl Run {
    #[inline]
    pub fn first(&self) -> Option<RecordHeader> {
        self.words.get(self.next).copied().map(RecordHeader)
    }

    /// The first record, and the words after its header.
    #[inline]
    pub fn take_if(&mut self, wanted: impl Fn(RecordHeader) -> bool) -> Option<(RecordHeader, &[u64])> {
        let header = self.first().filter(|&header| wanted(header))?;
        self.next += header.words();
        Some((header, &self.words[self.next - header.words() + 1..self.next]))
    }

    /// Keeps it for the next round, which will have read all that caused its records.
    pub fn hold(&mut self) {
        (self.is_held, self.last_sure) = (true, Some(self.last));
    }

    /// How many of its records tell of the program.
    pub fn count_reports(mut self) -> u64 {
        let kinds = std::iter::from_fn(|| self.take_if(|_| true).map(|(header, _)| header.kind()));
        kinds.filter(|kind| ![record::BEGAN, record::TAKEN].contains(kind)).count() as u64
    }
}

/// Positions are in words since the start.
#[derive(Clone, Default)]
struct Reader {
    copied: u64,
    /// The head at the first look of this round, and at the second.
    heads: [u64; 2],
    /// The slot of the thread that wrote last.
    writer: Option<usize>,
}

impl Reader {
    /// Divides the words that follow `copied` by their writer. Gives `None` at the first that makes no sense.
    fn divide(&mut self, words: Vec<u64>, runs: &mut Vec<Run>) -> Option<()> {
        let (mut start, mut next, mut last, mut last_sure) = (0, 0, 0, None);
        let run = |slot, words, last, last_sure| Run { slot, last_sure, is_held: false, last, words, next: 0 };
        while let Some(header) = words.get(next).copied().map(RecordHeader) {
            let position = self.copied + next as u64;
            let body = words.get(next + 1..next + header.words()).filter(|_| header.belongs_at(position))?;
            if header.kind() == record::TAKEN {
                if let Some(slot) = self.writer.filter(|_| start < next) {
                    runs.push(run(slot, words[start..next].to_vec(), last, last_sure));
                }
                let &[slot] = body else { return None };
                (self.writer, start, last_sure) = (Some(slot as usize % SLOTS), next, None);
            }
            last = header.sequence();
            if position < self.heads[0] {
                last_sure = Some(last);
            }
            next += header.words();
        }
        runs.push(Run { next: start, ..run(self.writer?, words, last, last_sure) });
        Some(())
    }
}

/// What one round has read.
#[derive(Default)]
pub struct Harvest {
    pub runs: Vec<Run>,
    /// For each ring that made no sense, the slot of its writer if that is known.
    pub damaged: Vec<Option<usize>>,
    /// The largest part of any ring that was written.
    pub fullest: f32,
}

/// A reader for each ring that has been used.
#[derive(Default)]
pub struct Rings(Vec<Reader>);

fn lease(ring: usize) -> usize {
    layout::ring_field(ring, ring_ends::LEASE)
}

fn holder(lease: u64) -> Option<usize> {
    (lease as usize % (1 << HEAD_SHIFT)).checked_sub(1)
}

impl Rings {
    /// Looks at all heads twice. A record that the first look finds can have been caused by one in a ring that it had
    /// passed already, which the second then finds.
    pub fn note_heads(&mut self, memory: &Memory) {
        for look in 0..2 {
            self.0.resize((memory.get(header::RINGS_USED) as usize).clamp(self.0.len(), RINGS), Reader::default());
            for (ring, reader) in self.0.iter_mut().enumerate() {
                reader.heads[look] = memory.get(lease(ring)) >> HEAD_SHIFT;
            }
        }
    }

    /// Copies out all up to the noted heads, which makes room in the rings.
    pub fn read(&mut self, memory: &Memory) -> Harvest {
        let (mut harvest, mut idle) = (Harvest::default(), 0);
        for (ring, reader) in self.0.iter_mut().enumerate() {
            let ((first, ring_len), head) = (layout::ring(ring), reader.heads[1]);
            let len = head.wrapping_sub(reader.copied) as usize;
            if len > ring_len {
                harvest.damaged.push(reader.writer.take());
                // It may only seem to be held. A true holder says so again.
                memory.set(lease(ring), head << HEAD_SHIFT);
            } else if len > 0 {
                let (start, mut words) = (reader.copied as usize % ring_len, Vec::with_capacity(len));
                let before_end = len.min(ring_len - start);
                memory.copy_out(first + start, before_end, &mut words);
                memory.copy_out(first, len - before_end, &mut words);
                if reader.divide(words, &mut harvest.runs).is_none() {
                    harvest.damaged.push(reader.writer.take());
                }
                harvest.fullest = harvest.fullest.max(len as f32 / ring_len as f32);
            }
            reader.copied = head;
            memory.set(layout::ring_field(ring, ring_ends::TAIL), head);
            match holder(memory.get(lease(ring))) {
                Some(slot) if len > 0 => slots::wake(memory, slot % SLOTS),
                Some(_) => {}
                None => idle += 1,
            }
        }
        if self.0.len() == RINGS && idle > 0 {
            memory.set(header::IDLE_ROUNDS, memory.get(header::IDLE_ROUNDS).wrapping_add(1));
            memory.wake(header::IDLE_ROUNDS, idle);
        }
        harvest
    }
}

/// Frees the ring of a thread that has ended, even if it was killed while it held it.
pub fn vacate(memory: &Memory, index: usize) {
    let ring = memory.get(slot_field(index, slot::RING)) as usize % RINGS;
    let old = memory.get(lease(ring));
    if holder(old) == Some(index) {
        memory.replace(lease(ring), old, old >> HEAD_SHIFT << HEAD_SHIFT);
    }
    memory.replace(layout::writer(ring), index as u64 + 1, 0);
}
