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
    pub lock: Option<Box<LockFigures>>,
    /// `None` also if system calls were not recorded.
    pub file: Option<Box<FileFigures>>,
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

impl TableRow {
    /// What is the same for this row in the table of another measure.
    pub(super) fn key(&self) -> impl std::hash::Hash + Eq + use<> {
        (self.name.clone(), self.module.clone(), self.function.clone(), self.pid, self.tid)
    }

    /// Whether it is listed after the other rows, however large it is.
    pub fn is_set_apart(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.is_idle)
    }
}

/// Who waited for a lock, and who held it. Weights are in the table's measure, and lists begin with the largest.
#[derive(Clone, Debug, PartialEq)]
pub struct LockFigures {
    pub kind: &'static str,
    pub waits: u64,
    /// It is a semaphore or a futex on which threads wait for work.
    pub is_idle: bool,
    /// The function whose releases ended the most waiting, or the program if it let go by exiting.
    pub holder: Option<String>,
    pub waiters: Vec<LockSite>,
    pub holders: Vec<LockSite>,
    /// The waits that no recorded thread ended.
    pub unheld: Vec<(Release, u64)>,
}

/// Where a program waited for a lock, or let go of it.
#[derive(Clone, Debug, PartialEq)]
pub struct LockSite {
    pub program: String,
    /// Innermost first.
    pub functions: Vec<String>,
    pub weight: u64,
}

/// How a wait for a lock ended, if no recorded thread let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    Outside,
    Timeout,
    Unseen,
}

/// The system calls on one file or socket.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileFigures {
    pub calls: u64,
    pub errors: u64,
    pub time: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    /// Some of the calls moved bytes that were not recorded.
    pub lacks_bytes: bool,
}
