//! Single rows of all kinds, merged in time order.
//!
//! Rows are stored when they end and sorted here by when they start, so the file is nearly in order, except for long
//! intervals. A first pass sets those late rows aside. The second then needs to hold only a few chunks at a time.

use crate::profile::{
    CallCount, Catalog, HeapChange, Interval, Loss, Mark, Metric, ResidentShare, Sample, Signal, Slice, StackId,
    Syscall, Wait, Waker,
};
use crate::query::measure::{Source, Trait};
use crate::query::tally::{Clip, HeapSums, IntervalSums, SyscallSums, WaitSums, Window};
use crate::query::{Measure, Query, Result};
use std::collections::VecDeque;

/// One row of any kind.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Mark(Mark),
    Loss(Loss),
    Slice(Slice),
    Sample(Sample),
    Syscall(Syscall),
    Wait(Wait),
    Heap(HeapChange),
    Resident(ResidentShare),
    Calls(CallCount),
    Signal(Signal),
    Interval(Interval),
}

impl Event {
    /// The rows that the filter keeps. An interval that touches the time window is given whole.
    pub fn timeline<'q>(query: &'q Query<'q>) -> Result<impl Iterator<Item = Result<Self>> + 'q> {
        let mut lanes = Vec::new();
        add_lanes(query, Event::Mark, &mut lanes)?;
        add_lanes(query, Event::Loss, &mut lanes)?;
        add_lanes(query, Event::Slice, &mut lanes)?;
        add_lanes(query, Event::Sample, &mut lanes)?;
        add_lanes(query, Event::Syscall, &mut lanes)?;
        add_lanes(query, Event::Wait, &mut lanes)?;
        add_lanes(query, Event::Heap, &mut lanes)?;
        add_lanes(query, Event::Resident, &mut lanes)?;
        add_lanes(query, Event::Calls, &mut lanes)?;
        add_lanes(query, Event::Signal, &mut lanes)?;
        add_lanes(query, Event::Interval, &mut lanes)?;
        Ok(std::iter::from_fn(move || {
            let ready = lanes.iter_mut().filter(|lane| !lane.ready.is_empty());
            let lane = ready.min_by_key(|lane| lane.ready[0].time())?;
            let event = lane.ready.pop_front()?;
            Some(lane.fill().map(|()| event))
        }))
    }

    /// Whether it is one of the rows that `measure` is computed from. Marks and losses bear on every measure.
    pub fn bears_on(&self, measure: &Measure, catalog: &Catalog) -> bool {
        let is_of_source = match (self, measure.source()) {
            (Self::Mark(_) | Self::Loss(_), _) => return true,
            (Self::Sample(row), Source::Samples) => catalog[row.metric].name == measure.name(),
            (Self::Sample(row), source) => source.has_cpu_time() && catalog[row.metric].name == Metric::CPU,
            (Self::Slice(_), source) => source.has_cpu_time(),
            (Self::Wait(_), source) => source.has_waits(),
            (Self::Syscall(_), Source::SyscallRows(_))
            | (Self::Heap(_), Source::HeapRows(_))
            | (Self::Resident(_), Source::ResidentRows(_))
            | (Self::Calls(_), Source::CallRows) => true,
            (Self::Interval(row), Source::IntervalRows(kind, ..)) => row.kind == kind,
            _ => false,
        };
        is_of_source && (!measure.has(Trait::ListsOnlyItsRows) || self.weight(measure, catalog, Window::ALL) > 0)
    }

    /// What this row alone adds to `measure`, with its time clipped to `window`.
    pub(super) fn weight(&self, measure: &Measure, catalog: &Catalog, window: Window) -> u64 {
        match (self, measure.source()) {
            (Self::Sample(row), Source::Samples | Source::CpuTime | Source::WallTime) => {
                let sampled = if *measure == Measure::Wall { Metric::CPU } else { measure.name() };
                if catalog[row.metric].name == sampled { row.weight } else { 0 }
            }
            (Self::Wait(row), Source::WallTime) => window.overlap(row.start, row.blocked.saturating_add(row.runqueue)),
            (Self::Wait(row), Source::WaitRows(pick)) => {
                let blocked = window.overlap(row.start, row.blocked);
                let runqueue = window.overlap(row.start.saturating_add(row.blocked), row.runqueue);
                pick(row.reason, &WaitSums { blocked, runqueue, switches: row.switches.into() })
            }
            (Self::Syscall(row), Source::SyscallRows(pick)) => {
                let time = window.overlap(row.start, row.duration);
                pick(&SyscallSums { calls: row.calls.into(), errors: row.errors.into(), time })
            }
            (Self::Heap(row), Source::HeapRows(pick)) => pick(&HeapSums::of(row)),
            (Self::Calls(row), Source::CallRows) => row.calls,
            (Self::Interval(row), Source::IntervalRows(kind, _, pick)) if row.kind == kind => {
                pick(&IntervalSums { count: 1, time: window.overlap(row.start, row.duration) })
            }
            _ => 0,
        }
    }

