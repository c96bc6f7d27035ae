//! What `arch/reach.rs` must know of an arm64 instruction, to be sure of a function's code.

use std::ops::Range;

use super::instruction::{Bits, Effect, Flow, Instruction, LENGTH, decode};
use crate::arch::aarch64::registers::STACK_POINTER;
use crate::arch::reach::{self, Reached, Turn};

/// A compiler keeps the instructions of one idiom, such as an epilogue or a `switch`, this close together.
const NEARBY: usize = 16;

pub type Reach<'a> = reach::Reach<'a, Instruction>;

impl Reached for Instruction {
    /// Of the words that halt, only `brk`, `hlt` and the zeroes of padding are found in code.
    fn decode(code: &[u8], address: u64) -> Option<Self> {
        let is_code = |it: &Self| it.flow != Flow::Halt || it.word == 0 || it.word >> 24 == 0xd4;
        decode(code, address).next().filter(|it| address.is_multiple_of(LENGTH) && is_code(it))
    }

    fn start(&self) -> u64 {
        self.address
    }

    fn end(&self) -> u64 {
        Instruction::end(self)
    }

    fn turn(&self) -> Turn {
        match self.flow {
            Flow::Call(target) => Turn::Call(target),
            Flow::Branch(target) | Flow::Jump(target) => Turn::Jump(target),
            Flow::IndirectJump(_) => Turn::IndirectJump,
            Flow::Next | Flow::Return(_) | Flow::Halt => Turn::None,
        }
    }

    fn goes_on(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Call(_) | Flow::Branch(_))
    }

    /// Before version 15, LLVM's unwind entries say nothing of epilogues. So the frame that one describes is gone if
    /// the instructions just before have given back all of it.
    fn is_in_frame(&self, reach: &Reach) -> bool {
        let given_back = || run_before(reach, self).map(|it| it.stack_change().map(i64::from)).sum::<Option<i64>>();
        reach.tables.has_frame_at(self.address)
            && reach.tables.frame_size_at(self.address).is_none_or(|size| given_back() != Some(size))
    }

    /// A `switch` adds an entry of its table to an address.
    fn is_switch(&self, reach: &Reach, _: &Range<u64>) -> bool {
        let Flow::IndirectJump(register) = self.flow else { return false };
        run_before(reach, self).find(|it| it.writes(register)).is_some_and(adds_registers)
    }

    fn data_addresses(reach: &Reach) -> Vec<u64> {
        let mut found = Vec::new();
        for instruction in reach.instructions.values() {
            let bits = Bits(instruction.word);
            match instruction.effect {
                Effect::Address { to, address, is_page: true } => {
                    let offsets = uses(reach, instruction, to).filter_map(|it| offset_from(it, to));
                    found.extend(offsets.map(|offset| address.wrapping_add_signed(offset.into())));
                }
                // A `switch` counts from one of its cases.
                Effect::Address { to, .. } if uses(reach, instruction, to).any(|it| is_case(reach, it, to)) => {}
                Effect::Address { address, .. } => found.push(address),
                // A load of a literal.
                _ if bits.is(0x1800_0000, 0x3b00_0000) => found.push(bits.target(instruction.address, 5, 19)),
                _ => {}
            }
        }
        found
    }
}

/// The instructions that lead straight to `last`, nearest first.
fn run_before<'a>(reach: &'a Reach, last: &'a Instruction) -> impl Iterator<Item = &'a Instruction> {
    let before = |it: &&Instruction| reach.instructions.get(&it.address.wrapping_sub(LENGTH));
    std::iter::successors(Some(last), before).skip(1).take(NEARBY).take_while(|it| it.flow == Flow::Next)
}

/// The instructions that follow `first` and may read what it has put in `register`.
fn uses<'a>(reach: &'a Reach, first: &'a Instruction, register: u8) -> impl Iterator<Item = &'a Instruction> {
    let after = |it: &Instruction| reach.instructions.get(&it.end());
    let next = move |it: &&Instruction| after(it).filter(|_| it.goes_on() && !it.writes(register));
    std::iter::successors(after(first), next).take(NEARBY)
}

/// The constant that an instruction adds to `register`, for an address.
fn offset_from(instruction: &Instruction, register: u8) -> Option<i32> {
    match instruction.effect {
        Effect::Copy { from, offset, .. } if from == register => Some(offset),
        Effect::Load(transfer) if transfer.base == register => Some(transfer.offset),
        _ => None,
    }
}

/// With any shift or extension of the second.
fn adds_registers(instruction: &Instruction) -> bool {
    Bits(instruction.word).is(0x8b00_0000, 0xff00_0000) && !instruction.writes(STACK_POINTER)
}

/// Whether `sum` adds to `register`, and a jump then goes there. A table in the code is counted from in the same way,
/// but is also loaded from.
fn is_case(reach: &Reach, sum: &Instruction, register: u8) -> bool {
    let (bits, is_load) = (Bits(sum.word), |it: &Instruction| Bits(it.word).is(0x3800_0000, 0x3a00_0000));
    let mut since_address = run_before(reach, sum).take_while(|it| !it.writes(register));
    adds_registers(sum)
        && bits.register(5) == register
        && !since_address.any(|it| is_load(it) && Bits(it.word).register(5) == register)
        && uses(reach, sum, bits.register(0)).any(|it| it.flow == Flow::IndirectJump(bits.register(0)))
}
