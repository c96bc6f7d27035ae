//! The longest single spans, system calls, waits or callbacks, and where the time of each went.

use super::causes::WaitCause;
use super::finder::Finder;
use super::loops::{BLOCKING, Stretch};
use crate::profile::{
    Interval, IntervalKind, Marker, Metric, Sample, Slice, StackId, Syscall, ThreadId, Wait, WaitReason, Waker,
};
use crate::query::amount::add;
use crate::query::tally::{Tally, WaitKey, Window};
use crate::query::{FunctionId, Measure, Query, QueryError, Result, State};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// One span, system call or wait, whole even if the time window holds only a part of it. Texts are not escaped.
#[derive(Clone, Debug, Default)]
pub struct SlowEvent<'p> {
    /// The span's name, the system call's, or the wait's reason.
    pub name: String,
    /// What a system call acted on. This one is escaped.
    pub subject: Option<String>,
    pub thread: ThreadId,
    pub start: u64,
    pub duration: u64,
    /// The stack at its start.
    pub entry_stack: StackId,
    /// `None` if context switches were not recorded.
    pub times: Option<Times>,
    pub culprit: Option<Culprit<'p>>,
    /// For a stretch of an event loop, the least number of callbacks that it had.
    pub callbacks: Option<u64>,
}

impl SlowEvent<'_> {
    pub fn explaining_stack(&self) -> StackId {
        self.culprit.map_or(self.entry_stack, |culprit| culprit.stack)
    }
}

/// What a thread did during an event. What these leave of its duration was not recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    pub cpu: u64,
    pub runqueue: u64,
    pub wait: u64,
}

/// The place that took most of an event's time, in the state in which the thread spent most of it.
#[derive(Clone, Copy, Debug)]
pub struct Culprit<'p> {
    pub state: State,
    pub stack: StackId,
    /// On a CPU this includes callees. It is then an estimate from `samples` samples, and unknown without switches.
    pub time: Option<u64>,
    pub samples: u64,
    /// For blocked time.
    pub cause: Option<(WaitCause<'p>, Waker)>,
}

/// The longest events of one measure, the longest first.
pub struct Slowest<'p> {
    pub measure: Measure,
    pub events: Vec<SlowEvent<'p>>,
    /// How many single events the filter keeps.
    pub candidates: u64,
    /// How many more are known only from overflow totals, and so cannot be ranked.
    pub in_totals: u64,
}

impl<'p> Slowest<'p> {
    pub fn new(query: &Query<'p>, measure: &Measure, count: usize) -> Result<Self> {
        let mut ranking = Ranking { query, count, events: BTreeMap::new(), candidates: 0, in_totals: 0 };
        match measure {
            Measure::SpanTime => query.tallies.scan(|row| ranking.span(row))?,
            Measure::SyscallTime => query.tallies.scan(|row| ranking.syscall(row))?,
            Measure::Wait => ranking.waits()?,
            _ => {
                return Err(QueryError::Unanswerable(format!(
                    "--slowest lists single events, and `{}` has none; use --metric span-time, syscall-time or wait \
                     (or wall, if the program has an event loop)",
                    measure.name()
                )));
            }
        }
        let Ranking { events, candidates, in_totals, .. } = ranking;
        Self::explain(
            query,
            Self { measure: measure.clone(), events: events.into_values().collect(), candidates, in_totals },
        )
    }

    /// Those of an event loop's stretches that have the most of `measure`, which is wall time or CPU time.
    pub fn of_stretches(query: &Query<'p>, measure: Measure, stretches: &[Stretch], count: usize) -> Result<Self> {
        let mut ranked = Vec::from_iter(stretches);
        ranked.sort_by_key(|one| (Reverse(if measure == Measure::Cpu { one.cpu } else { one.duration }), one.start));
        let events = ranked.into_iter().take(count).map(
            |&Stretch { thread, start, duration, callback, stack, calls, .. }| {
                let name = query.functions[callback].name.to_string();
                SlowEvent {
                    name,
                    thread,
                    start,
                    duration,
                    entry_stack: stack,
                    callbacks: Some(calls),
                    ..SlowEvent::default()
                }
            },
        );
        Self::explain(
            query,
            Self { measure, events: events.collect(), candidates: stretches.len() as u64, in_totals: 0 },
        )
    }

    fn explain(query: &Query<'p>, mut list: Self) -> Result<Self> {
        let events = &mut list.events;
        let contents = contents(query, events)?;
        for (event, content) in events.iter_mut().zip(contents) {
            let is_timed = query.catalog.run_of(event.thread).recorded.switches;
            event.times = is_timed.then_some(content.times);
            event.culprit = content.culprit(query, event);
        }
        Ok(list)
    }
}

