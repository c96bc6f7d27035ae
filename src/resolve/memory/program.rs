//! One program's resident memory, and when that becomes rows.
//!
//! Rows are written once in each short period, and just before the size falls from the period's highest point. So the
//! file grows with time and not with faults, and still has the make-up of the peak.

use super::ledger::Ledger;
use crate::events::{Charge, Gain, PageChange, Paging};
use crate::profile::{Marker, ProcessId, ResidentShare, ResidentSize, Rows, StackId, ThreadId};

/// In nanoseconds.
const PERIOD: u64 = 20_000_000;
/// A peak that exceeds the period's last by less than this part gets no rows.
const SMALLEST_RISE: u64 = 1024;
/// A forked child that calls `exec` within this time is entered as the new program alone, so its rows wait as long.
const TIME_TO_EXEC: u64 = 1_000_000_000;
/// /proc gives an estimate, so it overrules the probes only if they are quiet and differ by more than this.
const PROC_ERROR: u64 = 8 << 20;

pub struct Program {
    pub process: ProcessId,
    /// Its main thread, which owns the rows that belong to no other.
    thread: ThreadId,
    start: u64,
    /// Stands for the pages that it had when we first saw it.
    origin: Marker,
    initial: Option<[u64; 2]>,
    resident: [u64; 2],
    /// `None` unless pages are charged to stacks.
    ledger: Option<Ledger>,
    has_exact_counts: bool,
    /// The time of the last change, and whether that is in the rows.
    time: u64,
    is_flushed: bool,
    period_start: u64,
    highest_in_period: u64,
    /// The highest size that the kernel has told of, and a new one that is in no row yet.
    known_peak: u64,
    unstated_peak: u64,
    /// The peak of the process's earlier programs, which hides any lower one from the probes.
    earlier_peak: Option<u64>,
    shares: Vec<ResidentShare>,
    sizes: Vec<ResidentSize>,
}

impl Program {
    pub fn new(process: ProcessId, thread: ThreadId, start: u64, origin: Marker, follows_pages: bool) -> Self {
        Self {
            process,
            thread,
            start,
            origin,
            initial: None,
            resident: [0; 2],
            ledger: follows_pages.then(Ledger::default),
            has_exact_counts: false,
            time: start,
            is_flushed: true,
            period_start: start,
            highest_in_period: 0,
            known_peak: 0,
            unstated_peak: 0,
            earlier_peak: (origin == Marker::Inherited).then_some(0),
            shares: Vec::new(),
            sizes: Vec::new(),
        }
    }

    fn size(&self) -> u64 {
        self.resident.iter().sum()
    }

    /// `site` is the thread that made the change, and the last stack that it gave.
    pub fn change(&mut self, time: u64, change: &PageChange, site: (ThreadId, StackId)) {
        if self.initial.is_none() {
            let mut initial = change.resident;
            if let Paging::Gained { how: Gain::Fresh | Gain::Further, kind, bytes, .. } = change.paging {
                initial[kind as usize] = initial[kind as usize].saturating_sub(bytes);
            }
            (self.initial, self.resident, self.is_flushed) = (Some(initial), initial, false);
        }
        let falls = match change.paging {
            Paging::Released { len: 1.., .. } => true,
            // The copy follows at once.
            Paging::Displaced { .. } => false,
            _ => change.resident.iter().sum::<u64>() < self.size(),
        };
        if time.saturating_sub(self.period_start) >= PERIOD {
            self.flush();
            (self.period_start, self.highest_in_period) = (time, self.size());
        } else if falls && self.size() > self.highest_in_period + self.highest_in_period / SMALLEST_RISE {
            self.flush();
        }
        let Some(ledger) = &mut self.ledger else { return };
        match change.paging {
            Paging::Gained { how, kind, start, len, bytes, charge } => {
                let is_pooled = matches!(charge, Charge::Pool | Charge::Sample(_));
                let owner = if is_pooled { (self.thread, Marker::Unsampled.stack()) } else { site };
                let range = start..start.saturating_add(len);
                if ledger.gain(how, kind, range.clone(), bytes, owner) && matches!(charge, Charge::Sample(_)) {
                    ledger.add_sample(kind, range, site);
                }
            }
            Paging::Released { start, len } => ledger.release(start..start.saturating_add(len)),
            Paging::Displaced { address, bytes } => ledger.displace(address, bytes),
            Paging::Moved { from, to, len } => ledger.shift(from..from.saturating_add(len), to),
        }
        (self.resident, self.time) = (change.resident, self.time.max(time));
        (self.has_exact_counts, self.is_flushed) = (true, false);
    }

