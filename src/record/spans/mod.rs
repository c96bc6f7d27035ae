//! What `--spans` asks for, and where that is in a file.
//!
//! A [`SpanPattern`] names functions or a pair of USDT probes. `sites` finds the instructions to probe in each file
//! that a process maps. Before that, [`check_spans`] looks at the `files` that the target is likely to run, so that a
//! mistake shows before the target starts. `watch` tells a daemon when a span has been slow.

mod check;
mod files;
mod pattern;
mod sites;
mod watch;

pub use check::check_spans;
pub use pattern::SpanPattern;
pub(super) use sites::{find_span_sites, is_return_site};
pub(super) use watch::SpanWatch;
pub use watch::{SlowSpan, SpanLimits, SpanNews};
