//! What is particular to a language's runtime, a folder for each.
//!
//! What a file says (its version, tables and offsets) is kept apart from what a process holds (addresses and objects).
//! A target's memory comes through a callback, so tests pass arrays. Neither is trusted: damage gives a bounded, marked
//! result, and an unknown version gives none.

pub mod go;
pub mod hotspot;
pub mod python;
pub mod v8;
pub mod vm;

use crate::binary::Binary;
use std::rc::Rc;

/// The virtual machine in a file, if it has one. The error is a clause that says why its frames cannot be read.
pub fn find_vm(binary: &Binary, file_name: &[u8]) -> Option<Result<Rc<dyn vm::Vm>, String>> {
    hotspot::find(binary, file_name).or_else(|| v8::find(binary, file_name))
}
