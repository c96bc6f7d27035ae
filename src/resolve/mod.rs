//! Turns raw events into the rows of a profile. Live capture, perf.data and tests all come through here.
//!
//! In come [`Event`](crate::events::Event)s, in time order. Out go [`Batch`]es: rows, and the new tasks, modules,
//! frames and stacks that they refer to. A frame is still a bare address there, which `store` names later. The work
//! here is done for every event while the source's buffers fill, so it must be quick, and all that is slow is left to
//! the store. What it needs from the recorded machine comes through a [`Host`].
//!
//! The [`Resolver`] only hands each event to the parts that follow it. Each part uses only those above it here:
//!
//! | part | what it follows |
//! |---|---|
//! | [`names`] | What an address means: its module and frame. |
//! | [`stacks`] | Unwinding, and one id for each distinct stack. |
//! | [`scripts`] | Script frames, and their places among the native ones. |
//! | [`intervals`] | How a thread's time was spent. The three models of time are explained there. |
//! | [`jvm_waits`] | What a thread of a JVM waits for: the collector, a safepoint, a monitor. |
//! | [`spans`] | The calls and USDT pairs that `--spans` times. |
//! | [`tasks`] | Processes and threads, each with its share of the state of the parts above. |
//! | [`heap`] | The allocations and calls that threads report themselves. |
//! | [`memory`] | The resident size of each process, and the stacks that touched its pages. |
//! | [`mappings`] | Code that appears in a process, and the cases where its mapping does not tell all. |
//! | [`counters`], [`gate`] | Corrections to the rows before they leave: scaling, pauses and splits. |

mod clock;
mod counters;
mod gate;
mod heap;
mod host;
mod intervals;
mod jit_files;
mod jvm_waits;
mod mappings;
mod memory;
mod names;
mod output;
mod resolver;
mod scripts;
mod spans;
mod stacks;
mod tasks;

pub use heap::Expected;
pub use host::{CodeFile, CodeMappings, CommandLine, DataMapping, Host};
pub use jit_files::{JitFiles, MapFile, Site};
pub use names::KernelSymbols;
pub use output::{Batch, NewFrame, NewVariable};
pub use resolver::{Resolver, Settings};
pub use spans::Spans;
