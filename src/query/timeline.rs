//! Single rows of all kinds, merged in time order.
//!
//! Rows are stored when they end and sorted here by when they start, so the file is nearly in order, except for long
//! intervals. A first pass sets those late rows aside. The second then needs to hold only a few chunks at a time.

use super::{Measure, Query, Result};
use crate::profile::{
    CallCount, Catalog, Gap, HeapChange, Mark, Metric, Row, Sample, Signal, Slice, StackId, Syscall, Wait, Waker,
};
use std::collections::VecDeque;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Mark(Mark),
    Gap(Gap),
    Slice(Slice),
    Sample(Sample),
    Syscall(Syscall),
    Wait(Wait),
    Heap(HeapChange),
    Calls(CallCount),
    Signal(Signal),
}

impl Event {
    /// It is one of the rows that `measure` is computed from, or a mark or a gap.
    pub fn bears_on(&self, measure: &Measure, catalog: &Catalog) -> bool {
        use Measure::*;
        match (self, measure) {
            (Self::Mark(_) | Self::Gap(_), _) => true,
            (Self::Sample(row), Cpu | Wall | CriticalPath) => catalog[row.metric].name == Metric::CPU,
            (Self::Sample(row), Event(metric)) => catalog[row.metric].name == metric.name,
            (Self::Syscall(row), SyscallErrors) => row.errors > 0,
            (Self::Slice(_), Cpu | Wall | CriticalPath)
            | (Self::Wait(_), Wait | Runqueue | Wall | Switches | Preemptions | CriticalPath)
            | (Self::Syscall(_), Syscalls | SyscallTime)
            | (Self::Heap(_), AllocCount | AllocBytes | LeakedBytes | PeakBytes)
            | (Self::Calls(_), Calls) => true,
            _ => false,
        }
    }

    /// For an interval, its start.
    pub fn time(&self) -> u64 {
        match self {
            Self::Mark(Mark { time, .. })
            | Self::Gap(Gap { time, .. })
            | Self::Slice(Slice { start: time, .. })
            | Self::Sample(Sample { time, .. })
            | Self::Syscall(Syscall { start: time, .. })
            | Self::Wait(Wait { start: time, .. })
            | Self::Heap(HeapChange { time, .. })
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

impl Query<'_> {
    /// The rows that the filter keeps. An interval that touches the time window is given whole.
    pub fn timeline(&self) -> Result<impl Iterator<Item = Result<Event>> + '_> {
        let mut lanes = Vec::new();
        self.add_lanes(Event::Mark, &mut lanes)?;
        self.add_lanes(Event::Gap, &mut lanes)?;
        self.add_lanes(Event::Slice, &mut lanes)?;
        self.add_lanes(Event::Sample, &mut lanes)?;
        self.add_lanes(Event::Syscall, &mut lanes)?;
        self.add_lanes(Event::Wait, &mut lanes)?;
        self.add_lanes(Event::Heap, &mut lanes)?;
        self.add_lanes(Event::Calls, &mut lanes)?;
        self.add_lanes(Event::Signal, &mut lanes)?;
        Ok(std::iter::from_fn(move || {
            let ready = lanes.iter_mut().filter(|lane| !lane.ready.is_empty());
            let lane = ready.min_by_key(|lane| lane.ready[0].time())?;
            let event = lane.ready.pop_front()?;
            Some(lane.fill().map(|()| event))
        }))
    }

    fn add_lanes<'q, R: Row + 'q>(&'q self, wrap: fn(R) -> Event, lanes: &mut Vec<Lane<'q>>) -> Result<()> {
        let chunks = || -> Chunks<'q> {
            let kept = move |rows: Vec<R>| rows.into_iter().filter_map(|row| self.keep(wrap(row))).collect();
            Box::new(self.profile.chunks::<R>().map(move |rows| Ok(kept(rows?))))
        };
        let (mut late, mut horizon) = (Vec::new(), Horizon::default());
        let count = self.profile.chunk_count::<R>();
        for (index, events) in chunks().enumerate() {
            late.extend(horizon.split(events?).0);
            (self.progress)(index + 1, count);
        }
        late.sort_by_key(Event::time);
        let mut lane = Lane { ready: VecDeque::new(), chunks: Some(chunks()), horizon: Horizon::default() };
        lane.fill()?;
        let late = Lane { ready: late.into(), chunks: None, horizon: Horizon::default() };
        lanes.extend([lane, late].into_iter().filter(|lane| !lane.ready.is_empty()));
        Ok(())
    }

    fn keep(&self, mut event: Event) -> Option<Event> {
        let time = event.time();
        let no_stack = &mut StackId::default();
        let (thread, stack, duration, syscall) = match &mut event {
            Event::Gap(_) => return Some(event),
            Event::Mark(_) => return self.window.contains(time).then_some(event),
            Event::Slice(row) => (row.thread, no_stack, row.duration, None),
            Event::Signal(row) => (row.thread, no_stack, 0, None),
            Event::Sample(row) => (row.thread, &mut row.stack, 0, None),
            Event::Heap(row) => (row.thread, &mut row.stack, 0, None),
            Event::Calls(row) => (row.thread, &mut row.stack, 0, None),
            Event::Syscall(row) => (row.thread, &mut row.stack, row.duration, Some(row.number)),
            Event::Wait(row) => {
                if let Waker::Thread(_, stack) = &mut row.waker {
                    *stack = self.shown(*stack);
                }
                (row.thread, &mut row.stack, row.blocked.saturating_add(row.runqueue), None)
            }
        };
        *stack = self.select(thread, *stack, syscall)?;
        self.window.touches(time, duration).then_some(event)
    }
}
