//! The threads of a cgroup or of the machine. perf says nothing when one enters or leaves a cgroup, so a newcomer is
//! known by its first event, and a leaver by its absence from the cgroup's list.

use crate::capture::procfs::Task;
use crate::capture::{Sink, Target, announce, system};
use crate::events::{Event, EventKind, UNKNOWN_CPU};
use rustc_hash::{FxHashMap, FxHashSet};

/// How often the cgroup's list of threads is read, in nanoseconds.
const LIST_INTERVAL: u64 = 50_000_000;
/// How long a thread is remembered after its exit record, since a dying thread has more events after that.
const KEEP_AFTER_EXIT: u64 = 1_000_000_000;
/// The id of a thread so far into its exit that it has none.
const RELEASED: u32 = u32::MAX;

struct Entry {
    pid: u32,
    last_seen: u64,
    has_exited: bool,
}

/// The threads that the recorder has been told of.
pub struct Roster {
    target: Target,
    threads: FxHashMap<u32, Entry>,
    /// For each CPU: the pid and tid of the thread that is on it, and when that was last seen there.
    running: FxHashMap<u32, (u32, u32, u64)>,
    /// CPUs that have had no event since they went offline or came online.
    unknown_cpus: FxHashSet<u32>,
    listed_at: u64,
    /// The cgroup's threads. The list is read before a drain and used after it, when every earlier event has been seen.
    list: Option<Vec<u32>>,
}

impl Roster {
    pub fn new(target: &Target) -> Self {
        let (threads, running, unknown_cpus) = Default::default();
        Self { target: target.clone(), threads, running, unknown_cpus, listed_at: 0, list: None }
    }

    pub fn add(&mut self, tasks: &[Task], time: u64) {
        self.threads
            .extend(tasks.iter().map(|task| (task.tid, Entry { pid: task.pid, last_seen: time, has_exited: false })));
    }

    /// Whether to hand the event on. Its thread has been announced by then.
    pub fn admits(&mut self, event: &Event, sink: &mut dyn Sink) -> bool {
        let &Event { time, pid, tid, cpu, .. } = event;
        let shows_who_runs = matches!(
            event.kind,
            EventKind::SwitchIn | EventKind::SwitchOut { .. } | EventKind::Sample { .. } | EventKind::Exec { .. }
        );
        // A CPU runs one thread at a time, so the last one has left, even if no record said so.
        if shows_who_runs && self.running.get(&cpu).is_some_and(|last| last.1 != tid) {
            self.switch_out_unseen(cpu, sink);
        }
        match (tid, &event.kind) {
            (_, EventKind::Lost { .. }) => return true,
            // The idle threads of all CPUs share one id, so their switches make no sense together.
            (0, EventKind::Sample { .. }) => return matches!(self.target, Target::Machine),
            (0 | RELEASED, _) => return false,
            _ => {}
        }
        let is_fork = matches!(event.kind, EventKind::Fork { .. });
        if !is_fork && !self.threads.contains_key(&tid) {
            announce::newcomer(&self.target, (pid, tid), None, time, sink);
        }
        let entry = self.threads.entry(tid).or_insert(Entry { pid, last_seen: time, has_exited: false });
        (entry.pid, entry.last_seen) = (pid, time);
        match event.kind {
            EventKind::Fork { .. } | EventKind::Exec { .. } => entry.has_exited = false,
            EventKind::Exit => entry.has_exited = true,
            _ => {}
        }
        if shows_who_runs {
            self.running.retain(|&other, last| other == cpu || last.1 != tid);
            if self.unknown_cpus.remove(&cpu) && !matches!(event.kind, EventKind::SwitchIn) {
                sink.event(&Event { kind: EventKind::SwitchIn, ..*event });
            }
            match event.kind {
                EventKind::SwitchOut { .. } => self.running.remove(&cpu),
                _ => self.running.insert(cpu, (pid, tid, time)),
            };
        }
        true
    }

    /// For a CPU that went offline or came online. Its events ended while a thread was still on it, and will begin
    /// again with another already there.
    pub fn lose_track_of(&mut self, cpu: u32, sink: &mut dyn Sink) {
        self.unknown_cpus.insert(cpu);
        self.switch_out_unseen(cpu, sink);
    }

    fn switch_out_unseen(&mut self, cpu: u32, sink: &mut dyn Sink) {
        let is_live = |last: &(u32, u32, u64)| self.threads.get(&last.1).is_some_and(|entry| !entry.has_exited);
        if let Some((pid, tid, time)) = self.running.remove(&cpu).filter(is_live) {
            sink.event(&Event { time, pid, tid, cpu, kind: EventKind::SwitchOut { preempted: false } });
        }
    }

    pub fn before_drain(&mut self) {
        let now = system::now();
        if now - self.listed_at < LIST_INTERVAL {
            return;
        }
        self.listed_at = now;
        self.threads.retain(|_, entry| !entry.has_exited || now.saturating_sub(entry.last_seen) < KEEP_AFTER_EXIT);
        if let Target::Cgroup(cgroup) = &self.target {
            self.list = Some(cgroup.thread_ids());
        }
    }

    /// Ends each leaver at the last time when it was known to be inside.
    pub fn after_drain(&mut self, sink: &mut dyn Sink) {
        let Some(list) = self.list.take() else { return };
        self.threads.retain(|&tid, Entry { pid, last_seen, has_exited }| {
            if *has_exited || *last_seen >= self.listed_at {
                return true;
            }
            let is_listed = list.binary_search(&tid).is_ok();
            if is_listed {
                *last_seen = self.listed_at;
            } else {
                sink.event(&Event { time: *last_seen, pid: *pid, tid, cpu: UNKNOWN_CPU, kind: EventKind::Exit });
            }
            is_listed
        });
    }
}
