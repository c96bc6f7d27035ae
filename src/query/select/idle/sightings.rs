//! Sums each thread's waits by stack, with the signs that tell a loop's wait from one that happens once.

use crate::profile::{Catalog, Exit, Interval, StackId, ThreadId, Wait, WaitReason, Waker};
use crate::query::Result;
use crate::query::amount::add;
use crate::query::tally::{Tallies, Tally};

/// A thread that waits this often at one place does so in a loop.
const REPEATED: u64 = 3;
/// The same for a thread that comes and goes, since one request can read from a database a few times.
const REPEATED_IN_SHORT_LIFE: u64 = 10;

/// One thread waiting at one stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sighting {
    pub thread: ThreadId,
    pub stack: StackId,
    pub reason: WaitReason,
    pub syscall: Option<u32>,
}

/// What was seen of the waits at one place.
#[derive(Clone, Copy)]
pub struct Seen {
    pub count: u64,
    pub blocked: u64,
    /// When the first of them began.
    pub first: u64,
    /// Whether a main thread spent nearly all its life in one of them, while other tasks did the work.
    pub oversees: bool,
    /// With how many of them a thread that lived for most of the recording filled nearly all its life; zero if none did.
    pub filling_a_life: u64,
    is_repeated: bool,
    /// The part of `blocked` in waits that began before the recording, or never came to an end of their own.
    open_ended: u64,
}

impl Default for Seen {
    fn default() -> Self {
        Self {
            count: 0,
            blocked: 0,
            first: u64::MAX,
            oversees: false,
            filling_a_life: 0,
            is_repeated: false,
            open_ended: 0,
        }
    }
}

impl Seen {
    pub fn absorb(&mut self, other: &Self) {
        add(&mut self.count, other.count);
        add(&mut self.blocked, other.blocked);
        add(&mut self.open_ended, other.open_ended);
        self.first = self.first.min(other.first);
        self.oversees |= other.oversees;
        self.filling_a_life = self.filling_a_life.max(other.filling_a_life);
        self.is_repeated |= other.is_repeated;
    }

    /// Goroutines cannot be told apart, so the waits of all count as one's.
    pub fn add_goroutine_wait(&mut self, row: &Interval, is_open_ended: bool) {
        let (blocked, open_ended) = (row.duration, if is_open_ended { row.duration } else { 0 });
        self.absorb(&Self { count: 1, blocked, first: row.start, open_ended, ..Self::default() });
        self.is_repeated = self.count >= REPEATED;
    }

    /// Whether the waits come again, or might if the recording were longer.
    pub fn recurs(&self) -> bool {
        self.is_repeated || self.open_ended > self.blocked / 2
    }
}

pub fn gather(catalog: &Catalog, tallies: &Tallies) -> Result<Tally<Sighting, Seen>> {
    let mut threads = vec![0usize; catalog.processes.len()];
    catalog.threads.iter().for_each(|thread| threads[thread.process.index()] += 1);
    let is_main = |id: ThreadId| catalog[id].tid == catalog[catalog[id].process].pid;
    let life = |id: ThreadId| catalog[id].end.unwrap_or(catalog.run_of(id).duration).saturating_sub(catalog[id].start);
    let sighting = |&Wait { thread, stack, reason, syscall, .. }: &Wait| Sighting { thread, stack, reason, syscall };

    let mut all: Tally<Sighting, Seen> = Tally::default();
    let mut last_waits: Vec<Option<Wait>> = vec![None; catalog.threads.len()];
    tallies.scan_whole(|wait: &Wait| {
        if wait.blocked == 0 {
            return;
        }
        let seen = all.entry(sighting(wait)).or_default();
        seen.count += 1;
        add(&mut seen.blocked, wait.blocked);
        add(&mut seen.open_ended, if wait.switches == 0 { wait.blocked } else { 0 });
        seen.first = seen.first.min(wait.start);
        seen.oversees |= wait.blocked > life(wait.thread) / 5 * 4
            && is_main(wait.thread)
            && (wait.reason == WaitReason::Child || threads[catalog[wait.thread].process.index()] > 1);
        last_waits[wait.thread.index()] = Some(*wait);
    })?;

    let woken = |wait: &Wait| wait.start.saturating_add(wait.blocked);
    let mut main_last_woken = vec![0; catalog.processes.len()];
    for wait in last_waits.iter().flatten().filter(|wait| is_main(wait.thread)) {
        main_last_woken[catalog[wait.thread].process.index()] = woken(wait);
    }
    for wait in last_waits.iter().flatten().filter(|wait| wait.switches > 0 && wait.waker != Waker::Timer) {
        let (thread, duration) = (&catalog[wait.thread], catalog.run_of(wait.thread).duration);
        let is_at = |end: u64| woken(wait) >= end.saturating_sub(duration / 50);
        let was_cut_short = match (thread.end, catalog[thread.process].exit) {
            (None, _) => wait.waker == Waker::Unknown && is_at(duration),
            (Some(end), Some(Exit::Signal(_))) => is_at(end),
            // The main thread did not wait for it, so it ended with its process.
            (Some(end), _) => is_at(end) && woken(wait) > main_last_woken[thread.process.index()],
        };
        if was_cut_short {
            add(&mut all.entry(sighting(wait)).or_default().open_ended, wait.blocked);
        }
    }
    for (&Sighting { thread, .. }, seen) in &mut all {
        let is_short_lived = life(thread) < catalog.run_of(thread).duration / 2;
        seen.filling_a_life = if !is_short_lived && seen.blocked > life(thread) / 5 * 4 { seen.count } else { 0 };
        seen.is_repeated = seen.count >= if is_short_lived { REPEATED_IN_SHORT_LIFE } else { REPEATED };
    }
    Ok(all)
}
