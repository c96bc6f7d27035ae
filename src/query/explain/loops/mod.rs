//! The callbacks that kept an event loop from getting back to its wait for work.
//!
//! A thread has an event loop if it is idle in `epoll_wait` or the like, or runs Node's. Its sleeps there give the
//! times for which it was `awake`. `places` says in which callback each sample or wait inside those lies, and `runs`
//! turns them into calls.

mod awake;
mod places;
mod runs;

use crate::profile::{Slice, StackId, ThreadId};
use crate::query::amount::add;
use crate::query::tally::Window;
use crate::query::{FunctionId, Measure, Query, Result};
use awake::{add_sightings, awake_times};
use places::Places;

/// A callback that takes this many nanoseconds blocks its loop. Browsers draw the line for a long task there too.
pub const BLOCKING: u64 = 50_000_000;

/// A time in which a loop did not sleep. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub thread: ThreadId,
    pub start: u64,
    pub duration: u64,
    pub(super) cpu: u64,
    blocked: u64,
    /// The callback with most of the time, and one of its stacks.
    pub callback: FunctionId,
    pub(super) stack: StackId,
    /// It had at least so many callbacks.
    pub calls: u64,
    /// Whether the loop went round and round in it, so that it says nothing of a single callback.
    pub is_saturated: bool,
    is_in_node: bool,
    is_loading: bool,
}

impl Stretch {
    /// Time on the run queue is not the callback's fault, and a program that is still being loaded has nothing else to do.
    pub fn blocks(&self) -> bool {
        self.cpu.saturating_add(self.blocked) / self.calls >= BLOCKING && !self.is_saturated && !self.is_loading
    }
}

/// Whether `--slowest` lists callbacks if it is given no metric. It does for JavaScript, unless spans or system calls
/// were recorded.
pub fn lists_callbacks_unasked(query: &Query, stretches: &[Stretch]) -> bool {
    let has_others = query.measures().iter().any(|held| [Measure::SpanTime, Measure::SyscallTime].contains(held));
    !has_others && query.functions.has_javascript && stretches.iter().any(|stretch| stretch.is_in_node)
}

/// The long stretches that are worth telling of unasked. Only Node's count: another program may poll for a single
/// client, and hold up nobody else.
pub fn stretches_that_matter(query: &Query) -> Result<Vec<Stretch>> {
    let mut all = if query.functions.has_javascript { stretches(query, BLOCKING)? } else { Vec::new() };
    all.retain(|stretch| stretch.is_in_node);
    Ok(all)
}

/// The stretches that the filter keeps, of `least` nanoseconds or more, by thread and time.
pub fn stretches(query: &Query, least: u64) -> Result<Vec<Stretch>> {
    let has_switches = query.catalog.runs.iter().any(|run| run.recorded.switches);
    if !has_switches || query.filter.picks_spans() {
        return Ok(Vec::new());
    }
    let mut places = Places::new(query)?;
    if places.is_empty() {
        return Ok(Vec::new());
    }
    let mut awake = awake_times(query, &mut places, least)?;
    if awake.values().any(|times| !times.is_empty()) {
        add_sightings(query, &mut places, &mut awake)?;
    }
    let mut all = Vec::new();
    for (thread, times) in awake {
        let parts = times.into_iter().flat_map(|awake| awake.between_polls(query.catalog[thread].start, least));
        for part in parts.flat_map(|awake| runs::divide(awake.time, awake.sightings)) {
            let (start, duration) = (part.time.start, part.time.length());
            let is_kept = duration >= least && query.window.touches(start, duration);
            let Some(stack) = query.select(thread, part.stack, None).filter(|_| is_kept) else { continue };
            all.push(Stretch {
                thread,
                start,
                duration,
                cpu: 0,
                blocked: part.blocked,
                callback: part.callback.function,
                stack,
                calls: part.calls,
                is_saturated: part.is_saturated,
                is_in_node: places.is_node(thread),
                is_loading: part.callback.is_loading,
            });
        }
    }
    all.sort_unstable_by_key(|stretch| (stretch.thread, stretch.start));
    if !all.is_empty() {
        query.tallies.scan_whole(|slice: &Slice| add_slice(&mut all, slice))?;
    }
    Ok(all)
}

fn add_slice(all: &mut [Stretch], slice: &Slice) {
    let time = Window::of(slice.start, slice.duration);
    let end = all.partition_point(|one| (one.thread, one.start) < (slice.thread, time.end));
    for stretch in all[..end].iter_mut().rev().take_while(|one| one.thread == slice.thread) {
        match time.overlap(stretch.start, stretch.duration) {
            0 => break,
            part => add(&mut stretch.cpu, part),
        }
    }
}