    /// Takes what /proc said at `time`.
    pub fn read(&mut self, time: u64, resident: [u64; 2], peak: u64) {
        let is_far_off = resident.iter().sum::<u64>().abs_diff(self.size()) > PROC_ERROR && time > self.time + PERIOD;
        if time < self.start || (self.has_exact_counts && !is_far_off) {
            return;
        }
        self.flush();
        // The peak of a process that we attached to may be from long ago.
        let is_earlier = self.origin == Marker::ResidentBefore && self.initial.is_none();
        if peak > self.known_peak && !is_earlier && self.ledger.is_none() {
            self.unstated_peak = peak;
        }
        self.known_peak = self.known_peak.max(peak);
        self.initial.get_or_insert(resident);
        if resident != self.resident || self.unstated_peak > 0 {
            (self.resident, self.time, self.is_flushed) = (resident, self.time.max(time), false);
            self.flush();
        }
    }

    /// The first of these comes with the program's `exec`. A higher one later is the program's own peak.
    pub fn note_finished_peak(&mut self, bytes: u64) {
        if bytes > (*self.earlier_peak.get_or_insert(bytes)).max(self.known_peak) && !self.has_exact_counts {
            self.unstated_peak = bytes;
        }
    }

    pub fn flush(&mut self) {
        if std::mem::replace(&mut self.is_flushed, true) {
            return;
        }
        let (time, thread, bytes) = (self.time, self.thread, self.size());
        let highest_bytes = std::mem::take(&mut self.unstated_peak).max(bytes);
        self.sizes.push(ResidentSize { time, thread, bytes, highest_bytes });
        self.highest_in_period = self.highest_in_period.max(bytes);
        if let Some(ledger) = &mut self.ledger {
            ledger.flush(
                (time, thread),
                self.resident,
                (self.origin, self.initial.unwrap_or_default()),
                &mut self.shares,
            );
        }
    }

    pub fn may_still_exec(&self, time: u64) -> bool {
        self.origin == Marker::Inherited && time < self.start + TIME_TO_EXEC
    }

    pub fn hand_over(&mut self, rows: &mut Rows) {
        self.flush();
        rows.resident_shares.append(&mut self.shares);
        rows.resident_sizes.append(&mut self.sizes);
    }

    /// Repeats the last rows. Those from a pause were not stored, and are dropped if they still wait.
    pub fn restate(&mut self, time: u64, after_pause: bool) {
        if self.initial.is_none() {
            return;
        }
        self.flush();
        self.time = self.time.max(time);
        if after_pause {
            self.shares.clear();
            self.sizes.clear();
        }
        let (time, bytes) = (self.time, self.size());
        self.sizes.push(ResidentSize { time, thread: self.thread, bytes, highest_bytes: bytes });
        self.ledger.iter().for_each(|ledger| ledger.restate(time, after_pause, &mut self.shares));
    }

    /// The shares stay as they were, since they say what the program held at its end.
    pub fn end(mut self, time: u64, rows: &mut Rows) {
        self.hand_over(rows);
        if self.initial.is_some() || self.unstated_peak > 0 {
            let (time, highest_bytes) = (self.time.max(time), self.unstated_peak);
            rows.resident_sizes.push(ResidentSize { time, thread: self.thread, bytes: 0, highest_bytes });
        }
    }

    /// The next program takes over its entry, so the shares that have been stored must go to zero.
    pub fn give_way(mut self, time: u64, rows: &mut Rows) {
        if self.initial.is_some() && !self.may_still_exec(time) {
            self.flush();
            (self.resident, self.time, self.is_flushed) = ([0; 2], self.time.max(time), false);
            self.hand_over(rows);
        }
    }
}
