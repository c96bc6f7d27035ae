//! The waits behind a measure, for tables that need more of them than an entry holds.

use super::source::Source;
use super::table::Measure;
use crate::query::tally::{WaitKey, WaitSums};
use crate::query::{Query, Result};

/// A kind of wait, its sums, and its weight in a measure.
type Weighed<'q> = (&'q WaitKey, &'q WaitSums, u64);

/// The waits that the filter keeps. `None` if `measure` does not come from waits alone.
pub fn selected_waits<'q>(query: &'q Query, measure: &Measure) -> Result<Option<Vec<Weighed<'q>>>> {
    let Source::WaitRows(pick) = measure.source() else { return Ok(None) };
    let kept = query.tallies.waits()?.iter().filter(|(key, _)| query.select(key.thread, key.stack, None).is_some());
    Ok(Some(kept.map(|(key, sums)| (key, sums, pick(key.reason, sums))).collect()))
}
