//! What changed between two recordings, and which changes chance could explain.

use super::{Amount, CallTree, Measure, Query, QueryError, Result, TableRow, Weights};
use crate::profile::{Marker, Unit};
use rustc_hash::FxHashMap;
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
}

impl DiffRow {
    pub fn is_real(&self) -> bool {
        self.own.is_real() || self.total.is_real()
    }

    /// Real changes of own cost, then callers, then noise. Of two callers that grew alike, the smaller says more.
    fn rank(&self) -> (u8, f64) {
        let Self { own, total, .. } = *self;
        match (own.is_real(), total.is_real()) {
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
}

impl Noise {
    fn change(&self, before: Amount, after: Amount) -> Change {
        let variance = self.sampling[0].variance(before) + self.sampling[1].variance(after);
        self.with_variance(before.weight, after.weight, variance)
    }

    fn with_variance(&self, before: u64, after: u64, variance: f64) -> Change {
        let margin = (self.threshold * variance.sqrt()).hypot(self.tolerance * before as f64).max(self.floor);
        Change { before, after, margin: margin as u64 }
    }
}

pub struct Diff {
    pub measure: Measure,
    pub total: Change,
    /// Every function of either recording, the largest real change first.
    pub rows: Vec<DiffRow>,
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
        let mut pairs: BTreeMap<(String, bool), [TableRow; 2]> = BTreeMap::new();
        for (side, (query, weights)) in sides.into_iter().enumerate() {
            for (is_kernel, row) in query.rows_by_name(weights) {
                let pair = pairs.entry((row.name.clone(), is_kernel)).or_default();
                pair[side] = row;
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
        };
        let rows = pairs.into_iter().map(|((name, _), [before, after])| {
            // This is what sampling missed of all functions, so it varies as the whole does.
            let floor = if name == Marker::Unsampled.name() { noise.floor.max(slack) } else { noise.floor };
            let noise = Noise { floor, ..noise };
            let (own, total) = (noise.change(before.own, after.own), noise.change(before.total, after.total));
            DiffRow { name, own, total, module: after.module.or(before.module) }
        });
        let mut rows: Vec<DiffRow> = rows.collect();
        rows.sort_by(|a, b| b.rank().0.cmp(&a.rank().0).then(b.rank().1.total_cmp(&a.rank().1)));

        // Context switches time whole threads, however few samples they have.
        let is_timed = |query: &Query| {
            matches!(measure, Measure::Cpu | Measure::Wall | Measure::CriticalPath)
                && query.catalog.runs.iter().all(|run| run.recorded.switches)
                && !query.filter.picks_stacks()
        };
        let total = match sides.iter().all(|(query, _)| is_timed(query)) {
            true => noise.with_variance(before.total.weight, after.total.weight, 0.0),
            false => noise.change(before.total, after.total),
        };
        Ok(Self { measure, total, rows, noise })
    }

    /// The total grew by more than `percent`, and either that or some function's growth is beyond noise.
    pub fn exceeds(&self, percent: f64) -> bool {
        let is_real = self.total.is_regression() || self.rows.iter().any(|row| row.own.is_regression());
        self.total.percent() > percent && is_real
    }

    /// The change in the total of each node of `after`, and the cost of the stacks that only `before` has.
    pub fn along(&self, before: &CallTree, after: &CallTree) -> (Vec<Change>, u64) {
        let nodes = before.nodes.iter().enumerate().skip(1);
        let children: FxHashMap<_, _> =
            nodes.map(|(id, node)| ((node.parent as usize, &before.names[node.name as usize]), id)).collect();
        let mut twins = vec![Some(0)];
        for node in &after.nodes[1..] {
            let twin = |parent| children.get(&(parent, &after.names[node.name as usize])).copied();
            twins.push(twins[node.parent as usize].and_then(twin));
        }
        let kept: Amount = twins.iter().flatten().map(|&id| before.nodes[id].own).sum();
        let changes = after.nodes.iter().zip(&twins).map(|(node, twin)| {
            self.noise.change(twin.map_or_else(Amount::default, |id| before.nodes[id].total), node.total)
        });
        (changes.collect(), before.total.weight.saturating_sub(kept.weight))
    }
}
