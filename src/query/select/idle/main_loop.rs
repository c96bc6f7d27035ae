//! Picks the waits of a pool's main loop: those that branch off nearest the root from where it spends its CPU time.
//!
//! A server that is mostly waiting leaves few samples, so the kinds and depths of the waits decide what samples cannot.
//! In doubt a wait is not idle, since that only shows too much.

use super::kinds::WaitKind;
use super::paths::{Path, shared_depth};
use super::sightings::Seen;
use crate::query::select::functions::{FunctionId, Functions};

/// Fewer samples than this say nothing of where the work is.
const ENOUGH_SAMPLES: u64 = 10;
/// A loop on a timer lies near its thread's start. A sleep under more frames than this is inside some work.
const DEEPEST_TIMER_LOOP: usize = 6;
/// More threads than this that sleep at one place are more likely workers than timers.
const MOST_TIMER_THREADS: usize = 2;
/// A sleep that comes this many times as often as the pool's other waits sets its pace.
const PACING: u64 = 10;
/// Only so many of a pool's longest waits are compared, since each costs a pass over its samples.
const MOST_COMPARED: usize = 32;

/// The waits of one kind that a pool has under the same functions.
pub struct Place<'p> {
    pub path: &'p Path,
    pub kind: WaitKind,
    pub seen: Seen,
}

impl Place<'_> {
    /// A wait that begins and ends once is a step of a program. But a thread that is seldom needed spends its whole
    /// life in one or two.
    pub fn may_be_loop(&self) -> bool {
        let least = if self.kind.is_for_work() { 1 } else { 2 };
        self.seen.recurs() || self.seen.filling_a_life >= least
    }
}

/// The samples of one stack.
pub struct Work {
    pub path: Path,
    pub samples: u64,
}

/// A place that may be the main loop's, measured against the pool's work.
struct Candidate<'p> {
    index: usize,
    place: &'p Place<'p>,
    /// Its own functions, without those that only wrap a sleep.
    functions: &'p [FunctionId],
    /// How many samples lie under the first of those, under the first two, and so on.
    samples_under: Vec<u64>,
}

impl<'p> Candidate<'p> {
    fn new(index: usize, place: &'p Place<'p>, work: &[Work], names: &Functions) -> Self {
        let mut functions = place.path.own();
        while let [callers @ .., last] = functions
            && place.kind == WaitKind::Sleep
            && (names[*last].is_plumbing || names[*last].name.to_ascii_lowercase().contains("sleep"))
        {
            functions = callers;
        }
        let mut samples_under = vec![0; functions.len()];
        for work in work {
            let depth = shared_depth(functions, work.path.own());
            samples_under[..depth].iter_mut().for_each(|samples| *samples += work.samples);
        }
        Self { index, place, functions, samples_under }
    }

    fn samples(&self) -> u64 {
        self.samples_under.first().copied().unwrap_or(0)
    }

    /// The samples under the function that waits.
    fn nearest_samples(&self) -> u64 {
        self.samples_under.last().copied().unwrap_or(0)
    }

    /// How many of its functions also hold most of the work.
    fn branch_depth(&self) -> usize {
        self.samples_under.iter().take_while(|&&samples| samples > self.samples() / 2).count()
    }

    /// Lower is more like a loop's wait. A call that is made for awaiting work may lie one function deeper.
    fn unlikeliness(&self) -> (usize, u64) {
        let depth = 2 * self.place.path.depth;
        match self.place.kind {
            WaitKind::Accept | WaitKind::Standby => (0, 0),
            WaitKind::Event | WaitKind::Dispatch => (depth, self.nearest_samples()),
            _ => (depth + 3, self.nearest_samples()),
        }
    }

