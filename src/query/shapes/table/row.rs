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
    pub span: Option<SpanFigures>,
    pub syscall: Option<SyscallFigures>,
    /// One for each of the table's further columns.
    pub cells: Vec<Cell>,
}

/// How many spans of one name ended, and how long they took from start to end. The times are unknown if none ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SpanFigures {
    pub calls: u64,
    pub p50: Option<u64>,
    pub p99: Option<u64>,
    pub max: Option<u64>,
}

/// All three figures of a system call, which its row shows whichever of them is the table's measure.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SyscallFigures {
    pub calls: u64,
    pub errors: u64,
    pub time: u64,
}
