//! The summary's lines on spans.

use super::parts::{Line, Summary, item, lead};
use crate::query::{GroupBy, Measure, Result, Table};
use crate::views::text::{clip_middle, count, duration};

const SHOWN: usize = 3;
const NAME_WIDTH: usize = 56;

pub(super) fn spans(summary: &Summary) -> Result<Vec<Line>> {
    if !summary.has(&Measure::SpanTime) {
        return Ok(Vec::new());
    }
    let mut table = Table::new(summary.query, &Measure::SpanTime, GroupBy::Span)?;
    table.rows.sort_by_key(|row| std::cmp::Reverse(row.total.weight));
    let advice =
        if table.rows.is_empty() { "none ran" } else { "`report --slowest 10 -m span-time` explains the longest" };
    let mut lines = vec![lead("spans", duration(table.total.weight), advice)];
    for row in table.rows.iter().take(SHOWN) {
        let figures = row.span.unwrap_or_default();
        let [p50, p99, max] = [figures.p50, figures.p99, figures.max].map(|time| time.map_or("-".into(), duration));
        let (name, calls) = (clip_middle(&row.name, NAME_WIDTH), count(figures.calls));
        lines.push(item(duration(row.total.weight), format!("{calls} × {name}: p50 {p50}, p99 {p99}, max {max}")));
    }
    Ok(lines)
}
