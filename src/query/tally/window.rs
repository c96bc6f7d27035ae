//! The span of time that a query looks at.

/// The times from `start` up to `end`, which is left out.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub start: u64,
    pub end: u64,
}

impl Window {
    pub const ALL: Self = Self { start: 0, end: u64::MAX };

    pub fn of(start: u64, duration: u64) -> Self {
        Self { start, end: start.saturating_add(duration) }
    }

    /// The part that lies in `other`. Its length is zero if there is none.
    pub fn within(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    #[inline]
    pub fn contains(self, time: u64) -> bool {
        (self.start..self.end).contains(&time)
    }

    /// How much of an interval lies inside.
    #[inline]
    pub fn overlap(self, start: u64, duration: u64) -> u64 {
        start.saturating_add(duration).min(self.end).saturating_sub(start.max(self.start))
    }

    /// Whether an interval reaches into the window. Unlike with `overlap`, one of no length can.
    #[inline]
    pub fn touches(self, start: u64, duration: u64) -> bool {
        start < self.end && start.saturating_add(duration) >= self.start
    }
}
