//! Remembers the methods of one JVM.

use super::layout::Layout;
use super::method::Method;
use crate::runtimes::vm::{Found, Recall, Target};

#[derive(Default)]
pub struct Methods {
    /// Each with the count of collections at its last use.
    recall: Recall<(Method, Option<u64>)>,
    /// The last count that could be read.
    pub collections: Option<u64>,
}

impl Methods {
    /// The method that was at that address at the event, and whether that is doubtful.
    pub fn get(&mut self, address: u64, layout: &Layout, target: &mut Target) -> Option<(&Method, bool)> {
        let read = |target: &mut Target| {
            let Found { value, range, witness, identity, bytes } = Method::read(address, layout, target)?;
            Some(Found { value: (value, None), range, witness, identity, bytes })
        };
        let found = self.recall.get(address, target, read)?;
        let (method, collections) = found.value;
        // The threads of a JVM that exits wake from long waits, when it can no longer be read.
        let is_doubtful = found.is_doubtful && (collections.is_none() || *collections != self.collections);
        if !found.is_doubtful {
            *collections = self.collections;
        }
        Some((method, is_doubtful))
    }
}
