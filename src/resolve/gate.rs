//! Splits a live recording at one timestamp, and keeps out what happens while it is switched off.
//!
//! A split has two steps. [`Progress::split`] stores each thread's open interval up to the split. A source cannot
//! report as open an interval that ended a moment after the split, so the caller drains once more, and
//! [`Split::keep_rows_before`] divides those.

use super::intervals::OpenWait;
use super::output::Output;
use super::tasks::Tasks;
use crate::profile::{HeapChange, Rows, Slice, StackId, ThreadId, UNKNOWN_CPU, Wait};
use rustc_hash::{FxHashMap, FxHashSet};

/// Decides which rows may leave in a batch.
#[derive(Default)]
pub struct Gate {
    /// The recording is paused.
    pub is_closed: bool,
    /// The time of the last split. All before it has been stored, or was not wanted.
    pub floor: u64,
    pub drops_waits: bool,
    /// What each site has freed in this pause. Without these, blocks from before the pause would look leaked after it.
    frees_in_pause: FxHashMap<(ThreadId, StackId), HeapChange>,
}

/// How far things were stored just before the sources reported their open intervals for a split.
pub struct Progress {
    /// Each thread's open wait, the time up to which its intervals were stored, and its last CPU.
    threads: FxHashMap<ThreadId, (OpenWait, (u64, u32))>,
    /// How many rows of each kind there were. Those after them are the open intervals.
    slices: usize,
    waits: usize,
}

/// A split between its two steps.
pub struct Split {
    /// The time of the split, on the events' clock.
    pub(super) now: u64,
    /// The rows that were known at the split.
    before: Rows,
    /// The threads whose open interval is among those.
    split_threads: FxHashSet<ThreadId>,
}

/// A row that covers a stretch of one thread's time.
trait Interval: Copy {
    fn thread(&self) -> ThreadId;
    /// The part between two times, if there is any. A switch belongs to the part that it begins.
    fn within(self, from: u64, to: u64) -> Option<Self>;
}

fn overlap(start: u64, end: u64, from: u64, to: u64) -> u64 {
    end.min(to).saturating_sub(start.max(from))
}

impl Interval for Slice {
    fn thread(&self) -> ThreadId {
        self.thread
    }

    fn within(self, from: u64, to: u64) -> Option<Self> {
        let duration = overlap(self.start, self.start + self.duration, from, to);
        (duration > 0).then_some(Self { start: self.start.max(from), duration, ..self })
    }
}

impl Interval for Wait {
    fn thread(&self) -> ThreadId {
        self.thread
    }

    fn within(self, from: u64, to: u64) -> Option<Self> {
        let woken = self.start + self.blocked;
        let (blocked, runqueue) =
            (overlap(self.start, woken, from, to), overlap(woken, woken + self.runqueue, from, to));
        let switches = if (from..to).contains(&self.start) { self.switches } else { 0 };
        let part = Self { start: self.start.max(from), blocked, runqueue, switches, ..self };
        (blocked + runqueue > 0 || switches > 0).then_some(part)
    }
}

/// Trims the rows from index `first` on, each to the time that `from` gives for it.
fn trim<T: Interval>(rows: &mut Vec<T>, first: usize, mut from: impl FnMut(&T) -> u64) {
    let trimmed: Vec<_> = rows.drain(first..).filter_map(|row| row.within(from(&row), u64::MAX)).collect();
    rows.extend(trimmed);
}

/// The part before `time` of each row, except for the threads whose open interval was `split` already.
fn heads<'a, T: Interval>(rows: &'a [T], time: u64, split: &'a FxHashSet<ThreadId>) -> impl Iterator<Item = T> + 'a {
    rows.iter().filter(|row| !split.contains(&row.thread())).filter_map(move |row| row.within(0, time))
}

impl Gate {
    /// Whether there was a pause or a split. Totals for the whole run then say nothing about what is stored.
    pub fn has_left_out_time(&self) -> bool {
        self.is_closed || self.floor > 0
    }

