//! Tables of numbers, as `web/query/decode.mjs` reads them: each column is a run of variable-length integers.

use rustc_hash::FxHashMap;
use serde::Serialize;

/// How a column is stored, and what kind of array the page reads it into.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// An id, which fits 32 bits.
    Id,
    /// An id near the one before it, stored as the difference.
    NearId,
    Amount,
    /// A time, stored as the difference from the one before it.
    Time,
}

/// The description of one table, by which the page finds its columns.
#[derive(Serialize)]
pub struct Layout {
    name: String,
    count: usize,
    columns: Vec<(&'static str, Kind)>,
}

/// The columns of all tables, one after another, and a description of each table.
#[derive(Default)]
pub struct Tables {
    pub layout: Vec<Layout>,
    pub bytes: Vec<u8>,
}

/// Appends the difference from `previous`, seven bits to a byte. The lowest bit is the sign, so that the browser never
/// needs a number larger than the value.
fn push_number(bytes: &mut Vec<u8>, value: u64, previous: u64) {
    let mut rest = u128::from(value.abs_diff(previous)) << 1 | u128::from(value < previous);
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}

impl Tables {
    pub fn add<const N: usize>(
        &mut self,
        name: &str,
        columns: [(&'static str, Kind); N],
        rows: &[[impl Copy + Into<u64>; N]],
    ) {
        for (index, (_, kind)) in columns.iter().enumerate() {
            let (is_relative, mut previous) = (matches!(kind, Kind::NearId | Kind::Time), 0);
            for row in rows {
                let value = row[index].into();
                push_number(&mut self.bytes, value, previous);
                previous = if is_relative { value } else { 0 };
            }
        }
        self.layout.push(Layout { name: name.into(), count: rows.len(), columns: columns.into() });
    }
}

/// Rows that name a site: one distinct stack, thread and whatever else sums are kept apart by. The browser then sums
/// into arrays, and needs no hash table.
#[derive(Default)]
pub struct SitedRows<const KEYS: usize, const N: usize> {
    sites: FxHashMap<[u32; KEYS], u32>,
    rows: Vec<[u64; N]>,
    is_by_site: bool,
}

impl<const KEYS: usize, const N: usize> SitedRows<KEYS, N> {
    /// The rows of each site will lie together. With many sites, summing them then misses no cache.
    pub fn by_site() -> Self {
        Self { is_by_site: true, ..Self::default() }
    }

    /// The row's first value is replaced by its site.
    pub fn push(&mut self, key: [u32; KEYS], mut row: [u64; N]) {
        let next = self.sites.len() as u32;
        row[0] = (*self.sites.entry(key).or_insert(next)).into();
        self.rows.push(row);
    }

    /// Adds the tables `NAME` and `NAMESites`. The second is sorted, and its first key is the stack.
    pub fn add_to(
        mut self,
        tables: &mut Tables,
        name: &str,
        keys: [&'static str; KEYS],
        columns: [(&'static str, Kind); N],
    ) {
        let mut sites = Vec::from_iter(self.sites);
        sites.sort_unstable();
        let mut ranks = vec![0; sites.len()];
        sites.iter().zip(0..).for_each(|(&(_, id), rank)| ranks[id as usize] = rank);
        self.rows.iter_mut().for_each(|row| row[0] = ranks[row[0] as usize]);
        if self.is_by_site {
            self.rows.sort_unstable();
        }
        let kinds = keys.map(|key| (key, if key == keys[0] { Kind::NearId } else { Kind::Id }));
        tables.add(&format!("{name}Sites"), kinds, &Vec::from_iter(sites.iter().map(|&(key, _)| key)));
        tables.add(name, columns, &self.rows);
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
