//! Decodes the few instructions that start-up code is made of, by their effect on the stack.

use super::{FRAME_POINTER, STACK_POINTER};

/// DWARF numbers, in the order in which instructions number the registers.
const DWARF_NUMBER: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Leaves the stack and frame pointers alone.
    None,
    Push,
    Pop(u8),
    AddToStackPointer(i64),
    /// `mov %rsp,%rbp`
    SetFramePointer,
    Leave,
    Call,
    Branch(i64),
    Jump(i64),
    /// A return, or a tail call through the global offset table.
    Return,
}

/// An instruction's length and effect; `None` for any that is unknown or hard to follow.
pub fn decode(code: &[u8]) -> Option<(usize, Effect)> {
    let short = |bytes: &[u8]| bytes.first().map(|&byte| i64::from(byte as i8));
    let long = |bytes: &[u8]| bytes.first_chunk().map(|&bytes| i64::from(i32::from_le_bytes(bytes)));
    Some(match code {
        [0xf3, 0x0f, 0x1e, 0xfa, ..] => (4, Effect::None),
        [0xc3, ..] | [0xf3, 0xc3, ..] | [0xff, 0x25, ..] => (1, Effect::Return),
        [0xc9, ..] => (1, Effect::Leave),
        [0x90, ..] => (1, Effect::None),
        [0x0f, 0x05, ..] | [0x66, 0x90, ..] => (2, Effect::None),
        [0x48, 0x89, 0xe5, ..] => (3, Effect::SetFramePointer),
        [0x48, 0x83, 0xc4, rest @ ..] => (4, Effect::AddToStackPointer(short(rest)?)),
        [0x48, 0x83, 0xec, rest @ ..] => (4, Effect::AddToStackPointer(-short(rest)?)),
        [0x48, 0x81, 0xc4, rest @ ..] => (7, Effect::AddToStackPointer(long(rest)?)),
        [0x48, 0x81, 0xec, rest @ ..] => (7, Effect::AddToStackPointer(-long(rest)?)),
        [0xe8, ..] => (5, Effect::Call),
        [0xeb, rest @ ..] => (2, Effect::Jump(short(rest)?)),
        [0xe9, rest @ ..] => (5, Effect::Jump(long(rest)?)),
        [0x70..=0x7f, rest @ ..] => (2, Effect::Branch(short(rest)?)),
        [0x0f, 0x80..=0x8f, rest @ ..] => (6, Effect::Branch(long(rest)?)),
        [rex @ 0x40..=0x4f, rest @ ..] => decode_operands(*rex, rest).map(|(length, effect)| (length + 1, effect))?,
        _ => decode_operands(0, code)?,
    })
}

fn decode_operands(rex: u8, code: &[u8]) -> Option<(usize, Effect)> {
    let (&opcode, rest) = code.split_first()?;
    let register =
        |bits: u8, extension: u8| DWARF_NUMBER[usize::from(bits & 7) + 8 * usize::from(rex & extension != 0)];
    let is_frame_register = |number| number == STACK_POINTER || number == FRAME_POINTER;
    // Whether the middle field of the ModRM byte is a register, and the size of the immediate.
    let (has_register, immediate) = match opcode {
        0x50..=0x57 => return Some((1, Effect::Push)),
        0x58..=0x5f if register(opcode, 1) != STACK_POINTER => return Some((1, Effect::Pop(register(opcode, 1)))),
        0xb8..=0xbf if !is_frame_register(register(opcode, 1)) => {
            return Some((if rex & 8 == 0 { 5 } else { 9 }, Effect::None));
        }
        // Arithmetic with an immediate on %eax, then between a register and an operand.
        0x00..=0x3f if opcode & 7 == 5 => return Some((5, Effect::None)),
        0x00..=0x3f if opcode & 7 < 4 => (true, 0),
        0x63 | 0x84 | 0x85 | 0x88..=0x8b | 0x8d => (true, 0),
        0x80 | 0x83 | 0xc1 | 0xc6 => (false, 1),
        0x81 | 0xc7 => (false, 4),
        0xd1 | 0xff => (false, 0),
        _ => return None,
    };
    let &modrm = rest.first()?;
    let (mode, middle, operand) = (modrm >> 6, modrm >> 3 & 7, modrm & 7);
    if has_register && is_frame_register(register(middle, 4)) || mode == 3 && is_frame_register(register(operand, 1)) {
        return None;
    }
    let has_index = mode != 3 && operand == 4;
    let base = if has_index { rest.get(1)? & 7 } else { operand };
    let displacement = match (mode, base) {
        (1, _) => 1,
        (2, _) | (0, 5) => 4,
        _ => 0,
    };
    let effect = match (opcode, middle) {
        (0xff, 2) => Effect::Call,
        (0xff, 3..) => return None,
        _ => Effect::None,
    };
    Some((2 + usize::from(has_index) + displacement + immediate, effect))
}
