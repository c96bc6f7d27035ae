//! Numbers the nodes of a tree of calls, in little memory.

use rustc_hash::FxHashMap;

/// Finds a node by its parent and its label. Node 0 is the root, and the others count up in the order of first use.
///
/// A new path leaves the known ones once, and the rest of its nodes are made in a row. So most nodes directly follow
/// their parent, and need four bytes and no hashing. The hash table holds at most one entry for each path.
pub struct Trie {
    /// For each node, the label of the next one, if that is its child.
    next_labels: Vec<u32>,
    /// All other children, by parent and label.
    branches: FxHashMap<(u32, u32), u32>,
    /// `branches` the other way round. Few recordings need that, so it is kept only from its first use on.
    origins: Option<FxHashMap<u32, (u32, u32)>>,
}

/// The next node is no child. A child that has this label is kept as a branch.
const NO_LABEL: u32 = u32::MAX;

impl Default for Trie {
    fn default() -> Self {
        Self { next_labels: vec![NO_LABEL], branches: FxHashMap::default(), origins: None }
    }
}

impl Trie {
    #[inline]
    pub fn find(&self, parent: u32, label: u32) -> Option<u32> {
        if self.next_labels[parent as usize] == label && label != NO_LABEL {
            return Some(parent + 1);
        }
        // The newest node has no children yet.
        if parent as usize + 1 == self.next_labels.len() { None } else { self.branches.get(&(parent, label)).copied() }
    }

    /// Adds a child that [`Self::find`] did not find.
    pub fn add(&mut self, parent: u32, label: u32) -> u32 {
        let node = self.next_labels.len() as u32;
        if parent + 1 == node && label != NO_LABEL {
            self.next_labels[parent as usize] = label;
        } else {
            self.branches.insert((parent, label), node);
            self.origins.as_mut().map(|origins| origins.insert(node, (parent, label)));
        }
        self.next_labels.push(NO_LABEL);
        node
    }

    /// A node's parent and label. `None` for the root.
    pub fn origin(&mut self, node: u32) -> Option<(u32, u32)> {
        let before = node.checked_sub(1)?;
        match *self.next_labels.get(before as usize)? {
            NO_LABEL => {
                let reverse = || self.branches.iter().map(|(&origin, &node)| (node, origin)).collect();
                self.origins.get_or_insert_with(reverse).get(&node).copied()
            }
            label => Some((before, label)),
        }
    }

    /// Finds a child, or else adds it and calls `on_new`.
    #[inline]
    pub fn child(&mut self, parent: u32, label: u32, on_new: impl FnOnce()) -> u32 {
        self.find(parent, label).unwrap_or_else(|| {
            on_new();
            self.add(parent, label)
        })
    }
}

/// Numbers distinct pairs of a parent and a label from 1.
impl FromIterator<(u32, u32)> for Trie {
    fn from_iter<I: IntoIterator<Item = (u32, u32)>>(nodes: I) -> Self {
        let mut trie = Self::default();
        nodes.into_iter().for_each(|(parent, label)| _ = trie.add(parent, label));
        trie
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    #[test]
    fn nodes_get_the_numbers_that_a_plain_table_gives() {
        let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        proptest!(config, |(paths in vec(vec(select(&[0, 1, 2, NO_LABEL][..]), 0..8), 0..40))| {
            let (mut trie, mut table, mut added) = (Trie::default(), FxHashMap::default(), 0);
            for path in &paths {
                let mut node = 0;
                for &label in path {
                    let next = table.len() as u32 + 1;
                    let expected = *table.entry((node, label)).or_insert(next);
                    let parent = node;
                    node = trie.child(node, label, || added += 1);
                    prop_assert_eq!(trie.origin(node), Some((parent, label)));
                    prop_assert_eq!((node, added), (expected, table.len()));
                }
            }
        });
    }
}
