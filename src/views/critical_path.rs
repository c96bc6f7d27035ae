//! `report --critical-path` as text.

use super::grid::{Align, Grid};
use super::summary::path_row;
use super::table::{heading, hidden_name, rough_legend};
use super::text::{Ink, Style, duration, share};
use crate::query::{self, Amount, GroupBy, Limits, Measure, Query, Result, Table, percent};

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
    Ok(heading + &by_state.render(style) + "\n" + &by_site.render(style) + &rough_legend(is_rough, style))
}
