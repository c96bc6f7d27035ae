//! Remembers the methods of one JVM.

use super::layout::Layout;
use super::method::Method;
use crate::runtimes::vm::{Found, Recall, Target};

struct Entry {
    method: Method,
    /// Classes may have been unloaded between earlier events and its reading, so those may have been in another method.
    valid_from: u64,
    /// The count of collections at its last use.
    collections: Option<u64>,
}

#[derive(Default)]
pub struct Methods {
    recall: Recall<Entry>,
    /// The address of the Java heap's description, and the last count of collections that could be read there.
    heap: u64,
    collections: Option<u64>,
    /// The count of full collections in the last round, and in this one.
    full_collections: [Option<u64>; 2],
}

impl Methods {
    /// Returns how many collections have begun.
    pub fn begin_round(&mut self, layout: &Layout, bias: u64, target: &Target) -> Option<u64> {
        if self.heap == 0 {
            self.heap = layout.statics.collected_heap.read(bias, target)?;
        }
        self.collections = Some(layout.total_collections.read(self.heap, target)?);
        let ([_, last], now) = (self.full_collections, layout.full_collections().read(self.heap, target));
        self.full_collections = [last.or(now), now];
        self.collections
    }

    /// The method that was at that address at the event, and whether that is doubtful.
    pub fn get(&mut self, address: u64, layout: &Layout, target: &mut Target) -> Option<(&Method, bool)> {
        let read = |target: &mut Target| {
            let Found { value: method, range, witness, identity, bytes } = Method::read(address, layout, target)?;
            let [before, _] = self.full_collections;
            let may_be_successor = before.is_some() && before != layout.full_collections().read(self.heap, target);
            let valid_from = if may_be_successor { target.memory.now() } else { 0 };
            Some(Found { value: Entry { method, valid_from, collections: None }, range, witness, identity, bytes })
        };
        let found = self.recall.get(address, target, read).filter(|it| it.value.valid_from <= target.moment.event)?;
        let Entry { method, collections, .. } = found.value;
        // The threads of a JVM that exits wake from long waits, when it can no longer be read.
        let is_doubtful = found.is_doubtful && (collections.is_none() || *collections != self.collections);
        if !found.is_doubtful {
            *collections = self.collections;
        }
        Some((method, is_doubtful))
    }
}
