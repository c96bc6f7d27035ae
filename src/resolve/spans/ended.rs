//! Stores the spans that end, and says what is doubtful about them.

use crate::profile::{Interval, LossKind};
use crate::resolve::output::Output;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// A span that has begun.
pub struct Begun {
    pub row: Interval,
    pub name: Arc<str>,
}

/// How much is known of a span's end.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Seen,
    /// Its frame turned out to be gone.
    Unseen,
    /// Its function made a tail call that cannot be followed.
    Left,
    /// The recording stopped first.
    Cut,
    /// The buffer was full meanwhile, so its end may be among what was lost.
    Lost,
    /// A USDT pair began again, and this one's second probe never came.
    Abandoned,
    /// An exception or a `longjmp` left the function that has both probes of a USDT pair.
    Unwound,
    /// Its thread ended, but it was on a coroutine's stack or between two USDT probes, and may have moved on.
    Orphaned,
}

/// The slowest of some spans that took too long.
pub struct Slowest {
    pub name: Arc<str>,
    pub duration: u64,
    /// How many there were, and when the first of them began.
    pub count: u64,
    pub first_start: u64,
}

#[derive(Default)]
pub struct Ended {
    pub threshold: Option<u64>,
    pub slow: Option<Slowest>,
    /// The USDT pairs that were seen to end in a later call than they began in.
    pub outlive_frames: FxHashSet<Arc<str>>,
}

/// Ends spans at one time.
pub struct Closer<'a> {
    pub time: u64,
    pub output: &'a mut Output,
    /// One of them has ended at a tail call.
    pub has_left: bool,
    pub ended: &'a mut Ended,
}

impl Ended {
    pub fn at<'a>(&'a mut self, time: u64, output: &'a mut Output) -> Closer<'a> {
        Closer { time, output, has_left: false, ended: self }
    }

    fn note_slow(&mut self, row: &Interval, name: Arc<str>) {
        let first = || Slowest { name: name.clone(), duration: 0, count: 0, first_start: row.start };
        let slow = self.slow.get_or_insert_with(first);
        (slow.count, slow.first_start) = (slow.count + 1, slow.first_start.min(row.start));
        if row.duration > slow.duration {
            (slow.name, slow.duration) = (name, row.duration);
        }
    }
}

impl Closer<'_> {
    pub fn close(&mut self, Begun { row, name }: Begun, ending: Ending) {
        let doubt = match ending {
            Ending::Seen => "",
            Ending::Unseen => "ended unseen, so they last until their frames were found to be gone",
            Ending::Left => "end at a tail call that could not be followed, and lack the time of that call",
            Ending::Unwound => "end where the function with their probes was left, as by an exception or longjmp",
            Ending::Orphaned => "are missing, since the thread that began them ended before they were seen to",
            Ending::Cut => "were still open when recording stopped, and end there",
            Ending::Lost => "are missing, since the buffer was full while they were open; raise --buffer-size",
            Ending::Abandoned => "are missing, since their second probe never came",
        };
        self.has_left |= ending == Ending::Left;
        let is_missing = matches!(ending, Ending::Lost | Ending::Abandoned | Ending::Orphaned);
        if ending != Ending::Seen {
            let kind = if ending == Ending::Lost { LossKind::LostEvents } else { LossKind::Other };
            self.output.loss(self.time, kind, 1, &format!("spans of {name} {doubt}"));
        }
        if is_missing {
            return;
        }
        // One probe can stand for both ends of a tiny function, and readers leave out what takes no time.
        let row = Interval { duration: self.time.saturating_sub(row.start).max(1), ..row };
        self.output.count_if_dropped(self.time, row.stack, 1);
        self.output.rows.intervals.push(row);
        if self.ended.threshold.is_some_and(|threshold| row.duration > threshold) {
            self.ended.note_slow(&row, name);
        }
    }
}
