//! Names for code that a JIT compiler made, from the perf map or jitdump file that it writes.
//!
//! An address can hold one function after another, and the file can lag far behind: V8 buffers megabytes of its
//! jitdump. So the resolver only divides a process's time into epochs, with a frame for each address in each epoch.
//! Here the files are read as they grow: [`PerfMap`] and [`Jitdump`] each fill a table of [`Loads`]. [`JitNames`] then
//! names a frame, or names it again, from what held its address during its epoch.

mod jitdump;
mod loads;
mod names;
mod perf_map;
#[cfg(test)]
mod tests;

pub use jitdump::Jitdump;
pub use loads::{Loads, When};
pub use names::JitNames;
pub use perf_map::PerfMap;
