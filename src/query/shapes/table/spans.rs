//! The rows of `--by span`.

use super::row::{SpanFigures, TableRow};
use crate::profile::{IntervalKind, ThreadId};
use crate::query::amount::add;
use crate::query::measure::Trait;
use crate::query::tally::{Cover, Tail, Tally, Window};
use crate::query::{Amount, Measure, Query, QueryError, Result, Weights};

const OUTSIDE: &str = "[outside spans]";

/// The spans of one name.
#[derive(Default)]
struct Named {
    own: Held,
    /// With the spans inside them. Each moment is held once, so recursion adds nothing.
    total: Held,
    durations: Vec<u64>,
}

/// Time on several threads.
#[derive(Default)]
struct Held {
    threads: Tally<ThreadId, Cover>,
    /// How much of it lies in the time window.
    time: u64,
}

impl Held {
    fn add(&mut self, window: Window, thread: ThreadId, stretch: Window) {
        self.threads.entry(thread).or_default().claim(stretch, |new| add(&mut self.time, new.within(window).length()));
    }

    /// How much of `measure` fell in this time. For other measures than the time itself, that takes a pass.
    fn amount(self, query: &Query, measure: &Measure) -> Result<Amount> {
        if *measure == Measure::SpanTime {
            return Ok(Amount::exact(self.time));
        }
        let amount = query.inside(Tail::of(query.catalog.threads.len(), self.threads))?.weights(measure)?.total;
        // The whole time of a stretch comes from slices, so it is no estimate, however few samples it has.
        let is_timed = measure.source().has_cpu_time()
            && !query.filter.picks_stacks()
            && query.catalog.runs.iter().all(|run| run.recorded.switches);
        Ok(if is_timed { Amount { estimated: 0, ..amount } } else { amount })
    }
}

/// A span counts, with its whole length, in the window in which it ends. Only the sums are clipped.
pub fn span_rows(query: &Query, weights: &Weights) -> Result<Vec<TableRow>> {
    let measure = &weights.measure;
    Measure::find(query.catalog, Some(Measure::SpanTime.name()))?;
    if !measure.source().has_exact_times() || measure.has(Trait::Timeless) {
        let problem = format!("`{}` is not kept by span; use --metric span-time, cpu, wait or wall", measure.name());
        return Err(QueryError::Unanswerable(problem));
    }
    // Patterns apply to the events that are measured.
    let is_kept = |thread, stack| match measure {
        Measure::SpanTime => query.select(thread, stack, None).is_some(),
        _ => query.keeps_thread(thread),
    };
    let mut names: Tally<&str, Named> = Tally::default();
    query.tallies.scan_intervals(|row, own| {
        if row.kind == IntervalKind::Span
            && is_kept(row.thread, row.stack)
            && query.window.touches(row.start, row.duration)
        {
            let named = names.entry(&query.catalog[row.object]).or_default();
            own.iter().for_each(|&part| named.own.add(query.window, row.thread, part));
            named.total.add(query.window, row.thread, Window::of(row.start, row.duration));
            named.durations.extend(query.window.contains(row.end()).then_some(row.duration));
        }
    })?;
    let mut rows = Vec::new();
    for (name, Named { own, total, durations }) in names {
        let holds_others = total.time > own.time;
        let own = own.amount(query, measure)?;
        let total = if holds_others { total.amount(query, measure)? } else { own };
        rows.push(TableRow { name: name.into(), own, total, span: Some(figures(durations)), ..TableRow::default() });
    }
    let rest = Amount::exact(rows.iter().fold(weights.total.weight, |left, row| left.saturating_sub(row.own.weight)));
    rows.push(TableRow { name: OUTSIDE.into(), own: rest, total: rest, ..TableRow::default() });
    Ok(rows)
}

/// A percentile is the nearest rank: the shortest duration that this share of the spans did not exceed.
fn figures(mut durations: Vec<u64>) -> SpanFigures {
    durations.sort_unstable();
    let percentile = |share: usize| durations.get((durations.len() * share).div_ceil(100).checked_sub(1)?).copied();
    SpanFigures { calls: durations.len() as u64, p50: percentile(50), p99: percentile(99), max: percentile(100) }
}
