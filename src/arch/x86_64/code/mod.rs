//! Reads x86-64 machine code, with the `iced_x86` decoder.
//!
//! `stubs.rs` knows a few fixed sequences of bytes. For all other code, `instruction.rs` reduces each instruction to
//! its effect on the stack, and `prologue.rs`, `inference/` and `go.rs` reason about those effects. `disassembly.rs`
//! makes text. `boundaries.rs` and `callers.rs` choose places for probes, among the instructions that `reach.rs` is
//! sure of. `i386.rs` reads 32-bit code, with the parts that take a [`Mode`].

mod boundaries;
mod callers;
mod disassembly;
mod effect;
mod frame_state;
mod go;
mod go_entry;
pub mod i386;
mod i386_stubs;
mod inference;
mod instruction;
mod mode;
mod prologue;
mod reach;
mod stubs;

use std::collections::BTreeSet;
use std::ops::Range;

use crate::arch::boundaries::{Boundaries, Parts, Reference, ReturnSite};
use crate::arch::code::{Disassembled, Executable, Inference, InstructionSet, PltStub};
use crate::arch::effect::StackEffect;
use crate::arch::frame_state::{ChainedCode, FrameState};
use crate::arch::go::{GoEntry, GoFrame};
use crate::arch::rule::Rule;
use mode::Mode;

pub struct Instructions;

impl InstructionSet for Instructions {
    fn follows_call(&self, file: &dyn Executable, address: u64) -> bool {
        instruction::ends_with_call(Mode::Bits64, &stubs::code_before(file, address))
    }

    fn callee(&self, file: &dyn Executable, return_address: u64) -> Option<u64> {
        go::callee(file, return_address)
    }

    fn go_rule(&self, file: &dyn Executable, frame: &GoFrame) -> Option<Rule> {
        go::rule(file, frame)
    }

    fn stub_rule(&self, file: &dyn Executable, next: u64, after_call: bool) -> Option<Rule> {
        stubs::rule(file, next, after_call)
    }

    fn plt_stub(&self, file: &dyn Executable, section_start: u64, address: u64) -> Option<PltStub> {
        stubs::plt_stub(file, section_start, address)
    }

    fn frame_size(&self, file: &dyn Executable, function_start: u64) -> Option<u64> {
        prologue::frame_size(file, function_start)
    }

    fn frame_state(&self, code: &ChainedCode, next: u64) -> FrameState {
        frame_state::at(code, next)
    }

    fn far_jumps(&self, code: &[u8], address: u64) -> Vec<u64> {
        let targets = code.windows(6).zip(6u64..).filter_map(|(bytes, end)| match *bytes {
            [_, 0xe9, a, b, c, d] | [0x0f, 0x80..=0x8f, a, b, c, d] => {
                Some(address.wrapping_add(end).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
            }
            _ => None,
        });
        targets.collect()
    }

    fn go_entry(&self, file: &dyn Executable, function: Range<u64>) -> Option<GoEntry> {
        go_entry::find(file, function)
    }

    fn boundaries(&self, file: &dyn Executable, tables: &dyn Parts, start: u64) -> Result<Boundaries, &'static str> {
        boundaries::find(file, tables, start)
    }

    fn references(&self, code: &[u8], address: u64, functions: &BTreeSet<u64>) -> Vec<(u64, Reference)> {
        callers::references(code, address, functions)
    }

    fn return_site(&self, file: &dyn Executable, tables: &dyn Parts, address: u64) -> Option<ReturnSite> {
        callers::return_site(file, tables, address)
    }

    fn is_no_operation(&self, file: &dyn Executable, address: u64) -> bool {
        matches!(file.read_loaded(address, 2).as_deref(), Some([0x90, ..] | [0x0f, 0x1f]))
    }

    fn stack_effect(&self, code: &[u8], address: u64) -> Option<(u64, StackEffect)> {
        effect::stack_effect(code, address)
    }

    fn new_inference(&self) -> Box<dyn Inference> {
        inference::new(Mode::Bits64)
    }

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<Disassembled> {
        disassembly::disassemble(Mode::Bits64, code, address)
    }
}

/// Where each instruction in `code` starts, but for the padding between functions.
#[cfg(test)]
pub fn instruction_addresses(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let real = instruction::decode(code, address).filter(|decoded| decoded.effect != instruction::Effect::Padding);
    real.map(|decoded| decoded.address)
}
