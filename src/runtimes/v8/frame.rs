//! The frame that a walk has reached, as V8 lays it out, and the names that can be given to it.

use super::builtins::Builtins;
use super::layout::Conventions;
use crate::arch::{FrameState, Processor};
use crate::binary::{Caller, FrameAddress, FramePointer, Stop, VmFrame};
use crate::runtimes::vm::{FunctionId, Kind, Target};
use rustc_hash::FxHashMap;

/// The module of the code that only runs functions. Readers fold it away.
const MACHINERY: &str = "[v8]";
const WITHOUT_SOURCE: &str = "[v8 code]";
/// No bytecode is longer, so a larger value in the interpreter's register is something else.
const LONGEST_BYTECODE: u64 = 1 << 24;

// What the step over an interrupted builtin leaves for the step over its function.
const BYTECODE_NOTE: usize = 0;
const OFFSET_NOTE: usize = 1;
const CLOSURE_NOTE: usize = 2;

pub struct Frame<'a> {
    walk: &'a mut dyn VmFrame,
    /// Inside the instruction that it is at.
    pub address: u64,
    /// That instruction is a call, which has not returned.
    pub is_return: bool,
}

impl<'a> Frame<'a> {
    pub fn new(walk: &'a mut dyn VmFrame) -> Self {
        Self { address: walk.address().lookup(), is_return: matches!(walk.address(), FrameAddress::Return(_)), walk }
    }

    pub fn processor(&self) -> &'static Processor {
        self.walk.processor()
    }

    pub fn push(&mut self, name: u32) {
        self.walk.push(name);
    }

    /// The word this far below the frame pointer. `None` if the frame does not reach so far.
    pub fn slot(&mut self, distance: u64) -> Result<Option<u64>, Stop> {
        let convention = self.processor().frames;
        let address = self.walk.register(convention.frame_pointer)?.wrapping_sub(distance);
        if address < self.walk.register(convention.stack_pointer)? {
            return Ok(None);
        }
        self.walk.word(address).map(Some)
    }

    pub fn state_at_entry(&self) -> FrameState {
        self.processor().frames.link_register.map_or(FrameState::ReturnOnStack(0), FrameState::ReturnInRegister)
    }

    /// `None` if the return address cannot be found.
    pub fn leave(&mut self, state: FrameState) -> Option<Caller> {
        let convention = self.processor().frames;
        let top = self.walk.register(convention.stack_pointer).ok()?;
        let (return_address, stack_pointer) = match state {
            FrameState::Built => return Some(Caller::ByFramePointer),
            FrameState::ReturnOnStack(offset) => {
                let slot = top.wrapping_add(offset.into());
                (self.walk.return_address(slot).ok()?, slot.wrapping_add(8))
            }
            FrameState::ReturnInRegister(number) if !self.is_return => {
                (self.walk.register(number).ok()? & convention.code_address_mask, top)
            }
            _ => return None,
        };
        Some(Caller::At { return_address, stack_pointer, frame_pointer: FramePointer::Unchanged })
    }

    /// Call it in the interrupted handler of a bytecode.
    pub fn note_interpreter_registers(&mut self, conventions: &Conventions) {
        self.note(BYTECODE_NOTE, conventions.bytecode_register);
        self.note(OFFSET_NOTE, conventions.offset_register);
    }

    /// The place in that bytecode at which the interpreter was interrupted. Only its innermost frame gets an answer.
    pub fn offset_in_register(&mut self, bytecode: u64) -> Option<u64> {
        let notes = std::mem::take(self.walk.notes());
        Some(notes[OFFSET_NOTE]).filter(|&offset| notes[BYTECODE_NOTE] == bytecode && offset < LONGEST_BYTECODE)
    }

    /// Call it in interrupted code that may be building a function's frame.
    pub fn note_closure_register(&mut self, conventions: &Conventions) {
        self.note(CLOSURE_NOTE, conventions.closure_register);
    }

    pub fn closure_in_register(&mut self) -> u64 {
        self.walk.notes()[CLOSURE_NOTE]
    }

    fn note(&mut self, note: usize, register: u8) {
        if !self.is_return {
            self.walk.notes()[note] = self.walk.register(register).unwrap_or(0);
        }
    }
}

#[derive(Clone, Copy)]
pub enum Mark {
    Unknown,
    RegularExpression,
    WebAssembly,
    Stub,
}

/// The numbers of the names that are no function's.
#[derive(Default)]
pub struct Marks {
    marks: [Option<u32>; 4],
    builtins: FxHashMap<usize, u32>,
}

impl Marks {
    pub fn get(&mut self, mark: Mark, target: &mut Target) -> u32 {
        let (kind, module, name) = match mark {
            Mark::Unknown => (Kind::Stub, WITHOUT_SOURCE, "[unknown JavaScript function]"),
            Mark::RegularExpression => (Kind::Stub, WITHOUT_SOURCE, "[regular expression]"),
            Mark::WebAssembly => (Kind::Stub, WITHOUT_SOURCE, "[WebAssembly]"),
            Mark::Stub => (Kind::Interpreter, MACHINERY, "[stub]"),
        };
        *self.marks[mark as usize].get_or_insert_with(|| target.names.without_source(kind, module, name))
    }

    pub fn builtin(&mut self, builtins: &Builtins, builtin: usize, target: &mut Target) -> u32 {
        let add = || target.names.without_source(Kind::Interpreter, MACHINERY, builtins.name(builtin));
        *self.builtins.entry(builtin).or_insert_with(add)
    }

    /// The number for a function and a line, or the mark for an unknown one.
    pub fn place(&mut self, place: Option<(FunctionId, u32)>, target: &mut Target) -> u32 {
        match place {
            Some((function, line)) => target.names.at(function, line),
            None => self.get(Mark::Unknown, target),
        }
    }
}
