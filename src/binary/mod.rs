//! One ELF file: its unwind rules, symbols and lines.
//!
//! A [`Binary`] (in `elf/`) is an open file whose headers have been read. Two things are built on it, which share
//! nothing else and run on different threads. An [`UnwindTable`] (in `unwind/`) turns its addresses into rules, which
//! [`unwind()`] follows through memory that the caller supplies. A [`Symbolizer`] (in `names/`) turns its addresses
//! into functions, files and lines. Both consult the file's unwind entries, which `frame_tables/` parses. Whatever
//! depends on the processor is asked of `arch`, for the processor that the ELF header names. A file may also have
//! a [`RuntimeTable`], as Go's do, which both ask first.
//!
//! Files come from the target, so any of them may be damaged, hostile or overwritten. They are read with `pread`, a
//! section at a time, and damage costs names or frames but never the run.

mod compat_vdso;
mod elf;
mod frame_tables;
mod names;
mod unwind;

pub use compat_vdso::{compat_vdso_in, compat_vdso_of_kernel};
pub use elf::{
    Binary, BinaryError, Callers, DebugSearch, Functions, RuntimeSymbol, RuntimeTable, UsdtProbe, open_binary,
};
pub use names::{Location, Symbolizer, Variables, demangle};
pub use unwind::{
    Caller, Code, CodeMap, FrameAddress, FramePointer, Memory, SimpleRule, Stop, UnwindTable, VmFrame, Walk, Word,
    unwind,
};

#[cfg(test)]
mod tests;
