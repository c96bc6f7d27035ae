//! Call trees. Nothing here recurses, since a stack can be thousands of frames deep.

use super::layout::{Cell, Limits};
use crate::profile::Trie;
use crate::query::{Amount, Measure, percent};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::Arc;

/// What a node of a tree stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    Process,
    User,
    Script(crate::profile::Language),
    Kernel,
    /// A bracketed frame such as `[truncated]` or `[syscall read]`.
    Marker,
}

impl Place {
    /// What follows a function's name in trees and folded stacks.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Script(language) => language.suffix(),
            Self::Kernel => "_[k]",
            _ => "",
        }
    }
}

/// One path of calls. `name` and `parent` are indexes into the tree's names and nodes.
#[derive(Clone, Copy, Default)]
pub struct Node {
    pub name: u32,
    pub parent: u32,
}

/// Functions with the same name and the same callers share a node. Node 0 is the root, and parents come first.
pub struct CallTree {
    pub measure: Measure,
    /// The sum of all weights. A tree of callers holds only a part of it.
    pub total: Amount,
    /// Further measures, each with a cell for every node.
    pub columns: Vec<(Measure, Vec<Cell>)>,
    pub(in crate::query) names: Vec<(Arc<str>, Place)>,
    pub(in crate::query) nodes: Vec<Node>,
    /// For each node, the index of its own cost and of its total in `amounts`. Most nodes have no cost of their own and
    /// one child, whose total they share.
    pub(in crate::query) own: Vec<u32>,
    pub(in crate::query) totals: Vec<u32>,
    /// The first is zero.
    pub(in crate::query) amounts: Vec<Amount>,
}

/// One node, in a list in which each is followed by its children.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TreeRow<'t> {
    /// The name, not escaped. It is empty for a row of hidden nodes.
    pub name: &'t str,
    pub place: Place,
    pub depth: usize,
    pub own: Amount,
    pub total: Amount,
    /// Whether it is the first child of its parent.
    pub is_first: bool,
    pub is_last: bool,
    /// How many hidden siblings this row sums, or zero for a real node.
    pub hidden: usize,
    /// The node's index in the further columns. A row of hidden nodes has none.
    pub node: Option<usize>,
}

impl CallTree {
    pub(in crate::query) fn own_of(&self, node: u32) -> Amount {
        self.amounts[self.own[node as usize] as usize]
    }

    pub(in crate::query) fn total_of(&self, node: u32) -> Amount {
        self.amounts[self.totals[node as usize] as usize]
    }

    fn name_of(&self, node: u32) -> &(Arc<str>, Place) {
        &self.names[self.nodes[node as usize].name as usize]
    }

    /// Finds nodes by their parent and the index of their name.
    pub(in crate::query) fn index(&self) -> Trie {
        self.nodes[1..].iter().map(|node| (node.parent, node.name)).collect()
    }

    /// Adds the figures of `other` as a column. Nodes that only it has are added, with zero for this tree's measure.
    pub fn add_column(&mut self, other: CallTree) {
        let mut names: FxHashMap<_, u32> = self.names.iter().cloned().zip(0..).collect();
        let mut children = self.index();
        let mut ids = vec![0];
        for node in &other.nodes[1..] {
            let name = *names.entry(other.names[node.name as usize].clone()).or_insert_with_key(|name| {
                self.names.push(name.clone());
                self.names.len() as u32 - 1
            });
            let parent = ids[node.parent as usize];
            ids.push(children.child(parent, name, || self.nodes.push(Node { name, parent })));
        }
        drop(children);
        [&mut self.own, &mut self.totals].into_iter().for_each(|indexes| indexes.resize(self.nodes.len(), 0));
        let mut cells = vec![Cell::default(); self.nodes.len()];
        for (id, node) in ids.into_iter().zip(0..) {
            cells[id as usize] = Cell { own: other.own_of(node).weight, total: other.total_of(node).weight };
        }
        self.columns.push((other.measure, cells));
        self.columns.iter_mut().for_each(|(_, cells)| cells.resize(self.nodes.len(), Cell::default()));
    }

