//! The text and JSON of `wallprof stat`.

use super::text::{self, escape};
use crate::profile::{Exit, Usage};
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
}

pub fn to_json(outcome: &Outcome) -> serde_json::Value {
    let counter = |count: &Counter| {
        json!({
            "name": count.name,
            "unit": if count.is_time { "nanoseconds" } else { "count" },
            "value": count.value.as_ref().ok(),
            "missing_because": count.value.as_ref().err(),
            "coverage": count.value.is_ok().then_some(count.coverage),
            "user_only": count.user_only,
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

/// What stands beside a count: a ratio that it gives, and whether it was scaled or lacks kernel mode.
fn remark(count: &Counter, outcome: &Outcome) -> String {
    let Ok(value) = count.value else { return String::new() };
    let ratio = |name: &str| {
        let base = outcome.counts.iter().find(|count| count.name == name)?.value.clone().ok()?;
        (base > 0).then(|| value as f64 / base as f64)
    };
    let derived = match count.name.as_str() {
        _ if count.is_time => Some(format!("{:.2} CPUs used", value as f64 / outcome.wall as f64)),
        "instructions" => ratio("cycles").map(|ratio| format!("{ratio:.2} a cycle")),
        "branch-misses" => ratio("branches").map(|ratio| format!("{:.2}% of branches", ratio * 100.0)),
        _ => None,
    };
    let scaled = (count.coverage < 0.999).then(|| format!("scaled from {:.0}% of the time", count.coverage * 100.0));
    let mode = count.user_only.then(|| "user mode only".into());
    Vec::from_iter([derived, scaled, mode].into_iter().flatten()).join("; ")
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
