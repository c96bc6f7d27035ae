//! Which events are worth dividing by which, and when the result can be trusted.

use crate::profile::{EventScope, Unit};
use crate::query::{Amount, FEW_SAMPLES};

/// Other names of the same event, the usual one first. Those with `_` are Arm's.
const SYNONYMS: &[&[&str]] = &[
    &["cycles", "cpu-cycles", "cpu_cycles"],
    &["instructions", "inst_retired"],
    &["branches", "branch-instructions", "br_retired"],
    &["branch-misses", "br_mis_pred_retired"],
    &["stalled-cycles-frontend", "idle-cycles-frontend", "stall_frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend", "stall_backend"],
    &["page-faults", "faults"],
];

/// Events that are a part of another. `whole_of` knows the misses of single caches too.
const PARTS: &[(&str, &str)] = &[
    ("branch-misses", "branches"),
    ("cache-misses", "cache-references"),
    ("stalled-cycles-frontend", "cycles"),
    ("stalled-cycles-backend", "cycles"),
    ("major-faults", "page-faults"),
];

/// One metric divided by another. Both are indexes into a list of metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct Ratio {
    /// Short enough for the heading of a column.
    pub name: String,
    pub numerator: usize,
    pub denominator: usize,
    /// The quotient is multiplied by this.
    pub factor: f64,
    pub is_percent: bool,
    /// What follows the value in a sentence: `per cycle`, `of branches`.
    pub phrase: String,
}

/// The value of a ratio in one place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quotient {
    pub value: f64,
    /// It rests on so few samples that its standard error is over a fifth of it.
    pub is_rough: bool,
}

/// An event's name in parts: `cpu_core/cycles/u` and `cycles:u`. Only events of one PMU, modes and CPUs are divided.
struct Name<'a> {
    pmu: &'a str,
    event: String,
    modes: String,
    only_on: Option<&'a str>,
}

impl<'a> Name<'a> {
    /// The event's scope, where it is known, says more than its name.
    fn parse(name: &'a str, scope: Option<&'a EventScope>) -> Self {
        let (pmu, event, modifiers) = match (name.splitn(3, '/').collect::<Vec<_>>().as_slice(), name.split_once(':')) {
            (&[pmu, event, modifiers], _) => (pmu, event, modifiers),
            (_, Some((event, modifiers))) => ("", event, modifiers),
            _ => ("", name, ""),
        };
        let event = event.to_ascii_lowercase();
        let event = SYNONYMS.iter().find(|names| names.contains(&&*event)).map_or(event, |names| names[0].into());
        // perf's other modifiers, such as `p` for precision, do not change what is counted.
        let (user, kernel) =
            scope.map_or((modifiers.contains('u'), modifiers.contains('k')), |it| (it.user, it.kernel));
        let modes = if user == kernel {
            ""
        } else if user {
            "u"
        } else {
            "k"
        };
        Self { pmu, event, modes: modes.into(), only_on: scope.and_then(|scope| scope.only_on.as_deref()) }
    }
}

/// The event of which `event` counts a part: `llc-loads` for `llc-load-misses`, `l1d_cache` for `l1d_cache_refill`.
fn whole_of(event: &str) -> Option<String> {
    let listed = PARTS.iter().find(|(part, _)| *part == event).map(|(_, whole)| (*whole).to_owned());
    let plural = |stem: &str| format!("{stem}{}", if stem.ends_with("ch") { "es" } else { "s" });
    listed.or(event.strip_suffix("-misses").map(plural)).or(event.strip_suffix("_refill").map(Into::into))
}

impl Ratio {
    fn plain(name: String, numerator: usize, denominator: usize, factor: f64, phrase: String) -> Self {
        Self { name, numerator, denominator, factor, is_percent: false, phrase }
    }