    /// Removes what must not be stored. A pause keeps only marks and the losses that outlast it, and saves its frees
    /// for the moment when it ends.
    pub fn apply(&mut self, rows: &mut Rows) {
        if self.is_closed {
            for &HeapChange { thread, stack, frees, freed_bytes, .. } in &rows.heap {
                let blank = HeapChange { thread, stack, ..HeapChange::default() };
                let sum = self.frees_in_pause.entry((thread, stack)).or_insert(blank);
                (sum.frees, sum.freed_bytes) = (sum.frees + frees, sum.freed_bytes.saturating_add(freed_bytes));
            }
            let losses = rows.losses.extract_if(.., |loss| loss.kind.is_lasting()).collect();
            *rows = Rows { marks: std::mem::take(&mut rows.marks), losses, ..Rows::default() };
        } else if !self.frees_in_pause.is_empty() {
            rows.heap.splice(..0, self.frees_in_pause.drain().map(|(_, sum)| sum));
        }
        if self.drops_waits {
            rows.waits.clear();
        }
        if self.floor > 0 {
            trim(&mut rows.slices, 0, |_| self.floor);
            trim(&mut rows.waits, 0, |_| self.floor);
            rows.heap.iter_mut().for_each(|change| change.time = change.time.max(self.floor));
            rows.calls.iter_mut().for_each(|count| count.time = count.time.max(self.floor));
        }
    }
}

impl Progress {
    pub fn save(tasks: &Tasks, output: &Output) -> Self {
        let threads = tasks.live_threads().map(|thread| (thread.id, (thread.open_wait, thread.schedule.progress())));
        Self { threads: threads.collect(), slices: output.rows.slices.len(), waits: output.rows.waits.len() }
    }

    /// Stores the intervals that are open at `time`, which is `now` on the events' clock, and takes all rows so far.
    pub fn split(self, time: u64, now: u64, tasks: &mut Tasks, output: &mut Output) -> Split {
        let Self { threads: saved, slices, waits } = self;
        for thread in tasks.live_threads_mut() {
            thread.schedule.split(time, output);
            // The wait goes on, and its end still needs its stack.
            thread.open_wait = saved.get(&thread.id).map_or(thread.open_wait, |saved| saved.0);
        }
        let stored_until = |thread| saved.get(&thread).map_or(0, |(_, (until, _))| *until);
        let last_cpu = |thread| saved.get(&thread).map_or(UNKNOWN_CPU, |(_, (_, cpu))| *cpu);
        let rows = &mut output.rows;
        // A source may still show as open an interval whose end it has just reported.
        trim(&mut rows.slices, slices, |slice| stored_until(slice.thread));
        trim(&mut rows.waits, waits, |wait| stored_until(wait.thread));
        for slice in rows.slices[slices..].iter_mut().filter(|slice| slice.cpu == UNKNOWN_CPU) {
            slice.cpu = last_cpu(slice.thread);
        }
        let running = rows.slices[slices..].iter().map(Slice::thread);
        let split_threads = running.chain(rows.waits[waits..].iter().map(Wait::thread)).collect();
        Split { now, split_threads, before: std::mem::take(rows) }
    }
}

impl Split {
    /// `rows` came after the first step. Leaves in it all that happened up to `time`, and returns the rest. A system
    /// call belongs to the side on which it ends. An interval that spans `time` is returned whole, for the gate to
    /// trim.
    pub(super) fn keep_rows_before(self, time: u64, rows: &mut Rows) -> Rows {
        let Self { mut before, split_threads, .. } = self;
        let mut after = std::mem::take(rows);
        before.slices.extend(heads(&after.slices, time, &split_threads));
        before.waits.extend(heads(&after.waits, time, &split_threads));
        before.samples.extend(after.samples.extract_if(.., |sample| sample.time <= time));
        before.syscalls.extend(after.syscalls.take_if(|syscall| syscall.end() <= time));
        before.signals.extend(after.signals.extract_if(.., |signal| signal.time <= time));
        before.intervals.extend(after.intervals.extract_if(.., |interval| interval.end() <= time));
        // Reports are dated when they are read, and the order of a heap's changes matters more than their times.
        before.heap.append(&mut after.heap);
        before.calls.append(&mut after.calls);
        before.heap.iter_mut().for_each(|change| change.time = change.time.min(time));
        before.calls.iter_mut().for_each(|count| count.time = count.time.min(time));
        *rows = before;
        after
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_wait_sum_to_it_wherever_it_is_split() {
        let wait = Wait { start: 10, blocked: 5, runqueue: 3, switches: 1, ..Wait::default() };
        for time in 0..25 {
            let parts = [wait.within(0, time), wait.within(time, u64::MAX)].into_iter().flatten();
            let sum =
                parts.fold((0, 0, 0), |sum, part| (sum.0 + part.blocked, sum.1 + part.runqueue, sum.2 + part.switches));
            assert_eq!(sum, (5, 3, 1), "split at {time}");
        }
    }
}
