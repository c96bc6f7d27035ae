//! Tables: a row for each function, process or other key.
//!
//! [`Table::new`] asks the query for one measure's weights, and the function of a [`GroupBy`] key sums them into
//! [`TableRow`]s. Further measures can be added as columns. Last, [`Table::arrange`] sorts the rows and hides the small
//! ones, keeping their sum so that the table still adds up. An [`EventTable`] joins the tables of all sampled events.

mod events;
mod files;
mod grouping;
mod keys;
mod lock_kinds;
mod locks;
mod row;
mod spans;

pub use events::{EventColumns, EventRow, EventTable};
pub use files::{FileUses, awaited_file, has_queued_io};
pub use grouping::rows_by_name;
pub use keys::GroupBy;
pub use lock_kinds::{LockKind, LockName, LockStacks, lock_of};
pub use locks::BesideLocks;
pub use row::{FileFigures, LockFigures, LockSite, Release, TableRow};

use super::layout::{Cell, Limits};
use crate::profile::Shape;
use crate::query::measure::has_costs_of_edges;
use crate::query::{Amount, Measure, Query, QueryError, Result, percent};
use grouping::add_callees;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// What rows are sorted by, the largest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Own,
    Total,
    /// By own amount, but the last rows, which have almost none, by total. A few stray samples then do not bury the
    /// callers of a function that has nearly all.
    OwnThenCallers,
}

/// One measure, summed by one key.
#[derive(Clone, Debug)]
pub struct Table {
    pub by: GroupBy,
    pub measure: Measure,
    pub total: Amount,
    /// The part of `total` in the rows that are set apart.
    pub apart: Amount,
    /// False where the file cannot say what callees add. A row's total is then its own amount.
    pub has_totals: bool,
    /// Further measures. Each row has a cell for each.
    pub columns: Vec<Measure>,
    pub rows: Vec<TableRow>,
    pub hidden_rows: usize,
    /// The sum of the hidden rows' own amounts.
    pub hidden: Amount,
}

impl Table {
    /// A table with all rows, the largest own amount first.
    pub fn new(query: &Query, measure: &Measure, by: GroupBy) -> Result<Self> {
        if by == GroupBy::Syscall && !measure.is_of_syscalls() {
            return Err(QueryError::Unanswerable(format!(
                "`{}` is not kept by system call; use --metric syscalls, syscall-time or syscall-errors",
                measure.name()
            )));
        }
        let weights = query.weights_split(measure, by.split())?;
        let mut rows = by.rows(query, &weights)?;
        if *measure == Measure::Calls {
            // A counted call's stack is one edge, so a total would mix the calls that a function gets with those that
            // it makes.
            rows.iter_mut().for_each(|row| row.total = row.own);
        }
        let has_edges = has_costs_of_edges(query, measure) && by == GroupBy::Function;
        if has_edges {
            add_callees(query, &mut rows, measure)?;
        }
        let has_totals = has_edges || !by.has_callees() || query.shape() == Shape::Stacks || *measure == Measure::Calls;
        rows.retain(|row| row.total.weight > 0);
        // Most waits are for no lock, and many system calls are on no file.
        let is_partial = matches!(by, GroupBy::Lock | GroupBy::File);
        let total = if is_partial { rows.iter().map(|row| row.own).sum() } else { weights.total };
        let measure = weights.measure;
        let mut table = Table {
            by,
            measure,
            total,
            apart: rows.iter().filter(|row| row.is_set_apart()).map(|row| row.own).sum(),
            has_totals,
            columns: Vec::new(),
            rows,
            hidden_rows: 0,
            hidden: Amount::default(),
        };
        table.arrange(Order::Own, Limits::NONE);
        Ok(table)
    }

    /// Adds the figures of `other` as a column. Rows that only it has are added, with zero for this table's measure.
    pub fn add_column(&mut self, other: Table) {
        let key = TableRow::key;
        let mut indexes: FxHashMap<_, usize> = self.rows.iter().map(key).zip(0..).collect();
        let column = self.columns.len();
        self.columns.push(other.measure);
        self.rows.iter_mut().for_each(|row| row.cells.push(Cell::default()));
        for row in other.rows {
            let (own, total) = (row.own.weight, row.total.weight);
            let index = *indexes.entry(key(&row)).or_insert_with(|| {
                let cells = vec![Cell::default(); column + 1];
                self.rows.push(TableRow { own: Default::default(), total: Default::default(), cells, ..row });
                self.rows.len() - 1
            });
            let cell = &mut self.rows[index].cells[column];
            *cell = Cell { own: cell.own.saturating_add(own), total: cell.total.saturating_add(total) };
        }
    }

    /// How many of the last rows have under 1% each, and under 3% together.
    fn negligible_rows(&self) -> usize {
        let mut sum = 0_u64;
        let is_negligible = |row: &&TableRow| {
            sum = sum.saturating_add(row.own.weight);
            percent(row.own.weight, self.total.weight) < 1.0 && percent(sum, self.total.weight) < 3.0
        };
        self.rows.iter().rev().take_while(is_negligible).count()
    }

    /// Sorts the rows, and hides those beyond the limits.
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
        self.rows.sort_by_key(TableRow::is_set_apart);
        // As in the shares that are printed, the rows that are set apart are no part of the whole.
        let (mut shown, whole) = (0, self.total.weight.saturating_sub(self.apart.weight));
        self.rows.retain(|row| {
            let whole = if row.is_set_apart() { self.total.weight } else { whole };
            let shows = shown < limits.rows && percent(row.total.weight, whole) >= limits.min_percent;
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