    /// A pool that always has work never waits in its loop, so its outermost wait may still be inside the work.
    fn is_inside_work(&self, threads: usize) -> bool {
        let at_branch = self.samples_under[..self.branch_depth()].last().copied().unwrap_or(0);
        let has_work_further_out = self.samples() >= ENOUGH_SAMPLES && self.samples() - at_branch > self.samples() / 5;
        match self.place.kind {
            kind if kind.is_for_work() => false,
            WaitKind::Sleep if self.place.path.own_frames > DEEPEST_TIMER_LOOP => true,
            WaitKind::Sleep if threads > MOST_TIMER_THREADS => self.nearest_samples() * 2 < self.samples(),
            _ => has_work_further_out,
        }
    }

    /// Whether this sleep is the loop's, although the pool has `others` too.
    fn sets_pace(&self, others: &[Candidate]) -> bool {
        let is_frequent = |other: &Candidate| self.place.seen.count / PACING >= other.place.seen.count;
        let is_step =
            |other: &Candidate| other.place.kind == WaitKind::Input && other.functions.len() > self.functions.len();
        others.iter().all(|other| other.functions.starts_with(self.functions) && (is_frequent(other) || is_step(other)))
    }
}

/// The indexes of the places at which a pool of so many threads waits for work.
pub fn idle_places(names: &Functions, places: &[Place], mut work: Vec<Work>, threads: usize) -> Vec<usize> {
    let indexes = |test: &dyn Fn(&Place) -> bool| Vec::from_iter((0..places.len()).filter(|&at| test(&places[at])));
    let in_scheduler = indexes(&|place| place.kind == WaitKind::Scheduler);
    if !in_scheduler.is_empty() {
        return in_scheduler;
    }
    // Falling asleep and waking up is no work.
    work.retain(|work| places.iter().all(|place| place.path.functions != work.path.functions));
    let mut compared = indexes(&|place| place.may_be_loop() || place.seen.oversees);
    let has_whole = compared.iter().any(|&index| places[index].path.is_whole);
    compared.retain(|&index| places[index].path.is_whole || !has_whole);
    compared.sort_by_key(|&index| std::cmp::Reverse(places[index].seen.blocked));
    compared.truncate(MOST_COMPARED);
    let candidates = compared.into_iter().map(|index| Candidate::new(index, &places[index], &work, names));
    let (mut sleeps, others): (Vec<_>, Vec<_>) = candidates.partition(|one| one.place.kind == WaitKind::Sleep);

    sleeps.retain(|sleep| !sleep.is_inside_work(threads));
    let certain = sleeps
        .iter()
        .chain(&others)
        .filter(|one| one.place.seen.oversees || matches!(one.place.kind, WaitKind::Accept | WaitKind::Dispatch));
    let mut idle = Vec::from_iter(certain.map(|one| one.index));
    idle.extend(indexes(&|place| place.kind == WaitKind::Standby));
    sleeps.retain(|sleep| sleep.sets_pace(&others));
    let in_loop = outermost(if sleeps.is_empty() { others } else { sleeps });
    idle.extend(in_loop.iter().filter(|one| !one.is_inside_work(threads)).map(|one| one.index));
    let is_part_of = |cut: &Place, whole: &Place| whole.path.functions.ends_with(&cut.path.functions);
    let cut = indexes(&|place| !place.path.is_whole && idle.iter().any(|&index| is_part_of(place, &places[index])));
    [idle, cut].concat()
}

/// Those that branch off from the work first. A loop can have several, as when it either polls or parks.
fn outermost(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    let knows_work = candidates.iter().all(|one| one.samples() >= ENOUGH_SAMPLES);
    let depth = candidates.iter().map(Candidate::branch_depth).min().filter(|_| knows_work);
    candidates.retain(|one| depth.is_none_or(|depth| one.branch_depth() == depth));
    let Some(best) = candidates.iter().min_by_key(|one| one.unlikeliness()) else { return candidates };
    let (least, kind) = (best.unlikeliness(), best.place.kind);
    let branch = depth.and_then(|depth| best.functions.get(..=depth));
    candidates.retain(|one| {
        one.unlikeliness() == least
            || one.place.kind == kind && branch.is_some_and(|branch| one.functions.starts_with(branch))
    });
    candidates
}
