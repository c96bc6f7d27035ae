//! Samples in rounds: interrupts the threads that are running, and looks at the others without stopping them.

use super::accounts::{Reading, Totals};
use super::link::{ABSENT, Kind, Who};
use super::tracer::Tracer;
use super::x86_64::Registers;
use super::{kernel, tasks};
use crate::capture::blocked::Blocked;
use crate::capture::system;
use crate::events::Spent;

/// Rounds are spaced out so that they take a tenth of the time at most. Weights keep the profile right.
const REST_PER_WORK: u64 = 9;
/// In nanoseconds.
const LONGEST_REST: u64 = 100_000_000;
const QUIET_AFTER: u64 = 1_000_000_000;
const QUIET_PERIOD: u64 = 10_000_000;

pub struct Pace {
    period: u64,
    takes_samples: bool,
    next_round: u64,
    last_activity: u64,
    /// Our own CPU time at the last round.
    cpu_time: u64,
}

impl Pace {
    pub fn new(frequency: u64) -> Self {
        let period = 1_000_000_000u64.checked_div(frequency).unwrap_or(QUIET_PERIOD);
        Self {
            period,
            takes_samples: frequency > 0,
            next_round: 0,
            last_activity: system::now(),
            cpu_time: kernel::own_cpu_time(),
        }
    }
}

impl Tracer {
    /// Returns the nanoseconds until the next round.
    pub fn sample_if_due(&mut self) -> u64 {
        let start = system::now();
        match self.pace.as_ref().filter(|_| !self.is_dormant) {
            None => return u64::MAX,
            Some(pace) if start < pace.next_round => return pace.next_round - start,
            Some(_) => {}
        }
        let cpu_at_start = kernel::own_cpu_time();
        let live = self.threads.iter().filter(|(_, thread)| !thread.has_ended && !thread.is_interrupted);
        let live = Vec::from_iter(live.map(|(&tid, thread)| Who { pid: thread.pid, tid }));
        let running = Vec::from_iter(live.into_iter().filter(|&who| self.visit(who) == Some(true)));
        // Last, so that none of them stands still while we look at the others.
        if self.pace.as_ref().is_some_and(|pace| pace.takes_samples) {
            running.iter().for_each(|&who| self.interrupt_if_computing(who));
        }
        self.link.flush();
        let Some(pace) = &mut self.pace else { return u64::MAX };
        if !running.is_empty() {
            pace.last_activity = start;
        }
        let cpu_time = kernel::own_cpu_time();
        let since = std::mem::replace(&mut pace.cpu_time, cpu_time);
        // What tracing calls costs is not the rounds' fault.
        let work = cpu_time - if self.calls.is_some() { cpu_at_start } else { since };
        let period = if start.saturating_sub(pace.last_activity) < QUIET_AFTER {
            pace.period
        } else {
            pace.period.max(QUIET_PERIOD)
        };
        pace.next_round = start + period.max((work * REST_PER_WORK).min(LONGEST_REST));
        pace.next_round.saturating_sub(system::now())
    }

    /// Returns whether the thread is running.
    fn visit(&mut self, who: Who) -> Option<bool> {
        let thread = self.threads.get_mut(&who.tid)?;
        if let Some(seen) = &mut thread.account.seen_waiting
            && Totals::read(who.tid)? == thread.account.last.totals
        {
            *seen = system::now();
            return Some(false);
        }
        let reading = Reading::take(who.tid)?;
        if reading.state == b'R' || reading.state == b't' && !thread.is_listening {
            thread.account.is_due = true;
            return Some(reading.state == b'R');
        }
        let (is_listening, blocked) = (thread.is_listening, Blocked::look(who.pid, who.tid));
        // If it has not been on a CPU meanwhile, all of that was read in one wait.
        let blocked = blocked.filter(|blocked| is_listening || !blocked.stopped)?;
        (Totals::read(who.tid)? == reading.totals).then_some(())?;
        self.settle(who, reading, true);
        self.check_mappings(who);
        self.send_stack_copy(who, &blocked.registers, &blocked.stack);
        let file = blocked.file.as_ref();
        let words = [
            blocked.call.map_or(ABSENT, u64::from),
            blocked.stopped.into(),
            file.map_or(ABSENT, |file| file.kind as u64),
        ];
        self.link.send(who, Kind::Leave, &words, file.map_or(&[], |file| &file.name));
        Some(false)
    }

    /// A thread that keeps stopping at calls would take the interrupt at one of those, which says nothing of its CPU time.
    fn interrupt_if_computing(&mut self, who: Who) {
        let Some(thread) = self.threads.get_mut(&who.tid) else { return };
        let has_stopped =
            std::mem::replace(&mut thread.account.stops_seen, thread.account.stops) != thread.account.stops;
        if self.calls.is_none() || !has_stopped && thread.call.is_none() {
            thread.is_interrupted = true;
            kernel::interrupt(who.tid);
        }
    }

    pub fn sample(&mut self, who: Who, registers: &Registers) {
        self.settle_stopped(who);
        let weight = self.threads.get_mut(&who.tid).map_or(0, |thread| std::mem::take(&mut thread.account.unsampled));
        if weight > 0 {
            self.check_mappings(who);
            self.send_stack(who, registers);
            self.link.send(who, Kind::Sample, &[weight], &[]);
        }
    }

    /// At a call. The CPU time so far is left unsampled, since the next sample would be unlike it.
    pub fn settle_if_due(&mut self, who: Who) {
        if self
            .threads
            .get(&who.tid)
            .is_some_and(|thread| thread.account.is_due || thread.account.seen_waiting.is_some())
        {
            self.settle_stopped(who);
            self.threads.entry(who.tid).and_modify(|thread| thread.account.unsampled = 0);
        }
    }

    pub fn settle_stopped(&mut self, who: Who) {
        if let Some(reading) = self.reading(who.tid) {
            self.settle(who, reading, false);
        }
    }

    /// The thread has a new name by now, and perhaps a new id. Its time so far belongs to the old ones.
    pub fn settle_at_exec(&mut self, who: Who, former: u32) {
        if let (Some(reading), Some(thread)) = (self.reading(who.tid), self.threads.get_mut(&who.tid)) {
            let spent = thread.account.settle(system::now(), reading, false);
            self.send_spent(Who { tid: former, ..who }, spent);
        }
    }

    pub fn settle_all(&mut self) {
        let live = self.threads.iter().filter(|(_, thread)| !thread.has_ended);
        let live = Vec::from_iter(live.map(|(&tid, thread)| Who { pid: thread.pid, tid }));
        live.into_iter().for_each(|who| self.settle_stopped(who));
    }

    fn reading(&self, tid: u32) -> Option<Reading> {
        (self.is_alone() && !self.is_dormant).then(|| Reading::take(tid))?
    }

    fn settle(&mut self, who: Who, reading: Reading, is_waiting: bool) {
        let Some(thread) = self.threads.get_mut(&who.tid) else { return };
        if reading.name != thread.account.last.name {
            self.link.send(who, Kind::Rename, &[], &tasks::name_of(who.tid));
        }
        let spent = thread.account.settle(system::now(), reading, is_waiting);
        self.send_spent(who, spent);
    }

    fn send_spent(&mut self, who: Who, spent: Spent) {
        let Spent { since, known_wait, other_waits, runqueue, held, cpu, switches: [a, b, c] } = spent;
        self.link.send(who, Kind::Spent, &[since, known_wait, other_waits, runqueue, held, cpu, a, b, c], &[]);
    }
}
