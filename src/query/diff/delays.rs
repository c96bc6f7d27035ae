//! How much of a timed metric the rest of the machine may have caused, by holding CPUs that the targets wanted.

use crate::profile::{Slice, StackId, ThreadId, Wait, WaitReason};
use crate::query::amount::add;
use crate::query::{Amount, Detail, Entry, Measure, Query, Result, Split, State, Weights};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each run is cut into this many, so that memory does not grow with its length.
const SPANS: u64 = 256;
/// Standard deviations by which the scheduler's own choices may move the time on the run queue.
const SCHEDULING_DEVIATIONS: f64 = 3.0;

pub struct Delays {
    /// Time on the run queue while the targets did not fill their CPUs themselves.
    pub foreign: u64,
    /// The metric's entries in their order, each with the part that may be delay. Amounts may be zero.
    pub weights: Weights,
    /// The most that any sum of those parts can be.
    pub limit: u64,
}

#[derive(Default)]
struct Span {
    running: u64,
    queued: u64,
    width: u64,
}

impl Span {
    /// With many threads queued, each moment of a lost CPU holds up several.
    fn foreign(&self, cpus: u64) -> u64 {
        let capacity = self.width.saturating_mul(cpus.max(1));
        let lost = capacity.saturating_sub(self.running);
        self.queued.min(lost).max((self.queued as f64 * lost as f64 / capacity as f64) as u64)
    }
}

#[derive(Default)]
struct Queueing {
    foreign: u64,
    squares: f64,
    /// By thread: the time on the run queue after a sleep.
    overslept: FxHashMap<ThreadId, u64>,
}

pub(super) fn can_be_delayed(measure: &Measure) -> bool {
    matches!(measure, Measure::Wait | Measure::Runqueue | Measure::Wall | Measure::CriticalPath | Measure::SyscallTime)
}

impl Query<'_> {
    /// How many CPUs the targets ran on, if that matters to `measure`.
    pub(super) fn cpus_used(&self, measure: &Measure) -> Result<u64> {
        if !can_be_delayed(measure) {
            return Ok(0);
        }
        Ok(FxHashSet::from_iter(self.slices()?.keys().map(|&(_, cpu)| cpu)).len() as u64)
    }

    /// `cpus` is how many the targets could use.
    pub(super) fn delays(&self, weights: &Weights, cpus: u64) -> Result<Delays> {
        let measure = &weights.measure;
        let Queueing { foreign, squares, overslept } =
            if can_be_delayed(measure) { self.queueing(cpus)? } else { Queueing::default() };
        let limit = match measure {
            Measure::Runqueue => foreign.saturating_add((SCHEDULING_DEVIATIONS * squares.sqrt()) as u64),
            // One delay holds up every thread that waits for the delayed one.
            _ => foreign.saturating_mul(self.catalog.threads.len() as u64),
        };
        let mut exposed: FxHashMap<(ThreadId, StackId), u64> = FxHashMap::default();
        if matches!(measure, Measure::Wait | Measure::Wall) {
            let entries = self.weights_split(measure, Split::Reason)?.entries;
            for entry in entries.iter().filter(|entry| is_exposed(entry.detail)) {
                add(exposed.entry((entry.thread, entry.stack)).or_default(), entry.amount.weight);
            }
        }
        let part = |entry: &Entry| match (measure, entry.detail) {
            (Measure::Runqueue, _) => entry.amount.weight,
            (Measure::Wait | Measure::Wall, _) => foreign.min(*exposed.get(&(entry.thread, entry.stack)).unwrap_or(&0)),
            (_, Detail::Syscall(number)) if crate::syscalls::name(number).contains("nanosleep") => {
                foreign.min(*overslept.get(&entry.thread).unwrap_or(&0))
            }
            (_, detail) if is_exposed(detail) => foreign,
            _ => 0,
        };
        let delayed = |entry: &Entry| Entry { amount: Amount::exact(part(entry).min(entry.amount.weight)), ..*entry };
        let weights = Weights::new(measure.clone(), weights.entries.iter().map(delayed).collect());
        Ok(Delays { foreign, weights, limit })
    }

    /// Of all targets, since a thread that a filter hides can still hold up one that it keeps.
    fn queueing(&self, cpus: u64) -> Result<Queueing> {
        let (mut queueing, mut spans) = (Queueing::default(), FxHashMap::<_, Span>::default());
        let mut spread = |thread: ThreadId, start: u64, duration: u64, field: fn(&mut Span) -> &mut u64| {
            let run = self.catalog[self.catalog[thread].process].run;
            let width = self.catalog[run].duration / SPANS + 1;
            let end = start.saturating_add(duration).min(self.window.end).min(self.catalog[run].duration);
            let mut time = start.max(self.window.start);
            while time < end {
                let part = (width - time % width).min(end - time);
                add(field(spans.entry((run, time / width)).or_insert(Span { width, ..Span::default() })), part);
                time += part;
            }
        };
        self.scan(|slice: &Slice| spread(slice.thread, slice.start, slice.duration, |span| &mut span.running))?;
        self.scan(|wait: &Wait| {
            let start = wait.start.saturating_add(wait.blocked);
            let queued = self.window.overlap(start, wait.runqueue);
            spread(wait.thread, start, wait.runqueue, |span| &mut span.queued);
            queueing.squares += (queued as f64).powi(2) / f64::from(wait.switches.max(1));
            if wait.reason == WaitReason::Timer {
                add(queueing.overslept.entry(wait.thread).or_default(), queued);
            }
        })?;
        spans.values().for_each(|span| add(&mut queueing.foreign, span.foreign(cpus)));
        Ok(queueing)
    }
}

/// A timer ends on time and work takes what it takes. Any other wait may be for a thread that was held up.
fn is_exposed(detail: Detail) -> bool {
    !matches!(detail, Detail::State(State::Cpu | State::Blocked(WaitReason::Timer)))
}
