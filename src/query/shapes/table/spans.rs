//! The rows of `--by span`.

use super::row::{SpanFigures, TableRow};
use crate::profile::{IntervalKind, ThreadId};
use crate::query::amount::add;
use crate::query::tally::{Cover, Tally, Window};
use crate::query::{Amount, Measure, Query, QueryError, Result, Weights};

/// The spans of one name.
#[derive(Default)]
struct Named {
    own: u64,
    /// The time in which at least one was open on its thread, so that recursion counts once.
    total: u64,
    open: Tally<ThreadId, Cover>,
    durations: Vec<u64>,
}

/// A span counts, with its whole length, in the window in which it ends. Only the sums of time are clipped.
pub fn span_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    if weights.measure != Measure::SpanTime {
        return Err(QueryError::Unanswerable(format!(
            "`{0}` is not kept by span; use --metric span-time, or `--metric {0} --slower-than 0` for what fell in spans",
            weights.measure.name()
        )));
    }
    let inside = |part: Window| query.window.overlap(part.start, part.length());
    let mut names: Tally<&str, Named> = Tally::default();
    query.tallies.scan_intervals(|row, own| {
        let is_kept = row.kind == IntervalKind::Span && query.select(row.thread, row.stack, None).is_some();
        if is_kept && query.window.touches(row.start, row.duration) {
            let named = names.entry(&query.catalog[row.object]).or_default();
            own.iter().for_each(|&part| add(&mut named.own, inside(part)));
            let open = named.open.entry(row.thread).or_default();
            open.claim(Window::of(row.start, row.duration), |part| add(&mut named.total, inside(part)));
            named.durations.extend(query.window.contains(row.end()).then_some(row.duration));
        }
    })?;
    let rows = names.into_iter().map(|(name, named)| TableRow {
        name: name.into(),
        own: Amount::exact(named.own),
        total: Amount::exact(named.total),
        span: Some(figures(named.durations)),
        ..TableRow::default()
    });
    Ok(rows.collect())
}

/// A percentile is the nearest rank: the shortest duration that this share of the spans did not exceed.
fn figures(mut durations: Vec<u64>) -> SpanFigures {
    durations.sort_unstable();
    let percentile = |share: usize| durations.get((durations.len() * share).div_ceil(100).checked_sub(1)?).copied();
    SpanFigures { calls: durations.len() as u64, p50: percentile(50), p99: percentile(99), max: percentile(100) }
}
