//! The summary's lines on Node's event loops that were blocked or saturated.

use super::parts::{Line, Summary, item, lead};
use crate::query::{self, BLOCKING, Measure, Result, SlowEvent, Slowest, Stretch};
use crate::views::slowest::{doing, list_callbacks, site};
use crate::views::text::{clip_middle, count, duration};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const SHOWN: usize = 3;
const NAME_WIDTH: usize = 56;
/// So many callers of the innermost function tell one place from another.
const PLACE_DEPTH: usize = 2;

/// The lines, and whether a loop was blocked, which goes before all else.
pub(super) fn loops(summary: &Summary) -> Result<(Vec<Line>, bool)> {
    let query = summary.query;
    let all = query::stretches_that_matter(query)?;
    let blocking = Vec::from_iter(all.iter().copied().filter(Stretch::blocks));
    let mut lines = blocked(summary, &blocking)?;

    let mut by_thread = BTreeMap::new();
    for stretch in all.iter().filter(|stretch| stretch.is_saturated) {
        by_thread.entry(stretch.thread).or_insert_with(Vec::new).push(*stretch);
    }
    let longest = by_thread.values().map(|stretches| total(stretches)).max();
    if let Some(time) = longest.filter(|&time| time > query.duration() / 4) {
        lines.push(lead("saturated", duration(time), "an event loop ran one callback after another, without a pause"));
    }
    Ok((lines, !blocking.is_empty()))
}

fn total(stretches: &[Stretch]) -> u64 {
    stretches.iter().map(|stretch| stretch.duration).fold(0, u64::saturating_add)
}

fn blocked(summary: &Summary, blocking: &[Stretch]) -> Result<Vec<Line>> {
    if blocking.is_empty() {
        return Ok(Vec::new());
    }
    let query = summary.query;
    // One callback may serve all requests, so they go by where their time went.
    let events = Slowest::of_stretches(query, Measure::Wall, blocking, usize::MAX)?.events;
    let mut by_site: BTreeMap<_, Vec<&SlowEvent>> = BTreeMap::new();
    for event in &events {
        let place = query::trail(query, event.explaining_stack()).into_iter().flatten().skip(1).take(PLACE_DEPTH);
        by_site.entry((&event.name, Vec::from_iter(place))).or_default().push(event);
    }
    let time = |group: &[&SlowEvent]| group.iter().map(|event| event.duration).fold(0, u64::saturating_add);
    let mut groups = Vec::from_iter(by_site.into_values());
    groups.sort_by_key(|group| Reverse(time(group)));

    let (limit, command) = (duration(BLOCKING), list_callbacks(query, blocking));
    let text = format!("in callbacks that held up an event loop for {limit} or more; `{command}` lists them");
    let mut lines = vec![lead("blocked", duration(total(blocking)), text)];
    for group in groups.iter().take(SHOWN) {
        let (longest, callback) = (group[0], clip_middle(&group[0].name, NAME_WIDTH));
        let what = match group.iter().filter_map(|event| event.callbacks).sum() {
            1 => callback.into_owned(),
            calls => format!("{} × {callback}, up to {} at a time", count(calls), duration(longest.duration)),
        };
        let why = longest.culprit.map_or_else(String::new, |culprit| format!(", {}", doing(query, &culprit, None)));
        lines.push(item(duration(time(group)), what + &why));
        lines.push(item(String::new(), format!("  at {}", site(query, longest.explaining_stack()))));
    }
    Ok(lines)
}
