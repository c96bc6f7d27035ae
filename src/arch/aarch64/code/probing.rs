//! Which instructions the kernel can be trusted to probe.
//!
//! It simulates jumps, calls, `ret` and `adr`, which costs one trap. All else it copies to another page and steps
//! there, which costs two. It refuses some instructions, such as `retaa` and `autiasp`, but lets through others that do
//! harm: older kernels load a literal from the target in an unsafe way, or step branches that are newer than they are.
//! So only what is known to be safe is listed here.

use super::instruction::{Bits, Effect, Flow, Instruction};

pub fn is_simulated(instruction: &Instruction) -> bool {
    const JUMPS: [(u32, u32); 5] = [
        // `b` and `bl`, `b.cond`, and `cbz`, `tbz` and their opposites.
        (0x1400_0000, 0x7c00_0000),
        (0x5400_0000, 0xff00_0010),
        (0x3400_0000, 0x7c00_0000),
        // `br` and `blr`, and `ret`, but none of their forms that check a signature.
        (0xd61f_0000, 0xffdf_fc1f),
        (0xd65f_0000, 0xffff_fc1f),
    ];
    matches!(instruction.effect, Effect::Address { .. })
        || JUMPS.iter().any(|&(pattern, mask)| Bits(instruction.word).is(pattern, mask))
}

/// Whether it works on general registers alone.
pub fn is_arithmetic(instruction: &Instruction) -> bool {
    matches!(Bits(instruction.word).field(25, 4), 0b1000 | 0b1001 | 0b0101 | 0b1101)
}

/// Whether it is safe, unless it lies between an exclusive load and its store.
pub fn is_safe(instruction: &Instruction) -> bool {
    const STEPPED: [(u32, u32); 7] = [
        // Floating point and vectors of a fixed length.
        (0x0e00_0000, 0x0e00_0000),
        // Loads and stores of one register, and atomic operations.
        (0x3800_0000, 0x3a00_0000),
        // Loads and stores of vectors of structures.
        (0x0c00_0000, 0xbe00_0000),
        // `ldar` and `stlr`, `cas`, and barriers.
        (0x0880_0000, 0x3fa0_0000),
        (0x08a0_7c00, 0x3fa0_7c00),
        (0xd503_309f, 0xffff_f09f),
        // `mrs` of the thread pointer. The kernel itself stands in for some other registers.
        (0xd53b_d040, 0xffff_ffe0),
    ];
    let is_known = matches!(
        instruction.effect,
        Effect::Padding | Effect::Landing | Effect::Sign | Effect::Load(_) | Effect::Store(_)
    );
    let is_stepped = STEPPED.iter().any(|&(pattern, mask)| Bits(instruction.word).is(pattern, mask));
    is_simulated(instruction)
        || instruction.flow == Flow::Next && (is_known || is_stepped || is_arithmetic(instruction))
}

/// `Some(true)` for an exclusive load, and `Some(false)` for its store. A trap between the two makes the store fail,
/// so the loop around them would never end.
pub fn opens_exclusive(instruction: &Instruction) -> Option<bool> {
    let bits = Bits(instruction.word);
    let is_swap_of_pair = bits.is_set(21) && !bits.is_set(31);
    (bits.is(0x0800_0000, 0x3f80_0000) && !is_swap_of_pair).then(|| bits.is_set(22))
}
