//! Finds how far a function's frame pointer lies above its stack pointer, from the code that sets both up.

use super::instruction::{Flow, decode};
use crate::arch::code::Executable;

/// How many bytes of a function are read. Its prologue is over by then.
const WINDOW: u64 = 192;

/// Adds up what the function takes from the stack after it has set its frame pointer, until it does something else.
pub fn frame_size(file: &dyn Executable, function_start: u64) -> Option<u64> {
    let window = file.read_loaded(function_start, WINDOW)?;
    let mut size = None;
    for instruction in decode(&window, function_start) {
        size = match (instruction.flow, instruction.stack_change(), size) {
            _ if instruction.sets_frame_pointer() => Some(0),
            (Flow::Next, Some(change @ ..=0), Some(size)) => Some(size + u64::from(change.unsigned_abs())),
            (Flow::Next | Flow::Branch(_), Some(..=0), None) => None,
            _ => break,
        };
    }
    // Calls are made on a 16-byte boundary, so anything else means that part of the prologue was missed.
    size.filter(|size| size % 16 == 0)
}
