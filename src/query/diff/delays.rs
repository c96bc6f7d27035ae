//! How much of a timed metric the rest of the machine may have caused, by holding CPUs that the targets wanted.

use crate::profile::{Slice, StackId, ThreadId, Unit, Wait, WaitReason};
use crate::query::amount::add;
use crate::query::measure::Source;
use crate::query::{Amount, Detail, Entry, Measure, Query, Result, Split, State, Weights};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each run's time is divided into this many buckets, so that memory does not grow with its length.
const BUCKETS: u64 = 256;
/// Standard deviations by which the scheduler's own choices may move the time on the run queue.
const SCHEDULING_DEVIATIONS: f64 = 3.0;

/// The part of one recording's times that other work on the machine may have caused.
pub struct Delays {
    /// Time on the run queue while the targets did not fill their CPUs themselves.
    pub foreign: u64,
    /// The metric's entries in their order, each with the part that may be delay. Amounts may be zero.
    pub weights: Weights,
    /// The most that any sum of those parts can be.
    pub limit: u64,
}

/// The time that targets spent running and on the run queue, during `width` nanoseconds of a run.
#[derive(Default)]
struct Bucket {
    running: u64,
    queued: u64,
    width: u64,
}

impl Bucket {
    /// The queued time that is due to other work holding the CPUs. With many threads queued, each moment of a lost CPU
    /// holds up several.
    fn foreign(&self, cpus: u64) -> u64 {
        let capacity = self.width.saturating_mul(cpus.max(1));
        let lost = capacity.saturating_sub(self.running);
        self.queued.min(lost).max((self.queued as f64 * lost as f64 / capacity as f64) as u64)
    }
}

/// What the targets' time on the run queue adds up to.
#[derive(Default)]
struct Queueing {
    foreign: u64,
    /// The sum of the squares of single stays, from which the variance of their total follows.
    squares: f64,
    /// For each thread, its time on the run queue after sleeps.
    overslept: FxHashMap<ThreadId, u64>,
}

/// Whether `measure` is a time that goes on while a thread waits for a CPU.
pub fn can_be_delayed(measure: &Measure) -> bool {
    measure.unit() == Unit::Nanoseconds && !matches!(measure.source(), Source::CpuTime | Source::Samples)
}

/// How many CPUs the targets ran on, if that matters to `measure`.
pub fn cpus_used(query: &Query, measure: &Measure) -> Result<u64> {
    if !can_be_delayed(measure) {
        return Ok(0);
    }
    Ok(FxHashSet::from_iter(query.tallies.slices()?.keys().map(|&(_, cpu)| cpu)).len() as u64)
}

impl Delays {
    /// `cpus` is how many CPUs the targets could use.
    pub fn new(query: &Query, weights: &Weights, cpus: u64) -> Result<Self> {
        let measure = &weights.measure;
        let Queueing { foreign, squares, overslept } =
            if can_be_delayed(measure) { queueing(query, cpus)? } else { Queueing::default() };
        let limit = match measure {
            Measure::Runqueue => foreign.saturating_add((SCHEDULING_DEVIATIONS * squares.sqrt()) as u64),
            // One delay holds up every thread that waits for the delayed one.
            _ => foreign.saturating_mul(query.catalog.threads.len() as u64),
        };
        let mut exposed: FxHashMap<(ThreadId, StackId), u64> = FxHashMap::default();
        if matches!(measure, Measure::Wait | Measure::Wall) {
            let entries = query.weights_split(measure, Split::Reason)?.entries;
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
}

/// Covers all targets, since a thread that a filter hides can still hold up one that it keeps.
fn queueing(query: &Query, cpus: u64) -> Result<Queueing> {
    let (mut queueing, mut buckets) = (Queueing::default(), FxHashMap::<_, Bucket>::default());
    let mut spread = |thread: ThreadId, start: u64, duration: u64, field: fn(&mut Bucket) -> &mut u64| {
        let run = query.catalog[query.catalog[thread].process].run;
        let width = query.catalog[run].duration / BUCKETS + 1;
        let end = start.saturating_add(duration).min(query.window.end).min(query.catalog[run].duration);
        let mut time = start.max(query.window.start);
        while time < end {
            let part = (width - time % width).min(end - time);
            add(field(buckets.entry((run, time / width)).or_insert(Bucket { width, ..Bucket::default() })), part);
            time += part;
        }
    };
    query
        .tallies
        .scan(|slice: &Slice| spread(slice.thread, slice.start, slice.duration, |bucket| &mut bucket.running))?;
    query.tallies.scan(|wait: &Wait| {
        let start = wait.start.saturating_add(wait.blocked);
        let queued = query.window.overlap(start, wait.runqueue);
        spread(wait.thread, start, wait.runqueue, |bucket| &mut bucket.queued);
        queueing.squares += (queued as f64).powi(2) / f64::from(wait.switches.max(1));
        if wait.reason == WaitReason::Timer {
            add(queueing.overslept.entry(wait.thread).or_default(), queued);
        }
    })?;
    buckets.values().for_each(|bucket| add(&mut queueing.foreign, bucket.foreign(cpus)));
    Ok(queueing)
}

/// Whether time of this kind can grow because another thread was held up. CPU time and timers cannot, and any other
/// wait can.
fn is_exposed(detail: Detail) -> bool {
    !matches!(detail, Detail::State(State::Cpu | State::Blocked(WaitReason::Timer)))
}
