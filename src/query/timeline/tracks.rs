//! A timeline for each thread: one measure as weighted points, beside what the thread was doing.

use super::events::Event;
use crate::profile::{Catalog, IntervalKind, Mark, Metric, StackId, TextId, ThreadId, UNKNOWN_CPU, WaitReason, Waker};
use crate::query::amount::add;
use crate::query::measure::Trait;
use crate::query::{Measure, Query, QueryError, Result, escape};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// A cost at one moment and one stack, which timeline formats show as a sample.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub time: u64,
    pub stack: StackId,
    pub weight: u64,
    /// Whether it is a sample of CPU time.
    pub is_on_cpu: bool,
}

/// What a thread was doing during a span.
#[derive(Clone, Copy, Debug)]
pub enum Activity {
    Running { cpu: u32 },
    Runqueue,
    Blocked { reason: WaitReason, object: TextId, waker: Waker },
    Syscall { number: u32, result: Option<i64>, calls: u32 },
    Signal { number: u32 },
    Span { name: TextId },
}

impl Activity {
    pub fn name(self, catalog: &Catalog) -> Cow<'_, str> {
        match self {
            Self::Span { name } => escape(&catalog[name]),
            Self::Running { .. } => "running".into(),
            Self::Runqueue => "run queue".into(),
            Self::Blocked { reason, .. } => reason.name().into(),
            Self::Syscall { number, .. } => crate::syscalls::name(number),
            Self::Signal { number } => crate::syscalls::signal_name(number).into(),
        }
    }

    /// The facts about an activity that its name leaves out, as keys and values. They are not escaped.
    pub fn details(self, catalog: &Catalog) -> Vec<(&'static str, String)> {
        let mut details = Vec::new();
        match self {
            Self::Running { cpu } if cpu != UNKNOWN_CPU => details.push(("cpu", cpu.to_string())),
            Self::Blocked { object, waker, .. } => {
                let waker = match waker {
                    Waker::Unknown => String::new(),
                    Waker::Interrupt => "an interrupt".into(),
                    Waker::Timer => "a timer".into(),
                    Waker::Outside => "a process that was not recorded".into(),
                    Waker::Thread(id, _) => format!("{} ({})", catalog[id].name, catalog[id].tid),
                };
                details.extend([("object", catalog[object].to_string()), ("waker", waker)]);
            }
            Self::Syscall { result: Some(result), .. } => {
                let error = crate::syscalls::errno_of(result).map(crate::syscalls::errno_name);
                details.push(("result", error.map_or_else(|| result.to_string(), Into::into)));
            }
            Self::Syscall { calls: calls @ 2.., .. } => details.push(("calls", calls.to_string())),
            _ => {}
        }
        details.retain(|(_, text)| !text.is_empty());
        details
    }

    /// The group that a timeline shows it in, named after the measure that its durations sum to.
    pub fn category(self) -> &'static str {
        match self {
            Self::Running { .. } => "cpu",
            Self::Runqueue => "runqueue",
            Self::Blocked { .. } => "wait",
            Self::Syscall { .. } => "syscall",
            Self::Signal { .. } => "signal",
            Self::Span { .. } => "span",
        }
    }
}

/// The time that a thread spent on one activity, clipped to the time window.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    /// Empty where the activity has none.
    pub stack: StackId,
    pub activity: Activity,
}

/// One thread's timeline. Both lists are in time order.
#[derive(Default)]
pub struct Track {
    pub points: Vec<Point>,
    pub spans: Vec<Span>,
    /// The time of its last event.
    end: u64,
}

/// The timelines of all kept threads, and the marks that they share.
pub struct Tracks {
    pub measure: Measure,
    pub threads: BTreeMap<ThreadId, Track>,
    pub marks: Vec<Mark>,
}

