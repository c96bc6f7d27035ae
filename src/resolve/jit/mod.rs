//! Names for code that a JIT compiler made, from the perf map or jitdump file that it writes.
//!
//! An address can hold one function after another, and the file can lag far behind: V8 buffers megabytes of its
//! jitdump. So the resolver only cuts a process's time into [`Epoch`]s, with a frame for each address in each. The
//! store reads the files as they grow, and names a frame, or names it again, from what held its address in its epoch.

mod epochs;
mod files;
mod jitdump;
mod loads;
mod names;
mod perf_map;
#[cfg(test)]
mod tests;

pub use epochs::{Epoch, Epochs};
pub use files::{MapFile, Site};
pub use jitdump::Jitdump;
pub use loads::{Loads, When};
pub use names::JitNames;
pub use perf_map::PerfMap;
