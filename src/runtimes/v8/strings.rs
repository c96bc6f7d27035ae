//! Reads V8's strings, which may be made of others, or lie outside the heap.

use super::heap::{Heap, Object};
use crate::runtimes::vm::Target;
use std::ops::Range;

// The bits of a string's type.
const FIRST_NON_STRING: u16 = 0x80;
const SHAPE: u16 = 7;
const SEQUENCE: u16 = 0;
const PAIR: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICE: u16 = 3;
const ALIAS: u16 = 5;
const ONE_BYTE: u16 = 8;
/// Only a C++ object knows where the text of such an external string is.
const UNCACHED: u16 = 0x10;

const LENGTH: usize = 12;
const FIRST_FIELD: usize = 16;
const SECOND_FIELD: usize = 24;

const MOST_PIECES: usize = 4096;
const LONGEST_NAME: u32 = 1024;
const CHUNK: u32 = 64 << 10;

/// A stretch of a string.
pub enum Characters<'a> {
    Latin1(&'a [u8]),
    Utf16(&'a [[u8; 2]]),
}

pub fn length(string: &Object) -> Option<u32> {
    (string.kind < FIRST_NON_STRING).then(|| string.u32(LENGTH))
}

/// The text of a short string, or the beginning of a long one. Anything else, such as `undefined`, is empty.
pub fn text(heap: &mut Heap, target: &Target, pointer: u64) -> Option<String> {
    if pointer & 1 == 0 {
        return Some(String::new());
    }
    let string = heap.any_object(target, pointer)?;
    let (len, mut units) = (length(&string).unwrap_or(0).min(LONGEST_NAME), Vec::new());
    read(heap, target, string, len, |characters| match characters {
        Characters::Latin1(bytes) => units.extend(bytes.iter().copied().map(u16::from)),
        Characters::Utf16(pairs) => units.extend(pairs.iter().copied().map(u16::from_le_bytes)),
    })?;
    Some(String::from_utf16_lossy(&units))
}

/// Visits the first `len` characters in order. The caller must have bounded `len`.
pub fn read(
    heap: &mut Heap,
    target: &Target,
    string: Object,
    len: u32,
    mut visit: impl FnMut(Characters),
) -> Option<()> {
    let mut waiting: Vec<(Object, Range<u32>)> = vec![(string, 0..len)];
    for _ in 0..MOST_PIECES {
        let Some((piece, Range { start, end })) = waiting.pop() else { return Some(()) };
        if start >= end {
            continue;
        }
        length(&piece).filter(|&len| end <= len)?;
        let mut field = |offset| heap.any_object(target, piece.word(offset));
        match piece.kind & SHAPE {
            SEQUENCE => read_flat(target, &piece, piece.address + FIRST_FIELD as u64, start..end, &mut visit)?,
            EXTERNAL if piece.kind & UNCACHED == 0 => {
                read_flat(target, &piece, piece.word(SECOND_FIELD), start..end, &mut visit)?;
            }
            PAIR => {
                let (first, second) = (field(FIRST_FIELD)?, field(SECOND_FIELD)?);
                let middle = length(&first)?;
                waiting.push((second, start.saturating_sub(middle)..end.saturating_sub(middle)));
                waiting.push((first, start..end.min(middle)));
            }
            SLICE => {
                let offset = u32::try_from(piece.integer(SECOND_FIELD)).ok()?;
                waiting.push((field(FIRST_FIELD)?, start.checked_add(offset)?..end.checked_add(offset)?));
            }
            ALIAS => waiting.push((field(FIRST_FIELD)?, start..end)),
            _ => return None,
        }
    }
    None
}

fn read_flat(
    target: &Target,
    string: &Object,
    address: u64,
    part: Range<u32>,
    visit: &mut impl FnMut(Characters),
) -> Option<()> {
    let width = if string.kind & ONE_BYTE == 0 { 2 } else { 1 };
    let mut buffer = vec![0; (part.end - part.start).min(CHUNK) as usize * width];
    for first in part.clone().step_by(CHUNK as usize) {
        let bytes = &mut buffer[..(part.end - first).min(CHUNK) as usize * width];
        if target.read_up_to(address.wrapping_add(u64::from(first) * width as u64), bytes) < bytes.len() {
            return None;
        }
        visit(if width == 1 { Characters::Latin1(bytes) } else { Characters::Utf16(bytes.as_chunks().0) });
    }
    Some(())
}
