//! From an address to the names of the functions, files and lines there.
//!
//! A [`Symbolizer`] answers for one binary, with a [`Location`]. The outermost function comes from the symbols of the
//! binary and its debug files (`symbol_table.rs`), or for a PLT stub from the relocation of its slot (`plt.rs`).
//! Inlined functions and lines come from `dwarf/`. Code with no name at all still gets the start of its function, from
//! its unwind entry or its instructions, so that its samples add up. [`demangle()`] gives each name its form in the
//! source. `entry_points.rs` goes the other way, from names to addresses, for placing uprobes, and
//! `definitions.rs` for finding a runtime's functions and variables. `variables.rs` names addresses in data.

mod definitions;
mod demangle;
mod dwarf;
mod embedded;
mod entry_points;
mod linkage;
mod plt;
mod symbol_table;
mod symbolizer;
mod variables;

pub use demangle::demangle;
pub(super) use linkage::{CallSites, Linkage};
#[cfg(test)]
pub use symbol_table::SymbolTable;
pub use symbolizer::{Location, Symbolizer};
pub use variables::Variables;
