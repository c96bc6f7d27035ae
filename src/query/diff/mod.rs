//! What changed between two recordings, and which changes chance could explain.
//!
//! [`Diff::new`] takes a query and its weights for each recording, and pairs their functions by name. Each pair becomes
//! a [`Change`] with a margin, and only a change beyond its margin is real. The margin covers three kinds of noise: the
//! chance of sampling, the usual variation of times between runs, and delays that other work on the machine caused.

mod delays;
mod sides;

use crate::profile::{Marker, Shape, Unit};
use crate::query::{Amount, CallTree, Measure, Query, QueryError, Result, Weights};
use delays::{Delays, cpus_used};
use rustc_hash::FxHashMap;
use sides::{Key, Part, Side};
use std::collections::BTreeMap;

/// How often sampling alone may make any function of a comparison look changed.
const FALSE_ALARM_RATE: f64 = 0.01;
/// Times differ between runs even where the work does not.
const DEFAULT_TIME_TOLERANCE_PERCENT: f64 = 10.0;
/// About what one interruption by the scheduler costs.
const TIME_FLOOR_NANOSECONDS: f64 = 2e6;
/// Interruptions also add up with the length of a run: the part of the whole's tolerance that any function gets.
const TIME_FLOOR_FRACTION: f64 = 0.05;

/// One figure in both recordings.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub before: u64,
    pub after: u64,
    /// A change up to this size is noise.
    pub margin: u64,
}

impl Change {
    pub fn size(self) -> u64 {
        self.after.abs_diff(self.before)
    }

    /// Whether the change is larger than noise could explain.
    pub fn is_real(self) -> bool {
        self.size() > self.margin
    }

    pub fn is_noise(self) -> bool {
        self.size() > 0 && !self.is_real()
    }

    pub fn is_regression(self) -> bool {
        self.is_real() && self.after > self.before
    }

    /// The change as a percentage of `before`. It is infinite for something new.
    pub fn percent(self) -> f64 {
        if self.size() == 0 { 0.0 } else { 100.0 * (self.after as f64 - self.before as f64) / self.before as f64 }
    }
}

/// How one function changed.
pub struct DiffRow {
    pub name: String,
    pub module: Option<String>,
    pub own: Change,
    pub total: Change,
    /// The change in its own cost together with that of its calls into the C library and the kernel.
    direct: Change,
}

impl DiffRow {
    pub fn is_real(&self) -> bool {
        self.own.is_real() || self.total.is_real()
    }

    /// A class and a size to sort by, the highest first. The classes are: the program's functions whose own waits
    /// changed, real changes of own cost, callers, and noise. Of two callers that grew alike, the smaller says more.
    fn rank(&self) -> (u8, f64) {
        let Self { own, total, direct, .. } = *self;
        match (own.is_real(), total.is_real()) {
            _ if direct.is_real() && self.is_real() => (3, direct.size() as f64),
            (true, _) => (2, own.size() as f64),
            (_, true) => (1, (total.size() as f64).powi(2) / total.before.max(total.after) as f64),
            _ => (0, own.size() as f64),
        }
    }
}

/// What is known of the sampling behind one recording's amounts.
#[derive(Clone, Copy)]
struct Sampling {
    /// What one sample stands for, where that is better known than from an amount's own count of samples.
    period: Option<f64>,
    /// Whether the whole amount is uncertain, and not only its sampled part. That holds for CPU time, where the
    /// unsampled part is whatever the samples leave.
    covers_all: bool,
}

impl Sampling {
    fn of(query: &Query, weights: &Weights) -> Self {
        let is_of_cpu = weights.measure.source().has_cpu_time();
        let stated = query.catalog.runs.iter().map(|run| run.cpu_period).max().filter(|&ns| is_of_cpu && ns > 0);
        // A format without times holds one sum for each stack. The least of them is the best guess at one sample.
        let holds_sums = query.catalog.runs.iter().all(|run| run.duration == 0);
        let least = || weights.entries.iter().map(|entry| entry.amount.weight).min().filter(|_| holds_sums);
        Self { period: stated.or_else(least).map(|period| period as f64), covers_all: weights.measure == Measure::Cpu }
    }

    /// The variance of an amount, taking the number of samples to follow a Poisson distribution.
    fn variance(self, amount: Amount) -> f64 {
        let period = self.period.unwrap_or(amount.estimated as f64 / amount.samples.max(1) as f64);
        period * if self.covers_all { amount.weight } else { amount.estimated } as f64
    }
}

/// All that goes into the margin of a change. Each pair is for the recordings before and after.
#[derive(Clone, Copy)]
struct Noise {
    sampling: [Sampling; 2],
    /// How many standard deviations of sampling noise the margin allows.
    threshold: f64,
    /// The fraction by which a figure may differ between runs anyway.
    tolerance: f64,
    /// The least margin.
    floor: f64,
    /// The most that delays can have added to any figure.
    delay_limits: [u64; 2],
}

impl Noise {
    fn change(&self, before: Amount, after: Amount, delays: [u64; 2]) -> Change {
        let variance = self.sampling[0].variance(before) + self.sampling[1].variance(after);
        self.with_variance(before.weight, after.weight, variance, delays)
    }

    fn with_variance(&self, before: u64, after: u64, variance: f64, delays: [u64; 2]) -> Change {
        let margin = (self.threshold * variance.sqrt()).hypot(self.tolerance * before as f64).max(self.floor);
        let larger = usize::from(after > before);
        Change { before, after, margin: (margin as u64).saturating_add(delays[larger].min(self.delay_limits[larger])) }
    }
}

