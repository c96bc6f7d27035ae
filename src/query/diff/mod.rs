//! What changed between two recordings, and which changes chance could explain.

mod delays;
mod sides;

use super::{Amount, CallTree, Measure, Query, QueryError, Result, Weights};
use crate::profile::{Marker, Shape, Unit};
use delays::Delays;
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

    pub fn is_real(self) -> bool {
        self.size() > self.margin
    }

    pub fn is_noise(self) -> bool {
        self.size() > 0 && !self.is_real()
    }

    pub fn is_regression(self) -> bool {
        self.is_real() && self.after > self.before
    }

    /// Of `before`. Infinite for something new.
    pub fn percent(self) -> f64 {
        if self.size() == 0 { 0.0 } else { 100.0 * (self.after as f64 - self.before as f64) / self.before as f64 }
    }
}

pub struct DiffRow {
    pub name: String,
    pub module: Option<String>,
    pub own: Change,
    pub total: Change,
    direct: Change,
}

impl DiffRow {
    pub fn is_real(&self) -> bool {
        self.own.is_real() || self.total.is_real()
    }

    /// The program's functions whose own waits changed, then real changes of own cost, then callers, then noise. Of two
    /// callers that grew alike, the smaller says more.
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
    /// CPU time without samples is the rest of the time with them, and so just as uncertain.
    covers_all: bool,
}

impl Sampling {
    fn of(query: &Query, weights: &Weights) -> Self {
        let is_of_cpu = matches!(weights.measure, Measure::Cpu | Measure::Wall | Measure::CriticalPath);
        let stated = query.catalog.runs.iter().map(|run| run.cpu_period).max().filter(|&ns| is_of_cpu && ns > 0);
        // A format without times holds one sum for each stack. The least of them is the best guess at one sample.
        let holds_sums = query.catalog.runs.iter().all(|run| run.duration == 0);
        let least = || weights.entries.iter().map(|entry| entry.amount.weight).min().filter(|_| holds_sums);
        Self { period: stated.or_else(least).map(|period| period as f64), covers_all: weights.measure == Measure::Cpu }
    }

    /// The number of samples is taken to follow Poisson's law.
    fn variance(self, amount: Amount) -> f64 {
        let period = self.period.unwrap_or(amount.estimated as f64 / amount.samples.max(1) as f64);
        period * if self.covers_all { amount.weight } else { amount.estimated } as f64
    }
}

#[derive(Clone, Copy)]
struct Noise {
    sampling: [Sampling; 2],
    /// In standard deviations.
    threshold: f64,
    tolerance: f64,
    floor: f64,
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

pub struct Diff {
    pub measure: Measure,
    pub total: Change,
    /// Every function of either recording, the largest real change first.
    pub rows: Vec<DiffRow>,
    /// False if a file cannot say what callees add. A row's total is then its own change.
    pub has_totals: bool,
    pub delays: [Delays; 2],
    noise: Noise,
}

impl Diff {
    /// Functions are matched by name, since two builds of a program seldom have one path.
    pub fn new(sides: [(&Query, &Weights); 2], tolerance_percent: Option<f64>) -> Result<Self> {
        let [before, after] = sides.map(|(_, weights)| weights);
        let measure = after.measure.clone();
        if before.measure.unit() != measure.unit() {
            let problem = format!("the files hold `{}` in different units; choose another --metric", measure.name());
            return Err(QueryError::Unanswerable(problem));
        }
        let cpus = sides[0].0.cpus_used(&before.measure)?.max(sides[1].0.cpus_used(&measure)?);
        let delays = [sides[0].0.delays(before, cpus)?, sides[1].0.delays(after, cpus)?];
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
            // This is what sampling missed of all functions, so it varies as the whole does.
            let floor = if name == Marker::Unsampled.name() { noise.floor.max(slack) } else { noise.floor };
            let noise = Noise { floor, ..noise };
            let change = |a: Part, b: Part| noise.change(a.amount, b.amount, [a.delay, b.delay]);
            let (own, total, direct) = (change(a.own, b.own), change(a.total, b.total), change(a.direct, b.direct));
            DiffRow { name, own, total, direct, module: b.module.or(a.module) }
        });
        let mut rows: Vec<DiffRow> = rows.collect();
        rows.sort_by(|a, b| b.rank().0.cmp(&a.rank().0).then(b.rank().1.total_cmp(&a.rank().1)));

        // Context switches time whole threads, however few samples they have.
        let is_timed = |query: &Query| {
            matches!(measure, Measure::Cpu | Measure::Wall | Measure::CriticalPath)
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

    /// The total grew by more than `percent`, and either that or some function's growth is beyond noise.
    pub fn exceeds(&self, percent: f64) -> bool {
        let has_grown = |row: &DiffRow| row.own.is_regression() || row.is_real() && row.direct.is_regression();
        let is_real = self.total.is_regression() || self.rows.iter().any(has_grown);
        self.total.percent() > percent && is_real
    }

    /// The change in the total of each node of `after`, and the cost of the stacks that only `before` has.
    /// `delays` are the trees of `self.delays`, whose nodes match those of the two.
    pub fn along(&self, [before, after]: &[CallTree; 2], delays: &[CallTree; 2]) -> (Vec<Change>, u64) {
        let nodes = before.nodes.iter().enumerate().skip(1);
        let children: FxHashMap<_, _> =
            nodes.map(|(id, node)| ((node.parent as usize, &before.names[node.name as usize]), id)).collect();
        let mut twins = vec![Some(0)];
        for node in &after.nodes[1..] {
            let twin = |parent| children.get(&(parent, &after.names[node.name as usize])).copied();
            twins.push(twins[node.parent as usize].and_then(twin));
        }
        let kept: Amount = twins.iter().flatten().map(|&id| before.nodes[id].own).sum();
        let changes = after.nodes.iter().zip(&delays[1].nodes).zip(&twins).map(|((node, delay), twin)| {
            let earlier = |tree: &CallTree| twin.map_or_else(Amount::default, |id| tree.nodes[id].total);
            self.noise.change(earlier(before), node.total, [earlier(&delays[0]).weight, delay.total.weight])
        });
        (changes.collect(), before.total.weight.saturating_sub(kept.weight))
    }
}
