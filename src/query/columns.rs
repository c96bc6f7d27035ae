//! Further measures beside the one that a table or tree is ordered by.

use super::tree::Node;
use super::{CallTree, Table, TableRow};
use rustc_hash::FxHashMap;

/// One further measure's figures for one row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell {
    pub own: u64,
    pub total: u64,
}

impl Table {
    /// Rows that only `other` has are added, with nothing of this table's own measure.
    pub fn add_column(&mut self, other: Table) {
        let key = |row: &TableRow| (row.name.clone(), row.module.clone(), row.function.clone(), row.pid, row.tid);
        let mut indexes: FxHashMap<_, usize> = self.rows.iter().map(key).zip(0..).collect();
        let column = self.columns.len();
        self.columns.push(other.measure);
        self.rows.iter_mut().for_each(|row| row.cells.push(Cell::default()));
        for row in other.rows {
            let (own, total) = (row.own.weight, row.total.weight);
            let index = *indexes.entry(key(&row)).or_insert_with(|| {
                let cells = vec![Cell::default(); column + 1];
                self.rows.push(TableRow { own: Default::default(), total: Default::default(), cells, ..row });
                self.rows.len() - 1
            });
            let cell = &mut self.rows[index].cells[column];
            *cell = Cell { own: cell.own.saturating_add(own), total: cell.total.saturating_add(total) };
        }
    }
}

impl CallTree {
    /// Nodes that only `other` has are added, with nothing of this tree's own measure.
    pub fn add_column(&mut self, other: CallTree) {
        let mut names: FxHashMap<_, u32> = self.names.iter().cloned().zip(0..).collect();
        let mut children: FxHashMap<_, u32> =
            self.nodes.iter().map(|node| (node.parent, node.name)).zip(0..).skip(1).collect();
        let mut ids = vec![0];
        for node in &other.nodes[1..] {
            let name = *names.entry(other.names[node.name as usize].clone()).or_insert_with_key(|name| {
                self.names.push(name.clone());
                self.names.len() as u32 - 1
            });
            let parent = ids[node.parent as usize];
            ids.push(*children.entry((parent, name)).or_insert_with(|| {
                self.nodes.push(Node { name, parent, ..Node::default() });
                self.nodes.len() as u32 - 1
            }));
        }
        let mut cells = vec![Cell::default(); self.nodes.len()];
        for (id, node) in ids.into_iter().zip(&other.nodes) {
            cells[id as usize] = Cell { own: node.own.weight, total: node.total.weight };
        }
        self.columns.push((other.measure, cells));
        self.columns.iter_mut().for_each(|(_, cells)| cells.resize(self.nodes.len(), Cell::default()));
    }
}
