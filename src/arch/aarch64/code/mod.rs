//! Reads arm64 machine code, in which every instruction has four bytes.
//!
//! `instruction.rs` reduces each instruction to its effect on the stack. `stubs.rs` knows a few fixed sequences, and
//! `prologue.rs` and `inference/` reason about all other code.

mod inference;
mod instruction;
mod prologue;
mod stubs;

use std::collections::BTreeSet;
use std::ops::Range;

use crate::arch::boundaries::{Boundaries, Parts, Reference, ReturnSite};
use crate::arch::code::{Disassembled, Executable, Inference, InstructionSet, PltStub};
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

    fn new_inference(&self) -> Box<dyn Inference> {
        Box::new(InferredBlocks::new(|code, at, file, wanted| inference::analyse(code, at, file.entry_point(), wanted)))
    }

    fn far_jumps(&self, code: &[u8], address: u64) -> Vec<u64> {
        let targets = instruction::decode(code, address).filter_map(|instruction| match instruction.flow {
            Flow::Jump(target) | Flow::Branch(target) => Some(target),
            _ => None,
        });
        targets.collect()
    }

    fn callee(&self, _: &dyn Executable, _: u64) -> Option<u64> {
        None
    }

    fn go_rule(&self, _: &dyn Executable, _: &GoFrame) -> Option<Rule> {
        None
    }

    fn go_entry(&self, _: &dyn Executable, _: Range<u64>) -> Option<GoEntry> {
        None
    }

    fn boundaries(&self, _: &dyn Executable, _: &dyn Parts, _: u64) -> Result<Boundaries, &'static str> {
        Err("its instructions are not known")
    }

    fn references(&self, _: &[u8], _: u64, _: &BTreeSet<u64>) -> Vec<(u64, Reference)> {
        Vec::new()
    }

    fn return_site(&self, _: &dyn Executable, _: &dyn Parts, _: u64) -> Option<ReturnSite> {
        None
    }

    fn disassemble(&self, _: &[u8], _: u64) -> Vec<Disassembled> {
        Vec::new()
    }
}
