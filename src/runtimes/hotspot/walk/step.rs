//! What a step over any kind of frame works with.

use crate::binary::{Caller, FrameAddress, FramePointer, Stop, VmFrame};
use crate::runtimes::hotspot::blob::{Blob, Content, LARGEST_FRAME, Role};
use crate::runtimes::hotspot::code_cache::CodeCache;
use crate::runtimes::hotspot::interpreter::Interpreter;
use crate::runtimes::hotspot::layout::Layout;
use crate::runtimes::hotspot::machine::Machine;
use crate::runtimes::hotspot::methods::Methods;
use crate::runtimes::hotspot::stub_names::StubNames;
use crate::runtimes::hotspot::trace::{RECORD_SIZE, Shape, Trace, Tracer, pushed_by_call};
use crate::runtimes::vm::{Kind, Target};
use std::rc::Rc;

pub const STUBS: &str = "[hotspot stubs]";
/// The module of code that only joins frames, which readers fold away as they do an interpreter.
pub const PLUMBING: &str = "[hotspot]";
const UNKNOWN_METHOD: &str = "[unknown Java method]";
/// A blob forgets its traces when it has this many.
const MOST_TRACES: usize = 256;
/// The note of a walk that holds the stack pointer of the last Java method's caller.
const LEFT_METHOD_AT: usize = 0;

/// What has been read of a JVM.
pub struct Known {
    pub layout: Rc<Layout>,
    pub bias: u64,
    /// Java methods that native code has called return here.
    pub call_stub_return: u64,
    pub code: CodeCache,
    pub interpreter: Interpreter,
    /// The last round in which it could not be read.
    pub interpreter_tried_in: Option<u64>,
    pub methods: Methods,
    pub stub_names: StubNames,
    pub call_stub_name: Option<u32>,
}

/// A frame that may be the caller.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub pc: u64,
    pub sp: u64,
    pub fp: FramePointer,
}

impl From<Candidate> for Caller {
    fn from(Candidate { pc, sp, fp }: Candidate) -> Self {
        Caller::At { return_address: pc, stack_pointer: sp, frame_pointer: fp }
    }
}

pub struct Step<'a, 'b> {
    pub known: &'a mut Known,
    pub machine: &'static Machine,
    pub frame: &'a mut dyn VmFrame,
    pub target: &'a mut Target<'b>,
    pub pc: u64,
    pub sp: u64,
    /// If not, the frame was interrupted, and `pc` runs next.
    pub is_return: bool,
}

impl<'a, 'b> Step<'a, 'b> {
    pub fn new(
        known: &'a mut Known,
        machine: &'static Machine,
        frame: &'a mut dyn VmFrame,
        target: &'a mut Target<'b>,
    ) -> Result<Self, Stop> {
        let is_return = matches!(frame.address(), FrameAddress::Return(_));
        let pc = frame.address().lookup().wrapping_add(is_return.into());
        let sp = frame.register(frame.processor().frames.stack_pointer)?;
        Ok(Self { known, machine, frame, target, pc, sp, is_return })
    }

    /// The blob around an address, and whether it is doubtful. If it is the interpreter, that is known afterwards.
    pub fn blob(&mut self, address: u64) -> Option<(Rc<Blob>, bool)> {
        let Known { code, layout, interpreter, interpreter_tried_in, bias, .. } = &mut *self.known;
        let (blob, is_doubtful) = code.blob(address, layout, self.target)?;
        if matches!(blob.content, Content::Interpreter) && interpreter.range.is_empty() {
            let round = self.target.moment.round;
            if interpreter_tried_in.replace(round) == Some(round) {
                return None;
            }
            *interpreter = Interpreter::read(layout, *bias, self.frame.processor(), self.target)?;
        }
        Some((blob, is_doubtful))
    }

    /// The number to push for the method at that address, at the bytecode with that index.
    pub fn place(&mut self, method: u64, index: Option<u64>) -> Option<u32> {
        let Known { methods, layout, .. } = &mut *self.known;
        let (method, is_doubtful) = methods.get(method, layout, self.target)?;
        (!is_doubtful).then(|| method.place(index, self.target.names))
    }

