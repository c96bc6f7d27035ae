//! Merges the buffers of all sources into one run of events in time order.

use super::system;
use crate::events::{Event, Members, StackCopy, Unwound};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::RawFd;
use std::time::Duration;

pub trait Sink {
    fn event(&mut self, event: &Event);

    /// Unwinds a stack ahead of the events that will refer to it.
    fn unwind(&mut self, time: u64, pid: u32, tid: u32, copy: &StackCopy) -> Unwound<'_>;

    /// What `unwind` would now give as the generation.
    fn generation(&self, pid: u32) -> u64;

    fn members(&mut self) -> &mut dyn Members;
}

/// One buffer, whose events are in time order.
pub trait Stream {
    /// Looks at how far the writer has come.
    fn refresh(&mut self);

    /// The time of the first event that `refresh` saw and that is not handed on yet.
    fn next_time(&mut self) -> Option<u64>;

    /// Hands on the events up to and including `limit`, and gives their room back to the writer.
    fn emit_until(&mut self, limit: u64, sink: &mut dyn Sink);
}

pub trait Source {
    /// Begins to capture. Tasks and mappings that exist already go to `sink`, at time `origin`.
    fn start(&mut self, origin: u64, sink: &mut dyn Sink) -> anyhow::Result<()>;

    /// They become readable when a stream should be drained.
    fn descriptors(&self) -> Vec<RawFd>;

    fn streams(&mut self) -> Vec<&mut dyn Stream>;

    /// For a source that cannot wake us.
    fn longest_pause(&self) -> Option<Duration> {
        None
    }

    /// For events that have no time: notes how far they have come, before the streams are looked at.
    fn before_drain(&mut self) {}

    /// Hands on those events, once every event that came before them has been.
    fn after_drain(&mut self, _now: u64, _sink: &mut dyn Sink) {}

    /// Every event up to `now` has been handed on. Returns how soon the streams must be drained again, if the
    /// descriptors do not tell.
    fn drained(&mut self, _now: u64) -> Duration {
        Duration::MAX
    }

    /// Reports what is counted and not streamed. It is called before each batch.
    fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink);

    /// Sentences about the recording that are known only at its end.
    fn closing_notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Hands on each thread's open slice or wait as if it ended at `now`, if the events so far do not tell of it.
    fn report_open(&mut self, _now: u64, _sink: &mut dyn Sink) {}

    /// While paused, a source follows tasks and mappings, and may leave out all else.
    fn set_paused(&mut self, _is_paused: bool) {}

    /// No event is written after this returns.
    fn stop(&mut self);

    /// Called last, once the streams are empty.
    fn finish(&mut self, now: u64, sink: &mut dyn Sink);
}

pub struct Capture {
    /// Of two events with the same time, the earlier source's comes first.
    pub sources: Vec<Box<dyn Source>>,
}

impl Capture {
    pub fn descriptors(&self) -> Vec<RawFd> {
        self.sources.iter().flat_map(|source| source.descriptors()).collect()
    }

    pub fn longest_pause(&self, otherwise: Duration) -> Duration {
        self.sources.iter().filter_map(|source| source.longest_pause()).fold(otherwise, Duration::min)
    }

    /// Call it after `drain`, with its result. Returns how long the caller may sleep.
    pub fn drained(&mut self, now: u64) -> Duration {
        self.sources.iter_mut().map(|source| source.drained(now)).min().unwrap_or(Duration::MAX)
    }

    /// Hands on every event up to the time that it returns.
    ///
    /// That time is read before any buffer is looked at. So an event is never handed on before one that was written
    /// before it began, whichever buffers the two are in.
    pub fn drain(&mut self, sink: &mut dyn Sink) -> u64 {
        self.sources.iter_mut().for_each(|source| source.before_drain());
        let now = system::now();
        let mut streams: Vec<_> = self.sources.iter_mut().flat_map(|source| source.streams()).collect();
        streams.iter_mut().for_each(|stream| stream.refresh());
        let due = |index: usize, stream: &mut dyn Stream| {
            stream.next_time().filter(|&time| time <= now).map(|time| Reverse((time, index)))
        };
        let mut queue: BinaryHeap<_> =
            streams.iter_mut().enumerate().filter_map(|(index, stream)| due(index, *stream)).collect();
        while let Some(Reverse((_, index))) = queue.pop() {
            let limit = queue.peek().map_or(now, |next| next.0.0);
            streams[index].emit_until(limit, sink);
            queue.extend(due(index, streams[index]));
        }
        self.sources.iter_mut().for_each(|source| source.after_drain(now, sink));
        now
    }
}
