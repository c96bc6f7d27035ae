//! Which function held an address, and when.

use crate::binary::demangle;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

const LOAD_LIMIT: usize = 2_000_000;
const NAME_BYTES_LIMIT: usize = 256 << 20;
/// Bounds the work for one address, whatever a file piles onto it.
const OVERLAP_LIMIT: usize = 10_000;
pub const LONGEST_NAME: usize = 4096;

/// A load happened at some time between these two.
#[derive(Clone, Copy)]
pub struct When {
    pub earliest: u64,
    pub latest: u64,
}

impl When {
    pub const UNKNOWN: Self = Self { earliest: 0, latest: u64::MAX };
}

struct Load {
    size: u64,
    name: Arc<str>,
    when: When,
}

/// Every function that a compiler has put in memory, including those that were replaced since.
#[derive(Default)]
pub struct Loads {
    /// By size class, start address and place in the file. The size class is the size's logarithm, which says how far
    /// before an address a function that covers it can start.
    loads: BTreeMap<(u32, u64, usize), Load>,
    /// Bit N is set if there is a load of size class N.
    size_classes: u64,
    name_bytes: usize,
}

impl Loads {
    pub fn is_full(&self) -> bool {
        self.loads.len() >= LOAD_LIMIT || self.name_bytes >= NAME_BYTES_LIMIT
    }

    pub fn len(&self) -> usize {
        self.loads.len()
    }

    pub fn add(&mut self, start: u64, size: u64, name: &[u8], when: When) {
        let name = String::from_utf8_lossy(name.trim_ascii());
        if let Some(class) = size.checked_ilog2().filter(|_| !name.is_empty()) {
            let name: Arc<str> = demangle(&name).into();
            self.size_classes |= 1 << class;
            self.name_bytes += name.len();
            self.loads.insert((class, start, self.loads.len()), Load { size, name, when });
        }
    }

    /// The start and name of each function that may have held `address` at some time in `during`, oldest first. With
    /// `or_later`, the earliest loads count even if they are dated after `during`, since a perf map can be written long
    /// after the fact.
    pub fn holders(&self, address: u64, during: &Range<u64>, or_later: bool) -> Vec<(u64, Arc<str>)> {
        let classes = (0..u64::BITS).filter(|class| self.size_classes >> class & 1 == 1);
        let near = classes.flat_map(|class| {
            let first = address.saturating_sub(u64::MAX >> (u64::BITS - 1 - class));
            self.loads.range((class, first, 0)..=(class, address, usize::MAX)).rev().take(OVERLAP_LIMIT)
        });
        let mut covering: Vec<_> = near.filter(|((_, start, _), load)| address - start < load.size).collect();
        covering.sort_by_key(|&(&(_, _, place), load)| (load.when.earliest, place));
        let first_dated = covering.first().filter(|_| or_later).map_or(0, |(_, load)| load.when.earliest);
        covering.retain(|(_, load)| load.when.earliest < during.end || load.when.earliest <= first_dated);
        // The last load that surely came before `during` has replaced all earlier ones.
        let replaced = covering.iter().rposition(|(_, load)| load.when.latest <= during.start).unwrap_or(0);
        covering[replaced..].iter().map(|&(&(_, start, _), load)| (start, load.name.clone())).collect()
    }
}
