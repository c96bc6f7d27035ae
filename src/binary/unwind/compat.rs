//! Walks the stack of a 32-bit program on a 64-bit kernel.
//!
//! Sources give such a thread's registers as the machine has them, and its memory eight bytes at a time. Here they are
//! narrowed to what the program sees, so that the walk of a 64-bit stack pays nothing for it.

use super::registers::{Memory, Word};
use super::stop::Stop;
use super::walk::{Code, CodeMap, Walk, unwind_native};
use crate::arch::{self, Processor, Registers};

const LOW_HALF: u64 = u32::MAX as u64;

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
    let stop = unwind_native(&narrowed, code, &mut HalfWords(memory), walk);
    walk.used_registers = numbers.map(|(wide, narrow)| (walk.used_registers >> narrow & 1) << wide).sum();
    if stop == Stop::UnmappedCode && has_reached_entry_point(walk, code) { Stop::Root } else { stop }
}

/// In a program without a C library, the entry point is often an ordinary function, whose table claims a caller.
fn has_reached_entry_point(walk: &Walk, code: &mut impl CodeMap) -> bool {
    let Some(Code::Table { table, address }) = walk.frames.last().map(|frame| code.locate(frame.lookup())) else {
        return false;
    };
    let binary = table.binary();
    binary.eh_frame().and_then(|table| table.extent(address)).is_some_and(|extent| extent.range.start == binary.entry)
}
