//! The way in which system calls failed most often.

use crate::profile::Syscall;
use crate::query::{Query, Result};
use crate::syscalls::{What, data, plan};
use rustc_hash::FxHashMap;

/// One system call failing with one errno, and how often it did.
pub struct Failure {
    pub number: u32,
    pub errno: u32,
    pub calls: u64,
    /// A path that it failed on. It is not escaped.
    pub example: Option<String>,
}

/// The system call and errno that occur together most often. Overflow totals have no errno, and are left out.
pub fn commonest_failure(query: &Query) -> Result<Option<Failure>> {
    let mut failures: FxHashMap<(u32, u32), Failure> = FxHashMap::default();
    query.tallies.scan(|row: &Syscall| {
        if let Some(result) = row.result.filter(|_| row.errors > 0)
            && query.window.contains(row.start.saturating_add(row.duration))
            && query.select(row.thread, row.stack, Some(row.number)).is_some()
        {
            let (number, errno) = (row.number, result.unsigned_abs() as u32);
            let failure = failures.entry((number, errno)).or_insert(Failure { number, errno, calls: 0, example: None });
            failure.calls += 1;
            // The first failure is usually the dynamic loader's and is not typical, so later examples replace it.
            if failure.calls.is_power_of_two() {
                failure.example = path(row).or(failure.example.take());
            }
        }
    })?;
    Ok(failures.into_values().max_by_key(|failure| (failure.calls, failure.number, failure.errno)))
}

/// The first argument that is text, which is a path in most system calls.
fn path(row: &Syscall) -> Option<String> {
    let read = plan(row.number, 0).reads.into_iter().find(|read| read.what == What::Text)?;
    let item = data::items(&row.data).find(|item| item.argument == read.argument && !item.bytes.is_empty())?;
    Some(String::from_utf8_lossy(item.bytes).into_owned())
}
