//! Gives waits their stacks without privilege, by looking at threads that stay blocked.
//!
//! A look becomes an event at the time when it ended. By then every earlier switch has been handed on, so it counts
//! only if the thread is still in the wait that was looked at.

use crate::capture::blocked::Blocked;
use crate::capture::scripts::{self, ScriptReader};
use crate::capture::{Sink, Stream, Target, system};
use crate::events::{Event, EventKind, UNKNOWN_CPU};
use crate::runtimes::python::CopiedChain;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

/// A thread is looked at once it has waited this many nanoseconds. Most shorter waits would be over before the look.
const SHORTEST_WAIT: u64 = 500_000;
const LOOK_INTERVAL: u64 = 2_000_000;
/// What one round may cost. Threads that it does not reach have their turn in the next.
const LOOK_BUDGET: u64 = 400_000;
/// After this long without a thread blocking, the recorder is asked to come back less often.
const QUIET_AFTER: u64 = 1_000_000_000;
const BUSY_PATIENCE: Duration = Duration::from_millis(4);
const QUIET_PATIENCE: Duration = Duration::from_millis(25);

/// The threads that are blocked and not yet described, as far as the switches have been read.
#[derive(Default)]
pub struct Asleep {
    threads: FxHashMap<u32, Sleep>,
    last_switch: u64,
}

struct Sleep {
    pid: u32,
    since: u64,
    was_looked_at: bool,
}

impl Asleep {
    #[inline]
    pub fn note(&mut self, event: &Event) {
        match event.kind {
            EventKind::SwitchOut { preempted: false } => self.add(event.pid, event.tid, event.time),
            EventKind::SwitchIn | EventKind::Exit => drop(self.threads.remove(&event.tid)),
            _ => {}
        }
    }

    pub fn add(&mut self, pid: u32, tid: u32, since: u64) {
        self.threads.insert(tid, Sleep { pid, since, was_looked_at: false });
        self.last_switch = since;
    }
}

/// What was found out about the wait that began at `since`, by a look that ended at `ended`.
struct Look {
    pid: u32,
    tid: u32,
    since: u64,
    ended: u64,
    found: Blocked,
    script: Option<CopiedChain>,
}

/// A stream of the looks that found a thread blocked.
pub struct Sleepers {
    target: Target,
    pub asleep: Rc<RefCell<Asleep>>,
    pub scripts: ScriptReader,
    looks: VecDeque<Look>,
    last_round: u64,
}

impl Sleepers {
    pub fn new(target: &Target) -> Self {
        let (asleep, scripts, looks) = Default::default();
        Self { target: target.clone(), asleep, scripts, looks, last_round: 0 }
    }

    /// Looks at the threads that are due. Every switch up to `now` must have been noted. Returns how soon to call it
    /// again.
    pub fn look(&mut self, now: u64) -> Duration {
        let asleep = &mut *self.asleep.borrow_mut();
        if now - self.last_round >= LOOK_INTERVAL {
            self.last_round = now;
            let deadline = system::now() + LOOK_BUDGET;
            let is_due = |sleep: &Sleep| !sleep.was_looked_at && now.saturating_sub(sleep.since) >= SHORTEST_WAIT;
            for (&tid, sleep) in asleep.threads.iter_mut().filter(|(_, sleep)| is_due(sleep)) {
                sleep.was_looked_at = true;
                let found = Blocked::look(sleep.pid, tid).filter(|_| self.target.still_holds(tid));
                let script = found.as_ref().and_then(|found| found.copy_script(sleep.pid, tid, &mut self.scripts));
                let (pid, since, ended) = (sleep.pid, sleep.since, system::now());
                self.looks.extend(found.map(|found| Look { pid, tid, since, ended, found, script }));
                if ended > deadline {
                    break;
                }
            }
        }
        match now.saturating_sub(asleep.last_switch) {
            // Unwinding may need the outer frames, which last only as long as the wait.
            _ if !self.looks.is_empty() => Duration::ZERO,
            ..QUIET_AFTER => BUSY_PATIENCE,
            _ => QUIET_PATIENCE,
        }
    }
}

impl Stream for Sleepers {
    fn refresh(&mut self) {}

    fn next_time(&mut self) -> Option<u64> {
        self.looks.front().map(|look| look.ended)
    }

    fn emit_until(&mut self, limit: u64, sink: &mut dyn Sink) {
        let threads = &mut self.asleep.borrow_mut().threads;
        while let Some(look) = self.looks.pop_front_if(|look| look.ended <= limit) {
            let Look { pid, tid, since, ended: time, found, script } = look;
            script.iter().for_each(|script| scripts::describe_codes(script, pid, sink));
            if threads.get(&tid).is_some_and(|sleep| sleep.since == since) {
                threads.remove(&tid);
                let leave = found.leave(found.unwind(time, pid, tid, script, sink));
                sink.event(&Event { time, pid, tid, cpu: UNKNOWN_CPU, kind: EventKind::Leave(&leave) });
            }
        }
    }
}
