//! Capture from inside the target: allocations and `-pg` calls, through a small C library (in `runtime/`).
//!
//! [`Runtime`] makes the library and a block of shared memory, which a launched command inherits. The library maps that
//! memory before `main`, and after that makes no system call that a sandbox could object to. Each thread claims one of
//! the `slots` there, takes one of the `rings`, and greets us. `greeters` finds out which thread it is, or was, and
//! from then on a `Client` in its `Program` reads its records and its table of calls.
//!
//! A thread sends a stack as a copy until we have published unwind `rules` for its frames, and after that walks the
//! stack itself. The target can write anything to the shared memory, so every word is copied out before it is checked
//! and used. `heartbeat` tells the target that we are alive, and `watchdog` looks after threads that have to wait for
//! us.

mod client;
mod first_program;
mod greeters;
mod heartbeat;
mod identify;
mod layout;
mod memory;
mod pace;
mod program;
mod python;
mod rings;
mod roster;
mod rule_table;
mod rules;
mod setup;
mod slots;
mod source;
mod watchdog;

pub use setup::{LINK_FLAGS, Runtime, RuntimeRequest, STATIC_LIBRARY};
pub use source::{Abilities, PreloadSource};
