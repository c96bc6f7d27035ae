//! Converts between the two kinds of time in this folder.

/// Events carry the time of their source's clock, while rows count nanoseconds from the start of the recording. In
/// this folder a plain `time` is of the second kind, and `event_time` and `now` are of the first.
#[derive(Clone, Copy)]
pub struct Clock {
    /// The event time at which the recording starts.
    pub origin: u64,
}

impl Clock {
    /// Whatever happened before the recording counts as time zero.
    #[inline]
    pub fn since_origin(self, event_time: u64) -> u64 {
        event_time.saturating_sub(self.origin)
    }

    pub fn event_time(self, time: u64) -> u64 {
        self.origin.saturating_add(time)
    }
}
