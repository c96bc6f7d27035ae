//! The `--slower-than` filter: which spans are slow.

use super::filter::{Filter, Selection};
use crate::profile::{Interval, IntervalKind, Profile};
use crate::query::tally::{Tail, Window};
use crate::query::{QueryError, Result};
use std::cmp::Reverse;

/// What the filter found among the spans of the kept threads that touch the time window.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlowSpans {
    pub all: u64,
    pub slow: u64,
    pub longest: Option<Interval>,
}

/// The tail that the filter asks for, if it does.
pub fn find_tail(
    profile: &Profile,
    filter: &Filter,
    selection: &Selection,
    window: Window,
) -> Result<Option<(Tail, SlowSpans)>> {
    if !filter.picks_spans() {
        return Ok(None);
    }
    if profile.catalog.runs.iter().all(|run| !run.recorded.intervals.contains(&IntervalKind::Span)) {
        let flag = if filter.slower_than.is_some() { "--slower-than" } else { "--slowest" };
        return Err(QueryError::Unanswerable(format!(
            "{flag} needs spans, and this file has none; record with `--spans REGEX`, which names the function that \
             serves a request"
        )));
    }
    let (mut tail, mut found, mut ranked) =
        (Tail::new(profile.catalog.threads.len()), SlowSpans::default(), Vec::new());
    profile.for_each(|span: &Interval| {
        if span.kind != IntervalKind::Span {
            return;
        }
        let is_slow = filter.slower_than.is_none_or(|least| span.duration > least);
        let is_kept = selection.keeps_thread(span.thread) && window.touches(span.start, span.duration);
        if is_kept {
            found.all += 1;
            found.slow += u64::from(is_slow);
            found.longest = found.longest.filter(|longest| longest.duration >= span.duration).or(Some(*span));
        }
        match filter.slowest_spans {
            // The spans of other threads count too, since the viewer can take a filter on tasks off again.
            None if is_slow => tail.add(span.thread, Window::of(span.start, span.duration)),
            Some(_) if is_slow && is_kept => ranked.push(*span),
            _ => {}
        }
    })?;
    if let Some(count) = filter.slowest_spans {
        ranked.sort_unstable_by_key(|span| (Reverse(span.duration), span.start));
        ranked.truncate(count);
        ranked.sort_unstable_by_key(Interval::end);
        ranked.iter().for_each(|span| tail.add(span.thread, Window::of(span.start, span.duration)));
        found.slow = ranked.len() as u64;
    }
    Ok(Some((tail, found)))
}
