//! A set of moments, as stretches of time that do not overlap.

use super::window::Window;

/// Stretches in time order. Adding one near the end, as rows that come in the order of their ends do, is cheap.
#[derive(Clone, Debug, Default)]
pub struct Cover(Vec<Window>);

impl Cover {
    /// The parts of a stretch that are covered.
    pub fn parts(&self, stretch: Window) -> impl Iterator<Item = Window> + '_ {
        let later = &self.0[self.0.partition_point(|held| held.end <= stretch.start)..];
        let parts = later.iter().map(move |held| held.within(stretch));
        parts.take_while(|part| part.length() > 0)
    }

    /// Adds a stretch, and visits the parts of it that were not yet covered.
    pub fn claim(&mut self, stretch: Window, mut visit: impl FnMut(Window)) {
        if stretch.start >= stretch.end {
            return;
        }
        let first = self.0.partition_point(|held| held.end < stretch.start);
        let met = self.0[first..].iter().take_while(|held| held.start <= stretch.end).count();
        let (mut joined, mut from) = (stretch, stretch.start);
        for held in &self.0[first..first + met] {
            if held.start > from {
                visit(Window { start: from, end: held.start });
            }
            from = from.max(held.end);
            joined = Window { start: joined.start.min(held.start), end: joined.end.max(held.end) };
        }
        if from < stretch.end {
            visit(Window { start: from, end: stretch.end });
        }
        self.0.splice(first..first + met, [joined]);
    }
}
