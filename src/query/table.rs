//! Tables: a row for each function, process or other key.

use super::{Amount, Cell, Measure, percent};
use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    Function,
    Line,
    Module,
    Layer,
    Process,
    Thread,
    Cpu,
    Syscall,
    Reason,
}

impl GroupBy {
    pub const ALL: [Self; 9] = [
        Self::Function,
        Self::Line,
        Self::Module,
        Self::Layer,
        Self::Process,
        Self::Thread,
        Self::Cpu,
        Self::Syscall,
        Self::Reason,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Line => "line",
            Self::Module => "module",
            Self::Layer => "layer",
            Self::Process => "process",
            Self::Thread => "thread",
            Self::Cpu => "cpu",
            Self::Syscall => "syscall",
            Self::Reason => "reason",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Own,
    Total,
    /// By own amount, but the last rows, which have almost none, by total. A few stray samples then do not bury the
    /// callers of a function that has nearly all.
    OwnThenCallers,
}

/// What to hide. Whatever is hidden is summed in a row that shows.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub rows: usize,
    /// For a row's total: of the whole, or of the function at the root of a tree of callers.
    pub min_percent: f64,
}

impl Limits {
    pub const NONE: Self = Self { rows: usize::MAX, min_percent: 0.0 };
}

/// Texts are not escaped. Which of the optional fields are set depends on the grouping.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableRow {
    pub name: String,
    /// Where it was innermost. These sum to the table's total.
    pub own: Amount,
    /// Where it was anywhere on the stack, counted once however often it was there.
    pub total: Amount,
    pub module: Option<String>,
    pub function: Option<String>,
    pub source: Option<(String, u32)>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub syscall: Option<SyscallFigures>,
    /// One for each of the table's further columns.
    pub cells: Vec<Cell>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SyscallFigures {
    pub calls: u64,
    pub errors: u64,
    pub time: u64,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub by: GroupBy,
    pub measure: Measure,
    pub total: Amount,
    /// False where the file cannot say what callees add. A row's total is then its own amount.
    pub has_totals: bool,
    pub columns: Vec<Measure>,
    pub rows: Vec<TableRow>,
    pub hidden_rows: usize,
    /// The sum of the hidden rows' own amounts.
    pub hidden: Amount,
}

impl Table {
    /// How many of the last rows have under 1% each, and under 3% together.
    fn negligible_rows(&self) -> usize {
        let mut sum = 0_u64;
        let is_negligible = |row: &&TableRow| {
            sum = sum.saturating_add(row.own.weight);
            percent(row.own.weight, self.total.weight) < 1.0 && percent(sum, self.total.weight) < 3.0
        };
        self.rows.iter().rev().take_while(is_negligible).count()
    }

    pub fn arrange(&mut self, order: Order, limits: Limits) {
        let rank = |row: &TableRow| match order {
            Order::Own | Order::OwnThenCallers => Reverse((row.own.weight, row.total.weight)),
            Order::Total => Reverse((row.total.weight, row.own.weight)),
        };
        self.rows.sort_by(|a, b| (rank(a), &a.name, a.pid, a.tid).cmp(&(rank(b), &b.name, b.pid, b.tid)));
        if order == Order::OwnThenCallers {
            let start = self.rows.len() - self.negligible_rows();
            self.rows[start..].sort_by_key(|row| Reverse(row.total.weight));
        }
        let mut shown = 0;
        self.rows.retain(|row| {
            let shows = shown < limits.rows && percent(row.total.weight, self.total.weight) >= limits.min_percent;
            if shows {
                shown += 1;
            } else {
                self.hidden_rows += 1;
                self.hidden += row.own;
            }
            shows
        });
    }
}
