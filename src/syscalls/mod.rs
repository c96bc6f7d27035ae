//! What to copy for each system call while recording, and how to show it afterwards.
//!
//! A system call goes by an id, which also says through which ABI of which processor it was made (see `arch::Abi`).
//! From the id, `names.rs` finds its name, and `signature.rs` the types of its arguments, in the text files of
//! `tables/`. One signature serves both directions, so they cannot disagree. While recording, [`plan()`] tells a source
//! which of the target's memory to copy, and the source packs the bytes in the form of [`data`]. While reading, an
//! [`Invocation`] turns the arguments and those bytes into text, with `structs.rs` and `values.rs`.
//!
//! [`select()`] picks system calls by name or class, as `-e` does, [`blocking()`] says what one waits for, and a
//! [`Transfer`] which files it uses.

mod blocking;
pub mod data;
mod invocation;
mod names;
mod plan;
mod select;
mod signature;
mod structs;
mod transfers;
mod values;

pub use blocking::{Blocking, blocking};
pub use invocation::Invocation;
pub use names::{errno_name, errno_of, name, numbers, signal_code_name, signal_name};
pub use plan::{MAX_READS, Moment, Plan, RESULT, Read, What, limits, plan};
pub use select::select;
pub use transfers::{Flow, Transfer};
