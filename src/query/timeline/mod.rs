//! Single rows in time order, for the outputs that sums cannot serve.
//!
//! [`Event::timeline`] merges the rows of all kinds that pass the filter into one stream, holding only a few chunks at
//! a time. [`Tracks`] sorts that stream by thread for timeline formats, and scales it so that it agrees with the
//! weights. [`Tracer`] orders system calls, signals and exits by their ends, as `trace` prints them.

mod events;
mod trace;
mod tracks;

pub use events::Event;
pub use trace::{Step, Tracer};
pub use tracks::{Activity, Track, Tracks};