/// Keeps the longest `count` of the events that it is shown.
struct Ranking<'q, 'p> {
    query: &'q Query<'p>,
    count: usize,
    /// By duration, start and order of arrival.
    events: BTreeMap<(Reverse<u64>, u64, u64), SlowEvent<'p>>,
    candidates: u64,
    in_totals: u64,
}

impl<'p> Ranking<'_, 'p> {
    fn offer(
        &mut self,
        thread: ThreadId,
        stack: StackId,
        time: Window,
        names: impl FnOnce() -> (String, Option<String>),
    ) {
        if !self.query.window.touches(time.start, time.length()) {
            return;
        }
        self.candidates += 1;
        let (start, duration) = (time.start, time.length());
        let rank = (Reverse(duration), start, self.candidates);
        if self.events.len() >= self.count {
            let Some(shortest) = self.events.last_entry().filter(|shortest| rank < *shortest.key()) else { return };
            shortest.remove();
        }
        let (name, subject) = names();
        let event = SlowEvent { name, subject, thread, start, duration, entry_stack: stack, ..SlowEvent::default() };
        self.events.insert(rank, event);
    }

    fn span(&mut self, row: &Interval) {
        let query = self.query;
        if let Some(stack) = query.select(row.thread, row.stack, None).filter(|_| row.kind == IntervalKind::Span) {
            let names = || (query.catalog[row.object].to_string(), None);
            self.offer(row.thread, stack, Window::of(row.start, row.duration), names);
        }
    }

    fn syscall(&mut self, row: &Syscall) {
        let Some(stack) = self.query.select(row.thread, row.stack, Some(row.number)) else { return };
        if row.is_total() {
            return self.leave_out(row.start, row.calls);
        }
        let names = || (crate::syscalls::name(row.number).into(), row.invocation().subject());
        self.offer(row.thread, stack, Window::of(row.start, row.duration), names);
    }

    /// A wait that spans a split of the file is stored in pieces, which are joined again.
    fn waits(&mut self) -> Result<()> {
        let query = self.query;
        let mut latest: Vec<Option<Wait>> = vec![None; query.catalog.threads.len()];
        query.tallies.scan(|row: &Wait| match &mut latest[row.thread.index()] {
            Some(head) if row.switches == 0 && row.stack == head.stack && stretch_of(head).end == row.start => {
                add(&mut head.blocked, row.blocked);
                add(&mut head.runqueue, row.runqueue);
            }
            slot => slot.replace(*row).iter().for_each(|whole| self.wait(whole)),
        })?;
        latest.iter().flatten().for_each(|whole| self.wait(whole));
        Ok(())
    }

    fn wait(&mut self, row: &Wait) {
        let row = &self.query.rest_of_wait(row);
        let Some(stack) = self.query.select(row.thread, row.stack, None).filter(|_| row.blocked > 0) else { return };
        if row.is_total() {
            return self.leave_out(row.start, row.switches);
        }
        self.offer(row.thread, stack, stretch_of(row), || (row.reason.name().into(), None));
    }

    fn leave_out(&mut self, time: u64, events: u32) {
        add(&mut self.in_totals, u64::from(events) * u64::from(self.query.window.contains(time)));
    }
}

fn stretch_of(wait: &Wait) -> Window {
    Window::of(wait.start, wait.blocked.saturating_add(wait.runqueue))
}

/// What happened on a thread during one event.
#[derive(Clone, Default)]
struct Content {
    times: Times,
    /// Blocked time and time on the run queue.
    waits: Tally<WaitKey, [u64; 2]>,
    samples: Tally<StackId, u64>,
}

/// The content of each event, from one pass over each kind of row.
fn contents(query: &Query, events: &[SlowEvent]) -> Result<Vec<Content>> {
    let place = |event: &SlowEvent| (event.thread, Window::of(event.start, event.duration));
    let (finder, mut contents) = (Finder::new(events.iter().map(place)), vec![Content::default(); events.len()]);
    query.tallies.scan(|row: &Slice| {
        finder.visit(row.thread, Window::of(row.start, row.duration), |index, event| {
            add(&mut contents[index].times.cpu, event.overlap(row.start, row.duration));
        });
    })?;
    query.tallies.scan(|row: &Wait| {
        if row.is_total() {
            return;
        }
        finder.visit(row.thread, stretch_of(row), |index, event| {
            let blocked = event.overlap(row.start, row.blocked);
            let runqueue = event.overlap(row.start.saturating_add(row.blocked), row.runqueue);
            let Content { times, waits, .. } = &mut contents[index];
            let [all_blocked, all_runqueue] = waits.entry(WaitKey::of(row)).or_default();
            [&mut times.wait, all_blocked].into_iter().for_each(|sum| add(sum, blocked));
            [&mut times.runqueue, all_runqueue].into_iter().for_each(|sum| add(sum, runqueue));
        });
    })?;
    let is_cpu = Vec::from_iter(query.catalog.metrics.iter().map(|metric| metric.name == Metric::CPU));
    query.tallies.scan(|row: &Sample| {
        if is_cpu[row.metric.index()] {
            let count = |index: usize, _| *contents[index].samples.entry(row.stack).or_default() += 1;
            finder.visit(row.thread, Window::of(row.time, 1), count);
        }
    })?;
    Ok(contents)
}

