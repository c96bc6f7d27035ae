//! Finds a frame's layout by following its code forward to a return.
//!
//! Every program holds a few small functions without unwind entries (`_init`, `frame_dummy`,
//! `__do_global_dtors_aux`), and page faults land in them because they touch their pages first.

use super::FRAME_POINTER;
use super::instruction::{Effect, decode};
use crate::binary::elf::Binary;
use crate::binary::rule::{Saved, Step};

const INSTRUCTION_LIMIT: usize = 96;
const WINDOW: u64 = 256;
const LONGEST_INSTRUCTION: u64 = 15;

/// One way through the code. Offsets are from the stack pointer where the search began.
#[derive(Clone, Default)]
struct Path {
    address: u64,
    stack_pointer: i64,
    frame_pointer: Option<i64>,
    popped: Vec<(u8, i64)>,
    /// The stack pointer at the first call on the way.
    at_call: Option<i64>,
}

pub fn find(binary: &Binary, address: u64, after_call: bool) -> Option<Step> {
    let mut paths = vec![Path { address, at_call: after_call.then_some(0), ..Path::default() }];
    let (mut window_start, mut window) = (address, binary.read_loaded(address, WINDOW)?);
    for _ in 0..INSTRUCTION_LIMIT {
        let mut path = paths.pop()?;
        if path.address.wrapping_sub(window_start) > WINDOW - LONGEST_INSTRUCTION {
            (window_start, window) = (path.address, binary.read_loaded(path.address, WINDOW)?);
        }
        let Some((length, effect)) = window.get(path.address.wrapping_sub(window_start) as usize..).and_then(decode)
        else {
            continue;
        };
        path.address = path.address.wrapping_add(length as u64);
        match effect {
            Effect::None => {}
            Effect::Push => path.stack_pointer -= 8,
            Effect::Pop(register) => path.pop(register),
            Effect::AddToStackPointer(amount) => path.stack_pointer += amount,
            Effect::SetFramePointer => path.frame_pointer = Some(path.stack_pointer),
            Effect::Leave => {
                // A frame pointer that was set earlier is the better guide.
                path.stack_pointer = path.frame_pointer?;
                path.pop(FRAME_POINTER);
            }
            Effect::Call => path.at_call = path.at_call.or(Some(path.stack_pointer)),
            Effect::Branch(distance) => {
                paths.push(Path { address: path.address.wrapping_add_signed(distance), ..path.clone() });
            }
            Effect::Jump(distance) => path.address = path.address.wrapping_add_signed(distance),
            Effect::Return => match path.finish() {
                Some(step) => return Some(step),
                None => continue,
            },
        }
        paths.push(path);
    }
    None
}

impl Path {
    fn pop(&mut self, register: u8) {
        // A word below the starting point was pushed on the way, so the register still holds it.
        if self.stack_pointer >= 0 {
            self.popped.push((register, self.stack_pointer));
        }
        self.stack_pointer += 8;
    }

    fn finish(&self) -> Option<Step> {
        let cfa = self.stack_pointer + 8;
        // Calls are made on a 16-byte boundary. If this one was not, it never returns, and the
        // path ran on into the next function.
        if cfa < 8 || self.at_call.is_some_and(|at_call| (cfa - at_call) % 16 != 0) {
            return None;
        }
        let saved = self.popped.iter().map(|&(register, offset)| (register, Saved::AtCfa(offset - cfa)));
        Some(Step::fixed(cfa, saved.collect()))
    }
}