/// A comparison of one measure in two recordings.
pub struct Diff {
    pub measure: Measure,
    pub total: Change,
    /// Every function of either recording, the largest real change first.
    pub rows: Vec<DiffRow>,
    /// False if a file cannot say what callees add. A row's total is then its own change.
    pub has_totals: bool,
    /// What the rest of the machine may have added to each recording.
    pub delays: [Delays; 2],
    noise: Noise,
}

impl Diff {
    /// Compares `sides`, which are before and after. Functions are matched by name, since two builds of a program
    /// seldom have the same path.
    pub fn new(sides: [(&Query, &Weights); 2], tolerance_percent: Option<f64>) -> Result<Self> {
        let [before, after] = sides.map(|(_, weights)| weights);
        let measure = after.measure.clone();
        if before.measure.unit() != measure.unit() {
            let problem = format!("the files hold `{}` in different units; choose another --metric", measure.name());
            return Err(QueryError::Unanswerable(problem));
        }
        let cpus = cpus_used(sides[0].0, &before.measure)?.max(cpus_used(sides[1].0, &measure)?);
        let delays = [Delays::new(sides[0].0, before, cpus)?, Delays::new(sides[1].0, after, cpus)?];
        let has_totals = sides.iter().all(|(query, _)| query.shape() != Shape::Flat) || measure == Measure::Calls;
        let mut pairs: BTreeMap<Key, [Side; 2]> = BTreeMap::new();
        for (index, (query, weights)) in sides.into_iter().enumerate() {
            for (key, side) in sides::sides(query, weights, &delays[index])? {
                pairs.entry(key).or_default()[index] = if has_totals { side } else { Side { total: side.own, ..side } };
            }
        }
        let is_time = measure.unit() == Unit::Nanoseconds;
        let tolerance = tolerance_percent.unwrap_or(if is_time { DEFAULT_TIME_TOLERANCE_PERCENT } else { 0.0 }) / 100.0;
        let slack = if is_time { tolerance * before.total.weight as f64 } else { 0.0 };
        let noise = Noise {
            sampling: sides.map(|(query, weights)| Sampling::of(query, weights)),
            // The more functions are compared, the further chance takes one of them.
            threshold: (2.0 * (pairs.len().max(1) as f64 / FALSE_ALARM_RATE).ln()).sqrt(),
            tolerance,
            floor: if slack > 0.0 { TIME_FLOOR_NANOSECONDS.max(slack * TIME_FLOOR_FRACTION) } else { 0.0 },
            delay_limits: delays.each_ref().map(|delays| delays.limit),
        };
        let rows = pairs.into_iter().map(|((name, _), [a, b])| {
            // `[unsampled]` is what sampling missed of all functions, so it varies as much as the whole does.
            let floor = if name == Marker::Unsampled.name() { noise.floor.max(slack) } else { noise.floor };
            let noise = Noise { floor, ..noise };
            let change = |a: Part, b: Part| noise.change(a.amount, b.amount, [a.delay, b.delay]);
            let (own, total, direct) = (change(a.own, b.own), change(a.total, b.total), change(a.direct, b.direct));
            DiffRow { name, own, total, direct, module: b.module.or(a.module) }
        });
        let mut rows: Vec<DiffRow> = rows.collect();
        rows.sort_by(|a, b| b.rank().0.cmp(&a.rank().0).then(b.rank().1.total_cmp(&a.rank().1)));

        // Context switches give each thread's exact time, so such a total has no sampling noise.
        let is_timed = |query: &Query| {
            measure.source().has_cpu_time()
                && query.catalog.runs.iter().all(|run| run.recorded.switches)
                && !query.filter.picks_stacks()
        };
        let delayed = delays.each_ref().map(|delays| delays.weights.total.weight);
        let total = match sides.iter().all(|(query, _)| is_timed(query)) {
            true => noise.with_variance(before.total.weight, after.total.weight, 0.0, delayed),
            false => noise.change(before.total, after.total, delayed),
        };
        Ok(Self { measure, total, rows, has_totals, delays, noise })
    }

    /// Whether the total grew by more than `percent`, and either that or some function's growth is beyond noise.
    pub fn exceeds(&self, percent: f64) -> bool {
        let has_grown = |row: &DiffRow| row.own.is_regression() || row.is_real() && row.direct.is_regression();
        let is_real = self.total.is_regression() || self.rows.iter().any(has_grown);
        self.total.percent() > percent && is_real
    }

    /// A function that gives the change in the total of a node of `after`, and the cost of the stacks that only
    /// `before` has. `delays` are the trees of `self.delays`, whose nodes match those of the two.
    pub fn along(&self, [before, after]: &[CallTree; 2], delays: &[CallTree; 2]) -> (impl Fn(usize) -> Change, u64) {
        let earlier_names: FxHashMap<_, u32> = before.names.iter().zip(0..).collect();
        let names = Vec::from_iter(after.names.iter().map(|name| earlier_names.get(name).copied()));
        let (children, mut twins) = (before.index(), vec![Some(0)]);
        for node in &after.nodes[1..] {
            let twin = |parent| children.find(parent, names[node.name as usize]?);
            twins.push(twins[node.parent as usize].and_then(twin));
        }
        let kept: Amount = twins.iter().flatten().map(|&id| before.own_of(id)).sum();
        let change = move |node: usize| {
            let earlier = |tree: &CallTree| twins[node].map_or_else(Amount::default, |id| tree.total_of(id));
            let later = |tree: &CallTree| tree.total_of(node as u32);
            self.noise.change(earlier(before), later(after), [earlier(&delays[0]).weight, later(&delays[1]).weight])
        };
        (change, before.total.weight.saturating_sub(kept.weight))
    }
}
