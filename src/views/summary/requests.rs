//! What delays a server's requests although no thread waits: goroutines that park, and upstream servers' replies.
//! Each function gives the time in all, by which the summary ranks its sections, and the lines.

use super::parts::{Line, Summary, item, lead, site};
use super::server::{LEAST_WAIT, SHOWN_WAITS};
use super::waits::short_path;
use crate::query::{self, Measure, Replies, Result, percent};
use crate::views::text::{count, duration};

pub(super) fn goroutines(summary: &Summary) -> Result<(u64, Vec<Line>)> {
    if !summary.has(&Measure::GoroutineWait) {
        return Ok((0, Vec::new()));
    }
    let delays = query::goroutine_delays(summary.query, SHOWN_WAITS)?;
    let idle = if delays.idle > 0 { format!("; another {} was idle", duration(delays.idle)) } else { String::new() };
    let mut lines = vec![lead("goroutines", duration(delays.delayed), format!("waiting with work in hand{idle}"))];
    for (reason, functions, time) in delays.longest.iter().filter(|one| percent(one.2, delays.delayed) >= LEAST_WAIT) {
        lines
            .push(item(duration(*time), format!("{} at {}", summary.query.catalog[*reason], site(summary, functions))));
    }
    Ok((delays.delayed, lines))
}

pub(super) fn upstreams(summary: &Summary) -> Result<(u64, Vec<Line>)> {
    let is_known = summary.has(&Measure::Syscalls) && !summary.query.filter.picks_spans();
    let peers = if is_known { query::replies(summary.query)? } else { Vec::new() };
    let total = peers.iter().map(Replies::total).fold(0, u64::saturating_add);
    if total <= summary.cpu.total.weight / 50 {
        return Ok((0, Vec::new()));
    }
    let mut lines = vec![lead("upstream", duration(total), "from request to reply, summed over outgoing connections")];
    for replies in peers.iter().take(SHOWN_WAITS).filter(|replies| percent(replies.total(), total) >= LEAST_WAIT) {
        let answered = replies.time.checked_div(replies.answered).map(|mean| {
            let (number, longest) = (count(replies.answered), duration(replies.longest));
            format!("{number} answered in {} on average, {longest} at most", duration(mean))
        });
        let unanswered = (replies.unanswered_time.checked_div(replies.unanswered))
            .map(|mean| format!("{} unanswered after {}", count(replies.unanswered), duration(mean)));
        let figures = Vec::from_iter(answered.into_iter().chain(unanswered)).join("; ");
        lines.push(item(duration(replies.total()), format!("{}: {figures}", short_path(&replies.peer))));
    }
    Ok((total, lines))
}
