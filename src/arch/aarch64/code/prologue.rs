//! Finds how far a function's frame pointer lies above its stack pointer, from the code that sets both up.

use super::instruction::{Flow, decode};
use crate::arch::code::Executable;

/// How many bytes of a function are read. Its prologue is over by then.
const WINDOW: u64 = 256;

/// Adds what the function takes from the stack after it has set its frame pointer to the distance at which it set it.
pub fn frame_size(file: &dyn Executable, function_start: u64) -> Option<u64> {
    let window = file.read_loaded(function_start, WINDOW)?;
    let mut rest = decode(&window, function_start);
    let mut size = u64::try_from(rest.find_map(|instruction| instruction.sets_frame_pointer())?).ok()?;
    for instruction in rest.take_while(|instruction| instruction.flow == Flow::Next) {
        let Some(change @ ..=0) = instruction.stack_change() else { break };
        size += u64::from(change.unsigned_abs());
    }
    Some(size)
}
