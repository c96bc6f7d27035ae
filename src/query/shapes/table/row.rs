//! One row of a table.

use super::super::layout::Cell;
use crate::query::Amount;

/// The cost of one value of a key. Which optional fields are set depends on the key. Texts are not escaped.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableRow {
    pub name: String,
    /// The cost of the stacks in which this was innermost. These sum to the table's total.
    pub own: Amount,
    /// The cost of the stacks that hold this anywhere, each counted once however often it holds it.
    pub total: Amount,
    pub module: Option<String>,
    pub function: Option<String>,
    /// A file and a line.
    pub source: Option<(String, u32)>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub syscall: Option<SyscallFigures>,
    /// One for each of the table's further columns.
    pub cells: Vec<Cell>,
}

/// All three figures of a system call, which its row shows whichever of them is the table's measure.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SyscallFigures {
    pub calls: u64,
    pub errors: u64,
    pub time: u64,
}
