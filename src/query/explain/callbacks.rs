//! What `--slowest` lists for a program that has an event loop.

use super::loops::{BLOCKING, Stretch, lists_callbacks_unasked, stretches};
use super::slowest::Slowest;
use crate::query::{Measure, Query, Result};

/// In nanoseconds. A shorter callback has no sample as a rule, and a server has millions.
const SHORTEST: u64 = 1_000_000;
const MOST_SATURATED: usize = 3;

pub struct Callbacks<'p> {
    pub slowest: Slowest<'p>,
    /// The longest stretches of many callbacks. They are kept apart, since they would crowd out the slow ones.
    pub saturated: Slowest<'p>,
    /// Whether spans were asked for, of which the file has none.
    pub replaces_spans: bool,
}

impl<'p> Callbacks<'p> {
    /// `None` if `metric` has single events of its own, or no loop ran a callback.
    pub fn new(query: &Query<'p>, metric: Option<&str>, count: usize) -> Result<Option<Self>> {
        let is = |measure: Measure| metric.is_some_and(|typed| typed.trim().eq_ignore_ascii_case(measure.name()));
        let has_javascript = query.functions.has_javascript;
        let replaces_spans = has_javascript && is(Measure::SpanTime) && !query.measures().contains(&Measure::SpanTime);
        if !(replaces_spans || is(Measure::Wall) || is(Measure::Cpu) || metric.is_none() && has_javascript) {
            return Ok(None);
        }
        let all = stretches(query, SHORTEST)?;
        if all.is_empty() || metric.is_none() && !lists_callbacks_unasked(query, &all) {
            return Ok(None);
        }
        let (mut saturated, single): (Vec<Stretch>, _) = all.into_iter().partition(|stretch| stretch.is_saturated);
        saturated.retain(|stretch| stretch.duration >= BLOCKING);
        let measure = if is(Measure::Cpu) { Measure::Cpu } else { Measure::Wall };
        Ok(Some(Self {
            slowest: Slowest::of_stretches(query, measure.clone(), &single, count)?,
            saturated: Slowest::of_stretches(query, measure, &saturated, count.min(MOST_SATURATED))?,
            replaces_spans,
        }))
    }
}
