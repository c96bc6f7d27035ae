//! The tail: the time that each thread spent inside slow spans, and what is left of each kind of row in it.

use super::cover::Cover;
use super::window::Window;
use crate::profile::{
    CallCount, HeapChange, Interval, IntervalKind, Loss, Mark, ResidentShare, ResidentSize, Row, Sample, Signal, Slice,
    Syscall, ThreadId, Wait,
};

/// For each thread, the time that counts.
pub struct Tail(Vec<Cover>);

impl Tail {
    pub fn new(threads: usize) -> Self {
        Self(vec![Cover::default(); threads])
    }

    pub fn of(threads: usize, covers: impl IntoIterator<Item = (ThreadId, Cover)>) -> Self {
        let mut tail = Self::new(threads);
        covers.into_iter().for_each(|(thread, cover)| tail.0[thread.index()] = cover);
        tail
    }

    pub fn add(&mut self, thread: ThreadId, stretch: Window) {
        self.0[thread.index()].claim(stretch, |_| ());
    }

    /// The parts of a thread's stretch of time that lie in the tail.
    pub fn parts(&self, thread: ThreadId, stretch: Window) -> impl Iterator<Item = Window> + '_ {
        self.0[thread.index()].parts(stretch)
    }

    fn contains(&self, thread: ThreadId, time: u64) -> bool {
        self.parts(thread, Window::of(time, 1)).next().is_some()
    }

    /// The start and the length of what is left of a row that cannot be stored in pieces.
    fn trim(&self, thread: ThreadId, start: u64, duration: u64) -> Option<(u64, u64)> {
        let parts = || self.parts(thread, Window::of(start, duration.max(1)));
        Some((parts().next()?.start, duration.min(parts().map(Window::length).sum())))
    }
}

/// A kind of row that a query can read. A row that sums events of several moments lies in no one span, so by default
/// nothing is left of it.
pub trait Clip: Row + Send {
    /// Visits what is left of the row in the tail.
    fn clip(&self, _tail: &Tail, _visit: &mut impl FnMut(&Self)) {}
}

impl Clip for HeapChange {}

impl Clip for ResidentShare {}

impl Clip for ResidentSize {}

impl Clip for CallCount {}

impl Clip for Mark {
    fn clip(&self, _: &Tail, visit: &mut impl FnMut(&Self)) {
        visit(self);
    }
}

impl Clip for Loss {
    fn clip(&self, _: &Tail, visit: &mut impl FnMut(&Self)) {
        visit(self);
    }
}

impl Clip for Sample {
    fn clip(&self, tail: &Tail, visit: &mut impl FnMut(&Self)) {
        if tail.contains(self.thread, self.time) {
            visit(self);
        }
    }
}

impl Clip for Signal {
    fn clip(&self, tail: &Tail, visit: &mut impl FnMut(&Self)) {
        if tail.contains(self.thread, self.time) {
            visit(self);
        }
    }
}

impl Clip for Slice {
    fn clip(&self, tail: &Tail, visit: &mut impl FnMut(&Self)) {
        for part in tail.parts(self.thread, Window::of(self.start, self.duration)) {
            visit(&Self { start: part.start, duration: part.length(), ..*self });
        }
    }
}

impl Clip for Wait {
    fn clip(&self, tail: &Tail, visit: &mut impl FnMut(&Self)) {
        if self.is_total() {
            return;
        }
        let woken = self.start.saturating_add(self.blocked);
        for part in tail.parts(self.thread, Window::of(self.start, self.blocked.saturating_add(self.runqueue).max(1))) {
            let (blocked, runqueue) = (part.overlap(self.start, self.blocked), part.overlap(woken, self.runqueue));
            let switches = if part.start == self.start { self.switches } else { 0 };
            visit(&Self { start: part.start, blocked, runqueue, switches, ..*self });
        }
    }
}

impl Clip for Syscall {
    fn clip(&self, tail: &Tail, visit: &mut impl FnMut(&Self)) {
        if let Some((start, duration)) = tail.trim(self.thread, self.start, self.duration).filter(|_| !self.is_total())
        {
            visit(&Self { start, duration, ..self.clone() });
        }
    }
}

impl Clip for Interval {
    fn clip(&self, tail: &Tail, visit: &mut impl FnMut(&Self)) {
        let Some((start, duration)) = tail.trim(self.thread, self.start, self.duration) else { return };
        // A part of a span would falsify the percentiles.
        if self.kind != IntervalKind::Span || duration == self.duration {
            visit(&Self { start, duration, ..*self });
        }
    }
}
