//! Tables of integers, stored column by column so that like values stand together and compress well.

use super::Malformed;
use super::chunk::Payload;

/// The most rows in one chunk, which bounds a reader's memory.
pub const MAX_ROWS: usize = 1 << 16;
/// No table of this version is wider, and a reader ignores columns that it does not know.
const MAX_COLUMNS: usize = 20;

/// How a column's numbers are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Coding {
    Plain = 0,
    /// Each value as its signed distance from the one before.
    Delta = 1,
    /// The lowest bytes of all values, then the rest of each. In times, the first part is noise and the second is not,
    /// so they compress better and faster apart.
    Split = 2,
    SplitDelta = 3,
}

impl Coding {
    const ALL: [Self; 4] = [Self::Plain, Self::Delta, Self::Split, Self::SplitDelta];

    fn is_delta(self) -> bool {
        matches!(self, Self::Delta | Self::SplitDelta)
    }

    fn is_split(self) -> bool {
        matches!(self, Self::Split | Self::SplitDelta)
    }
}

/// Appends `value` as LEB128: seven bits to a byte, the lowest first.
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// As [`put_varint`] for a run of values, without a branch that depends on the length of each.
fn put_varints(out: &mut Vec<u8>, values: &[u64]) {
    let all_bits = values.iter().fold(0, |bits, value| bits | value);
    if all_bits < 0x80 {
        return out.extend(values.iter().map(|&value| value as u8));
    }
    if all_bits >> 56 != 0 {
        return values.iter().for_each(|&value| put_varint(out, value));
    }
    let mut end = out.len();
    out.resize(end + 8 * values.len(), 0);
    let room = &mut out[..];
    for &value in values {
        // Moves each group of seven bits to a byte of its own.
        let word = value & 0x0fff_ffff | value >> 28 << 32;
        let word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
        let word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
        let last_byte = (word | 1).ilog2() / 8;
        let continued = 0x8080_8080_8080_8080 & ((1 << (8 * last_byte)) - 1);
        room[end..end + 8].copy_from_slice(&(word | continued).to_le_bytes());
        end += last_byte as usize + 1;
    }
    out.truncate(end);
}

#[inline]
pub fn take_varint(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let (&byte, rest) = input.split_first().ok_or(Malformed)?;
        *input = rest;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed)
}

pub fn take_bytes<'a>(input: &mut &'a [u8], len: u64) -> Result<&'a [u8], Malformed> {
    input.split_off(..len as usize).ok_or(Malformed)
}

/// Maps 0, -1, 1, -2, … to 0, 1, 2, 3, …, so that small negative numbers stay short as varints.
pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

/// Rows are encoded in runs of this many, a column at a time. A run fits the CPU's first cache.
const RUN_LEN: usize = 128;

struct Column {
    coding: Coding,
    /// This column's cells of the run in the making.
    run: [u64; RUN_LEN],
    previous: u64,
    /// A column of only zeroes is stored with no bytes.
    all_zero: bool,
    low_bytes: Vec<u8>,
    varints: Vec<u8>,
}

impl Column {
    fn new(coding: Coding) -> Self {
        Self { coding, run: [0; RUN_LEN], previous: 0, all_zero: true, low_bytes: Vec::new(), varints: Vec::new() }
    }

    fn encode_run(&mut self, len: usize) {
        let cells = &mut self.run[..len];
        self.all_zero = self.all_zero && cells.iter().fold(0, |bits, cell| bits | cell) == 0;
        if self.coding.is_delta() {
            for cell in cells.iter_mut() {
                *cell = zigzag(cell.wrapping_sub(std::mem::replace(&mut self.previous, *cell)) as i64);
            }
        }
        if self.coding.is_split() {
            self.low_bytes.extend(cells.iter().map(|&cell| cell as u8));
            cells.iter_mut().for_each(|cell| *cell >>= 8);
        }
        put_varints(&mut self.varints, cells);
    }

