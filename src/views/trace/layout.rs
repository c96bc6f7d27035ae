//! The options that shape a trace.

/// Whether to print JSON, and how much of each stack.
#[derive(Clone, Copy)]
pub struct Layout {
    pub json: bool,
    /// The most frames to show of a stack. Zero shows none.
    pub depth: usize,
}
