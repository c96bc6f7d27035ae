//! The options that shape a trace.

use super::clock::Clock;

/// Whether to print JSON, how much of each stack, and which times.
#[derive(Clone, Copy)]
pub struct Layout {
    pub json: bool,
    /// The most frames to show of a stack. Zero shows none.
    pub depth: usize,
    /// If set, lines start with the time of day, and not with the time since the recording began.
    pub clock: Option<Clock>,
}
