//! Follows a function of Go's assembly from its entry to one instruction, to see where it has put its caller's state.

use std::collections::VecDeque;

use super::instruction::{Effect, Flow, Instruction, LENGTH, Transfer, decode};
use crate::arch::aarch64::registers::{LINK_REGISTER, STACK_POINTER};
use crate::arch::code::Executable;
use crate::arch::go::GoFrame;

/// Go code keeps a pointer to the running goroutine's `g` here. On the thread's own stack, that is a stand-in.
pub const GOROUTINE: u8 = 28;
/// A function that calls `morestack` has no frame yet, so it passes its own return address in this register.
pub const PASSED_LINK: u8 = 3;
pub const PASSES_LINK: Effect = Effect::Copy { to: PASSED_LINK, from: LINK_REGISTER, offset: 0 };
/// The functions that do anything unusual are far shorter than this.
pub const CODE_LIMIT: u64 = 4096;
/// What the small helpers change that the runtime's assembly calls by name, such as `save_g`.
const CHANGED_BY_HELPERS: [u8; 5] = [0, 16, 17, 27, LINK_REGISTER];
const SP: usize = STACK_POINTER as usize;

/// What a register or a word of memory holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Unknown,
    Number(i32),
    /// What this register held at the entry.
    Initial(u8),
    /// The stack pointer at the entry, plus this.
    Stack(i32),
    /// The stack pointer after it was last set anew, plus this.
    OtherStack(i32),
}

impl Value {
    fn plus(self, amount: i32) -> Value {
        match self {
            _ if amount == 0 => self,
            Value::Stack(offset) => Value::Stack(offset.wrapping_add(amount)),
            Value::OtherStack(offset) => Value::OtherStack(offset.wrapping_add(amount)),
            _ => Value::Unknown,
        }
    }
}

/// What a function has done on its way to an instruction.
pub struct Path {
    pub registers: [Value; SP + 1],
    /// Where its stack pointer is, or was before it moved to another stack, from the one at the entry.
    pub depth: i32,
    /// The words that it has stored on its own stack, each with its offset from the stack pointer at the entry.
    pub frame: Vec<(i32, Value)>,
    /// Where it has stored words on the other stack.
    pub other_stores: Vec<i32>,
    /// The offset in its `g` at which it has stored [`PASSED_LINK`].
    pub passed_link_offset: Option<i32>,
    pub has_made_syscall: bool,
    pub has_branched_since_syscall: bool,
}

impl Path {
    pub fn to(file: &dyn Executable, frame: &GoFrame) -> Option<Path> {
        let start = frame.function_start;
        let length = frame.address.checked_sub(start).filter(|&length| length < CODE_LIMIT)?;
        let code = Vec::from_iter(decode(&file.read_loaded(start, CODE_LIMIT)?, start));
        let route = shortest_route(&code, (length / LENGTH) as usize)?;
        let mut path = Path::at_entry();
        for (index, (instruction, next)) in route.iter().zip(&route[1..]).enumerate() {
            path.follow(instruction);
            path.has_branched_since_syscall |= path.has_made_syscall && next.address != instruction.end();
            // `morestack` gives the return address back.
            if matches!(instruction.flow, Flow::Call(_)) && index > 0 && route[index - 1].effect == PASSES_LINK {
                path.registers.swap(PASSED_LINK.into(), LINK_REGISTER.into());
            }
        }
        route.last().filter(|_| frame.is_call).into_iter().for_each(|call| path.follow(call));
        Some(path)
    }

    fn at_entry() -> Path {
        let mut registers = std::array::from_fn(|number| Value::Initial(number as u8));
        registers[SP] = Value::Stack(0);
        Path {
            registers,
            depth: 0,
            frame: Vec::new(),
            other_stores: Vec::new(),
            passed_link_offset: None,
            has_made_syscall: false,
            has_branched_since_syscall: false,
        }
    }

