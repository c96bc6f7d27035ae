//! Tells the owner of a recorder about slow spans, at the ends of segments.

use crate::resolve::Spans;
use serde::{Deserialize, Serialize};

/// Both are in nanoseconds.
#[derive(Clone, Copy)]
pub struct SpanLimits {
    pub slower_than: u64,
    /// The least time between two reports. Slow spans that end meanwhile wait for the next.
    pub gap: u64,
}

/// The slowest of `count` spans that took too long.
#[derive(Serialize, Deserialize)]
pub struct SlowSpan {
    pub name: String,
    pub duration: u64,
    pub count: u64,
}

/// What the end of a segment brings.
#[derive(Default, Serialize, Deserialize)]
pub struct SpanNews {
    /// They have ended, in this segment or before.
    pub slow: Option<SlowSpan>,
    /// The data from this time on is needed for them, or for a span that may yet be reported.
    pub needed_from: Option<u64>,
}

#[derive(Default)]
pub struct SpanWatch {
    gap: u64,
    quiet_until: u64,
}

impl SpanWatch {
    pub fn new(limits: SpanLimits, spans: &mut Spans) -> Self {
        spans.watch_for(limits.slower_than);
        Self { gap: limits.gap, quiet_until: 0 }
    }

    /// Whether the segment should end now, to report a slow span.
    pub fn is_due(&self, spans: &Spans, now: u64) -> bool {
        spans.has_slow() && now >= self.quiet_until
    }

    /// After the last segment there is no other chance to report.
    pub fn news(&mut self, spans: &mut Spans, now: u64, is_last: bool) -> SpanNews {
        let needed_from = spans.first_watched();
        let slow = (is_last || self.is_due(spans, now)).then(|| spans.take_slow()).flatten();
        if slow.is_some() {
            self.quiet_until = now.saturating_add(self.gap);
        }
        let slow = slow.map(|it| SlowSpan { name: it.name.to_string(), duration: it.duration, count: it.count });
        SpanNews { slow, needed_from }
    }
}
