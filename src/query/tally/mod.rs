//! Sums of rows. A recording can hold far more rows than fit in memory, but it has few distinct stacks.
//!
//! [`Tallies`] streams one kind of row from the file, clips it to a [`Window`] of time, and sums it into a [`Tally`]: a
//! map from a thread, a stack and perhaps a detail, to a few sums. Each tally is kept, so that several measures of one
//! kind of row cost one pass. Time is the only filter here, since the others can be applied to the sums afterwards.
//! With a [`Tail`], each row is first clipped to the slow spans of its thread.

mod cover;
mod heap;
mod idle_waits;
mod passes;
mod resident;
mod sample_counter;
mod summed_samples;
mod sums;
mod tail;
mod window;

pub use cover::Cover;
pub use heap::HeapSums;
pub use idle_waits::IdleWaits;
pub use passes::{Tallies, cached};
pub use resident::ResidentSums;
pub use sums::{IntervalSums, Path, PathStep, SyscallSums, Tally, ThreadStack, WaitKey, WaitSums};
pub use tail::{Clip, Tail};
pub use window::Window;
