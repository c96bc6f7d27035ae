//! Finds binaries, debug files and sources after a recording was made, and names its frames again.
//!
//! A recording is often read on another machine than it was made on, or before the debug files were at hand. Each of
//! its modules has a build id, and a file is known by that alone, whatever its name and wherever it came from, so that
//! another build's names are never used. A [`Finder`] looks in the [`folders`] of `--symbols`, and then asks the
//! [`debuginfod`] servers, whose answers go into the [`cache`] that all clients share. [`improve_names`] uses it to
//! give names and lines to the frames of a catalog. What goes wrong on the way becomes a note, and never stops a
//! report.

mod build_id;
mod cache;
mod debuginfod;
mod finder;
mod folders;
mod rename;
mod sources;

pub use finder::Finder;
pub use rename::improve_names;
