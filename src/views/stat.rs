//! The text and JSON of `wallprof stat`.

use super::events::{number, ratio_value, scaled_from};
use super::text::{self, escape};
use crate::profile::{EventScope, Exit, Unit, Usage};
use crate::query::Ratio;
use serde_json::json;
use std::fmt::Write as _;

/// What one run of `stat` measured. Only a launched command has `command`, `exit` and `usage`.
pub struct Outcome {
    pub command: Vec<String>,
    /// In nanoseconds.
    pub wall: u64,
    pub counts: Vec<Counter>,
    pub exit: Option<Exit>,
    pub usage: Option<Usage>,
}

/// The total of one event.
pub struct Counter {
    pub name: String,
    /// Whether the value is in nanoseconds.
    pub is_time: bool,
    /// The total, or the reason why the event was not counted.
    pub value: Result<u64, String>,
    /// The share of the time in which the event was counted. The value is already scaled up to the whole time.
    pub coverage: f64,
    /// Whether events in kernel mode are missing.
    pub user_only: bool,
    /// Whether it was to count in user mode, and in kernel mode.
    pub modes: (bool, bool),
    /// It counts for the whole machine, whatever the target.
    pub is_machine_wide: bool,
    /// The CPUs that have the event, if others lack it.
    pub only_on: Option<String>,
    /// What one count stands for: a factor, and a unit that may be empty.
    pub scale: Option<(f64, String)>,
}

impl Counter {
    /// The value, in the unit of its scale if it has one.
    fn amount(&self) -> Option<f64> {
        self.value.as_ref().ok().map(|&value| value as f64 * self.scale.as_ref().map_or(1.0, |scale| scale.0))
    }

    fn own_unit(&self) -> Option<&str> {
        self.scale.as_ref().map(|scale| &*scale.1).filter(|unit| !unit.is_empty())
    }
}

pub fn to_json(outcome: &Outcome) -> serde_json::Value {
    let counter = |count: &Counter| {
        json!({
            "name": count.name,
            "unit": count.own_unit().unwrap_or(if count.is_time { "nanoseconds" } else { "count" }),
            "value": if count.scale.is_some() { json!(count.amount()) } else { json!(count.value.as_ref().ok()) },
            "missing_because": count.value.as_ref().err(),
            "coverage": count.value.is_ok().then_some(count.coverage),
            "user_only": count.user_only,
            "machine_wide": count.is_machine_wide,
            "only_on_cpus": count.only_on,
        })
    };
    json!({
        "command": outcome.command,
        "exit": outcome.exit,
        "wall_ns": outcome.wall,
        "usage": outcome.usage,
        "counters": Vec::from_iter(outcome.counts.iter().map(counter)),
    })
}

/// The ratio of which a count is the numerator, if another count of the same modes and CPUs gives one.
fn ratio(count: &Counter, outcome: &Outcome) -> Option<String> {
    let counted = Vec::from_iter(outcome.counts.iter().filter(|other| other.value.is_ok()));
    let scopes = Vec::from_iter(counted.iter().map(|other| {
        let (user, kernel) = other.modes;
        EventScope { metric: other.name.clone(), user, kernel, only_on: other.only_on.clone() }
    }));
    let ratios = Ratio::well_known(&Vec::from_iter(counted.iter().map(|other| (&*other.name, Unit::Count))), &scopes);
    let ratio = ratios.iter().find(|ratio| counted[ratio.numerator].name == count.name)?;
    let base = counted[ratio.denominator].amount().filter(|base| *base > 0.0)?;
    Some(format!("{} {}", ratio_value(ratio, count.amount()? / base * ratio.factor), ratio.phrase))
}

/// What stands beside a count: a ratio that it gives, and what sets it apart from a plain count of the target.
fn remark(count: &Counter, outcome: &Outcome) -> String {
    let Some(amount) = count.amount() else { return String::new() };
    let rate = number(amount * 1e9 / outcome.wall as f64);
    let derived = match count.own_unit() {
        Some("Joules") => Some(format!("{rate} W")),
        Some(unit) => Some(format!("{rate} {unit}/s")),
        None if count.is_time => Some(format!("{:.2} CPUs used", amount / outcome.wall as f64)),
        None => ratio(count, outcome),
    };
    let mode = count.user_only.then(|| "user mode only".into());
    let place = count.only_on.as_ref().map(|cpus| format!("only on CPUs {cpus}"));
    let place = place.or(count.is_machine_wide.then(|| "whole machine".into()));
    escape(&Vec::from_iter([derived, place, scaled_from(count.coverage), mode].into_iter().flatten()).join("; ")).into()
}

/// A row for each figure, then the reasons why some events were not counted.
pub fn to_text(outcome: &Outcome) -> String {
    let mut rows = vec![(text::duration(outcome.wall), "wall".to_owned(), String::new())];
    if let Some(usage) = outcome.usage {
        let mut add = |value, name: &str, remark| rows.push((value, name.into(), remark));
        add(text::duration(usage.user_ns), "user", String::new());
        add(text::duration(usage.system_ns), "system", String::new());
        let preempted = format!("{} preempted", text::count(usage.involuntary_switches));
        add(text::count(usage.voluntary_switches + usage.involuntary_switches), "switches", preempted);
        add(
            text::count(usage.minor_faults + usage.major_faults),
            "faults",
            format!("{} major", text::count(usage.major_faults)),
        );
        add(text::bytes(usage.peak_rss_bytes), "peak RSS", "of the largest process".into());
    }
    let mut missing: Vec<(&str, Vec<&str>)> = Vec::new();
    for count in &outcome.counts {
        let value = match &count.value {
            Ok(_) if count.scale.is_some() => {
                let unit = count.own_unit().map(|unit| format!(" {}", escape(unit)));
                number(count.amount().unwrap_or_default()) + &unit.unwrap_or_default()
            }
            Ok(value) if count.is_time => text::duration(*value),
            Ok(value) => text::count(*value),
            Err(cause) => {
                match missing.iter_mut().find(|(known, _)| known == cause) {
                    Some((_, names)) => names.push(&count.name),
                    None => missing.push((cause, vec![&count.name])),
                }
                "-".into()
            }
        };
        rows.push((value, escape(&count.name).into(), remark(count, outcome)));
    }
    let mut out = match outcome.exit {
        Some(exit) => format!("\n{}    {}\n\n", escape(&outcome.command.join(" ")), text::exit(exit)),
        None => "\n".into(),
    };
    for (value, name, remark) in rows {
        let _ = writeln!(out, "{}", format!("{value:>16}  {name:<18} {remark}").trim_end());
    }
    for (cause, names) in missing {
        let _ = write!(out, "\n{} not counted: {cause}.\n", escape(&names.join(", ")));
    }
    out
}
