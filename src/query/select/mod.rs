//! What a question is about: which threads, stacks and times of a recording count.
//!
//! A [`Filter`] holds the options as they were typed. [`Query::new`] works it out once against the catalog, into a flag
//! for each thread and stack and a window of time, so that testing an event is a look-up. `Functions` groups frames by
//! name, since filters and reports speak of functions and the file holds addresses. `idle` finds the waits for work.

mod filter;
mod functions;
mod idle;
mod jvm;
mod node;
mod query;
mod slow_spans;
mod syscalls;
mod time;

pub use filter::{Filter, syscall_frame};
pub use functions::FunctionId;
pub use jvm::{JvmStack, JvmWait, thread_stem};
pub use node::Node;
pub use query::Query;
pub use slow_spans::SlowSpans;
pub use syscalls::SyscallFilter;
pub use time::TimeSpan;