    /// When it happened. For a row that has a duration, that is its start.
    pub fn time(&self) -> u64 {
        match self {
            Self::Mark(Mark { time, .. })
            | Self::Loss(Loss { time, .. })
            | Self::Slice(Slice { start: time, .. })
            | Self::Sample(Sample { time, .. })
            | Self::Syscall(Syscall { start: time, .. })
            | Self::Wait(Wait { start: time, .. })
            | Self::Interval(Interval { start: time, .. })
            | Self::Heap(HeapChange { time, .. })
            | Self::Resident(ResidentShare { time, .. })
            | Self::Calls(CallCount { time, .. })
            | Self::Signal(Signal { time, .. }) => *time,
        }
    }
}

type Chunks<'q> = Box<dyn Iterator<Item = Result<Vec<Event>>> + 'q>;

/// Says which rows are late: those that start before a row from two chunks back.
#[derive(Default)]
struct Horizon {
    /// The next chunk's rows are late if they start before this.
    current: u64,
    /// What `current` becomes after that chunk: the latest start so far.
    next: u64,
}

impl Horizon {
    /// Returns the chunk's late rows and its other rows.
    fn split(&mut self, events: Vec<Event>) -> (Vec<Event>, Vec<Event>) {
        let latest = events.iter().map(Event::time).max().unwrap_or(0);
        let horizon = std::mem::replace(&mut self.current, self.next);
        self.next = self.next.max(latest);
        events.into_iter().partition(|event| event.time() < horizon)
    }
}

/// Sorted rows, and the chunks that they come from.
struct Lane<'q> {
    ready: VecDeque<Event>,
    chunks: Option<Chunks<'q>>,
    horizon: Horizon,
}

impl Lane<'_> {
    /// Reads until no unread row can come before the first ready one.
    fn fill(&mut self) -> Result<()> {
        while let Some(chunks) = &mut self.chunks
            && self.ready.front().is_none_or(|event| event.time() > self.horizon.current)
        {
            match chunks.next() {
                Some(events) => self.ready.extend(self.horizon.split(events?).1),
                None => self.chunks = None,
            }
            self.ready.make_contiguous().sort_by_key(Event::time);
        }
        Ok(())
    }
}

/// Adds two lanes for one kind of row: its late rows, which are read now, and all others, which are streamed.
fn add_lanes<'q, R: Clip + Clone + 'q>(
    query: &'q Query<'q>,
    wrap: fn(R) -> Event,
    lanes: &mut Vec<Lane<'q>>,
) -> Result<()> {
    let chunks = || -> Chunks<'q> {
        let kept = move |rows: Vec<R>| {
            let rows = match &query.tallies.tail {
                None => rows,
                Some(tail) => {
                    let mut left = Vec::new();
                    rows.iter().for_each(|row| row.clip(tail, &mut |part| left.push(part.clone())));
                    left
                }
            };
            rows.into_iter().filter_map(|row| keep(query, wrap(row))).collect()
        };
        Box::new(query.profile.chunks::<R>().map(move |rows| Ok(kept(rows?))))
    };
    let (mut late, mut horizon) = (Vec::new(), Horizon::default());
    let count = query.profile.chunk_count::<R>();
    for (index, events) in chunks().enumerate() {
        late.extend(horizon.split(events?).0);
        (query.tallies.progress)(index + 1, count);
    }
    late.sort_by_key(Event::time);
    let mut lane = Lane { ready: VecDeque::new(), chunks: Some(chunks()), horizon: Horizon::default() };
    lane.fill()?;
    let late = Lane { ready: late.into(), chunks: None, horizon: Horizon::default() };
    lanes.extend([lane, late].into_iter().filter(|lane| !lane.ready.is_empty()));
    Ok(())
}

/// Applies the filter to a row: drops it, or gives it the stack that is to be shown. Losses are always kept.
fn keep(query: &Query, mut event: Event) -> Option<Event> {
    if let Event::Wait(row) = &mut event {
        *row = query.rest_of_wait(row);
    }
    let time = event.time();
    let no_stack = &mut StackId::default();
    let (thread, stack, duration, syscall) = match &mut event {
        Event::Loss(_) => return Some(event),
        Event::Mark(_) => return query.window.contains(time).then_some(event),
        Event::Slice(row) => (row.thread, no_stack, row.duration, None),
        Event::Signal(row) => (row.thread, no_stack, 0, None),
        Event::Sample(row) => (row.thread, &mut row.stack, 0, None),
        Event::Heap(row) => (row.thread, &mut row.stack, 0, None),
        Event::Resident(row) => (row.thread, &mut row.stack, 0, None),
        Event::Calls(row) => (row.thread, &mut row.stack, 0, None),
        Event::Syscall(row) => (row.thread, &mut row.stack, row.duration, Some(row.number)),
        Event::Interval(row) if query.leaves_out_interval(row) => return None,
        Event::Interval(row) => (row.thread, &mut row.stack, row.duration, None),
        Event::Wait(row) => {
            if let Waker::Thread(_, stack) = &mut row.waker {
                *stack = query.shown(*stack);
            }
            (row.thread, &mut row.stack, row.blocked.saturating_add(row.runqueue), None)
        }
    };
    *stack = query.select(thread, *stack, syscall)?;
    query.window.touches(time, duration).then_some(event)
}
