//! Samples in rounds: interrupts the threads that are running, and looks at the others without stopping them.

use super::accounts::{Reading, Totals};
use super::host::Registers;
use super::kernel;
use super::link::{ABSENT, Kind, Who};
use super::tracees::Tracees;
use crate::capture::blocked::Blocked;
use crate::capture::system;

/// Rounds are spaced out so that they take a tenth of the time at most. Weights keep the profile right.
const REST_PER_WORK: u64 = 9;
/// The longest time between two rounds, in nanoseconds.
const LONGEST_REST: u64 = 100_000_000;
/// After this long without a running thread, rounds are at least `QUIET_PERIOD` apart.
const QUIET_AFTER: u64 = 1_000_000_000;
const QUIET_PERIOD: u64 = 10_000_000;

/// The part of the tracer that paces and makes the rounds.
pub struct Sampler {
    period: u64,
    takes_samples: bool,
    next_round: u64,
    last_activity: u64,
    /// Our own CPU time at the last round.
    cpu_time: u64,
}

impl Sampler {
    pub fn new(frequency: u64) -> Self {
        let period = 1_000_000_000u64.checked_div(frequency).unwrap_or(QUIET_PERIOD);
        Self {
            period,
            takes_samples: frequency > 0,
            next_round: 0,
            last_activity: system::now(),
            cpu_time: system::thread_cpu_time(),
        }
    }

    /// Makes a round if one is due. Returns the nanoseconds until the next.
    pub fn sample_if_due(&mut self, tracees: &mut Tracees) -> u64 {
        let start = system::now();
        if tracees.is_dormant {
            return u64::MAX;
        } else if start < self.next_round {
            return self.next_round - start;
        }
        let cpu_at_start = system::thread_cpu_time();
        let live = tracees.threads.iter().filter(|(_, thread)| !thread.has_ended && !thread.is_interrupted);
        let live = Vec::from_iter(live.map(|(&tid, thread)| Who { pid: thread.pid, tid }));
        let running = Vec::from_iter(live.into_iter().filter(|&who| visit(tracees, who) == Some(true)));
        // Interrupts come last, so that no running thread stands still while we look at the others.
        if self.takes_samples {
            running.iter().for_each(|&who| interrupt_if_computing(tracees, who));
        }
        tracees.link.flush();
        if !running.is_empty() {
            self.last_activity = start;
        }
        let cpu_time = system::thread_cpu_time();
        let since = std::mem::replace(&mut self.cpu_time, cpu_time);
        // Where system calls are traced, only the round's own work counts, and not the time spent at their stops.
        let stops_at_syscalls =
            tracees.traces_syscalls || tracees.processes.values().any(|process| process.may_trace_itself);
        let work = cpu_time - if stops_at_syscalls { cpu_at_start } else { since };
        let period = if start.saturating_sub(self.last_activity) < QUIET_AFTER {
            self.period
        } else {
            self.period.max(QUIET_PERIOD)
        };
        self.next_round = start + period.max((work * REST_PER_WORK).min(LONGEST_REST));
        self.next_round.saturating_sub(system::now())
    }
}

/// Looks at a thread without stopping it, and reports its wait if it is in a new one. Returns whether it is running.
fn visit(tracees: &mut Tracees, who: Who) -> Option<bool> {
    let thread = tracees.threads.get_mut(&who.tid)?;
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
    // If the thread has not been on a CPU meanwhile, everything was read during one and the same wait.
    let blocked = blocked.filter(|blocked| is_listening || !blocked.stopped)?;
    let script = blocked.copy_script(who.pid, who.tid, &mut tracees.scripts);
    script.iter().for_each(|script| tracees.send_codes(who, script));
    (Totals::read(who.tid)? == reading.totals).then_some(())?;
    tracees.settle(who, reading, true);
    tracees.check_mappings(who);
    tracees.send_stack_copy(who, &blocked.registers, &blocked.stack, false);
    script.iter().for_each(|script| tracees.link.send(who, Kind::Script, &[false.into()], &script.chain));
    let file = blocked.file.as_ref();
    let words = [
        blocked.syscall.map_or(ABSENT, u64::from),
        blocked.stopped.into(),
        file.map_or(ABSENT, |file| file.kind as u64),
        blocked.lock.lock,
        blocked.lock.operation.into(),
        blocked.lock.value.into(),
    ];
    tracees.link.send(who, Kind::Leave, &words, file.map_or(&[], |file| &file.name));
    Some(false)
}

/// Asks a running thread to stop for a sample, unless it keeps stopping at system calls. It would take the interrupt at
/// one of those, which says nothing about where its CPU time goes.
fn interrupt_if_computing(tracees: &mut Tracees, who: Who) {
    let stops_at_syscalls = tracees.traces_syscalls || tracees.watches_syscalls_of(who.pid);
    let Some(thread) = tracees.threads.get_mut(&who.tid) else { return };
    let has_stopped = std::mem::replace(&mut thread.account.stops_seen, thread.account.stops) != thread.account.stops;
    if !stops_at_syscalls || !has_stopped && thread.syscall.is_none() {
        thread.is_interrupted = true;
        kernel::interrupt(who.tid);
    }
}

/// Sends the stack of a thread that we have stopped, weighted by its CPU time since its last sample.
pub fn sample(tracees: &mut Tracees, who: Who, registers: &Registers) {
    tracees.settle_stopped(who);
    let weight = tracees.threads.get_mut(&who.tid).map_or(0, |thread| std::mem::take(&mut thread.account.unsampled));
    if weight > 0 {
        tracees.check_mappings(who);
        tracees.send_sample(who, registers, weight);
    }
}
