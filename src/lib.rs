//! wallprof says where a program's wall time and memory went.
//!
//! The command line is the product, and this library has no stable interface.
//! ARCHITECTURE.md says what each folder is for and which way imports run.

mod arch;
mod binary;
mod capture;
mod cli;
mod events;
mod formats;
#[doc(hidden)]
pub mod fuzzing;
mod live;
mod profile;
mod query;
mod record;
mod resolve;
mod runtimes;
mod store;
mod symbols;
mod syscalls;
mod views;

#[doc(hidden)]
pub use cli::{definition, main};
#[doc(hidden)]
pub use profile::synthetic::write_synthetic_recording;
