//! The kernel's constants that are the same on every known processor.
//!
//! They are written out, and not taken from the `libc` crate, because that describes the machine that reads a recording
//! and not the one that made it. `values.rs` has those that code tests for. `sets.rs` has the named sets in which
//! arguments are shown, each a [`Constants`]. A set whose values differ by processor is in each processor's folder.
//!
//! Linux gives errors and signals the same numbers on all processors but MIPS, SPARC, Alpha and PA-RISC, so those are
//! named whatever the processor.

mod constants;
pub mod sets;
mod values;

pub use constants::Constants;
pub(super) use constants::{constant, define_sets};
pub use values::*;
