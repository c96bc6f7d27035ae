//! `report --critical-path` as text, and its chain of processes as JSON.

use super::grid::{Align, Grid};
use super::json::Fields;
use super::summary::path_row;
use super::table::{heading, hidden_name, rough_legend};
use super::text::{Ink, Style, clip_middle, count, duration, percentage, quantity, seconds, share};
use crate::profile::Unit;
use crate::query::{
    self, Amount, GroupBy, Limits, Measure, Query, Result, Table, percent, process_label, program_name,
};
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// For files and pipes. The command line of a compiler can fill a screen.
const LABEL_WIDTH: usize = 80;
/// For how many programs the processes that are not listed get a row of their own.
const SUMMED_PROGRAMS: usize = 4;

pub fn render(query: &Query, limits: Limits, style: Style) -> Result<String> {
    let states = Table::new(query, &Measure::CriticalPath, GroupBy::Reason)?;
    let total = states.total;
    let grid = |title| Grid::with_headings([("share", Align::Right), ("time", Align::Right), (title, Align::Left)]);
    let mut by_state = grid("state");
    for row in &states.rows {
        by_state.push(Ink::Plain, [share(row.own, total), duration(row.own.weight), row.name.clone()]);
    }

    let mut parts = query::path_sites(query)?;
    let large = parts.partition_point(|(_, time)| percent(time.weight, total.weight) >= limits.min_percent);
    let hidden = parts.split_off(large.min(limits.rows));
    let mut by_site = grid("where");
    for ((state, part), time) in &parts {
        let (what, site) = path_row(query, *state, part);
        by_site.push(Ink::Plain, [share(*time, total), duration(time.weight), what]);
        if !site.is_empty() {
            by_site.push(Ink::Plain, ["", "", &format!("  at {site}")]);
        }
    }
    if !hidden.is_empty() {
        let time: Amount = hidden.iter().map(|(_, time)| *time).sum();
        by_site.push(Ink::Dim, [share(time, total), duration(time.weight), hidden_name(hidden.len())]);
    }
    let is_rough = parts.iter().any(|(_, time)| time.is_rough());
    let heading = heading(&Measure::CriticalPath, total, style);
    let sites = by_site.render(style) + &rough_legend(is_rough, style);
    Ok(heading + &by_state.render(style) + "\n" + &sites + &chain(query, total.weight, limits, style)?)
}

/// The processes on the path in time order, if there are several. If they do not all fit, the largest are shown.
fn chain(query: &Query, total: u64, limits: Limits, style: Style) -> Result<String> {
    let mut parts = Vec::from_iter(query::path_processes(query)?.into_iter().enumerate());
    if parts.len() < 2 {
        return Ok(String::new());
    }
    let all = parts.len();
    parts.sort_by_key(|(_, part)| Reverse(part.time));
    let hidden = parts.split_off(all.min(limits.rows));
    parts.sort_by_key(|&(order, _)| order);

    let figures = ["share", "time", "from", "to", "cpu", "runq", "wait", "pid"].map(|heading| (heading, Align::Right));
    let mut grid = Grid::with_headings(figures.into_iter().chain([("process, in time order", Align::Name)]));
    for (_, part) in parts {
        let process = &query.catalog[part.process];
        let [time, cpu, runqueue, wait] =
            [part.time, part.cpu, part.runqueue, part.wait].map(|time| quantity(time, Unit::Nanoseconds));
        let (share, [from, to]) = (percentage(part.time, total), [part.start, part.end].map(seconds));
        let label = clip_middle(&process_label(process), style.width.unwrap_or(LABEL_WIDTH)).into();
        grid.push(Ink::Plain, [share, time, from, to, cpu, runqueue, wait, process.pid.to_string(), label]);
    }
    let mut programs: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for (_, part) in &hidden {
        let (time, processes) = programs.entry(program_name(&query.catalog[part.process])).or_default();
        (*time, *processes) = (time.saturating_add(part.time), *processes + 1);
    }
    let mut sums = Vec::from_iter(programs);
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    let others = sums.split_off(sums.len().min(SUMMED_PROGRAMS)).into_iter().map(|(_, sum)| sum);
    sums.extend(others.reduce(|a, b| (a.0.saturating_add(b.0), a.1 + b.1)).map(|sum| ("other programs", sum)));
    for (program, (time, processes)) in sums {
        let name = format!("[{} more of {program}]", count(processes));
        grid.push(Ink::Dim, [&percentage(time, total), &duration(time), "", "", "", "", "", "", &name]);
    }
    let advice = if hidden.is_empty() { String::new() } else { style.paint(Ink::Dim, "-n 0 lists them all") + "\n" };
    Ok(format!("\n{}{advice}", grid.render(style)))
}

/// The field that the JSON of the path has beside its rows.
pub fn processes_json(query: &Query) -> Result<Fields> {
    let parts = query::path_processes(query)?.into_iter().map(|part| {
        let process = &query.catalog[part.process];
        json!({
            "pid": process.pid, "name": process.name, "command": process.command, "start": part.start, "end": part.end,
            "time": part.time, "cpu": part.cpu, "runqueue": part.runqueue, "wait": part.wait,
        })
    });
    Ok(Fields::from_iter([("processes".into(), parts.collect())]))
}
