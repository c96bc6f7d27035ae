//! Walks the stack of a 32-bit program on a 64-bit kernel.
//!
//! Sources give such a thread's registers as the machine has them, and its memory eight bytes at a time. Here they are
//! narrowed to what the program sees, so that the walk of a 64-bit stack pays nothing for it.

use super::frame_address::FrameAddress;
use super::lost_link::unwind_native;
use super::registers::{Memory, Word};
use super::stop::Stop;
use super::walk::{Code, CodeMap, Walk};
use crate::arch::rule::{Cfa, Rule, Step};
use crate::arch::{self, Processor, Registers};

const LOW_HALF: u64 = u32::MAX as u64;
const WORD: u64 = 4;
/// A function that calls no other seldom has more on the stack than the four registers that it must keep.
const MOST_PUSHED: u64 = 4;

/// Fills `walk` with the frames of a thread that has these registers, as far as they can be found.
#[inline]
pub fn unwind(registers: &Registers, code: &mut impl CodeMap, memory: &mut impl Memory, walk: &mut Walk) -> Stop {
    let is_low = registers.sp() < registers.processor.compat_address_limit;
    let compat = if is_low { compat_processor(registers, code) } else { None };
    walk.is_32_bit = compat.is_some();
    match compat {
        Some(processor) => unwind_32_bit(processor, registers, code, memory, walk),
        None => unwind_native(registers, code, memory, walk),
    }
}

/// The processor as the thread sees it, if it runs 32-bit code. A 64-bit program may have a low stack too.
#[cold]
fn compat_processor(registers: &Registers, code: &mut impl CodeMap) -> Option<&'static Processor> {
    let is_32_bit = match code.locate(registers.ip()) {
        Code::Table { table, .. } => !table.binary().is_64_bit(),
        Code::NoTable => code.lies_below(registers.processor.compat_address_limit),
        Code::Unmapped => false,
    };
    arch::compat_of(registers.processor).filter(|_| is_32_bit)
}

struct HalfWords<'a, M>(&'a mut M);

impl<M: Memory> Memory for HalfWords<'_, M> {
    #[inline]
    fn read(&mut self, address: u64, purpose: Word) -> Option<u64> {
        self.0.read(address & LOW_HALF, purpose).map(|word| word & LOW_HALF)
    }
}

#[inline(never)]
fn unwind_32_bit(
    processor: &'static Processor,
    registers: &Registers,
    code: &mut impl CodeMap,
    memory: &mut impl Memory,
    walk: &mut Walk,
) -> Stop {
    // perf has one number for a register and its low half.
    let numbers = registers.processor.perf_registers.iter().zip(processor.perf_registers);
    let numbers = numbers.filter_map(|(wide, narrow)| wide.zip(*narrow));
    let mut narrowed = Registers::unknown(processor);
    for (wide, narrow) in numbers.clone() {
        registers.get(wide).into_iter().for_each(|value| narrowed.set(narrow, value & LOW_HALF));
    }
    let memory = &mut HalfWords(memory);
    let mut stop = unwind_native(&narrowed, code, memory, walk);
    let is_short = match walk.frames[..] {
        [_] => true,
        [leaf, _] => is_frameless(leaf.lookup(), code),
        _ => false,
    };
    if stop == Stop::UnmappedCode && has_reached_entry_point(walk, code)
        || is_short && has_passed_wrong_entry(narrowed, code, memory, walk)
    {
        stop = Stop::Root;
    }
    walk.used_registers = numbers.map(|(wide, narrow)| (walk.used_registers >> narrow & 1) << wide).sum();
    stop
}

/// The unwind entries of glibc's 32-bit `memcpy` and its like miscount what they have pushed. `walk` has ended in such
/// a function, or in it and the thunk that gives it its address. This goes on from the nearest return address on the
/// stack, and extends `walk` if that leads to a root.
#[cold]
fn has_passed_wrong_entry(
    mut registers: Registers,
    code: &mut impl CodeMap,
    memory: &mut impl Memory,
    walk: &mut Walk,
) -> bool {
    let Some(&last) = walk.frames.last() else { return false };
    let Code::Table { table, address } = code.locate(last.lookup()) else { return false };
    let is_return = matches!(last, FrameAddress::Return(_));
    let stack_pointer = registers.processor.frames.stack_pointer;
    let is_small = matches!(
        table.rule(address, is_return),
        Rule::Step(Step { cfa: Cfa::Register { number, offset }, is_inferred: false, is_signal: false, .. })
            if *number == stack_pointer && *offset <= (WORD * (1 + MOST_PUSHED)) as i64
    );
    let return_address_at = |slot| {
        let word = memory.read(slot, Word::Other)?;
        let Code::Table { table, address } = code.locate(word.wrapping_sub(1)) else { return None };
        table.is_call(address).then_some((slot, word))
    };
    let lowest = registers.sp() + WORD * u64::from(is_return);
    let mut slots = (0..=MOST_PUSHED).filter(|_| is_small).map(|pushed| lowest + WORD * pushed);
    let Some((slot, return_address)) = slots.find_map(return_address_at) else { return false };
    registers.set_sp(slot + WORD);
    registers.set_ip(return_address - 1);
    let mut rest = Walk::default();
    let is_whole = unwind_native(&registers, code, memory, &mut rest) == Stop::Root;
    walk.used_registers |= rest.used_registers;
    if is_whole {
        walk.frames.push(FrameAddress::Return(return_address));
        walk.frames.extend(rest.frames.into_iter().skip(1));
    }
    is_whole
}

/// Whether the function has nothing but its return address on the stack here, as a thunk has.
fn is_frameless(address: u64, code: &mut impl CodeMap) -> bool {
    let Code::Table { table, address } = code.locate(address) else { return false };
    matches!(table.rule(address, false), Rule::Step(Step { cfa: Cfa::Register { offset, .. }, .. }) if *offset as u64 == WORD)
}

/// In a program without a C library, the entry point is often an ordinary function, whose table claims a caller.
fn has_reached_entry_point(walk: &Walk, code: &mut impl CodeMap) -> bool {
    let Some(Code::Table { table, address }) = walk.frames.last().map(|frame| code.locate(frame.lookup())) else {
        return false;
    };
    let binary = table.binary();
    binary.eh_frame().and_then(|table| table.extent(address)).is_some_and(|extent| extent.range.start == binary.entry)
}
