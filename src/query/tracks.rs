//! A timeline for each thread: one measure as weighted points, beside what the thread was doing.

use super::amount::add;
use super::{Event, Measure, Query, QueryError, Result};
use crate::profile::{Mark, Metric, StackId, TextId, ThreadId, WaitReason, Waker};
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub time: u64,
    pub stack: StackId,
    pub weight: u64,
    /// It is a sample of CPU time.
    pub is_on_cpu: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Activity {
    Running { cpu: u32 },
    Runqueue,
    Blocked { reason: WaitReason, object: TextId, waker: Waker },
    Syscall { number: u32, result: Option<i64>, calls: u32 },
    Signal { number: u32 },
}

impl Activity {
    pub fn name(self) -> Cow<'static, str> {
        match self {
            Self::Running { .. } => "running".into(),
            Self::Runqueue => "run queue".into(),
            Self::Blocked { reason, .. } => reason.name().into(),
            Self::Syscall { number, .. } => crate::syscalls::name(number),
            Self::Signal { number } => crate::syscalls::signal_name(number).into(),
        }
    }

    /// The metric that the durations sum to.
    pub fn category(self) -> &'static str {
        match self {
            Self::Running { .. } => "cpu",
            Self::Runqueue => "runqueue",
            Self::Blocked { .. } => "wait",
            Self::Syscall { .. } => "syscall",
            Self::Signal { .. } => "signal",
        }
    }
}

/// Cut to the time window.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    /// Empty where the activity has none.
    pub stack: StackId,
    pub activity: Activity,
}

/// Both lists are in time order.
#[derive(Default)]
pub struct Track {
    pub points: Vec<Point>,
    pub spans: Vec<Span>,
    /// The time of its last event.
    end: u64,
}

pub struct Tracks {
    pub measure: Measure,
    pub threads: BTreeMap<ThreadId, Track>,
    pub marks: Vec<Mark>,
}

impl Query<'_> {
    /// The points of each thread and stack sum to what [`Query::weights`] gives them.
    pub fn tracks(&self, measure: &Measure) -> Result<Tracks> {
        use Measure::*;
        if matches!(measure, LeakedBytes | PeakBytes | CriticalPath) {
            return Err(QueryError::Unanswerable(format!(
                "`{}` has no place on a thread's timeline; choose another metric, or a format such as flamegraph",
                measure.name()
            )));
        }
        let mut tracks = Tracks { measure: measure.clone(), threads: BTreeMap::new(), marks: Vec::new() };
        for event in self.timeline()? {
            self.add_event(&mut tracks, event?);
        }
        let mut due: BTreeMap<ThreadId, BTreeMap<StackId, u64>> = BTreeMap::new();
        for entry in self.weights(measure)?.entries {
            tracks.threads.entry(entry.thread).or_default();
            add(due.entry(entry.thread).or_default().entry(entry.stack).or_default(), entry.amount.weight);
        }
        for (thread, track) in &mut tracks.threads {
            track.settle(due.remove(thread).unwrap_or_default());
        }
        tracks.threads.retain(|_, track| !(track.points.is_empty() && track.spans.is_empty()));
        Ok(tracks)
    }

    fn add_event(&self, tracks: &mut Tracks, event: Event) {
        let (thread, stack) = match &event {
            Event::Gap(_) => return,
            Event::Mark(mark) => return tracks.marks.push(*mark),
            Event::Slice(row) => (row.thread, StackId::EMPTY),
            Event::Signal(row) => (row.thread, StackId::EMPTY),
            Event::Sample(row) => (row.thread, row.stack),
            Event::Syscall(row) => (row.thread, row.stack),
            Event::Wait(row) => (row.thread, row.stack),
            Event::Heap(row) => (row.thread, row.stack),
            Event::Calls(row) => (row.thread, row.stack),
        };
        let (track, window) = (tracks.threads.entry(thread).or_default(), self.window);
        let time = event.time().max(window.start);
        track.end = track.end.max(time);
        if let weight @ 1.. = self.weight_of(&event, &tracks.measure) {
            let is_on_cpu = matches!(&event, Event::Sample(row) if self.catalog[row.metric].name == Metric::CPU);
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

    fn weight_of(&self, event: &Event, measure: &Measure) -> u64 {
        let inside = |start, duration| self.window.overlap(start, duration);
        match (event, measure) {
            (Event::Heap(row), Measure::Temporary) => row.temporary,
            _ if !event.bears_on(measure, self.catalog) => 0,
            (Event::Sample(row), _) => row.weight,
            (Event::Wait(row), Measure::Wait) => inside(row.start, row.blocked),
            (Event::Wait(row), Measure::Runqueue) => inside(row.start.saturating_add(row.blocked), row.runqueue),
            (Event::Wait(row), Measure::Wall) => inside(row.start, row.blocked.saturating_add(row.runqueue)),
            (Event::Wait(row), Measure::Preemptions) if row.reason != WaitReason::Preempted => 0,
            (Event::Wait(row), _) => row.switches.into(),
            (Event::Syscall(row), Measure::SyscallTime) => inside(row.start, row.duration),
            (Event::Syscall(row), Measure::SyscallErrors) => row.errors.into(),
            (Event::Syscall(row), _) => row.calls.into(),
            (Event::Heap(row), Measure::AllocCount) => row.allocations,
            (Event::Heap(row), _) => row.allocated_bytes,
            (Event::Calls(row), _) => row.calls,
            _ => 0,
        }
    }

    /// The facts about an activity that its name leaves out. Not escaped.
    pub fn details_of(&self, activity: Activity) -> Vec<(&'static str, String)> {
        let mut details = Vec::new();
        match activity {
            Activity::Running { cpu } if cpu != crate::profile::UNKNOWN_CPU => details.push(("cpu", cpu.to_string())),
            Activity::Blocked { object, waker, .. } => {
                let waker = match waker {
                    Waker::Unknown => String::new(),
                    Waker::Interrupt => "an interrupt".into(),
                    Waker::Timer => "a timer".into(),
                    Waker::Outside => "a process that was not recorded".into(),
                    Waker::Thread(id, _) => format!("{} ({})", self.catalog[id].name, self.catalog[id].tid),
                };
                details.extend([("object", self.catalog[object].to_string()), ("waker", waker)]);
            }
            Activity::Syscall { result: Some(result), .. } => {
                let error = crate::syscalls::errno_of(result).map(crate::syscalls::errno_name);
                details.push(("result", error.map_or_else(|| result.to_string(), Into::into)));
            }
            Activity::Syscall { calls: calls @ 2.., .. } => details.push(("calls", calls.to_string())),
            _ => {}
        }
        details.retain(|(_, text)| !text.is_empty());
        details
    }
}

impl Track {
    /// Scales the points of each stack to its due. A cost with no event, such as `[unsampled]`, becomes a last point.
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