    pub fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    /// These functions set the stack pointer anew once to leave their stack, and once more to come back.
    fn set(&mut self, register: u8, value: Value) {
        self.registers[usize::from(register)] = match (value, self.get(register)) {
            _ if register != STACK_POINTER => value,
            (Value::Stack(_) | Value::OtherStack(_), _) => value,
            (_, Value::OtherStack(_)) => Value::Stack(self.depth),
            _ => Value::OtherStack(0),
        };
        if let Value::Stack(depth) = self.registers[SP] {
            self.depth = depth;
        }
    }

    fn follow(&mut self, instruction: &Instruction) {
        match instruction.effect {
            Effect::Copy { to, from, offset } => self.set(to, self.get(from).plus(offset)),
            Effect::Number { to, value } => self.set(to, i32::try_from(value).map_or(Value::Unknown, Value::Number)),
            Effect::Add { to, from, amount, subtracts } => match self.get(amount) {
                Value::Number(amount) => self.set(to, self.get(from).plus(if subtracts { -amount } else { amount })),
                _ => self.set(to, Value::Unknown),
            },
            Effect::Address { to, .. } => self.set(to, Value::Unknown),
            Effect::Load(transfer) => self.transfer(transfer, Self::load),
            Effect::Store(transfer) => self.transfer(transfer, Self::store),
            Effect::SystemCall => self.has_made_syscall = true,
            _ => {}
        }
        let is_changed = |register: &u8| match instruction.flow {
            Flow::Call(Some(_)) => CHANGED_BY_HELPERS.contains(register),
            _ => instruction.writes_otherwise(*register),
        };
        (0..=STACK_POINTER).filter(is_changed).for_each(|register| self.set(register, Value::Unknown));
    }

    fn transfer(&mut self, transfer: Transfer, apply: fn(&mut Self, u8, Value, i32)) {
        let base = self.get(transfer.base);
        transfer.slots().for_each(|(register, offset)| apply(self, register, base, offset));
        if transfer.advance != 0 {
            self.set(transfer.base, base.plus(transfer.advance));
        }
    }

    fn load(&mut self, register: u8, base: Value, offset: i32) {
        let stored = self.frame.iter().find(|(place, _)| Value::Stack(*place) == base.plus(offset));
        self.set(register, stored.map_or(Value::Unknown, |(_, value)| *value));
    }

    fn store(&mut self, register: u8, base: Value, offset: i32) {
        let value = self.get(register);
        match base.plus(offset) {
            Value::Stack(place) => {
                self.frame.retain(|(other, _)| *other != place);
                self.frame.push((place, value));
            }
            Value::OtherStack(place) => self.other_stores.push(place),
            _ if base == Value::Initial(GOROUTINE) && value == Value::Initial(PASSED_LINK) => {
                self.passed_link_offset = Some(offset);
            }
            _ => {}
        }
    }
}

/// The instructions from the first to the one with the index `goal`. Any route will do, since all leave the same frame.
fn shortest_route(code: &[Instruction], goal: usize) -> Option<Vec<Instruction>> {
    let index_of = |address: u64| usize::try_from(address.checked_sub(code[0].address)? / LENGTH).ok();
    let (mut reached_from, mut pending) = (vec![None; code.len()], VecDeque::from([0]));
    while let index = pending.pop_front().filter(|&index| index < code.len())?
        && index != goal
    {
        let next = match code[index].flow {
            Flow::Next | Flow::Call(_) => [Some(index + 1), None],
            Flow::Branch(target) => [Some(index + 1), index_of(target)],
            Flow::Jump(target) => [index_of(target), None],
            _ => continue,
        };
        for next in next.into_iter().flatten().filter(|&next| next != 0) {
            if let Some(from @ None) = reached_from.get_mut(next) {
                *from = Some(index);
                pending.push_back(next);
            }
        }
    }
    let backwards = Vec::from_iter(std::iter::successors(Some(goal), |&index| reached_from[index]));
    Some(backwards.into_iter().rev().map(|index| code[index]).collect())
}