    /// The ratios that the names of these metrics suggest, at most one for each numerator.
    pub fn well_known(metrics: &[(&str, Unit)], scopes: &[EventScope]) -> Vec<Self> {
        let scope_of = |name: &str| scopes.iter().find(|scope| scope.metric == name);
        let names = Vec::from_iter(metrics.iter().map(|(name, _)| Name::parse(name, scope_of(name))));
        let ratio_of = |(index, own): (usize, &Name)| {
            let is_beside =
                |other: &Name| (other.pmu, &other.modes, other.only_on) == (own.pmu, &own.modes, own.only_on);
            let find = |event: &str| names.iter().position(|other| other.event == event && is_beside(other));
            let name = metrics[index].0;
            if own.event == "instructions" {
                let words = ["IPC", own.pmu, &own.modes].into_iter().filter(|word| !word.is_empty());
                return Some(Self::plain(
                    Vec::from_iter(words).join(":"),
                    index,
                    find("cycles")?,
                    1.0,
                    "per cycle".into(),
                ));
            }
            if let Some(whole) = find(&whole_of(&own.event)?) {
                let ratio = Self::plain(format!("{name}%"), index, whole, 100.0, format!("of {}", metrics[whole].0));
                return Some(Self { is_percent: true, ..ratio });
            }
            Some(Self::plain(format!("{name}/ki"), index, find("instructions")?, 1e3, "per 1,000 instructions".into()))
        };
        let mut ratios = Vec::from_iter(names.iter().enumerate().filter_map(ratio_of));
        let mut seen = std::collections::HashSet::new();
        ratios.retain(|ratio| seen.insert(ratio.name.clone()));
        ratios
    }

    /// Any metric divided by any other. What is divided by a time is given for each second of it.
    pub fn between(metrics: &[(&str, Unit)], numerator: usize, denominator: usize) -> Self {
        let ((above, unit_above), (below, unit_below)) = (metrics[numerator], metrics[denominator]);
        let (factor, phrase) = match (unit_above == Unit::Nanoseconds, unit_below == Unit::Nanoseconds) {
            (false, true) => (1e9, format!("per second of {below}")),
            (true, false) => (1.0, format!("in nanoseconds, divided by {below}")),
            _ => (1.0, format!("divided by {below}")),
        };
        Self::plain(format!("{above}/{below}"), numerator, denominator, factor, phrase)
    }

    /// The value where the metrics have these `amounts`, and `totals` in all. `None` if the denominator is zero.
    pub fn of(&self, amounts: &[Amount], totals: &[Amount]) -> Option<Quotient> {
        let is_counted = |amount: Amount| amount.weight > 0 && amount.estimated <= amount.weight / 2;
        // The variance of an estimate, relative to its square, is one over its samples. Those of a quotient add up.
        let variance = |index: usize| match amounts[index] {
            amount if is_counted(if amount.weight > 0 { amount } else { totals[index] }) => 0.0,
            amount => 1.0 / amount.samples as f64,
        };
        let (above, below) = (amounts[self.numerator].weight, amounts[self.denominator].weight);
        (below > 0).then(|| Quotient {
            value: above as f64 / below as f64 * self.factor,
            is_rough: variance(self.numerator) + variance(self.denominator) > 1.0 / FEW_SAMPLES as f64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ratios(names: &str) -> Vec<Ratio> {
        Ratio::well_known(&Vec::from_iter(names.split(' ').map(|name| (name, Unit::Count))), &[])
    }

    #[test]
    fn only_events_of_one_pmu_and_mode_are_divided() {
        for (names, expected) in [
            ("cpu_cycles inst_retired", vec![("IPC", 1, 0)]),
            ("cycles:ppu cycles:k instructions:u", vec![("IPC:u", 2, 0)]),
            ("cpu_atom/cycles/ cpu_core/cycles/ cpu_core/instructions/", vec![("IPC:cpu_core", 2, 1)]),
            ("cpu_atom/cycles/ instructions", vec![]),
            ("LLC-loads LLC-load-misses", vec![("LLC-load-misses%", 1, 0)]),
            ("instructions cache-misses page-faults", vec![("cache-misses/ki", 1, 0)]),
        ] {
            let ratios = ratios(names);
            let found = Vec::from_iter(ratios.iter().map(|ratio| (&*ratio.name, ratio.numerator, ratio.denominator)));
            assert_eq!(found, expected, "{names}");
        }
    }

    #[test]
    fn the_samples_of_both_sides_decide_whether_it_is_rough() {
        let (ratio, sampled) = (&ratios("cycles instructions")[0], |samples| Amount::sampled(1000 * samples, samples));
        let of =
            |amounts: [Amount; 2], totals: [Amount; 2]| ratio.of(&amounts, &totals).map(|it| (it.value, it.is_rough));
        let (many, counted) = ([sampled(999); 2], [Amount::exact(999); 2]);
        assert_eq!(of([sampled(120), sampled(60)], many), Some((0.5, false)));
        assert_eq!(of([sampled(30), sampled(30)], many), Some((1.0, true)));
        assert_eq!(of([sampled(500), sampled(0)], many), Some((0.0, true)));
        assert_eq!(of([sampled(0), sampled(500)], many), None);
        assert_eq!(of([Amount::exact(2), Amount::exact(0)], counted), Some((0.0, false)));
    }
}
