//! What tables and trees share: limits on what is shown, and columns of further measures.

/// How much of a table or tree to show. Whatever is hidden is summed in one row.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most rows to show.
    pub rows: usize,
    /// The least total of a row that shows, as a percentage of the whole. In a tree of callers, the whole is the
    /// function at its root.
    pub min_percent: f64,
}

impl Limits {
    pub const NONE: Self = Self { rows: usize::MAX, min_percent: 0.0 };
}

/// One further measure's figures for one row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell {
    pub own: u64,
    pub total: u64,
}
