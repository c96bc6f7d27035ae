//! Tables of numbers, as `web/query/decode.mjs` reads them: each column is a run of variable-length integers.

use rustc_hash::FxHashMap;
use serde::Serialize;

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// An id, which the page always reads into 32 bits.
    Id,
    /// An id near the one before it, stored as the difference.
    NearId,
    /// Any number. The page reads the column into the narrowest array that fits, since memory is what a large
    /// recording costs.
    Amount,
    /// A time, stored as the difference from the one before it.
    Time,
}

/// The array that the page reads a column into.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Array {
    /// Each value is under 128, so the stored bytes are the values.
    Bytes,
    Integers,
    Floats,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ColumnLayout {
    name: &'static str,
    array: Array,
    is_relative: bool,
    /// The value of every row, if they are all the same. The column then has no bytes.
    constant: Option<u64>,
}

/// The description of one table, by which the page finds its columns.
#[derive(Serialize)]
pub struct Layout {
    name: String,
    count: usize,
    columns: Vec<ColumnLayout>,
}

/// A column that is being written.
struct Column {
    name: &'static str,
    kind: Kind,
    bytes: Vec<u8>,
    previous: u64,
    least: u64,
    most: u64,
}

impl Column {
    fn new((name, kind): (&'static str, Kind)) -> Self {
        Self { name, kind, bytes: Vec::new(), previous: 0, least: u64::MAX, most: 0 }
    }

    fn is_relative(&self) -> bool {
        matches!(self.kind, Kind::NearId | Kind::Time)
    }

    /// Seven bits go into a byte. A difference has its sign in the lowest bit, so that the browser never needs a number
    /// larger than the value.
    fn push(&mut self, value: u64) {
        let mut rest = match self.is_relative() {
            true => u128::from(value.abs_diff(self.previous)) << 1 | u128::from(value < self.previous),
            false => value.into(),
        };
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
        (self.previous, self.least, self.most) = (value, self.least.min(value), self.most.max(value));
    }

    fn layout(&self) -> ColumnLayout {
        let array = match self.kind {
            Kind::Id | Kind::NearId => Array::Integers,
            Kind::Amount if self.most < 0x80 => Array::Bytes,
            Kind::Amount if i32::try_from(self.most).is_ok() => Array::Integers,
            Kind::Amount | Kind::Time => Array::Floats,
        };
        let constant = (self.least == self.most).then_some(self.most);
        ColumnLayout { name: self.name, array, is_relative: self.is_relative(), constant }
    }
}

/// The columns of all tables, in order, and a description of each table.
#[derive(Default)]
pub struct Tables {
    pub layout: Vec<Layout>,
    pub columns: Vec<Vec<u8>>,
}

impl Tables {
    pub fn add<const N: usize>(
        &mut self,
        name: &str,
        columns: [(&'static str, Kind); N],
        rows: impl IntoIterator<Item = [impl Into<u64>; N]>,
    ) {
        let (mut columns, mut count) = (columns.map(Column::new), 0);
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value.into()));
            count += 1;
        }
        self.add_columns(name, count, columns);
    }

    fn add_columns(&mut self, name: &str, count: usize, columns: impl IntoIterator<Item = Column>) {
        let mut layouts = Vec::new();
        for column in columns {
            let layout = column.layout();
            self.columns.extend(layout.constant.is_none().then_some(column.bytes));
            layouts.push(layout);
        }
        self.layout.push(Layout { name: name.into(), count, columns: layouts });
    }
}

/// A site is one distinct stack, thread and whatever else sums are kept apart by. With a site in each row, the browser
/// sums into arrays, and needs no hash table.
#[derive(Default)]
pub struct Sites<const KEYS: usize>(FxHashMap<[u32; KEYS], u32>);

impl<const KEYS: usize> Sites<KEYS> {
    pub fn id(&mut self, key: [u32; KEYS]) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(key).or_insert(next)
    }

    /// Adds the table `NAMESites`, sorted by its keys, and returns the row of each id.
    pub fn add_to(self, tables: &mut Tables, name: &str, keys: [&'static str; KEYS]) -> Vec<u32> {
        let mut sites = Vec::from_iter(self.0);
        sites.sort_unstable();
        let mut ranks = vec![0; sites.len()];
        sites.iter().zip(0..).for_each(|(&(_, id), rank)| ranks[id as usize] = rank);
        let kinds = keys.map(|key| (key, if key == "stack" || key == keys[0] { Kind::NearId } else { Kind::Id }));
        tables.add(&format!("{name}Sites"), kinds, sites.into_iter().map(|(key, _)| key));
        ranks
    }
}

/// Rows that each have a site, in the order in which they come.
pub struct SitedRows<const KEYS: usize, const N: usize> {
    keys: [&'static str; KEYS],
    sites: Sites<KEYS>,
    site_of_row: Vec<u32>,
    columns: [Column; N],
}

impl<const KEYS: usize, const N: usize> SitedRows<KEYS, N> {
    pub fn new(keys: [&'static str; KEYS], columns: [(&'static str, Kind); N]) -> Self {
        Self { keys, sites: Sites::default(), site_of_row: Vec::new(), columns: columns.map(Column::new) }
    }

    /// Returns the number of the row.
    pub fn push(&mut self, key: [u32; KEYS], values: [u64; N]) -> u64 {
        self.site_of_row.push(self.sites.id(key));
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
        self.site_of_row.len() as u64 - 1
    }

    /// Adds the tables `NAME` and `NAMESites`.
    pub fn add_to(self, tables: &mut Tables, name: &str) {
        let (ranks, mut sites) = (self.sites.add_to(tables, name, self.keys), Column::new(("site", Kind::Amount)));
        self.site_of_row.iter().for_each(|&id| sites.push(ranks[id as usize].into()));
        tables.add_columns(name, self.site_of_row.len(), [sites].into_iter().chain(self.columns));
    }
}

/// Numbers distinct values in the order in which they come.
pub struct Numbering<T> {
    ids: FxHashMap<T, u32>,
    pub values: Vec<T>,
}

impl<T: Clone + Eq + std::hash::Hash> Numbering<T> {
    /// `none` gets the number 0.
    pub fn new(none: T) -> Self {
        Self { ids: FxHashMap::from_iter([(none.clone(), 0)]), values: vec![none] }
    }

    pub fn id(&mut self, value: T) -> u32 {
        *self.ids.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

impl<T: Clone + Default + Eq + std::hash::Hash> Default for Numbering<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}
