//! Finds how far a function's frame pointer lies above its stack pointer, from the code that sets both up.

use super::instruction::{Effect, decode};
use crate::binary::elf::Binary;

const WINDOW: u64 = 192;

/// Wrong for a function that moves its stack pointer later, as `alloca` does. The caller must check the result.
pub fn frame_size(binary: &Binary, function_start: u64) -> Option<u64> {
    let window = binary.read_loaded(function_start, WINDOW)?;
    let (mut code, mut size) = (&window[..], None);
    while let Some((length, effect)) = decode(code) {
        size = match (effect, size) {
            (Effect::SetFramePointer, _) => Some(0),
            (Effect::Push, Some(size)) => Some(size + 8),
            (Effect::AddToStackPointer(amount @ ..0), Some(size)) => Some(size + amount.unsigned_abs()),
            (Effect::None, _) | (Effect::Push | Effect::Branch(_), None) => size,
            _ => break,
        };
        code = code.get(length..)?;
    }
    // Calls are made on a 16-byte boundary, so anything else means that part of the prologue was missed.
    size.filter(|size| size % 16 == 0)
}
