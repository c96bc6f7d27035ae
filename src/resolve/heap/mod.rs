//! Follows the allocations that threads report from inside their process, and the call counts that come the same way.
//!
//! A reporter is a thread that tells of its own allocations and calls, through our runtime library or through uprobes.
//! Its reports are not events: they come by the million, and may be read after its process has ended or called `exec`.
//! So [`Reporters`] keeps its own view of each program's mappings, for as long as one of its threads may still report.
//! A thread's very first report can be that late, so those that have just ended are kept among the [`departed`].
//! Each program has a [`blocks::Heap`], which matches frees to allocations and sums them into rows. A program that
//! should have reported and did not is named in a loss by [`missed`].

mod blocks;
mod departed;
mod live_blocks;
mod missed;
mod places;
mod recent_calls;
mod reporters;

pub use missed::Expected;
pub use reporters::Reporters;
