//! What a language's runtime says of its own code, in a table that only `runtimes/` can read.

use std::ops::Range;

use crate::arch::rule::Rule;
use crate::arch::{Executable, Processor};

/// Where it has an answer, that goes before the file's unwind entries, symbols and DWARF. All addresses are ELF virtual
/// addresses.
pub trait RuntimeTable: Send + Sync {
    /// With `is_call`, `address` is the last byte of a call; otherwise it starts an instruction.
    fn rule(&self, file: &dyn Executable, processor: &Processor, address: u64, is_call: bool) -> Option<Rule>;

    /// From the start of its first function to the end of its last.
    fn code_range(&self) -> Range<u64>;

    /// The code of the function around `address`.
    fn function_range(&self, address: u64) -> Option<Range<u64>>;

    /// The outermost function at `address`, then those inlined in it. Empty if it has no name.
    fn symbols(&self, file: &dyn Executable, address: u64) -> Vec<RuntimeSymbol>;
}

/// A function, and the place in its source that an address belongs to.
pub struct RuntimeSymbol {
    pub function: String,
    pub file: Option<String>,
    /// 0 when unknown.
    pub line: u32,
}

/// The error is a sentence that says what the file's stacks lack without its table.
pub type RuntimeReading = Result<Box<dyn RuntimeTable>, &'static str>;
