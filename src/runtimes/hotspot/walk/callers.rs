//! Judges whether a frame can be the caller. A stack is full of stale return addresses, so a guess needs strong proof.

use super::step::{Candidate, Known, Step};
use crate::binary::{FramePointer, Stop};
use crate::runtimes::hotspot::blob::{Content, Role};
use crate::runtimes::hotspot::interpreter::Codelet;
use crate::runtimes::hotspot::machine::{LAST_STACK_POINTER_SLOT, METHOD_SLOT, Passage};
use crate::runtimes::hotspot::trace::{RECORD_SIZE, Shape};

/// How far the arguments and locals of a call can move the stack pointer before the callee has a frame.
const MOST_MOVED: u64 = 4096;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Proof {
    Refuted,
    /// The address is not the JVM's generated code. The unwinder will check that a call precedes it.
    Native,
    Possible,
    Sure,
}

impl Step<'_, '_> {
    /// The caller by the `likely` shape if that has the proof asked for, or else by the first guess that is sure.
    pub fn choose(&mut self, likely: Option<(Shape, Proof)>, guesses: &[Shape]) -> Result<Candidate, Stop> {
        let mut stop = Stop::NoRule;
        for (shape, needed) in likely.into_iter().chain(guesses.iter().map(|&shape| (shape, Proof::Sure))) {
            // Code without a frame may still have the frame pointer of an interpreted method far outside it.
            if matches!(shape, Shape::Linked(_)) && needed == Proof::Sure && self.points_to_interpreted() {
                continue;
            }
            match self.past(shape) {
                Ok(caller) if self.proof(caller) >= needed => return Ok(caller),
                Err(Stop::MemoryMissing) if needed != Proof::Sure => return Err(Stop::MemoryMissing),
                Err(Stop::MemoryMissing) => stop = Stop::MemoryMissing,
                _ => {}
            }
        }
        Err(stop)
    }

    fn points_to_interpreted(&mut self) -> bool {
        self.frame_pointer(FramePointer::Unchanged, self.sp).and_then(|fp| self.interpreted_place(fp, false)).is_ok()
    }

    /// The caller of code that is between two frames.
    pub fn choose_between_frames(&mut self, passage: &Passage) -> Result<Candidate, Stop> {
        let (own, frames) = (self.sp, self.frame.processor().frames);
        let on_stack = self.past(self.frameless()).ok();
        for &register in passage.return_addresses {
            let pc = match register {
                Some(number) => self.frame.register(number).ok().map(|pc| pc & frames.code_address_mask),
                None => on_stack.map(|caller| caller.pc),
            };
            let Some(pc) = pc.filter(|&pc| self.known.code.contains(pc)) else { continue };
            let unmoved = on_stack.filter(|_| register.is_none()).map_or(own, |caller| caller.sp);
            for register in passage.stack_pointers.iter().map(Some).chain([None]) {
                let sp = register.map_or(Ok(unmoved), |&number| self.frame.register(number));
                let Some(sp) = sp.ok().filter(|sp| sp.wrapping_sub(own) <= MOST_MOVED) else { continue };
                let caller = Candidate { pc, sp, fp: FramePointer::Unchanged };
                if self.proof(caller) == Proof::Sure {
                    return Ok(caller);
                }
            }
        }
        Err(Stop::NoRule)
    }

    pub fn proof(&mut self, caller: Candidate) -> Proof {
        self.proof_within(caller, 1)
    }

    /// A return address says nothing of the stack pointer, so up to `depth` further callers are looked at.
    fn proof_within(&mut self, caller: Candidate, depth: u8) -> Proof {
        let judged = self.judge(caller, depth);
        judged.unwrap_or_else(|stop| if stop == Stop::MemoryMissing { Proof::Possible } else { Proof::Refuted })
    }

