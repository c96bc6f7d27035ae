//! Merges the buffers of all sources into one run of events in time order.

use super::look_ahead::LookAhead;
use super::system;
use crate::events::{
    Event, InterpreterChange, MappedCode, ReportSink, ScriptSink, StackCopy, Threads, Unwound, UpcomingCopy,
};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::RawFd;
use std::time::Duration;

/// Takes what the sources find, in time order. The recorder implements it.
pub trait Sink {
    fn event(&mut self, event: &Event);

    /// Unwinds a stack ahead of the events that will refer to it.
    fn unwind(&mut self, time: u64, pid: u32, tid: u32, copy: &StackCopy) -> Unwound<'_>;

    /// A number that processes share only while their code is mapped alike. It tells a source that keeps an unwound
    /// stack whether that may be out of date.
    fn mappings_stamp(&self, pid: u32) -> u64;

    /// The mapping of code that holds `address` in the process.
    fn code_at(&self, pid: u32, address: u64) -> Option<MappedCode>;

    /// Does on several threads what it can of unwinding copies that are yet to come. That changes no result.
    fn unwind_ahead(&mut self, copies: &[UpcomingCopy], threads: &dyn Threads);

    fn scripts(&mut self) -> &mut dyn ScriptSink;

    /// Takes the allocations and calls that threads report themselves. Those are not events, since there are too many.
    fn reporters(&mut self) -> &mut dyn ReportSink;
}

/// One buffer, whose events are in time order.
pub trait Stream {
    /// Notes how far the writer has come. Later events are left for the next drain.
    fn refresh(&mut self);

    /// The time of the first event that `refresh` saw and that is not handed on yet.
    fn next_time(&mut self) -> Option<u64>;

    /// Hands on the events up to and including `limit`, and gives their room back to the writer.
    fn emit_until(&mut self, limit: u64, sink: &mut dyn Sink);

    /// Adds copies of stacks that `emit_until` would hand on. Returns the time up to which it has looked: `limit`, or
    /// less if there were too many.
    fn look_ahead<'a>(&'a self, limit: u64, _copies: &mut Vec<UpcomingCopy<'a>>) -> u64 {
        limit
    }
}

/// One way to capture. The recorder calls `start`, then drains the streams again and again with a `checkpoint` now and
/// then, then calls `stop`, drains once more, and calls `finish`.
pub trait Source {
    /// Begins to capture. Tasks and mappings that exist already go to `sink`, at time `origin`.
    fn start(&mut self, origin: u64, sink: &mut dyn Sink) -> anyhow::Result<()>;

    /// Descriptors that become readable when a stream should be drained.
    fn descriptors(&self) -> Vec<RawFd>;

    /// Descriptors that become readable with every fork, `exec`, mapping and exit.
    fn task_descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream>;

    /// The longest that the recorder may sleep between drains, for a source that has no descriptor to wake it with.
    fn longest_pause(&self) -> Option<Duration> {
        None
    }

    /// A source that can copy script frames does so for the processes that it is told of here.
    fn follow_interpreter(&mut self, _change: &InterpreterChange) {}

    /// While this is set, a source that can do so wakes the recorder for each new stack of a system call.
    fn set_eager(&mut self, _is_wanted: bool, _now: u64) {}

    /// Called before the streams are looked at. A source whose events have no time notes here how far they have come.
    fn before_drain(&mut self) {}

    /// Hands on the events that `before_drain` noted. Every event that came before them has been handed on by now.
    fn after_drain(&mut self, _now: u64, _sink: &mut dyn Sink) {}

    /// Every event up to `now` has been handed on. Returns how soon the streams must be drained again, if the
    /// descriptors do not tell.
    fn drained(&mut self, _now: u64) -> Duration {
        Duration::MAX
    }

    /// Reports what the source keeps as running counts and not as single events. It is called before each batch.
    fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink);

    /// Sentences about the recording that are known only at its end.
    fn closing_notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Hands on each thread's current time slice or wait as if it ended at `now`. A live recording needs that at a
    /// split, from the sources that otherwise report an interval only when it ends.
    fn report_open(&mut self, _now: u64, _sink: &mut dyn Sink) {}

    /// While paused, a source follows tasks and mappings, and may leave out all else.
    fn set_paused(&mut self, _is_paused: bool) {}

    /// No event is written after this returns.
    fn stop(&mut self);

    /// Called last, once the streams are empty.
    fn finish(&mut self, now: u64, sink: &mut dyn Sink);
}

/// The sources of one recording.
pub struct Capture {
    /// Of two events with the same time, the earlier source's comes first.
    pub sources: Vec<Box<dyn Source>>,
    pub look_ahead: Option<LookAhead>,
}

impl Capture {
    pub fn new(sources: Vec<Box<dyn Source>>) -> Self {
        Self { sources, look_ahead: LookAhead::for_this_machine() }
    }

    /// Starts the sources in their order. Each knows the interpreters that those before it have found.
    pub fn start(&mut self, origin: u64, sink: &mut dyn Sink) -> anyhow::Result<()> {
        for index in 0..self.sources.len() {
            self.sources[index].start(origin, sink)?;
            self.announce_interpreters(sink);
        }
        Ok(())
    }

    fn announce_interpreters(&mut self, sink: &mut dyn Sink) {
        for change in sink.scripts().take_interpreter_changes() {
            self.sources.iter_mut().for_each(|source| source.follow_interpreter(&change));
        }
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        self.sources.iter().flat_map(|source| source.descriptors()).collect()
    }

    pub fn task_descriptors(&self) -> Vec<RawFd> {
        self.sources.iter().flat_map(|source| source.task_descriptors()).collect()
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
        let mut reached = 0;
        while reached < now {
            reached = self.look_ahead.as_mut().map_or(now, |look_ahead| unwind_ahead(look_ahead, &streams, now, sink));
            merge(&mut streams, reached, sink);
        }
        self.announce_interpreters(sink);
        self.sources.iter_mut().for_each(|source| source.after_drain(now, sink));
        now
    }
}

/// Has the next copies up to `limit` unwound on several threads. Returns the time up to which that is done.
fn unwind_ahead(look_ahead: &mut LookAhead, streams: &[&mut dyn Stream], limit: u64, sink: &mut dyn Sink) -> u64 {
    let mut copies = Vec::new();
    let reached = streams.iter().fold(limit, |limit, stream| stream.look_ahead(limit, &mut copies));
    copies.retain(|copy| copy.time <= reached);
    if let Some(threads) = look_ahead.threads_for(copies.len()) {
        sink.unwind_ahead(&copies, threads);
    }
    reached
}

/// Hands on the events up to and including `until`.
fn merge(streams: &mut [&mut dyn Stream], until: u64, sink: &mut dyn Sink) {
    let due = |index: usize, stream: &mut dyn Stream| {
        stream.next_time().filter(|&time| time <= until).map(|time| Reverse((time, index)))
    };
    let mut queue: BinaryHeap<_> =
        streams.iter_mut().enumerate().filter_map(|(index, stream)| due(index, *stream)).collect();
    while let Some(Reverse((_, index))) = queue.pop() {
        // The stream with the earliest event may go on until it reaches the next stream's first.
        let limit = queue.peek().map_or(until, |next| next.0.0);
        streams[index].emit_until(limit, sink);
        queue.extend(due(index, streams[index]));
    }
}
