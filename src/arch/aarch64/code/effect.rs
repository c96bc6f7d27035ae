//! What one instruction does to the stack.

use crate::arch::StackEffect;
use crate::arch::aarch64::registers::{FRAME_POINTER, LINK_REGISTER, STACK_POINTER};

pub fn stack_effect(code: &[u8], address: u64) -> Option<(u64, StackEffect)> {
    let word = code.first_chunk().filter(|_| address.is_multiple_of(4))?;
    Some((4, effect(u32::from_le_bytes(*word), address)))
}

fn effect(word: u32, address: u64) -> StackEffect {
    let signed = |from: u32, len: u32| i64::from((word << (32 - from - len)) as i32 >> (32 - len));
    let relative = |from, len| address.wrapping_add_signed(4 * signed(from, len));
    let is = |mask: u32, bits: u32| word & mask == bits;
    let [first, base, second] = [0, 5, 10].map(|from| (word >> from & 31) as u8);
    // add and sub with a constant
    if is(0xbf80_0000, 0x9100_0000) {
        let size = i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
        let added = if word >> 30 & 1 == 0 { size } else { -size };
        return match (first, base) {
            (STACK_POINTER, STACK_POINTER) => StackEffect::Move(added),
            (STACK_POINTER, FRAME_POINTER) => StackEffect::Unlink,
            (STACK_POINTER, _) => StackEffect::Lose,
            (FRAME_POINTER, STACK_POINTER) => StackEffect::SetFramePointer { at: added },
            _ => StackEffect::None,
        };
    }
    // ldp and stp
    if is(0x3a00_0000, 0x2800_0000) && base == STACK_POINTER {
        let is_vector = word >> 26 & 1 == 1;
        let offset = signed(15, 7) << (2 + if is_vector { word >> 30 } else { word >> 31 });
        let (at, rise) = [(offset, 0), (0, offset), (offset, 0), (offset, offset)][(word >> 23 & 3) as usize];
        return match (!is_vector && (first, second) == (FRAME_POINTER, LINK_REGISTER), word >> 22 & 1) {
            (true, 0) => StackEffect::Save { at, rise },
            (true, _) => StackEffect::Restore { at, rise },
            _ => StackEffect::Move(rise),
        };
    }
    match () {
        // ldr and str that move their base
        _ if is(0x3b20_0400, 0x3800_0400) && base == STACK_POINTER => StackEffect::Move(signed(12, 9)),
        // ld1 and st1 that move their base
        _ if is(0xbf80_0000, 0x0c80_0000) && base == STACK_POINTER => StackEffect::Lose,
        // add and sub with a register, and and with a constant
        _ if (is(0xbfe0_0000, 0x8b20_0000) || is(0xff80_0000, 0x9200_0000)) && first == STACK_POINTER => {
            StackEffect::Lose
        }
        _ if is(0xfc00_0000, 0x1400_0000) => StackEffect::Jump(relative(0, 26)),
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xffff_fc1f, 0xd63f_0000) => StackEffect::Call,
        _ if is(0xffff_fc1f, 0xd65f_0000) => StackEffect::Return,
        _ if is(0xffff_fc1f, 0xd61f_0000) => StackEffect::JumpAnywhere,
        // b.cond, cbz and cbnz; tbz and tbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => StackEffect::Branch(relative(5, 19)),
        _ if is(0x7e00_0000, 0x3600_0000) => StackEffect::Branch(relative(5, 14)),
        // brk and its kin; udf
        _ if is(0xff00_0000, 0xd400_0000) || is(0xffff_0000, 0) => StackEffect::Trap,
        _ => StackEffect::None,
    }
}
