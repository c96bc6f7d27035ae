//! Divides the time for which a loop stayed awake among its callbacks.
//!
//! A loop that finds work waiting does not sleep, so no event marks the end of a callback. Only a sample that falls
//! elsewhere shows it, and the samples may miss a thousand such moments in a row. So a run of samples in one callback
//! counts as a single call only if chance cannot explain it. The other runs are joined into stretches of several calls.

use super::places::{Callback, Place, Spot};
use crate::profile::StackId;
use crate::query::tally::{Tally, Window};
use std::ops::Range;
use std::rc::Rc;

/// How often chance may pass short calls off as a long one, for each time that the loop stays awake.
const FALSE_ALARMS: f64 = 0.01;
/// A stretch with so many calls of one callback is a loop's steady work, and not a few slow requests that came at once.
const MANY_CALLS: usize = 5;
/// A run of fewer sightings is not searched further, nor is one below so many functions.
const LONG_RUN: usize = 16;
const DEEPEST: usize = 32;
/// A function below a callback marks a slow call only if it has at most this share of the time around it.
const RARE: f64 = 0.05;

/// A sample or a wait.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub time: Window,
    pub stack: StackId,
    pub spot: Rc<Spot>,
    pub blocked: u64,
}

/// One call of a callback, or several with no sleep between them.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub time: Window,
    /// The callback with most of the time, and a stack from the middle of its longest run.
    pub callback: Callback,
    pub stack: StackId,
    /// There were at least so many.
    pub calls: u64,
    /// Whether the loop is known to have gone round and round in it.
    pub is_saturated: bool,
    pub blocked: u64,
}

/// `sightings` are those inside `awake`, in time order.
pub fn divide(awake: Window, mut sightings: Vec<Sighting>) -> Vec<Part> {
    // A stack that is cut short most likely belongs with the one before it.
    let mut last = sightings.iter().map(|one| &one.spot).find(|spot| spot.place != Place::Unknown).cloned();
    for one in &mut sightings {
        one.spot = last.filter(|_| one.spot.place == Place::Unknown).unwrap_or(one.spot.clone());
        last = Some(one.spot.clone());
    }
    let all = 0..sightings.len();
    let mut line = Line { awake, sightings, runs: 0 };
    line.runs = line.runs_in(all.clone(), 0).len();
    let mut cuts = vec![all.start];
    line.cut_out_calls(all.clone(), 0, &mut cuts);
    cuts.push(all.end);
    cuts.windows(2).filter_map(|cuts| line.part(cuts[0]..cuts[1])).collect()
}

/// The sightings between two sleeps.
struct Line {
    awake: Window,
    sightings: Vec<Sighting>,
    /// How many runs it has, each of which could be a false alarm.
    runs: usize,
}

/// Sightings in a row, by their indexes.
type Run = Range<usize>;

impl Line {
    /// Whether two sightings are in one callback, and in the same functions down to `depth` below it.
    fn are_alike(&self, one: usize, other: usize, depth: usize) -> bool {
        let [one, other] = [one, other].map(|index| &self.sightings[index].spot);
        one.place == other.place && one.below.iter().take(depth).eq(other.below.iter().take(depth))
    }

    fn runs_in(&self, range: Run, depth: usize) -> Vec<Run> {
        let mut runs: Vec<Run> = Vec::new();
        for index in range {
            match runs.last_mut() {
                Some(run) if self.are_alike(run.start, index, depth) => run.end += 1,
                _ => runs.push(index..index + 1),
            }
        }
        runs
    }

    /// A run reaches halfway to its neighbours.
    fn time(&self, run: &Run) -> Window {
        let before = |index: usize| match (index.checked_sub(1), self.sightings.get(index)) {
            (None, _) => self.awake.start,
            (_, None) => self.awake.end,
            (Some(last), Some(next)) => self.sightings[last].time.end.midpoint(next.time.start).min(next.time.start),
        };
        Window { start: before(run.start), end: before(run.end) }.within(self.awake)
    }

    /// Whether short calls, as they are seen on either side, cannot explain so many sightings in a row.
    fn stands_out(&self, run: &Run, depth: usize) -> bool {
        // A callback that was inlined into its caller may have no frame.
        let may_hide_it = |index: usize| match [run.start, index].map(|index| self.sightings[index].spot.place) {
            [Place::In(own), Place::In(other)] => depth == 0 && other.function == own.entry,
            _ => false,
        };
        let sides =
            [run.start.saturating_sub(run.len())..run.start, run.end..self.sightings.len().min(run.end + run.len())];
        let share = |test: &dyn Fn(usize) -> bool| {
            let of_side =
                |side: &Run| side.clone().filter(|&index| test(index)).count() as f64 / side.len().max(1) as f64;
            of_side(&sides[0]).max(of_side(&sides[1]))
        };
        let alike = share(&|index| self.are_alike(run.start, index, depth) || may_hide_it(index));
        // The share of the gaps between calls varies tenfold, so a run that only does more of the same proves nothing.
        let is_more_of_the_same = share(&|index| self.are_alike(run.start.midpoint(run.end), index, usize::MAX)) > 0.5;
        if is_more_of_the_same || depth > 0 && alike > RARE {
            return false;
        }
        // A loop gets faster as it warms up, so its own share is taken for half of what was seen.
        let chance = alike.midpoint(1.0);
        chance.powf(run.len() as f64) * (self.runs as f64) < FALSE_ALARMS
    }