    fn judge(&mut self, caller: Candidate, depth: u8) -> Result<Proof, Stop> {
        let Candidate { pc, sp, .. } = caller;
        if !self.known.code.contains(pc) {
            return Ok(if pc < self.frame.processor().page_size { Proof::Refuted } else { Proof::Native });
        }
        if pc == self.known.call_stub_return {
            return self.judge_entered(caller);
        }
        if let Some(codelet) = self.known.interpreter.codelet(pc) {
            return self.judge_interpreted(caller, codelet);
        }
        let (blob, _) = self.blob(pc.wrapping_sub(1)).ok_or(Stop::NoRule)?;
        let nmethod = match &blob.content {
            Content::Compiled(nmethod) => nmethod,
            Content::Stub { role: Role::Continuations, .. } => return Ok(Proof::Sure),
            Content::Stub { role: Role::Upcall, .. } => return self.judge_entered(caller),
            Content::Stub { .. } => return Ok(Proof::Possible),
            Content::Interpreter => {
                return self.judge_interpreted(caller, self.known.interpreter.codelet(pc).ok_or(Stop::NoRule)?);
            }
        };
        let offset = pc - blob.code.start;
        let is_exact =
            nmethod.deopt_handlers.contains(&pc) || nmethod.point_from(offset).is_some_and(|(at, _)| at == offset);
        let Some(depth) = depth.checked_sub(1) else { return Ok(if is_exact { Proof::Sure } else { Proof::Possible }) };
        let next = self.past_record(sp.wrapping_add(blob.frame_size).wrapping_sub(RECORD_SIZE))?;
        Ok(match self.proof_within(next, depth) {
            Proof::Sure => Proof::Sure,
            Proof::Possible if is_exact => Proof::Sure,
            _ if is_exact => Proof::Refuted,
            // Calls that cannot stop for the collector have no point, and may have registers pushed around them.
            _ => Proof::Possible,
        })
    }

    /// The stubs through which native code calls Java have small frames, and keep a frame pointer.
    fn judge_entered(&mut self, caller: Candidate) -> Result<Proof, Stop> {
        let is_near = self.frame_pointer(caller.fp, caller.sp)? - caller.sp <= MOST_MOVED;
        Ok(if is_near { Proof::Sure } else { Proof::Refuted })
    }

    fn judge_interpreted(&mut self, caller: Candidate, codelet: Codelet) -> Result<Proof, Stop> {
        if codelet == (Codelet::Entry { framed_from: None }) {
            return Ok(Proof::Possible);
        }
        let fp = self.frame_pointer(caller.fp, caller.sp)?;
        let is_calling = self.frame.word(fp.wrapping_sub(LAST_STACK_POINTER_SLOT))? != 0;
        self.interpreted_place(fp, false)?;
        Ok(if is_calling == (codelet == Codelet::AfterCall) { Proof::Sure } else { Proof::Possible })
    }

    /// The number to push for the interpreted frame at `fp`. It is an error unless its bytecode is its method's. If it
    /// `may_be_running`, the register is looked at first.
    pub fn interpreted_place(&mut self, fp: u64, may_be_running: bool) -> Result<u32, Stop> {
        let address = self.frame.word(fp.wrapping_sub(METHOD_SLOT))?;
        let Known { methods, layout, .. } = &mut *self.known;
        let (method, is_doubtful) = methods.get(address, layout, self.target).ok_or(Stop::NoRule)?;
        if method.code.is_empty() && !is_doubtful {
            return Ok(method.place(None, self.target.names));
        }
        let running = may_be_running.then(|| self.frame.register(self.machine.bytecode_register).ok()).flatten();
        let bytecode = match running.filter(|bytecode| method.code.contains(bytecode)) {
            Some(bytecode) => bytecode,
            None => self.frame.word(fp.wrapping_sub(self.machine.bytecode_slot))?,
        };
        if !method.code.contains(&bytecode) {
            return Err(Stop::NoRule);
        }
        Ok(method.place(Some(bytecode - method.code.start), self.target.names))
    }
}
