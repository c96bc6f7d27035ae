//! The sentences that every view shows about what a recording lacks.

use super::text::{Ink, Style, bytes, count, counted, duration, escape, percentage, seconds};
use crate::profile::{CallCount, HeapChange, Interval, IntervalKind, LossKind, Shape};
use crate::query::{Quality, Query, SlowSpans};

pub(super) const UNSEEN_WAKEUPS: &str = "perf events count run-queue time after a wake-up as blocked";

/// A sentence for each thing that the recording lacks, the gravest first. They are already escaped.
pub fn caveats(query: &Query, quality: &Quality) -> Vec<String> {
    let profile = query.profile;
    let mut lines = Vec::new();
    if profile.damaged_bytes > 0 {
        let size = bytes(profile.damaged_bytes);
        lines.push(format!("the file is damaged or cut short: the events in {size} of it are in no total"));
    }
    if query.catalog.runs.iter().any(|run| !run.closed) {
        lines.push("the file is unfinished: its recorder is still running or was killed, so the end is missing".into());
    }
    if profile.unknown_chunks > 0 {
        lines.push("part of the file needs a newer wallprof, and was skipped".into());
    }
    lines.extend(query.unmatched_filters());
    lines.extend(query.slow_spans.map(|found| slow_spans(query, quality, found)));
    lines.extend(losses(query, quality));
    lines.extend(super::events::scaling(query));
    let runs = &query.catalog.runs;
    if runs.iter().any(|run| run.recorded.heap) && profile.chunk_count::<HeapChange>() == 0 {
        lines.push("no allocation was seen; memory from `mmap` or a program's own allocator does not count".into());
    }
    if runs.iter().any(|run| run.recorded.calls) && profile.chunk_count::<CallCount>() == 0 {
        lines.push("no call was counted; build with -pg for `--calls`, or name functions in `--calls=REGEX`".into());
    }
    if runs.iter().any(|run| run.recorded.intervals.contains(&IntervalKind::GoroutineWait))
        && profile.chunk_count::<Interval>() == 0
    {
        lines.push("no goroutine was seen to wait; --goroutines is for Go programs".into());
    }
    if quality.dropped_stacks > quality.loss_count(LossKind::DroppedStacks) {
        lines.push(format!("{} under [stack dropped]", counted(quality.dropped_stacks, "event")));
    }
    if quality.truncated_stacks > 0 {
        let (truncated, all) = (quality.truncated_stacks, quality.stacks);
        let share = percentage(truncated, all);
        lines.push(format!("{} of {} truncated ({share})", count(truncated), counted(all, "stack")));
    }
    for code in &quality.unnamed_code {
        let (runtime, share) = (code.runtime, percentage(code.part, code.whole));
        lines.push(format!("no names for {} code ({share} of the samples); {}", runtime.name, runtime.advice));
    }
    if quality.has_unseen_wakeups {
        lines.push(UNSEEN_WAKEUPS.into());
    }
    lines.extend(match query.shape() {
        Shape::Stacks => None,
        shape if query.catalog.runs.iter().any(|run| run.shape() != shape) => {
            Some("only some of the file's runs hold callers or stacks, so totals and callers are not exact".into())
        }
        Shape::Edges => Some("the file holds calls, not stacks: in a ring of calls, totals are upper bounds".into()),
        Shape::Flat => Some("the file holds no stacks, so each function has only its own cost".into()),
    });
    for note in query.catalog.runs.iter().flat_map(|run| &run.notes) {
        if !lines.contains(note) {
            lines.push(note.clone());
        }
    }
    lines.iter().map(|line| escape(line).into_owned()).collect()
}

/// Which spans the filter kept.
fn slow_spans(query: &Query, quality: &Quality, SlowSpans { all, slow, longest }: SlowSpans) -> String {
    let Some(longest) = longest else { return "there is no span here, so nothing is shown".into() };
    let (spans, limit) = (counted(all, "span"), duration(query.filter.slower_than.unwrap_or(0)));
    if slow == 0 {
        let (name, tid) = (&query.catalog[longest.object], query.catalog[longest.thread].tid);
        let (took, start) = (duration(longest.duration), seconds(longest.start));
        return format!(
            "no span is slower than {limit}; the longest of {spans} is {name}, with {took} (tid {tid}, from {start} s)"
        );
    }
    let which = match query.filter.slowest_spans {
        Some(_) if slow == 1 => format!("the slowest of {spans}"),
        Some(_) => format!("the {} slowest of {spans}", count(slow)),
        None => format!("spans slower than {limit}: {} of {}", count(slow), count(all)),
    };
    let has_totals = quality.loss_count(LossKind::DroppedStacks) > 0;
    format!("only the time inside {which}{}", if has_totals { "; totals from a full buffer are left out" } else { "" })
}

/// One line for each kind of loss, however many reasons it has.
fn losses(query: &Query, quality: &Quality) -> Vec<String> {
    const MAX_REASONS: usize = 3;
    let line = |&kind: &LossKind| {
        let of_kind = quality.losses.keys().filter(|key| key.0 == kind);
        let mut reasons: Vec<String> = of_kind.map(|key| query.catalog[key.1].to_string()).collect();
        let number = quality.loss_count(kind);
        let what = match kind {
            _ if reasons.is_empty() => return None,
            LossKind::LostEvents => format!("{} lost, and in no total", counted(number, "event")),
            LossKind::DroppedStacks => {
                format!("{} dropped, and counted under [stack dropped]", counted(number, "stack"))
            }
            LossKind::UnreadableFiles => format!("{} unreadable, and without names", counted(number, "file")),
            LossKind::MissedProcesses => format!("{} missed", counted(number, "process")),
            LossKind::Other => counted(number, "gap"),
        };
        reasons.retain(|reason| !reason.is_empty());
        if reasons.len() > MAX_REASONS {
            let more = reasons.drain(MAX_REASONS..).count();
            reasons.push(format!("and {more} more, which `wallprof info --json` lists"));
        }
        Some(if reasons.is_empty() { what } else { format!("{what}: {}", reasons.join("; ")) })
    };
    LossKind::ALL.iter().filter_map(line).collect()
}

pub fn render(caveats: &[String], style: Style) -> String {
    caveats.iter().map(|line| style.paint(Ink::Warning, &format!("note: {line}")) + "\n").collect()
}
