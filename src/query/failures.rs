//! The way in which system calls failed most often.

use super::{Query, Result};
use crate::profile::Syscall;
use crate::syscalls::{What, data, plan};
use rustc_hash::FxHashMap;

pub struct Failure {
    pub number: u32,
    pub errno: u32,
    pub calls: u64,
    /// A path that it failed on. Not escaped.
    pub example: Option<String>,
}

impl Query<'_> {
    /// Totals that a full buffer left have no errno, and are left out.
    pub fn commonest_failure(&self) -> Result<Option<Failure>> {
        let mut failures: FxHashMap<(u32, u32), Failure> = FxHashMap::default();
        self.scan(|call: &Syscall| {
            if let Some(result) = call.result.filter(|_| call.errors > 0)
                && self.window.contains(call.start.saturating_add(call.duration))
                && self.select(call.thread, call.stack, Some(call.number)).is_some()
            {
                let (number, errno) = (call.number, result.unsigned_abs() as u32);
                let failure =
                    failures.entry((number, errno)).or_insert(Failure { number, errno, calls: 0, example: None });
                failure.calls += 1;
                // The first failure is the loader's, which says little of the others.
                if failure.calls.is_power_of_two() {
                    failure.example = path(call).or(failure.example.take());
                }
            }
        })?;
        Ok(failures.into_values().max_by_key(|failure| (failure.calls, failure.number, failure.errno)))
    }
}

fn path(call: &Syscall) -> Option<String> {
    let read = plan(call.number, 0).reads.into_iter().find(|read| read.what == What::Text)?;
    let item = data::items(&call.data).find(|item| item.argument == read.argument && !item.bytes.is_empty())?;
    Some(String::from_utf8_lossy(item.bytes).into_owned())
}