    fn finish(&mut self, out: &mut Payload) {
        let parts = if self.all_zero { [&[][..]; 2] } else { [&self.low_bytes[..], &self.varints] };
        out.bytes.push(self.coding as u8);
        put_varint(&mut out.bytes, (parts[0].len() + parts[1].len()) as u64);
        parts.into_iter().for_each(|part| out.append_part(part));
        *self = Self::new(self.coding);
    }
}

/// Collects rows, and encodes them as one chunk's table.
pub struct TableWriter {
    rows: usize,
    columns: Vec<Column>,
    /// Bytes that rows own, in row order. A column says how many each has.
    pub tail: Vec<u8>,
}

impl TableWriter {
    pub fn new(codings: &[Coding]) -> Self {
        Self { rows: 0, columns: codings.iter().copied().map(Column::new).collect(), tail: Vec::new() }
    }

    #[inline]
    pub fn push<const N: usize>(&mut self, cells: &[u64; N]) {
        debug_assert_eq!(N, self.columns.len());
        let place = self.rows % RUN_LEN;
        self.columns[..N].iter_mut().zip(cells).for_each(|(column, &cell)| column.run[place] = cell);
        self.rows += 1;
        if place == RUN_LEN - 1 {
            self.encode_run(RUN_LEN);
        }
    }

    fn encode_run(&mut self, len: usize) {
        self.columns.iter_mut().for_each(|column| column.encode_run(len));
    }

    /// Whether the table should be finished before another row is added.
    pub fn is_full(&self) -> bool {
        self.rows == MAX_ROWS || self.tail.len() > 4 << 20
    }

    /// Appends the table to `out`, and starts a new one.
    pub fn finish(&mut self, out: &mut Payload) {
        self.encode_run(self.rows % RUN_LEN);
        put_varint(&mut out.bytes, std::mem::take(&mut self.rows) as u64);
        put_varint(&mut out.bytes, self.columns.len() as u64);
        self.columns.iter_mut().for_each(|column| column.finish(out));
        out.append_part(&std::mem::take(&mut self.tail));
    }
}

/// Scratch space that holds one decoded table.
#[derive(Default)]
pub struct TableReader {
    columns: [Vec<u64>; MAX_COLUMNS],
    rows: usize,
}

impl TableReader {
    /// Decodes `input`, and returns its tail.
    pub fn load<'a>(&mut self, mut input: &'a [u8]) -> Result<&'a [u8], Malformed> {
        self.rows = take_varint(&mut input)? as usize;
        if self.rows > MAX_ROWS {
            return Err(Malformed);
        }
        self.columns.iter_mut().for_each(Vec::clear);
        for index in 0..take_varint(&mut input)? as usize {
            let coding = take_varint(&mut input)?;
            let len = take_varint(&mut input)?;
            let bytes = take_bytes(&mut input, len)?;
            if let Some(column) = self.columns.get_mut(index).filter(|_| !bytes.is_empty()) {
                decode_column(column, coding, bytes, self.rows)?;
            }
        }
        Ok(input)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The first `N` numbers of a row. A column that is empty or missing reads as zero.
    #[inline]
    pub fn cells<const N: usize>(&self, row: usize) -> [u64; N] {
        std::array::from_fn(|column| self.columns[column].get(row).copied().unwrap_or(0))
    }
}

fn decode_column(column: &mut Vec<u64>, coding: u64, mut bytes: &[u8], rows: usize) -> Result<(), Malformed> {
    let coding = *Coding::ALL.get(coding as usize).ok_or(Malformed)?;
    let low_bytes = take_bytes(&mut bytes, if coding.is_split() { rows as u64 } else { 0 })?;
    column.resize(rows, 0);
    for cell in column.iter_mut() {
        *cell = take_varint(&mut bytes)?;
    }
    column.iter_mut().zip(low_bytes).for_each(|(cell, &low)| *cell = *cell << 8 | u64::from(low));
    if coding.is_delta() {
        let mut sum = 0u64;
        for cell in column {
            sum = sum.wrapping_add(unzigzag(*cell) as u64);
            *cell = sum;
        }
    }
    Ok(())
}