impl Tracks {
    /// The points of each thread and stack sum to what [`Query::weights`] gives them.
    pub fn new(query: &Query, measure: &Measure) -> Result<Self> {
        if measure.has(Trait::Timeless) {
            return Err(QueryError::Unanswerable(format!(
                "`{}` has no place on a thread's timeline; choose another metric, or a format such as flamegraph",
                measure.name()
            )));
        }
        let mut tracks = Tracks { measure: measure.clone(), threads: BTreeMap::new(), marks: Vec::new() };
        for event in Event::timeline(query)? {
            add_event(query, &mut tracks, event?);
        }
        let mut due: BTreeMap<ThreadId, BTreeMap<StackId, u64>> = BTreeMap::new();
        for entry in query.weights(measure)?.entries {
            tracks.threads.entry(entry.thread).or_default();
            add(due.entry(entry.thread).or_default().entry(entry.stack).or_default(), entry.amount.weight);
        }
        for (thread, track) in &mut tracks.threads {
            track.settle(due.remove(thread).unwrap_or_default());
        }
        tracks.threads.retain(|_, track| !(track.points.is_empty() && track.spans.is_empty()));
        Ok(tracks)
    }
}

fn add_event(query: &Query, tracks: &mut Tracks, event: Event) {
    let (thread, stack) = match &event {
        Event::Loss(_) | Event::Resident(_) => return,
        Event::Mark(mark) => return tracks.marks.push(*mark),
        Event::Slice(row) => (row.thread, StackId::EMPTY),
        Event::Signal(row) => (row.thread, StackId::EMPTY),
        Event::Sample(row) => (row.thread, row.stack),
        Event::Syscall(row) => (row.thread, row.stack),
        Event::Wait(row) => (row.thread, row.stack),
        Event::Heap(row) => (row.thread, row.stack),
        Event::Calls(row) => (row.thread, row.stack),
        Event::Interval(row) => (row.thread, row.stack),
    };
    let (track, window) = (tracks.threads.entry(thread).or_default(), query.window);
    let time = event.time().max(window.start);
    track.end = track.end.max(time);
    if let weight @ 1.. = event.weight(&tracks.measure, query.catalog, window) {
        let is_on_cpu = matches!(&event, Event::Sample(row) if query.catalog[row.metric].name == Metric::CPU);
        track.points.push(Point { time, stack, weight, is_on_cpu });
    }
    let mut span = |start: u64, duration: u64, activity| {
        let (duration, start) = (window.overlap(start, duration), start.max(window.start));
        if duration > 0 || matches!(activity, Activity::Syscall { .. } | Activity::Signal { .. }) {
            track.spans.push(Span { start, end: start + duration, stack, activity });
            track.end = track.end.max(start + duration);
        }
    };
    match event {
        Event::Slice(row) => span(row.start, row.duration, Activity::Running { cpu: row.cpu }),
        Event::Signal(row) => span(row.time, 0, Activity::Signal { number: row.number }),
        Event::Interval(row) if row.kind == IntervalKind::Span => {
            span(row.start, row.duration, Activity::Span { name: row.object });
        }
        Event::Syscall(row) => {
            let (number, result, calls) = (row.number, row.result, row.calls);
            span(row.start, row.duration, Activity::Syscall { number, result, calls });
        }
        Event::Wait(row) => {
            let (reason, object, waker) = (row.reason, row.object, row.waker);
            span(row.start, row.blocked, Activity::Blocked { reason, object, waker });
            span(row.start.saturating_add(row.blocked), row.runqueue, Activity::Runqueue);
        }
        _ => {}
    }
}

impl Track {
    /// Scales the points of each stack so that they sum to its weight in `due`. A cost with no event, such as
    /// `[unsampled]`, becomes a last point.
    fn settle(&mut self, mut due: BTreeMap<StackId, u64>) {
        let mut left: BTreeMap<StackId, u64> = BTreeMap::new();
        self.points.iter().for_each(|point| add(left.entry(point.stack).or_default(), point.weight));
        self.points.retain_mut(|point| {
            let (left, due) = (left.entry(point.stack).or_default(), due.entry(point.stack).or_default());
            let share = u128::from(*due) * u128::from(point.weight) / u128::from(point.weight.max(*left));
            *left = left.saturating_sub(point.weight);
            point.weight = share as u64;
            *due -= point.weight;
            point.weight > 0
        });
        let rest = due.into_iter().filter(|&(_, weight)| weight > 0);
        self.points.extend(rest.map(|(stack, weight)| Point { time: self.end, stack, weight, is_on_cpu: false }));
        self.spans.sort_by_key(|span| span.start);
    }
}