impl Content {
    fn culprit<'p>(&self, query: &Query<'p>, event: &SlowEvent) -> Option<Culprit<'p>> {
        let Times { cpu, runqueue, wait } = self.times;
        // A callback that blocks its loop by itself is not explained by a busy machine.
        let runqueue = if event.callbacks.is_some() && cpu.saturating_add(wait) >= BLOCKING { 0 } else { runqueue };
        if cpu >= wait.max(runqueue) {
            let all: u64 = self.samples.values().sum();
            let (stack, samples) = hot_call(query, &self.samples, all)?;
            let time = event.times.map(|_| (u128::from(cpu) * u128::from(samples) / u128::from(all)) as u64);
            return Some(Culprit { state: State::Cpu, stack: query.shown(stack), time, samples, cause: None });
        }
        let is_blocked = wait >= runqueue;
        let waits = self.waits.iter().map(|(key, &[blocked, queued])| {
            let site: Vec<FunctionId> = query.functions_of(query.user_part(key.stack)).collect();
            let cause = if is_blocked { (key.reason, key.object) } else { (WaitReason::Unknown, Default::default()) };
            ((site, cause), *key, if is_blocked { blocked } else { queued })
        });
        let (key, time) = heaviest(waits, |key| (key.stack, key.object, key.reason))?;
        let waker = match key.waker {
            Waker::Thread(thread, stack) => Waker::Thread(thread, query.shown(stack)),
            other => other,
        };
        let has_stack = ![StackId::EMPTY, Marker::NoStack.stack()].contains(&key.stack);
        Some(Culprit {
            state: if is_blocked { State::Blocked(key.reason) } else { State::Runqueue },
            stack: if has_stack { query.shown(key.stack) } else { event.entry_stack },
            time: Some(time),
            samples: 0,
            cause: is_blocked.then(|| (WaitCause::of(query, &key), waker)),
        })
    }
}

/// The deepest call that, with its callees, has a large part of `all` samples, and how many it has. A request's CPU time
/// is often spread over many leaves, of which the largest would say little.
fn hot_call(query: &Query, samples: &Tally<StackId, u64>, all: u64) -> Option<(StackId, u64)> {
    const LARGE_PART: u64 = 3;
    let catalog = query.catalog;
    let with_callers = |stack: StackId| {
        let chain = std::iter::successors(Some(stack), |&stack| Some(catalog[stack].caller));
        Vec::from_iter(chain.take_while(|&stack| stack != StackId::EMPTY))
    };
    let function = |stack: StackId| query.functions.of(catalog[stack].frame).first().copied();
    let mut chains = Vec::from_iter(samples.iter().map(|(&stack, &count)| (with_callers(stack), count)));
    let mut found = None;
    loop {
        let mut calls: Tally<StackId, u64> = Tally::default();
        for (call, count) in chains.iter().filter_map(|(chain, count)| Some((*chain.last()?, *count))) {
            add(calls.entry(call).or_default(), count);
        }
        let next = heaviest(calls.into_iter().map(|(call, count)| (function(call), call, count)), |&call| call);
        let Some((call, count)) = next.filter(|&(_, count)| found.is_none() || count * LARGE_PART >= all) else {
            return found;
        };
        found = Some((call, count));
        chains.retain_mut(|(chain, _)| chain.pop().is_some_and(|own| function(own) == function(call)));
    }
}

/// Sums items by place. Returns the heaviest item of the heaviest place, and the weight of that place. `order` settles
/// ties.
fn heaviest<Place: Ord, Item, Order: Ord>(
    items: impl Iterator<Item = (Place, Item, u64)>,
    order: impl Fn(&Item) -> Order,
) -> Option<(Item, u64)> {
    let mut places: BTreeMap<Place, (u64, Vec<(Item, u64)>)> = BTreeMap::new();
    for (place, item, weight) in items {
        let (sum, members) = places.entry(place).or_default();
        add(sum, weight);
        members.push((item, weight));
    }
    let (sum, members) = places.into_values().max_by_key(|(sum, _)| *sum)?;
    Some((members.into_iter().max_by_key(|(item, weight)| (*weight, order(item)))?.0, sum))
}
