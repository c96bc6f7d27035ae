//! The time of day at the start of a line, in the formats of strace's `-t`, `-tt` and `-ttt`.

use crate::profile::Catalog;
use crate::query::Step;
use std::fmt::Write;

const SECOND: u64 = 1_000_000_000;
const SECONDS_A_DAY: i64 = 86_400;

/// Writes the times of steps.
#[derive(Clone, Copy)]
pub struct Clock {
    /// How often `-t` was given.
    detail: u8,
    /// How many seconds local time is ahead of UTC, at a number of seconds since 1970.
    zone_offset: fn(i64) -> i64,
    /// The second that was last written, and its time of day. The C library may read a file for each look-up.
    latest: Option<(u64, i64)>,
}

impl Clock {
    /// `None` if `detail` is 0.
    pub fn new(detail: u8, zone_offset: fn(i64) -> i64) -> Option<Self> {
        (detail > 0).then_some(Self { detail, zone_offset, latest: None })
    }

    /// Replaces `text` with the time at which a step began.
    pub(super) fn write(&mut self, catalog: &Catalog, step: &Step, text: &mut String) {
        let (run, time) = match *step {
            Step::Syscall { row, .. } => (Some(catalog.run_of(row.thread)), row.start),
            Step::Signal(row) => (Some(catalog.run_of(row.thread)), row.time),
            Step::Exit { process, time, .. } => (Some(&catalog[process.run]), time),
            // A loss does not say which of several runs it belongs to.
            Step::Loss(row) => (catalog.runs.first().filter(|_| catalog.runs.len() == 1), row.time),
        };
        text.clear();
        match run.filter(|run| run.started_at > 0) {
            Some(run) => self.write_time(run.started_at.saturating_add(time), text),
            None => text.push('-'),
        }
    }

    fn write_time(&mut self, since_1970: u64, text: &mut String) {
        let second = since_1970 / SECOND;
        // Writing to a `String` cannot fail.
        let _ = if self.detail >= 3 {
            write!(text, "{second}")
        } else {
            let look_up = || (second, (second as i64 + (self.zone_offset)(second as i64)).rem_euclid(SECONDS_A_DAY));
            let (_, local) = *self.latest.insert(self.latest.filter(|known| known.0 == second).unwrap_or_else(look_up));
            write!(text, "{:02}:{:02}:{:02}", local / 3600, local / 60 % 60, local % 60)
        };
        if self.detail >= 2 {
            let _ = write!(text, ".{:06}", since_1970 % SECOND / 1000);
        }
    }
}
