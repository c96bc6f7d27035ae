//! Reads 32-bit code. It shares the decoder and the inference with 64-bit code, and has stubs of its own.

use std::collections::BTreeSet;
use std::ops::Range;

use super::mode::Mode;
use super::{disassembly, i386_stubs, inference, instruction, stubs};
use crate::arch::boundaries::{Boundaries, Parts, Reference, ReturnSite};
use crate::arch::code::{Disassembled, Executable, Inference, InstructionSet, PltStub};
use crate::arch::go::{GoEntry, GoFrame};
use crate::arch::rule::Rule;

pub struct Instructions;

/// Go, Python and spans are known only in 64-bit code, so their questions have no answer here.
impl InstructionSet for Instructions {
    fn follows_call(&self, file: &dyn Executable, address: u64) -> bool {
        instruction::ends_with_call(Mode::Bits32, &stubs::code_before(file, address))
    }

    fn callee(&self, _: &dyn Executable, _: u64) -> Option<u64> {
        None
    }

    fn go_rule(&self, _: &dyn Executable, _: &GoFrame) -> Option<Rule> {
        None
    }

    fn stub_rule(&self, file: &dyn Executable, next: u64, after_call: bool) -> Option<Rule> {
        i386_stubs::rule(file, next, after_call)
    }

    fn plt_stub(&self, file: &dyn Executable, section_start: u64, address: u64) -> Option<PltStub> {
        i386_stubs::plt_stub(file, section_start, address)
    }

    /// Arguments are pushed, so a prologue does not tell. Nor is there a need: the frame pointer is a system call's
    /// sixth argument, which /proc shows.
    fn frame_size(&self, _: &dyn Executable, _: u64) -> Option<u64> {
        None
    }

    fn far_jumps(&self, _: &[u8], _: u64) -> Vec<u64> {
        Vec::new()
    }

    fn go_entry(&self, _: &dyn Executable, _: Range<u64>) -> Option<GoEntry> {
        None
    }

    fn boundaries(&self, _: &dyn Executable, _: &dyn Parts, _: u64) -> Result<Boundaries, &'static str> {
        Err("it is 32-bit code; --calls=REGEX counts its calls")
    }

    fn references(&self, _: &[u8], _: u64, _: &BTreeSet<u64>) -> Vec<(u64, Reference)> {
        Vec::new()
    }

    fn return_site(&self, _: &dyn Executable, _: &dyn Parts, _: u64) -> Option<ReturnSite> {
        None
    }

    fn new_inference(&self) -> Box<dyn Inference> {
        inference::new(Mode::Bits32)
    }

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<Disassembled> {
        disassembly::disassemble(Mode::Bits32, code, address)
    }
}
