//! Reads arm64 machine code, in which every instruction has four bytes.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::arch::boundaries::{Boundaries, Parts, Reference, ReturnSite};
use crate::arch::code::{Disassembled, Executable, Inference, InstructionSet, PltStub};
use crate::arch::go::{GoEntry, GoFrame};
use crate::arch::rule::Rule;

pub struct Instructions;

impl InstructionSet for Instructions {
    fn follows_call(&self, _: &dyn Executable, _: u64) -> bool {
        false
    }

    fn stub_rule(&self, _: &dyn Executable, _: u64, _: bool) -> Option<Rule> {
        None
    }

    fn plt_stub(&self, _: &dyn Executable, _: u64, _: u64) -> Option<PltStub> {
        None
    }

    fn frame_size(&self, _: &dyn Executable, _: u64) -> Option<u64> {
        None
    }

    fn new_inference(&self) -> Box<dyn Inference> {
        Box::new(NoInference)
    }

    fn far_jumps(&self, _: &[u8], _: u64) -> Vec<u64> {
        Vec::new()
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

struct NoInference;

impl Inference for NoInference {
    fn rule(&mut self, _: &dyn Executable, _: Range<u64>, _: u64) -> Option<Rule> {
        None
    }

    fn function_start(&mut self, _: &dyn Executable, _: Range<u64>, _: u64) -> Option<u64> {
        None
    }
}
