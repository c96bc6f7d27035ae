//! Text on its way into and out of a query: lengths of time as people type them, the labels of processes, and the
//! escaping that keeps a target's text from acting on a terminal.
//!
//! Reports, exports and options all use these, so that one thing is spelled one way everywhere. Nothing here reads
//! rows.

mod duration;
mod escape;
mod labels;

pub use duration::parse_duration;
pub use escape::{escape, escape_json};
pub use labels::{Label, command_line, process_label, program_name, subcommand};
