//! One ELF file: its unwind rules, symbols and lines.
//!
//! A [`Binary`] is an open file whose headers have been read. An [`UnwindTable`] turns its
//! addresses into rules, which [`unwind`] follows through memory that the caller supplies.
//! A [`Symbolizer`] turns its addresses into names.
//!
//! Files come from the target, so any of them may be damaged, hostile or overwritten. They are
//! read with `pread`, a section at a time, and damage costs names or frames but never the run.

mod compression;
mod debug_files;
mod demangle;
mod dwarf;
mod elf;
mod entry_points;
mod expression;
mod frame_section;
mod plt;
mod registers;
mod rule;
mod simple_rule;
mod source;
mod symbol_table;
mod symbolizer;
mod units;
mod unwind;
mod unwind_table;
mod x86_64;

pub use debug_files::{DebugSearch, open as open_binary};
pub use demangle::demangle;
pub use elf::Binary;
pub use registers::{Memory, Registers, Word};
pub use simple_rule::SimpleRule;
pub use symbolizer::{Location, Symbolizer};
pub use unwind::{Code, CodeMap, FrameAddress, Stop, Walk, unwind};
pub use unwind_table::UnwindTable;
pub use x86_64::disassemble;

#[cfg(test)]
mod tests;
