//! What a processor can tell from machine code. All addresses are ELF virtual addresses.

use std::collections::BTreeSet;
use std::ops::Range;

use super::boundaries::{Boundaries, Parts, Reference, ReturnSite};
use super::effect::StackEffect;
use super::frame_state::{ChainedCode, FrameState};
use super::go::{GoEntry, GoFrame};
use super::rule::Rule;

/// The file that holds the code.
pub trait Executable {
    /// Up to `limit` bytes from `address`, stopping at the end of its segment.
    fn read_loaded(&self, address: u64, limit: u64) -> Option<Vec<u8>>;

    /// Where a process that runs this file starts.
    fn entry_point(&self) -> u64;

    /// Where the section of PLT stubs that holds `address` starts, if one does.
    fn plt_section_start(&self, address: u64) -> Option<u64>;

    /// The address from which a 32-bit file's position-independent PLT stubs count.
    fn global_offset_table(&self) -> Option<u64> {
        None
    }
}

/// Reads one processor's instructions. The unwinder keeps the answers, so it asks once for each address.
pub trait InstructionSet: Sync {
    /// Whether a call comes just before `address`, as it does before a true return address.
    fn follows_call(&self, file: &dyn Executable, address: u64) -> bool;

    /// Where the call before `return_address` goes, if it is a direct one.
    fn callee(&self, file: &dyn Executable, return_address: u64) -> Option<u64>;

    /// The rule for an address in a Go function. `None` if the way to its caller is not known there.
    fn go_rule(&self, file: &dyn Executable, frame: &GoFrame) -> Option<Rule>;

    /// A rule for an instruction at which the file's tables are known to mislead. The arguments are as for `stub_rule`.
    fn overriding_rule(&self, _file: &dyn Executable, _next: u64, _after_call: bool) -> Option<Rule> {
        None
    }

    /// A rule for the few instructions that are no ordinary function and that no table covers: a PLT stub, a signal
    /// trampoline, or the return from `clone`. `next` runs next, and is a return address if `after_call` is set.
    fn stub_rule(&self, file: &dyn Executable, next: u64, after_call: bool) -> Option<Rule>;

    /// The PLT stub around `address`, in a section of stubs that begins at `section_start`.
    fn plt_stub(&self, file: &dyn Executable, section_start: u64, address: u64) -> Option<PltStub>;

    /// How far above its stack pointer a function puts its frame pointer, to judge by its prologue. This is wrong for a
    /// function that moves its stack pointer later, as `alloca` does, so the caller must check where it leads.
    fn frame_size(&self, file: &dyn Executable, function_start: u64) -> Option<u64>;

    /// How far the frame is built when `next` runs next, to judge by what follows.
    fn frame_state(&self, _code: &ChainedCode, _next: u64) -> FrameState {
        FrameState::Unknown
    }

    /// Where the jumps in `code` go that can leave their function. Bytes that only look like one may be among them.
    fn far_jumps(&self, code: &[u8], address: u64) -> Vec<u64>;

    /// Where a probe can tell the calls of a Go function.
    fn go_entry(&self, file: &dyn Executable, function: Range<u64>) -> Option<GoEntry>;

    /// Where probes can see a function's calls begin and end. The error is a clause that says why they cannot.
    fn boundaries(&self, file: &dyn Executable, tables: &dyn Parts, start: u64) -> Result<Boundaries, &'static str>;

    /// Whatever in `code` may call one of `functions`, jump to it or take its address, each with that function. A
    /// processor that never has a cheaper [`ReturnSite`] need find only the calls.
    fn references(&self, code: &[u8], address: u64, functions: &BTreeSet<u64>) -> Vec<(u64, Reference)>;

    /// `None` unless a call surely returns to `address`, and no loop passes there without making that call.
    fn return_site(&self, file: &dyn Executable, tables: &dyn Parts, address: u64) -> Option<ReturnSite>;

    /// False if the kernel may do harm with a probe on a function's first instruction.
    fn can_probe(&self, _file: &dyn Executable, _function_start: u64) -> bool {
        true
    }

    /// Whether the instruction is a `nop`, as that of a USDT probe is.
    fn is_no_operation(&self, _file: &dyn Executable, _address: u64) -> bool {
        false
    }

    /// The length and the effect of the instruction that `code` begins with, which is at that run-time address.
    fn stack_effect(&self, _code: &[u8], _address: u64) -> Option<(u64, StackEffect)> {
        None
    }

    /// An empty cache of inferred frames, for one file.
    fn new_inference(&self) -> Box<dyn Inference>;

    /// `code` is the bytes from `address` on.
    fn disassemble(&self, code: &[u8], address: u64) -> Vec<Disassembled>;
}

/// Works out functions and their frames from instructions alone. `uncovered` is the stretch of code around `address`
/// that has no unwind entries.
pub trait Inference: Send {
    fn rule(&mut self, file: &dyn Executable, uncovered: Range<u64>, address: u64) -> Option<Rule>;

    fn function_start(&mut self, file: &dyn Executable, uncovered: Range<u64>, address: u64) -> Option<u64>;
}

/// The few instructions through which a file calls a function that the loader finds for it.
pub struct PltStub {
    pub start: u64,
    /// The address of the pointer that the stub jumps through.
    pub slot: u64,
}

/// One instruction as text.
pub struct Disassembled {
    pub range: Range<u64>,
    pub text: String,
    /// Where a direct call or jump goes.
    pub target: Option<u64>,
}
