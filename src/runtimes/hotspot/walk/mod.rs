//! Steps over the frames of a running JVM.
//!
//! `step` holds what all kinds of frame need. `compiled`, `interpreted` and `stubs` each name one kind and propose its
//! caller, and `callers` judges the proposals.

mod callers;
mod compiled;
mod interpreted;
mod jvm;
mod step;
mod stubs;

pub use jvm::Jvm;
