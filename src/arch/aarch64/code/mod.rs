//! Reads arm64 machine code, in which every instruction has four bytes.
//!
//! `instruction.rs` reduces each instruction to its effect on the stack. `stubs.rs` knows a few fixed sequences, and
//! `prologue.rs` and `inference/` reason about all other code, and `go.rs` about Go's. `disassembly.rs` makes text.
//! `boundaries.rs` and `go_entry.rs` choose places for probes, among the instructions that `probing.rs` allows.

#[cfg(test)]
mod any_bytes;
mod boundaries;
mod disassembly;
mod effect;
mod frame_state;
mod go;
mod go_entry;
mod go_path;
mod inference;
mod instruction;
mod probing;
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
use crate::arch::inferred::InferredBlocks;
use crate::arch::rule::Rule;
use instruction::{Flow, Instruction, LENGTH};

pub struct Instructions;

impl InstructionSet for Instructions {
    fn follows_call(&self, file: &dyn Executable, address: u64) -> bool {
        Instruction::at(file, address.wrapping_sub(LENGTH)).is_some_and(|before| matches!(before.flow, Flow::Call(_)))
    }

    fn overriding_rule(&self, file: &dyn Executable, next: u64, after_call: bool) -> Option<Rule> {
        stubs::overriding_rule(file, next, after_call)
    }

    fn stub_rule(&self, file: &dyn Executable, next: u64, after_call: bool) -> Option<Rule> {
        stubs::plt_rule(file, next).filter(|_| !after_call)
    }

    fn plt_stub(&self, file: &dyn Executable, _section_start: u64, address: u64) -> Option<PltStub> {
        stubs::plt_stub(file, address)
    }

    fn frame_size(&self, file: &dyn Executable, function_start: u64) -> Option<u64> {
        prologue::frame_size(file, function_start)
    }

    fn stack_effect(&self, code: &[u8], address: u64) -> Option<(u64, StackEffect)> {
        effect::stack_effect(code, address)
    }

    fn new_inference(&self) -> Box<dyn Inference> {
        Box::new(InferredBlocks::new(|code, at, file, wanted| inference::analyse(code, at, file.entry_point(), wanted)))
    }

    fn frame_state(&self, code: &ChainedCode, next: u64) -> FrameState {
        frame_state::at(code, next)
    }

    fn far_jumps(&self, code: &[u8], address: u64) -> Vec<u64> {
        let targets = instruction::decode(code, address).filter_map(|instruction| match instruction.flow {
            Flow::Jump(target) | Flow::Branch(target) => Some(target),
            _ => None,
        });
        targets.collect()
    }

    fn callee(&self, file: &dyn Executable, return_address: u64) -> Option<u64> {
        go::callee(file, return_address)
    }

    fn go_rule(&self, file: &dyn Executable, frame: &GoFrame) -> Option<Rule> {
        go::rule(file, frame)
    }

    fn go_entry(&self, file: &dyn Executable, function: Range<u64>) -> Option<GoEntry> {
        go_entry::find(file, function)
    }

    fn boundaries(&self, file: &dyn Executable, tables: &dyn Parts, start: u64) -> Result<Boundaries, &'static str> {
        boundaries::find(file, tables, start)
    }

    fn references(&self, code: &[u8], address: u64, functions: &BTreeSet<u64>) -> Vec<(u64, Reference)> {
        boundaries::references(code, address, functions)
    }

    fn return_site(&self, file: &dyn Executable, tables: &dyn Parts, address: u64) -> Option<ReturnSite> {
        boundaries::return_site(file, tables, address)
    }

    fn can_probe(&self, file: &dyn Executable, function_start: u64) -> bool {
        Instruction::at(file, function_start).is_some_and(|first| probing::is_safe(&first))
    }

    fn is_no_operation(&self, file: &dyn Executable, address: u64) -> bool {
        Instruction::at(file, address).is_some_and(|instruction| instruction.effect == instruction::Effect::Padding)
    }

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<Disassembled> {
        disassembly::disassemble(code, address)
    }
}
