//! Capture from inside the target: allocations and `-pg` calls, through a small C library (in `runtime/`).
//!
//! The library maps memory that we share before `main`, and makes no system call after that, so no sandbox can object.
//! Each thread greets us, gets a ring, and writes records to it. The target can write anything there, so every word is
//! copied out before it is checked and used.

mod client;
mod heartbeat;
mod identify;
mod layout;
mod memory;
mod rules;
mod setup;
mod source;

pub use setup::{LINK_FLAGS, Runtime, RuntimeRequest, STATIC_LIBRARY};
pub use source::PreloadSource;
