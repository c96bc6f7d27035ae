//! `report --tree` and `report --callers` as text.

use super::grid::{Align, Grid};
use super::table::{heading, hidden_name, rough_legend};
use super::text::{Ink, Style, quantity, share};
use crate::query::{CallTree, Limits, Place, TreeRow};

/// Branches deeper than this are not drawn, so that names stay on the screen.
const MAX_BRANCHES: usize = 20;

/// What the children of a row are.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Callees,
    Callers,
}

pub fn render(tree: &CallTree, direction: Direction, limits: Limits, style: Style) -> String {
    let heading = heading(&tree.measure, tree.total, style);
    if tree.total.weight == 0 && tree.columns.is_empty() {
        return heading;
    }
    let (own, title) = match direction {
        Direction::Callees => ("self", "callees, each below its caller"),
        Direction::Callers => ("", "callers, each below its callee"),
    };
    let further = tree.columns.iter().map(|(measure, _)| measure.name());
    let figures = ["total", tree.measure.name(), own].into_iter().chain(further);
    let mut grid = Grid::with_headings(figures.map(|heading| (heading, Align::Right)).chain([(title, Align::Left)]));
    let mut branches = Branches::default();
    let (mut is_rough, mut is_empty) = (false, true);
    for row in straighten(tree.rows_by_weight(limits)) {
        let shows_own = direction == Direction::Callees && row.own.weight > 0 && row.hidden == 0;
        is_rough |= row.total.is_rough() || (shows_own && row.own.is_rough());
        is_empty = false;
        let ink = match row.place {
            _ if row.hidden > 0 => Ink::Dim,
            Place::Process => Ink::Bold,
            Place::Kernel => Ink::Kernel,
            Place::User | Place::Script(_) | Place::Marker => Ink::Plain,
        };
        let cells = [
            share(row.total, tree.total),
            quantity(row.total.weight, tree.measure.unit()),
            if shows_own { share(row.own, tree.total) } else { String::new() },
        ];
        let further = tree.columns.iter().map(|(measure, cells)| {
            row.node.map_or_else(String::new, |node| quantity(cells[node].total, measure.unit()))
        });
        grid.push(ink, cells.into_iter().chain(further).chain([branches.prefix(&row) + &name(&row)]));
    }
    if is_empty {
        return heading + "none of it is in that function\n";
    }
    heading + &grid.render(style) + &rough_legend(is_rough, style)
}

pub(super) fn name(row: &TreeRow) -> String {
    match row.place {
        _ if row.hidden > 0 => hidden_name(row.hidden),
        place => format!("{}{}", row.name, place.suffix()),
    }
}

/// Reorders rows so that the tree is indented less. Where only one child shows, the row that sums its hidden siblings
/// goes before it, as a twig, and the child is drawn as an only child. Otherwise every stray sample would indent the
/// rest of the tree.
fn straighten<'t>(rows: impl Iterator<Item = TreeRow<'t>>) -> impl Iterator<Item = TreeRow<'t>> {
    let mut pairs: Vec<(Option<TreeRow>, TreeRow)> = Vec::new();
    // For each depth, where its latest row is.
    let mut latest: Vec<usize> = Vec::new();
    for row in rows {
        let sibling = latest.get(row.depth).filter(|_| row.depth > 0 && row.hidden > 0);
        if let Some((twig, child)) = sibling.map(|&index| &mut pairs[index]).filter(|(_, child)| child.is_first) {
            *twig = Some(TreeRow { is_last: false, ..row });
            child.is_last = true;
        } else {
            latest.truncate(row.depth);
            latest.push(pairs.len());
            pairs.push((None, row));
        }
    }
    pairs.into_iter().flat_map(|(twig, row)| twig.into_iter().chain([row]))
}

/// Draws the lines before each name. An only child stands straight below its parent, so that a long chain of calls
/// takes no width.
#[derive(Default)]
struct Branches {
    /// What each open ancestor adds to the lines below it.
    indents: Vec<&'static str>,
}

impl Branches {
    fn prefix(&mut self, row: &TreeRow) -> String {
        self.indents.truncate(row.depth);
        let (branch, indent) = match (row.is_first, row.is_last) {
            _ if row.depth == 0 => ("", "  "),
            (true, true) => ("", ""),
            (_, true) => ("└─ ", "   "),
            (_, false) => ("├─ ", "│  "),
        };
        let drawn: Vec<&str> = self.indents.iter().copied().filter(|indent| !indent.is_empty()).collect();
        self.indents.push(indent);
        match drawn.len().saturating_sub(MAX_BRANCHES) {
            0 => drawn.concat() + branch,
            skipped => format!("+{skipped:<2} {}{branch}", drawn[skipped..].concat()),
        }
    }
}
