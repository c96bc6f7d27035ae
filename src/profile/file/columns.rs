//! Tables of integers, stored column by column so that like values stand together and compress well.

use super::Malformed;

/// The most rows in one chunk, which bounds a reader's memory.
pub const MAX_ROWS: usize = 1 << 16;
/// No table of this version is wider, and a reader ignores columns that it does not know.
const MAX_COLUMNS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Coding {
    Plain = 0,
    /// Each value as its signed distance from the one before.
    Delta = 1,
}

pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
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

pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

struct Column {
    coding: Coding,
    previous: u64,
    all_zero: bool,
    bytes: Vec<u8>,
}

pub struct TableWriter {
    rows: usize,
    columns: Vec<Column>,
    /// Bytes that rows own, in row order. A column says how many each has.
    pub tail: Vec<u8>,
}

impl TableWriter {
    pub fn new(codings: &[Coding]) -> Self {
        let column = |&coding| Column { coding, previous: 0, all_zero: true, bytes: Vec::new() };
        Self { rows: 0, columns: codings.iter().map(column).collect(), tail: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, cells: &[u64]) {
        debug_assert_eq!(cells.len(), self.columns.len());
        self.rows += 1;
        for (column, &cell) in self.columns.iter_mut().zip(cells) {
            let stored = match column.coding {
                Coding::Plain => cell,
                Coding::Delta => zigzag(cell.wrapping_sub(std::mem::replace(&mut column.previous, cell)) as i64),
            };
            column.all_zero &= cell == 0;
            put_varint(&mut column.bytes, stored);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn is_full(&self) -> bool {
        self.rows == MAX_ROWS || self.tail.len() > 4 << 20
    }

    /// Appends the table to `out`, and starts a new one.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        put_varint(out, std::mem::take(&mut self.rows) as u64);
        put_varint(out, self.columns.len() as u64);
        for column in &mut self.columns {
            let bytes = if column.all_zero { &[][..] } else { &column.bytes };
            out.push(column.coding as u8);
            put_varint(out, bytes.len() as u64);
            out.extend(bytes);
            column.bytes.clear();
            (column.previous, column.all_zero) = (0, true);
        }
        out.append(&mut self.tail);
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

    /// A column that is empty or missing reads as zero.
    #[inline]
    pub fn cells<const N: usize>(&self, row: usize) -> [u64; N] {
        std::array::from_fn(|column| self.columns[column].get(row).copied().unwrap_or(0))
    }
}

fn decode_column(column: &mut Vec<u64>, coding: u64, mut bytes: &[u8], rows: usize) -> Result<(), Malformed> {
    column.resize(rows, 0);
    for cell in column.iter_mut() {
        *cell = take_varint(&mut bytes)?;
    }
    if coding == Coding::Delta as u64 {
        let mut sum = 0u64;
        for cell in column {
            sum = sum.wrapping_add(unzigzag(*cell) as u64);
            *cell = sum;
        }
    } else if coding != Coding::Plain as u64 {
        return Err(Malformed);
    }
    Ok(())
}