    pub fn unknown_method(&mut self) -> u32 {
        self.target.names.without_source(Kind::Stub, STUBS, UNKNOWN_METHOD)
    }

    pub fn push_method(&mut self, place: Option<u32>) {
        let name = place.unwrap_or_else(|| self.unknown_method());
        self.frame.push(name);
    }

    pub fn push_stub(&mut self, name: &str) {
        self.frame.push(self.target.names.without_source(Kind::Stub, STUBS, name));
    }

    pub fn push_plumbing(&mut self, name: &str) {
        self.frame.push(self.target.names.without_source(Kind::Interpreter, PLUMBING, name));
    }

    /// Ends the walk at code of which nothing is known.
    pub fn give_up(&mut self) -> Result<Caller, Stop> {
        self.push_method(None);
        Err(Stop::NoRule)
    }

    /// What the instructions from here on show of the frame.
    pub fn trace(&mut self, blob: &Blob) -> Trace {
        let mut traces = blob.traces.borrow_mut();
        if traces.len() == MOST_TRACES {
            traces.clear();
        }
        *traces.entry(self.pc).or_insert_with(|| {
            let mut tracer = Tracer::new(blob.code.clone(), self.frame.processor(), self.target);
            match blob.content {
                Content::Compiled(_) => tracer.of_method(self.pc, blob.frame_size),
                Content::Stub { role: Role::Adapter, .. } => tracer.of_adapter(self.pc),
                _ => tracer.of_stub(self.pc),
            }
        })
    }

    /// The shape of code that has put nothing on the stack.
    pub fn frameless(&self) -> Shape {
        Shape::Unrecorded(pushed_by_call(self.frame.processor()))
    }

    /// The value of a frame pointer, if it can be one for a frame with that stack pointer.
    pub fn frame_pointer(&mut self, fp: FramePointer, sp: u64) -> Result<u64, Stop> {
        let value = match fp {
            FramePointer::Unchanged => self.frame.register(self.frame.processor().frames.frame_pointer)?,
            FramePointer::SavedAt(slot) => self.frame.word(slot)?,
        };
        let is_near = value.checked_sub(sp).is_some_and(|size| size <= LARGEST_FRAME);
        if is_near && value.is_multiple_of(8) { Ok(value) } else { Err(Stop::NoRule) }
    }

    /// The caller of a frame whose record is at that address.
    pub fn past_record(&mut self, record: u64) -> Result<Candidate, Stop> {
        let pc = self.frame.return_address(record.wrapping_add(8))?;
        Ok(Candidate { pc, sp: record.wrapping_add(RECORD_SIZE), fp: FramePointer::SavedAt(record) })
    }

    /// The caller, if this frame has that shape.
    pub fn past(&mut self, shape: Shape) -> Result<Candidate, Stop> {
        let record = match shape {
            Shape::Recorded(size) => self.sp.wrapping_add(size).wrapping_sub(RECORD_SIZE),
            Shape::Linked(gap) => {
                let fp = self.frame_pointer(FramePointer::Unchanged, self.sp)?;
                return Ok(Candidate { fp: FramePointer::SavedAt(fp), ..self.past_record(fp.wrapping_add(gap))? });
            }
            Shape::Unrecorded(size) => {
                let (sp, frames) = (self.sp.wrapping_add(size), &self.frame.processor().frames);
                let pc = match frames.link_register {
                    Some(link) => self.frame.register(link)? & frames.code_address_mask,
                    None => self.frame.return_address(sp.wrapping_sub(8))?,
                };
                return Ok(Candidate { pc, sp, fp: FramePointer::Unchanged });
            }
        };
        self.past_record(record)
    }

    /// Goes on from a Java method's frame, and notes for the next step that it was one.
    pub fn leave_method(&mut self, caller: Candidate) -> Result<Caller, Stop> {
        self.frame.notes()[LEFT_METHOD_AT] = caller.sp;
        Ok(caller.into())
    }

    pub fn has_left_method(&mut self) -> bool {
        self.is_return && self.frame.notes()[LEFT_METHOD_AT] == self.sp
    }
}