    fn is_single_call(&self, run: &Run, depth: usize) -> bool {
        let half = self.time(run).length() / 2;
        self.sightings[run.clone()].iter().any(|one| one.blocked > half) || self.stands_out(run, depth)
    }

    /// Adds the start and the end of each run that is a part by itself. A callback that is short as a rule may be slow
    /// once, so a long run that does not stand out is searched for a function further down that does.
    fn cut_out_calls(&self, range: Run, depth: usize, cuts: &mut Vec<usize>) {
        let is_outside = |run: &Run| self.sightings[run.start].spot.place == Place::Outside;
        let runs = self.runs_in(range, depth).into_iter();
        let runs = runs.map(|run| (is_outside(&run) || self.is_single_call(&run, depth), run));
        let runs = Vec::from_iter(runs.filter(|(is_single, run)| *is_single || run.len() >= LONG_RUN));
        let follows = |(one_is_single, one): &(bool, Run), (next_is_single, next): &(bool, Run)| {
            let is_near = next.start - one.end < LONG_RUN;
            !one_is_single && !next_is_single && is_near && self.are_alike(one.start, next.start, depth)
        };
        for chain in runs.chunk_by(follows) {
            let whole = chain[0].1.start..chain[chain.len() - 1].1.end;
            // A few slow calls in a row hide each other, but stand out together.
            if chain[0].0 || chain.len() < MANY_CALLS && self.stands_out(&whole, depth) {
                cuts.extend([whole.start, whole.end]);
            } else if depth < DEEPEST {
                chain.iter().for_each(|(_, run)| self.cut_out_calls(run.clone(), depth + 1, cuts));
            }
        }
    }

    fn part(&self, range: Run) -> Option<Part> {
        let runs = self.runs_in(range.clone(), 0);
        let place = |run: &Run| self.sightings[run.start].spot.place;
        let mut callbacks: Tally<Callback, (u64, usize)> = Tally::default();
        for run in &runs {
            if let Place::In(callback) = place(run) {
                let (time, calls) = callbacks.entry(callback).or_default();
                (*time, *calls) = (time.saturating_add(self.time(run).length()), *calls + 1);
            }
        }
        let (&callback, _) = callbacks.iter().max_by_key(|&(callback, (time, _))| (time, callback))?;
        let its_runs = runs.iter().filter(|run| place(run) == Place::In(callback));
        let longest = its_runs.max_by_key(|run| self.time(run).length())?;
        let (Window { start, end }, sightings) = (self.time(longest), &self.sightings[longest.clone()]);
        let at_middle = sightings.iter().find(|one| one.time.end >= start.midpoint(end)).or(sightings.last())?;
        let repeats = callbacks.values().map(|&(_, calls)| calls).max()?;
        Some(Part {
            time: self.time(&range),
            callback,
            stack: at_middle.stack,
            calls: repeats.max(callbacks.len()) as u64,
            is_saturated: repeats >= MANY_CALLS || repeats > 1 && runs.iter().any(|run| place(run) == Place::Poll),
            blocked: self.sightings[range].iter().map(|one| one.blocked).fold(0, u64::saturating_add),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::FunctionId;

    /// Each letter is a sample in that callback, and a capital one in a function below it. `.` is one in the loop's
    /// poll, and `?` one whose stack is cut short.
    fn parts(samples: &[&str]) -> Vec<(char, u64, u64, bool)> {
        let samples = samples.concat();
        let sightings = samples.bytes().zip(0..).map(|(letter, index)| {
            let function = FunctionId(letter.to_ascii_lowercase().into());
            let place = match letter {
                b'.' => Place::Poll,
                b'?' => Place::Unknown,
                _ => Place::In(Callback { entry: function, function, is_loading: false }),
            };
            let spot = Rc::new(Spot { place, below: vec![FunctionId(letter.into())] });
            Sighting { time: Window::of(index * 10 + 5, 0), stack: StackId::EMPTY, spot, blocked: 0 }
        });
        let describe =
            |one: Part| (one.callback.function.0 as u8 as char, one.time.length() / 10, one.calls, one.is_saturated);
        divide(Window::of(0, samples.len() as u64 * 10), sightings.collect()).into_iter().map(describe).collect()
    }

    #[test]
    fn a_long_run_is_one_call_unless_chance_explains_it() {
        let (long, busy) = (&*"a".repeat(100), &*"aA.b".repeat(100));
        assert_eq!(parts(&["?", long, "?", long]), [('a', 202, 1, false)]);
        assert_eq!(parts(&[long, "."].repeat(6)), [('a', 606, 6, true)]);
        assert_eq!(parts(&["aaabbbcccdddd"]), [('d', 13, 4, false)]);
        let around = |middle| [('a', 400, 100, true), middle, ('a', 401, 100, true)];
        assert_eq!(parts(&[busy, long, ".", busy]), around(('a', 100, 1, false)));
        assert_eq!(parts(&[busy, long, "b", long, ".", busy]), around(('a', 201, 2, false)));
    }

    #[test]
    fn a_slow_function_is_found_in_a_callback_that_runs_all_the_time() {
        let steady = &*("a".repeat(100) + ".").repeat(6);
        let found = parts(&[steady, &"a".repeat(30), &"A".repeat(60), steady]);
        assert_eq!(found, [('a', 636, 7, true), ('a', 60, 1, false), ('a', 606, 6, true)]);
    }
}
