//! A code object: its name, its file, and the line of each instruction.

/// The most bytes of a description's parts. A text keeps its end, and a table of lines its start.
pub mod limit {
    pub const NAME: usize = 1024;
    pub const FILE: usize = 4096;
    pub const LINES: usize = 20 << 10;
}

/// What a source has found out about a code object.
#[derive(Debug, PartialEq)]
pub struct Code {
    pub key: u64,
    /// From 3.11 on it is qualified, as in `Store.lookup`. It is empty if it could not be read.
    pub name: String,
    pub file: String,
    pub first_line: u32,
    /// Each line, or zero for none, with the position before which it holds.
    lines: Vec<(u32, u32)>,
}

/// Python stores a text with one, two or four bytes for each character.
fn decode(bytes: &[u8], width: u8) -> String {
    let value = |unit: &[u8]| unit.iter().rev().fold(0, |value: u32, &byte| value << 8 | u32::from(byte));
    let units = bytes.chunks_exact(width.clamp(1, 4).into());
    units.map(|unit| char::from_u32(value(unit)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

impl Code {
    /// The size of `struct python_code`.
    pub const HEAD_BYTES: usize = 24;

    /// Reads a description: a `struct python_code`, and then the name, the file and the table of lines.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (key, rest) = bytes.split_first_chunk()?;
        let (first_line, rest) = rest.split_first_chunk()?;
        let (&[version, name_width, file_width, _], rest) = rest.split_first_chunk()?;
        let (lengths, mut rest) = rest.split_first_chunk::<8>()?;
        let mut part = |index: usize| rest.split_off(..usize::from(u16::from_le_bytes(lengths.as_chunks().0[index])));
        let (name, file, table) = (decode(part(0)?, name_width), decode(part(1)?, file_width), part(2)?);
        let first_line = u32::from_le_bytes(*first_line);
        let mut lines = match version {
            ..=9 => lines_of_3_9(table, first_line),
            10 => lines_of_3_10(table, first_line),
            _ => lines_of_3_11(table, first_line),
        };
        lines.dedup_by(|next, kept| {
            let is_same = next.1 == kept.1;
            kept.0 = if is_same { next.0 } else { kept.0 };
            is_same
        });
        lines.shrink_to_fit();
        Some(Self { key: u64::from_le_bytes(*key), name, file, first_line, lines })
    }

    /// Whether it is the frame that 3.13 and later put between a class's caller and its `__init__`.
    pub fn is_shim(&self) -> bool {
        self.name == "__init__" && self.file == "__init__"
    }

    /// The line of a link's position, or zero if that is unknown.
    pub fn line_at(&self, position: i32) -> u32 {
        // A frame that has yet to begin is before its first instruction.
        let Ok(position) = u32::try_from(position) else { return self.first_line };
        self.lines.get(self.lines.partition_point(|&(end, _)| end <= position)).map_or(0, |&(_, line)| line)
    }
}

/// Pairs of a step in the bytecode and the step in lines that comes after it. The last line lasts to the end.
fn lines_of_3_9(table: &[u8], mut line: u32) -> Vec<(u32, u32)> {
    let mut end = 0;
    let mut lines = Vec::from_iter(table.as_chunks().0.iter().map(|&[bytes, step]| {
        end += u32::from(bytes);
        let next = line.wrapping_add_signed((step as i8).into());
        (end, std::mem::replace(&mut line, next))
    }));
    lines.extend((table.len() < limit::LINES).then_some((u32::MAX, line)));
    lines
}

/// Pairs of a length of bytecode and the step to its line.
fn lines_of_3_10(table: &[u8], mut line: u32) -> Vec<(u32, u32)> {
    let mut end = 0;
    let entries = table.as_chunks().0.iter().map(|&[bytes, step]| {
        end += u32::from(bytes) / 2;
        if step as i8 == i8::MIN {
            return (end, 0);
        }
        line = line.wrapping_add_signed((step as i8).into());
        (end, line)
    });
    entries.collect()
}

/// Entries whose first byte alone has its top bit set. That byte holds a form, and a count of two-byte units.
fn lines_of_3_11(table: &[u8], mut line: u32) -> Vec<(u32, u32)> {
    let mut end = 0;
    let entries = table.chunk_by(|_, next| next & 0x80 == 0).map(|entry| {
        end += 2 * (u32::from(entry[0] & 7) + 1);
        let step = match entry[0] >> 3 & 15 {
            15 => return (end, 0),
            13 | 14 => signed_number(&entry[1..]),
            form @ 10..=12 => i32::from(form) - 10,
            _ => 0,
        };
        line = line.wrapping_add_signed(step);
        (end, line)
    });
    entries.collect()
}

/// Six bits to a byte, lowest first, with the next bit set if more follow. The lowest bit of all is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..length].iter().rev().fold(0, |value: u32, byte| value << 6 | u32::from(byte & 0x3f));
    if value & 1 == 0 { (value >> 1) as i32 } else { -((value >> 1) as i32) }
}
