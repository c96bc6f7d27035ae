//! What is particular to a language's runtime, a folder for each.
//!
//! What a file says (its version, tables and offsets) is kept apart from what a process holds (addresses and objects).
//! A target's memory comes through a callback, so tests pass arrays. Neither is trusted: damage gives a bounded, marked
//! result, and an unknown version gives none.

pub mod go;
pub mod python;
