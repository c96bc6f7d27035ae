//! What Maglev's code is doing at each of its calls.
//!
//! That compiler keeps no source positions. But for each call after which its code may be thrown away, it keeps a
//! translation: a recipe for the interpreter's frames that would replace its own. Those are the inlined functions.

use super::layout::Maglev;
use super::positions::number;
use crate::runtimes::vm::Target;
use rustc_hash::FxHashMap;

const HEADER: usize = 16;
const MOST_CALLS: usize = 16384;
/// The operations up to this one each describe a frame of the interpreter.
const LAST_FRAME_OPERATION: u8 = 1;
/// How many operations are read for all the calls of one function.
const MOST_OPERATIONS: usize = 1 << 20;

pub struct Call {
    /// Where it returns to: at first, and once the code has been thrown away.
    pub returns: [u32; 2],
    /// Which of the code's ways to the deoptimizer is its own.
    pub exit: usize,
}

/// Reads the table that follows the instructions.
pub fn calls(format: &Maglev, target: &Target, table: u64) -> Option<Vec<Call>> {
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0u32, |sum, &byte| sum << 8 | u32::from(byte));
    let header = target.array::<HEADER>(table)?;
    let [count, widths] = [0, 4].map(|offset| number(&header[format.call_count + offset..][..4]) as usize);
    let [registers, address, exit] = [1, 4, 7].map(|shift| widths >> shift & 7);
    if widths & 1 == 0 {
        return Some(Vec::new());
    }
    let size = 2 * address + exit + 1 + registers;
    let entries = target.bytes(table.checked_add(HEADER as u64)?, count.min(MOST_CALLS) * size)?;
    // The exit and the second address are stored plus one, so that zero means none.
    let calls = entries.chunks_exact(size).filter_map(|entry| {
        let second = number(&entry[address + exit..][..address]).checked_sub(1)?;
        let exit = number(&entry[address..][..exit]).checked_sub(1)? as usize;
        Some(Call { returns: [number(&entry[..address]), second], exit })
    });
    Some(calls.collect())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InterpreterFrame {
    /// The literal that is its function.
    pub literal: usize,
    /// `None` at the function's entry.
    pub bytecode_offset: Option<u32>,
}

/// Frames, each with the number of the operation that describes it.
type Numbered = Vec<(u64, InterpreterFrame)>;

pub struct Translations<'a> {
    format: &'a Maglev,
    bytes: &'a [u8],
    /// A translation may repeat stretches of an earlier one. These are those, by where they begin.
    models: FxHashMap<usize, Numbered>,
    budget: usize,
}

impl<'a> Translations<'a> {
    pub fn new(format: &'a Maglev, bytes: &'a [u8]) -> Self {
        Self { format, bytes, models: FxHashMap::default(), budget: MOST_OPERATIONS }
    }

    /// The frames of the translation that begins at that offset, the outermost first.
    pub fn frames(&mut self, start: usize) -> Option<Vec<InterpreterFrame>> {
        let distance = number(&mut self.bytes.get(start.checked_add(1)?..)?)?;
        let model = start.checked_sub(usize::try_from(distance).ok()?)?;
        if !self.models.contains_key(&model) {
            let frames = read(self.format, self.bytes.get(model..)?, &[], &mut self.budget)?;
            self.models.insert(model, frames);
        }
        let frames = read(self.format, self.bytes.get(start..)?, self.models.get(&model)?, &mut self.budget)?;
        Some(frames.into_iter().map(|(_, frame)| frame).collect())
    }
}

fn read(format: &Maglev, mut bytes: &[u8], model: &[(u64, InterpreterFrame)], budget: &mut usize) -> Option<Numbered> {
    let repeat = format.operand_counts.len() - 1;
    let (mut frames, mut index) = (Vec::new(), 0u64);
    while let Some(&operation) = bytes.split_off_first() {
        *budget = budget.checked_sub(1)?;
        let is_begin = operation.wrapping_sub(format.begin) < 2;
        if is_begin != (index == 0) {
            return is_begin.then_some(frames);
        }
        let mut operands = [0; 6];
        for operand in
            &mut operands[..format.operand_counts.get(usize::from(operation)).map_or(0, |&count| count.into())]
        {
            *operand = number(&mut bytes)?;
        }
        // Operations past the last stand for it with a small operand.
        let repeated = usize::from(operation)
            .checked_sub(repeat)
            .map(|past| if past == 0 { operands[0] } else { past as u64 - 1 });
        let end = index.checked_add(repeated.unwrap_or(1))?;
        if repeated.is_some() {
            *budget = budget.checked_sub(model.len())?;
            frames.extend(model.iter().filter(|(at, _)| (index..end).contains(at)));
        } else if operation <= LAST_FRAME_OPERATION {
            // The lowest bit is the sign.
            let [offset, literal] =
                [0, 1].map(|at| u32::try_from(operands[at] >> 1).ok().filter(|_| operands[at] & 1 == 0));
            frames.push((index, InterpreterFrame { literal: literal? as usize, bytecode_offset: offset }));
        }
        index = end;
    }
    Some(frames)
}

#[cfg(test)]
mod tests {
    use super::super::layout::Unpublished;
    use super::*;

    /// Node 24 wrote these for a loop that calls one inlined function, which calls another.
    #[test]
    fn a_translation_repeats_frames_of_an_earlier_one() {
        let bytes = [
            &b"\x0e\x00\x06\x06\x01\x1c\x04\x00\x04\x26\x06\x28\x03\x28\x05\x26\x08\x26\x0a\x26\x0a\x25\x25\x25"[..],
            b"\x01\x06\x00\x02\x01\x26\x0c\x26\x0e\x26\x0a\x26\x08\x25\x25",
            b"\x01\x0e\x02\x04\x01\x26\x10\x26\x0e\x26\x0a\x26\x08\x25\x27\x01",
            b"\x0e\x37\x04\x04\x37\x01\x0e\x00\x02\x01\x32\x1e\x0e",
        ];
        let (format, bytes) = (Unpublished::of_version(13, 6).unwrap().maglev.unwrap(), bytes.concat());
        let mut translations = Translations::new(&format, &bytes);
        let frame = |literal, offset| InterpreterFrame { literal, bytecode_offset: Some(offset) };
        assert_eq!(translations.frames(0).unwrap(), [frame(2, 14), frame(0, 3), frame(1, 7)]);
        assert_eq!(translations.frames(0x37).unwrap(), [frame(2, 14), frame(0, 7)]);
        assert_eq!(translations.frames(4), None);
    }
}
