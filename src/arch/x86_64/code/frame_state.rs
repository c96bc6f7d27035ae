//! Follows code forwards until it shows whether it has a frame. On the way it may move its return address about.

use super::instruction::{Effect, Flow, Instruction, decode};
use crate::arch::frame_state::{ChainedCode, FrameState, Paths};
use crate::arch::x86_64::registers::{FRAME_POINTER, STACK_POINTER};

/// Each value is given by where it was when the search began, as the answer that it would be as the return address.
#[derive(Clone)]
struct Values {
    registers: [FrameState; 16],
    /// How far the stack pointer has risen since then, or since it last moved by an unknown amount.
    height: i32,
    is_height_lost: bool,
    /// By height, the newest last.
    stored: Vec<(i32, FrameState)>,
}

pub fn at(code: &ChainedCode, next: u64) -> FrameState {
    let registers = std::array::from_fn(|number| FrameState::ReturnInRegister(number as u8));
    let values = Values { registers, height: 0, is_height_lost: false, stored: Vec::new() };
    Paths::search(next, values, |address, mut values, paths| {
        for instruction in decode(code.from(address), address) {
            paths.count_step()?;
            match (instruction.effect, instruction.flow) {
                _ if instruction.sets_frame_pointer() => return Some(values.on_stack(8)),
                (Effect::Leave | Effect::Pop(Some(FRAME_POINTER)), _)
                | (Effect::Copy { to: STACK_POINTER, from: FRAME_POINTER, .. }, _)
                | (Effect::Load { to: FRAME_POINTER, base: FRAME_POINTER, offset: 0 }, _) => {
                    return Some(FrameState::Built);
                }
                (_, Flow::IndirectJump) if code.has_switches => break,
                (_, Flow::Return | Flow::IndirectJump) => return Some(values.on_stack(0)),
                (_, Flow::Halt) => break,
                (_, Flow::Branch(target)) => paths.add(target, values.clone()),
                (_, Flow::Jump(target)) => {
                    paths.add(target, values);
                    break;
                }
                (_, Flow::Next | Flow::Call(_)) => values.apply(&instruction, code.from(instruction.address)),
            }
        }
        None
    })
}

impl Values {
    fn on_stack(&self, offset: i32) -> FrameState {
        let height = self.height.wrapping_add(offset);
        let stored = self.stored.iter().rev().find(|(at, _)| *at == height).map(|&(_, value)| value);
        let untouched = u16::try_from(height).ok().filter(|_| !self.is_height_lost).map(FrameState::ReturnOnStack);
        stored.or(untouched).unwrap_or(FrameState::Unknown)
    }

    fn apply(&mut self, instruction: &Instruction, bytes: &[u8]) {
        let register = |number: u8| self.registers[usize::from(number)];
        let mut set = None;
        match instruction.effect {
            Effect::Push(from) => {
                let value = match *bytes {
                    // `push [rsp]` makes room for an argument.
                    [0xff, 0x34, 0x24, ..] => self.on_stack(0),
                    _ => from.map_or(FrameState::Unknown, register),
                };
                self.stored.push((self.height.wrapping_sub(8), value));
            }
            Effect::Store { from, base: STACK_POINTER, offset } => {
                self.stored.push((self.height.wrapping_add(offset), register(from)));
            }
            Effect::Pop(Some(to)) => set = Some((to, self.on_stack(0))),
            Effect::Load { to, base: STACK_POINTER, offset } => set = Some((to, self.on_stack(offset))),
            Effect::Copy { to, from, offset: 0 } => set = Some((to, register(from))),
            Effect::Load { to, .. } | Effect::Copy { to, .. } => set = Some((to, FrameState::Unknown)),
            _ => {}
        }
        for (number, value) in (0..).zip(&mut self.registers) {
            match set {
                Some((to, new)) if to == number => *value = new,
                _ if instruction.writes_otherwise(number) => *value = FrameState::Unknown,
                _ => {}
            }
        }
        match instruction.stack_change() {
            Some(change) => self.height = self.height.wrapping_add(change),
            None => (self.is_height_lost, self.stored) = (true, Vec::new()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use FrameState::*;

    #[test]
    fn follows_the_return_address_through_a_function() {
        let steps: [(&[u8], FrameState); 9] = [
            (&[0x55], ReturnOnStack(0)),                       // push rbp
            (&[0x48, 0x89, 0xe5], ReturnOnStack(8)),           // mov rbp, rsp
            (&[0xff, 0xd3], Built),                            // call rbx
            (&[0x48, 0x8b, 0xe5], Built),                      // mov rsp, rbp
            (&[0x5d], Built),                                  // pop rbp
            (&[0x41, 0x5a], ReturnOnStack(0)),                 // pop r10
            (&[0x48, 0x8d, 0x24, 0xcc], ReturnInRegister(10)), // lea rsp, [rsp + rcx * 8]
            (&[0x41, 0x52], ReturnInRegister(10)),             // push r10
            (&[0xc3], ReturnOnStack(0)),                       // ret
        ];
        let bytes = steps.map(|(bytes, _)| bytes).concat();
        let mut next = 0x1000;
        for (instruction, state) in steps {
            assert_eq!(
                at(&ChainedCode { bytes: &bytes, address: 0x1000, has_switches: true }, next),
                state,
                "{next:x}"
            );
            next += instruction.len() as u64;
        }
    }
}