    /// The nodes depth first, with the largest child first.
    pub fn rows_by_weight(&self, limits: Limits) -> impl Iterator<Item = TreeRow<'_>> {
        self.rows(limits, |node| (Reverse(self.total_of(node).weight), self.name_of(node)))
    }

    /// The nodes depth first, with children in alphabetical order, which stays the same from run to run.
    pub fn rows_by_name(&self, limits: Limits) -> impl Iterator<Item = TreeRow<'_>> {
        self.rows(limits, |node| self.name_of(node))
    }

    fn rows<Rank: Ord>(&self, limits: Limits, rank: impl Fn(u32) -> Rank) -> impl Iterator<Item = TreeRow<'_>> {
        let node = |id: u32| &self.nodes[id as usize];
        // A node shows if it is large in any column.
        let share = |id: u32| {
            let shares = self.columns.iter().map(|(_, cells)| percent(cells[id as usize].total, cells[0].total));
            shares.fold(percent(self.total_of(id).weight, self.total_of(0).weight), f64::max)
        };
        let is_large = |&id: &u32| share(id) >= limits.min_percent;
        let mut shown: Vec<u32> = (1..self.nodes.len() as u32).filter(is_large).collect();
        if shown.len() > limits.rows {
            // A parent is at least as large as its child and has a lower id, so it is never hidden while the child
            // shows.
            shown.select_nth_unstable_by(limits.rows, |&a, &b| share(b).total_cmp(&share(a)).then(a.cmp(&b)));
            shown.truncate(limits.rows);
        }
        let hidden = self.hidden_children(&shown);
        shown.sort_unstable_by(|&a, &b| node(a).parent.cmp(&node(b).parent).then_with(|| rank(a).cmp(&rank(b))));
        // A childless node keeps 0, the position of a child of the root. Pages of zeroes take no memory.
        let mut first_child = vec![0; self.nodes.len()];
        for (position, &id) in shown.iter().enumerate().rev() {
            first_child[node(id).parent as usize] = position as u32;
        }

        // For each open node: its id, and the position of its next child.
        let mut open = vec![(0, first_child[0])];
        std::iter::from_fn(move || {
            loop {
                let (parent, position) = *open.last()?;
                let depth = open.len() - 1;
                let child_at = |position: u32| shown.get(position as usize).filter(|&&id| node(id).parent == parent);
                let is_first = position == first_child[parent as usize];
                if let Some(&id) = child_at(position) {
                    open[depth].1 += 1;
                    open.push((id, first_child[id as usize]));
                    let is_last = child_at(position + 1).is_none() && !hidden.contains_key(&parent);
                    let (own, total) = (self.own_of(id), self.total_of(id));
                    let (name, place) = self.name_of(id);
                    return Some(TreeRow {
                        name,
                        place: *place,
                        depth,
                        own,
                        total,
                        is_first,
                        is_last,
                        hidden: 0,
                        node: Some(id as usize),
                    });
                }
                open.pop();
                if let Some(&(hidden, total)) = hidden.get(&parent) {
                    let place = Place::Marker;
                    return Some(TreeRow {
                        name: "",
                        place,
                        depth,
                        own: total,
                        total,
                        is_first,
                        is_last: true,
                        hidden,
                        node: None,
                    });
                }
            }
        })
    }

    /// For each shown node with hidden children, their number and their sum.
    fn hidden_children(&self, shown: &[u32]) -> FxHashMap<u32, (usize, Amount)> {
        let mut is_shown = vec![false; self.nodes.len()];
        shown.iter().chain(&[0]).for_each(|&id| is_shown[id as usize] = true);
        let mut hidden: FxHashMap<u32, (usize, Amount)> = FxHashMap::default();
        for (id, node) in self.nodes.iter().enumerate() {
            if !is_shown[id] && is_shown[node.parent as usize] {
                let (count, sum) = hidden.entry(node.parent).or_default();
                *count += 1;
                *sum += self.total_of(id as u32);
            }
        }
        hidden
    }
}
