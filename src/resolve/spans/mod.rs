//! Pairs the beginning of each span with its end.
//!
//! A call is known by its frame: the word below its caller's stack pointer, where x86-64 has the return address. It
//! ends when its thread returns from that frame, or lands above it after an exception or a `longjmp`. So recursion
//! needs no count, and a function that makes a tail call ends with the one that it has jumped to. A USDT pair nests
//! like brackets.
//!
//! Where an end was not seen, the span ends at the first sign that its frame is gone, and a loss says so.

mod ended;
mod thread;

use super::output::Output;
use crate::events::SpanEvent;
use crate::profile::{StackId, ThreadId};
use ended::{Ended, Ending, Slowest};
use rustc_hash::FxHashMap;
use thread::OpenSpans;

/// The spans that have not ended.
#[derive(Default)]
pub struct Spans {
    /// By tid, each with its pid.
    threads: FxHashMap<u32, (u32, OpenSpans)>,
    ended: Ended,
}

/// Whose event it is, and when.
pub struct Moment {
    pub pid: u32,
    pub tid: u32,
    pub thread: ThreadId,
    pub time: u64,
}

impl Spans {
    /// Returns whether a span has ended at a tail call.
    pub fn add(&mut self, moment: &Moment, event: &SpanEvent, stack: StackId, output: &mut Output) -> bool {
        let (_, open) = self.threads.entry(moment.tid).or_insert_with(|| (moment.pid, OpenSpans::default()));
        let mut closer = self.ended.at(moment.time, output);
        open.add(event, moment.thread, stack, &mut closer);
        if !event.is_on_own_stack {
            let others = self.threads.iter_mut().filter(|(tid, (pid, _))| *pid == moment.pid && **tid != moment.tid);
            others.for_each(|(_, (_, other))| other.follow_coroutine(event, &mut closer));
        }
        closer.has_left
    }

    pub fn end_thread(&mut self, tid: u32, time: u64, output: &mut Output) {
        if let Some((_, open)) = self.threads.remove(&tid) {
            open.end_with_thread(&mut self.ended.at(time, output));
        }
    }

    /// The process has called `exec`.
    pub fn end_program(&mut self, pid: u32, time: u64, output: &mut Output) {
        for (_, (_, mut open)) in self.threads.extract_if(|_, thread| thread.0 == pid) {
            open.end_all(Ending::Seen, &mut self.ended.at(time, output));
        }
    }

    /// The recording ends, pauses or resumes.
    pub fn cut_all(&mut self, time: u64, output: &mut Output) {
        for (_, (_, mut open)) in self.threads.drain() {
            open.end_all(Ending::Cut, &mut self.ended.at(time, output));
        }
    }

    /// From now on, the spans that take longer than this are noted.
    pub fn watch_for(&mut self, duration: u64) {
        self.ended.threshold = Some(duration);
    }

    pub fn has_slow(&self) -> bool {
        self.ended.slow.is_some()
    }

    /// The slow spans that have ended since last time.
    pub fn take_slow(&mut self) -> Option<Slowest> {
        self.ended.slow.take()
    }

    /// When the first span began that is slow and not taken yet, or that may still become slow.
    pub fn first_watched(&self) -> Option<u64> {
        let open = self.threads.values().filter_map(|(_, open)| open.first_start());
        self.ended.threshold.and(open.chain(self.ended.slow.as_ref().map(|slow| slow.first_start)).min())
    }
}
