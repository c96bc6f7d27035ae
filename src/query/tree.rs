//! Call trees. Nothing here recurses, since a stack can be thousands of frames deep.

use super::{Amount, Cell, Limits, Measure, percent};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// What a node of a tree stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    Process,
    User,
    Kernel,
    /// A bracketed frame such as `[truncated]` or `[syscall read]`.
    Marker,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Node {
    pub name: u32,
    pub parent: u32,
    pub own: Amount,
    pub total: Amount,
}

/// Functions with the same name and the same callers share a node. Node 0 is the root, and parents come first.
pub struct CallTree {
    pub measure: Measure,
    /// Of all weights, which for a tree of callers is more than the tree holds.
    pub total: Amount,
    /// Further measures, each with a cell for every node.
    pub columns: Vec<(Measure, Vec<Cell>)>,
    pub(super) names: Vec<(Arc<str>, Place)>,
    pub(super) nodes: Vec<Node>,
}

/// One node, in a list in which each is followed by its children.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TreeRow<'t> {
    /// Not escaped. Empty for a row of hidden nodes.
    pub name: &'t str,
    pub place: Place,
    pub depth: usize,
    pub own: Amount,
    pub total: Amount,
    pub is_first: bool,
    pub is_last: bool,
    /// How many hidden siblings this row sums, or zero for a real node.
    pub hidden: usize,
    /// Its index in the further columns. A row of hidden nodes has none.
    pub node: Option<usize>,
}

impl CallTree {
    /// The largest child first.
    pub fn rows_by_weight(&self, limits: Limits) -> impl Iterator<Item = TreeRow<'_>> {
        self.rows(limits, |node| (Reverse(node.total.weight), &self.names[node.name as usize]))
    }

    /// Children in alphabetical order, which stays the same from run to run.
    pub fn rows_by_name(&self, limits: Limits) -> impl Iterator<Item = TreeRow<'_>> {
        self.rows(limits, |node| &self.names[node.name as usize])
    }

    fn rows<Rank: Ord>(&self, limits: Limits, rank: impl Fn(&Node) -> Rank) -> impl Iterator<Item = TreeRow<'_>> {
        let node = |id: u32| &self.nodes[id as usize];
        // A node shows if it is large in any column.
        let share = |id: u32| {
            let shares = self.columns.iter().map(|(_, cells)| percent(cells[id as usize].total, cells[0].total));
            shares.fold(percent(node(id).total.weight, node(0).total.weight), f64::max)
        };
        let is_large = |&id: &u32| share(id) >= limits.min_percent;
        let mut shown: Vec<u32> = (1..self.nodes.len() as u32).filter(is_large).collect();
        if shown.len() > limits.rows {
            // A parent is as large as its child and has a lower id, so it is never the one to go.
            shown.select_nth_unstable_by(limits.rows, |&a, &b| share(b).total_cmp(&share(a)).then(a.cmp(&b)));
            shown.truncate(limits.rows);
        }
        let hidden = self.hidden_children(&shown);
        shown.sort_unstable_by(|&a, &b| {
            node(a).parent.cmp(&node(b).parent).then_with(|| rank(node(a)).cmp(&rank(node(b))))
        });
        let mut first_child = vec![u32::MAX; self.nodes.len()];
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
                    let Node { name, own, total, .. } = *node(id);
                    let (name, place) = &self.names[name as usize];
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
                *sum += node.total;
            }
        }
        hidden
    }
}
