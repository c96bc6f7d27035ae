//! Remembers for a while what could not be read, so that nothing older takes its name and the work is not repeated.

use super::builtins::PAGE;
use crate::runtimes::vm::Target;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// In nanoseconds.
const PAUSE: u64 = 50_000_000;
const MOST_PAGES: usize = 4096;

/// What lives in the heap, but could not be named in this round. Whatever is remembered at its address is older.
#[derive(Default)]
pub struct Strangers {
    round: u64,
    ranges: Vec<Range<u64>>,
}

impl Strangers {
    pub fn note(&mut self, target: &Target, range: Range<u64>) {
        if std::mem::replace(&mut self.round, target.moment.round) != target.moment.round {
            self.ranges.clear();
        }
        if !self.contain(target, range.start) {
            self.ranges.push(range);
        }
    }

    pub fn contain(&self, target: &Target, address: u64) -> bool {
        self.round == target.moment.round && self.ranges.iter().any(|range| range.contains(&address))
    }
}

/// Pages of code that is not V8's, such as an addon may generate. A search for its header is long.
#[derive(Default)]
pub struct ForeignPages {
    searched_in: FxHashMap<u64, u64>,
}

impl ForeignPages {
    /// Calls `search`, unless it has just failed in the page of that address.
    pub fn unless_in_vain<T>(
        &mut self,
        target: &Target,
        address: u64,
        search: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let (page, round) = (address / PAGE, target.moment.round);
        if self.searched_in.get(&page).is_some_and(|&last| round < last + PAUSE) {
            return None;
        }
        let found = search();
        if found.is_none() {
            if self.searched_in.len() == MOST_PAGES {
                self.searched_in.clear();
            }
            self.searched_in.insert(page, round);
        }
        found
    }
}
