//! What the user has chosen to look at, and the page that a recording gives for it.

use super::page::Body;
use crate::profile::Profile;
use crate::query::{CallTree, Filter, GroupBy, Limits, Measure, Order, Quality, Query, QueryError, Table, TableRow};
use crate::views::caveats::caveats;

/// The choices that keys can change.
#[derive(Clone)]
pub struct View {
    pub measure: Measure,
    pub by: GroupBy,
    pub order: Order,
    pub no_kernel: bool,
    pub no_idle: bool,
    /// The row of the one process or thread to keep.
    pub task: Option<TableRow>,
    pub callers_of: Option<String>,
}

impl View {
    /// Some groupings suit only some metrics, so choosing either may change the other.
    pub fn set_measure(&mut self, measure: Measure) {
        self.measure = measure;
        if !self.is_answerable() {
            self.by = GroupBy::Function;
        }
    }

    pub fn set_grouping(&mut self, by: GroupBy) {
        (self.by, self.callers_of) = (by, None);
        if !self.is_answerable() {
            self.measure = if by == GroupBy::Syscall { Measure::Syscalls } else { Measure::Wait };
        }
    }

    /// Whether the measure can be grouped in the chosen way.
    pub fn is_answerable(&self) -> bool {
        let is_of_waits = matches!(self.measure, Measure::Wait | Measure::Runqueue | Measure::Switches);
        match self.by {
            GroupBy::Syscall => self.measure.is_of_syscalls(),
            GroupBy::Lock => is_of_waits,
            GroupBy::File => is_of_waits || self.measure.is_of_syscalls(),
            GroupBy::Reason => {
                matches!(self.measure, Measure::Wait | Measure::Runqueue | Measure::Wall | Measure::Switches)
            }
            _ => true,
        }
    }

    /// The view that Enter leads to from a row.
    pub fn inside(&self, row: &TableRow) -> Option<Self> {
        match self.by {
            GroupBy::Function => Some(Self { callers_of: Some(row.name.clone()), ..self.clone() }),
            _ => row.pid.map(|_| Self { by: GroupBy::Function, task: Some(row.clone()), ..self.clone() }),
        }
    }

    /// Queries a profile, and returns the body of the page and the notes on what it lacks.
    pub fn look(&self, profile: &Profile, limits: Limits) -> Result<(Body, Vec<String>), QueryError> {
        let message = |text: &str| Ok((Body::Message(text.into()), Vec::new()));
        if !Measure::available(&profile.catalog).contains(&self.measure) {
            return message(match self.measure.is_of_syscalls() {
                true => "System calls are not being recorded; start `wallprof top --syscalls`.",
                false => "This source does not measure that; see `wallprof doctor`.",
            });
        }
        let filter = Filter {
            pids: self.task.iter().filter_map(|row| row.pid).collect(),
            tids: self.task.iter().filter_map(|row| row.tid).collect(),
            no_kernel: self.no_kernel,
            no_idle: self.no_idle,
            ..Filter::default()
        };
        let query = match Query::new(profile, filter) {
            Err(QueryError::Unanswerable(why)) if self.no_idle && self.task.is_none() => return message(&why),
            Err(QueryError::Unanswerable(_)) => return message("That task did nothing in this time."),
            query => query?,
        };
        let body = match &self.callers_of {
            Some(name) if query.functions.iter().all(|(_, function)| *function.name != **name) => {
                Body::Message(format!("{name} was not seen in this time."))
            }
            Some(name) => Body::Callers(CallTree::of_callers(&query, &query.weights(&self.measure)?, name)?),
            None => {
                let mut table = Table::new(&query, &self.measure, self.by)?;
                table.arrange(self.order, limits);
                Body::Table(table)
            }
        };
        Ok((body, caveats(&query, &Quality::new(&query, std::slice::from_ref(&self.measure))?)))
    }
}
