//! Cuts a live recording at one timestamp, and keeps out what happens while it is switched off.
//!
//! A cut has two steps. `split` has each thread's open interval stored up to the cut. A source cannot do that for an
//! interval that ended a moment after the cut, so the caller drains once more, and `take_batch_before` divides those.

use super::{Batch, Host, Resolver};
use crate::profile::{GapKind, Mark, Rows, Slice, ThreadId, UNKNOWN_CPU, Wait};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Gate {
    is_closed: bool,
    /// The time of the last cut. All before it has been stored, or was not wanted.
    floor: u64,
    drops_waits: bool,
}

/// A cut that is half made.
pub struct Cut {
    now: u64,
    /// The slices and waits that were known at the cut.
    before: Rows,
    /// The threads whose open interval is among those.
    split: FxHashSet<ThreadId>,
}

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

fn heads<'a, T: Interval>(rows: &'a [T], time: u64, split: &'a FxHashSet<ThreadId>) -> impl Iterator<Item = T> + 'a {
    rows.iter().filter(|row| !split.contains(&row.thread())).filter_map(move |row| row.within(0, time))
}

impl Gate {
    /// Totals that cover the whole run then say nothing about what is stored.
    pub fn has_left_out_time(&self) -> bool {
        self.is_closed || self.floor > 0
    }

    pub fn apply(&self, rows: &mut Rows) {
        if self.is_closed {
            let gaps = rows.gaps.extract_if(.., |gap| gap.kind == GapKind::UnreadableFiles).collect();
            *rows = Rows { marks: std::mem::take(&mut rows.marks), gaps, ..Rows::default() };
        }
        if self.drops_waits {
            rows.waits.clear();
        }
        if self.floor > 0 {
            trim(&mut rows.slices, 0, |_| self.floor);
            trim(&mut rows.waits, 0, |_| self.floor);
        }
    }
}

impl<H: Host> Resolver<H> {
    pub fn leave_out_waits(&mut self) {
        self.gate.drops_waits = true;
    }

    /// It holds from the last cut on.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.gate.is_closed = is_paused;
    }

    pub fn is_whole_run(&self) -> bool {
        !self.gate.has_left_out_time()
    }

    pub fn mark(&mut self, now: u64, name: &str) {
        let mark = Mark { time: self.since_origin(now), name: self.output.text(name) };
        self.output.rows.marks.push(mark);
    }

    pub fn note_gap(&mut self, now: u64, reason: &str) {
        self.output.gap(self.since_origin(now), GapKind::Other, 1, reason);
    }

    /// Every event up to `now` has been handled. `report_open` hands on the sources' open intervals, as if they ended.
    pub fn split(&mut self, now: u64, report_open: impl FnOnce(&mut Self)) -> Cut {
        let time = self.since_origin(now);
        let threads = self.tasks.live_threads();
        let saved: FxHashMap<_, _> =
            threads.map(|thread| (thread.id, (thread.open_wait, thread.schedule.progress()))).collect();
        let (slices, waits) = (self.output.rows.slices.len(), self.output.rows.waits.len());
        report_open(self);
        for thread in self.tasks.live_threads_mut() {
            thread.schedule.split(time, &mut self.output);
            // The wait goes on, and its end still needs its stack.
            thread.open_wait = saved.get(&thread.id).map_or(thread.open_wait, |saved| saved.0);
        }
        let progress = |thread| saved.get(&thread).map_or((0, UNKNOWN_CPU), |saved| saved.1);
        let rows = &mut self.output.rows;
        // A source may still show as open an interval whose end it has just reported.
        trim(&mut rows.slices, slices, |slice| progress(slice.thread).0);
        trim(&mut rows.waits, waits, |wait| progress(wait.thread).0);
        for slice in rows.slices[slices..].iter_mut().filter(|slice| slice.cpu == UNKNOWN_CPU) {
            slice.cpu = progress(slice.thread).1;
        }
        let split = rows.slices[slices..].iter().map(Slice::thread).chain(rows.waits[waits..].iter().map(Wait::thread));
        let split = split.collect();
        Cut { now, split, before: std::mem::take(rows) }
    }

    /// All that came before the cut. A call belongs to the side on which it ends.
    pub fn take_batch_before(&mut self, Cut { now, mut before, split }: Cut) -> Batch {
        let time = self.since_origin(now);
        let mut after = std::mem::take(&mut self.output.rows);
        before.slices.extend(heads(&after.slices, time, &split));
        before.waits.extend(heads(&after.waits, time, &split));
        before.samples.extend(after.samples.extract_if(.., |sample| sample.time <= time));
        before.syscalls.extend(after.syscalls.extract_if(.., |call| call.end() <= time));
        before.signals.extend(after.signals.extract_if(.., |signal| signal.time <= time));
        self.output.rows = before;
        let batch = self.take_batch(now);
        (self.output.rows, self.gate.floor) = (after, time);
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_wait_sum_to_it_wherever_it_is_cut() {
        let wait = Wait { start: 10, blocked: 5, runqueue: 3, switches: 1, ..Wait::default() };
        for time in 0..25 {
            let parts = [wait.within(0, time), wait.within(time, u64::MAX)].into_iter().flatten();
            let sum =
                parts.fold((0, 0, 0), |sum, part| (sum.0 + part.blocked, sum.1 + part.runqueue, sum.2 + part.switches));
            assert_eq!(sum, (5, 3, 1), "cut at {time}");
        }
    }
}
