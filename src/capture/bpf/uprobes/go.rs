//! The probes in Go's runtime, and the names of the wait reasons that they report by number.

use super::super::layout::{GO_ROLE_SHIFT, GO_TABLE_SHIFT};
use super::links::Point;
use crate::capture::uprobe_request::{GoProbe, GoSites};
use std::sync::{Arc, Mutex};

/// A cookie has room for this many tables. The number after the last stands for none.
const MOST_TABLES: usize = u16::MAX as usize;

/// The wait reasons of each version of Go that has been met. A probe's cookie has the number of its file's table.
#[derive(Clone, Default)]
pub struct ReasonTables(Arc<Mutex<Vec<Arc<[String]>>>>);

impl ReasonTables {
    fn number_of(&self, reasons: &Arc<[String]>) -> usize {
        let Ok(mut tables) = self.0.lock() else { return MOST_TABLES };
        let number = tables.iter().position(|table| table == reasons).unwrap_or(tables.len());
        if number == tables.len() && number < MOST_TABLES {
            tables.push(reasons.clone());
        }
        number
    }

    pub fn get(&self, number: u64) -> Option<Arc<[String]>> {
        self.0.lock().ok()?.get(number as usize).cloned()
    }

    /// The probes for one file's runtime, in two parts. The first must be in place before the second, so that no wait
    /// is seen to begin whose end is missed.
    pub fn points(&self, sites: &GoSites, serial: u64) -> [Vec<Point>; 2] {
        let shared = serial | (self.number_of(&sites.wait_reasons) as u64) << GO_TABLE_SHIFT;
        [true, false].map(|ends_waits| {
            let part = sites.runtime.iter().filter(|site| (site.1 == GoProbe::Resumes) == ends_waits);
            part.map(|&(offset, role)| Point::new((offset, shared | (role as u64) << GO_ROLE_SHIFT))).collect()
        })
    }
}
