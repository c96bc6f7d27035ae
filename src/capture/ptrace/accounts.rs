//! Divides a thread's life by the scheduler's totals, where no switch records are to be had.
//!
//! The totals are exact only while the thread is off its CPU, so an account is settled when it is stopped or asleep.

use crate::capture::procfs::Status;
use crate::events::Spent;
use std::fs;

/// The scheduler's totals from /proc/TID/schedstat: nanoseconds on a CPU and on a run queue, and time slices.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Totals {
    cpu: u64,
    runqueue: u64,
    runs: u64,
}

impl Totals {
    pub fn read(tid: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{tid}/schedstat")).ok()?;
        let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
        Some(Self { cpu: numbers.next()??, runqueue: numbers.next()??, runs: numbers.next()?? })
    }
}

/// A thread's totals, state and counts of context switches at one moment.
#[derive(Clone, Default)]
pub struct Reading {
    pub totals: Totals,
    /// The letter that `ps` shows.
    pub state: u8,
    pub name: String,
    voluntary: u64,
    involuntary: u64,
}

impl Reading {
    pub fn take(tid: u32) -> Option<Self> {
        let (totals, status) = (Totals::read(tid)?, Status::of(tid)?);
        Some(Self {
            totals,
            state: status.field("State")?.bytes().next()?,
            name: status.field("Name")?.into(),
            voluntary: status.field("voluntary_ctxt_switches")?.parse().ok()?,
            involuntary: status.field("nonvoluntary_ctxt_switches")?.parse().ok()?,
        })
    }
}

/// One thread's last reading, and what has been learnt since. Settling it divides the time in between.
#[derive(Default)]
pub struct Account {
    settled_at: u64,
    pub last: Reading,
    /// When the thread was last seen in the wait that it was in at `settled_at`, if that wait was described.
    pub seen_waiting: Option<u64>,
    /// One if the switch that began that wait has yet to be counted. Zero if it came before the recording.
    began_wait: u64,
    was_asleep: bool,
    /// How often we have stopped the thread since `settled_at`. The kernel counts each stop as a voluntary switch.
    pub stops: u64,
    /// What `stops` was at the last round.
    pub stops_seen: u64,
    /// A round has found the thread running, so the account is to be settled at its next system call.
    pub is_due: bool,
    /// CPU time that no sample stands for yet.
    pub unsampled: u64,
}

impl Account {
    pub fn of_new_thread(now: u64) -> Self {
        Self { settled_at: now, ..Self::default() }
    }

    pub fn from_now_on(tid: u32, now: u64) -> Self {
        let last = Reading::take(tid).unwrap_or_default();
        Self { was_asleep: matches!(last.state, b'S' | b'D' | b'T'), last, ..Self::of_new_thread(now) }
    }

    /// Divides the time since the last settlement. `is_waiting` says that the thread is now in a wait that will be
    /// described.
    pub fn settle(&mut self, now: u64, reading: Reading, is_waiting: bool) -> Spent {
        let (since, before) = (self.settled_at, &self.last);
        let cpu = reading.totals.cpu.saturating_sub(before.totals.cpu);
        let off_cpu = now.saturating_sub(since).saturating_sub(cpu);
        let runqueue = reading.totals.runqueue.saturating_sub(before.totals.runqueue).min(off_cpu);
        let blocked = off_cpu - runqueue;
        let waits = reading.voluntary.saturating_sub(before.voluntary + self.stops);
        // After a further wait, nobody knows when the known one ended.
        let known_wait =
            self.seen_waiting.map_or(0, |seen| if waits == 0 { blocked } else { blocked.min(seen - since) });
        // If the thread never waited of its own accord, its blocked time was spent in our stops.
        let held = if waits == 0 && !self.was_asleep { blocked - known_wait } else { 0 };
        let began_wait = waits.min(is_waiting.into());
        let switches = [self.began_wait, waits - began_wait, reading.involuntary.saturating_sub(before.involuntary)];
        *self = Self {
            last: reading,
            seen_waiting: is_waiting.then_some(now),
            began_wait,
            was_asleep: is_waiting,
            unsampled: self.unsampled + cpu,
            ..Self::of_new_thread(now)
        };
        Spent { since, known_wait, other_waits: blocked - known_wait - held, runqueue, held, cpu, switches }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(cpu: u64, runqueue: u64, voluntary: u64) -> Reading {
        Reading { totals: Totals { cpu, runqueue, runs: 0 }, voluntary, ..Reading::default() }
    }

    fn parts(spent: Spent) -> ([u64; 5], [u64; 3]) {
        ([spent.cpu, spent.runqueue, spent.held, spent.known_wait, spent.other_waits], spent.switches)
    }

    #[test]
    fn our_stops_are_neither_waits_nor_switches() {
        let mut account = Account { stops: 1, ..Account::of_new_thread(0) };
        assert_eq!(parts(account.settle(100, reading(80, 5, 1), false)), ([80, 5, 15, 0, 0], [0, 0, 0]));
    }

    #[test]
    fn a_known_wait_gets_only_the_time_that_is_surely_its_own() {
        let mut account = Account::of_new_thread(0);
        assert_eq!(parts(account.settle(10, reading(8, 0, 1), true)), ([8, 0, 0, 0, 2], [0, 0, 0]));
        account.seen_waiting = Some(60);
        assert_eq!(parts(account.settle(100, reading(10, 0, 4), true)), ([2, 0, 0, 50, 38], [1, 2, 0]));
        assert_eq!(parts(account.settle(200, reading(15, 1, 4), false)), ([5, 1, 0, 94, 0], [1, 0, 0]));
    }
}
