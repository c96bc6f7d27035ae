//! Steps over the frame of an interpreted method.

use super::callers::Proof;
use super::step::{Candidate, Step};
use crate::binary::{Caller, FramePointer, Stop};
use crate::runtimes::hotspot::interpreter::Codelet;
use crate::runtimes::hotspot::machine::{CALLER_STACK_POINTER_SLOT, LAST_STACK_POINTER_SLOT, METHOD_SLOT, Passage};

const INTERPRETER: &str = "Interpreter";
/// A frame is filled in by this many bytes of code after its frame pointer is set.
const FILLING_CODE: u64 = 160;

impl Step<'_, '_> {
    pub fn over_interpreted(&mut self, codelet: Codelet) -> Result<Caller, Stop> {
        let machine = self.machine;
        match codelet {
            Codelet::Entry { framed_from: None } => {
                self.push_plumbing(INTERPRETER);
                return self.between_frames(&machine.entry);
            }
            Codelet::Entry { framed_from: Some(start) } if self.pc < start => {
                let method = self.frame.register(machine.method_register);
                self.push_entered(method);
                return self.between_frames(&machine.entry);
            }
            Codelet::Entry { framed_from: Some(start) } if !self.is_return && self.pc - start < FILLING_CODE => {
                return self.over_unfilled();
            }
            _ => {}
        }
        let fp = self.frame_pointer(FramePointer::Unchanged, self.sp);
        // Once a frame is removed, the frame pointer is some outer frame's, and that one is in a call.
        let may_be_removed = !matches!(codelet, Codelet::AfterCall | Codelet::Invoke);
        let is_own = match fp {
            Ok(fp) if may_be_removed => self.is_running(fp)?,
            Err(Stop::NoRule) if may_be_removed => false,
            fp => fp.map(|_| true)?,
        };
        let place = if is_own { self.interpreted_place(fp?, codelet != Codelet::AfterCall) } else { Err(Stop::NoRule) };
        match place {
            Ok(place) => self.frame.push(place),
            Err(Stop::NoRule) if may_be_removed && (!is_own || !self.is_return) => {
                self.push_plumbing(INTERPRETER);
                if fp == Ok(self.sp) {
                    return self.over_bare_record(self.sp, &machine.exit);
                }
                return self.between_frames(&machine.exit);
            }
            Err(Stop::NoRule) => self.push_method(None),
            Err(stop) => return Err(stop),
        }
        let caller = self.past_interpreted(fp?)?;
        self.leave_method(caller)
    }

    fn is_running(&mut self, fp: u64) -> Result<bool, Stop> {
        if fp - self.sp < self.machine.bytecode_slot {
            return Ok(false);
        }
        match self.frame.word(fp - LAST_STACK_POINTER_SLOT) {
            // Compiled code may have left anything in the register.
            Err(_) if !self.is_return => Ok(false),
            last => Ok(last? == 0),
        }
    }

    fn between_frames(&mut self, passage: &Passage) -> Result<Caller, Stop> {
        let caller = self.choose_between_frames(passage)?;
        self.leave_method(caller)
    }

    fn push_entered(&mut self, method: Result<u64, Stop>) {
        match method.ok().and_then(|method| self.place(method, Some(0))) {
            Some(place) => self.frame.push(place),
            None => self.push_plumbing(INTERPRETER),
        }
    }

    /// The frame has its record. What it lacks of its slots is still in registers.
    fn over_unfilled(&mut self) -> Result<Caller, Stop> {
        let fp = self.frame_pointer(FramePointer::Unchanged, self.sp)?;
        let method = match fp - self.sp {
            METHOD_SLOT.. => self.frame.word(fp - METHOD_SLOT),
            _ => self.frame.register(self.machine.method_register),
        };
        self.push_entered(method);
        let by_slot = if fp > self.sp { Some(self.past_interpreted(fp)?) } else { None };
        if let Some(caller) = by_slot.filter(|&caller| self.proof(caller) >= Proof::Possible) {
            return self.leave_method(caller);
        }
        self.over_bare_record(fp, &self.machine.entry)
    }

    /// Only the record can be trusted, and a register has the caller's stack pointer.
    fn over_bare_record(&mut self, fp: u64, passage: &Passage) -> Result<Caller, Stop> {
        let past = self.past_record(fp)?;
        for &number in passage.stack_pointers {
            let sp = if self.needs_stack_pointer(past) { self.frame.register(number)? } else { past.sp };
            let caller = Candidate { sp, ..past };
            if sp > fp && self.proof(caller) == Proof::Sure {
                return self.leave_method(caller);
            }
        }
        Err(Stop::NoRule)
    }

    /// The callee's locals lie between two frames. Only a compiled caller needs the stack pointer from before them.
    fn needs_stack_pointer(&self, caller: Candidate) -> bool {
        !self.known.interpreter.range.contains(&caller.pc) && caller.pc != self.known.call_stub_return
    }

    fn past_interpreted(&mut self, fp: u64) -> Result<Candidate, Stop> {
        let mut caller = self.past_record(fp)?;
        if self.needs_stack_pointer(caller) {
            caller.sp = self.frame.word(fp.wrapping_sub(CALLER_STACK_POINTER_SLOT))?;
        }
        Ok(caller)
    }
}
