//! Inlined functions and source lines, from DWARF.
//!
//! [`Dwarf`] (`lookup.rs`) loads the sections that it needs, and those of split and shared debug files, and leaves the
//! parsing to the `addr2line` crate. `units.rs` keeps that cheap by parsing only the compilation units that are asked
//! about. All bytes are read through the reader of `dropped_code.rs`, which hides code that the linker removed.

mod dropped_code;
mod lookup;
mod units;

pub use lookup::Dwarf;
