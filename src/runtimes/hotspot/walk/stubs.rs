//! Steps over generated code that is no Java method.

use super::callers::Proof;
use super::step::{Candidate, PLUMBING, Step};
use crate::binary::{Caller, Stop};
use crate::runtimes::hotspot::blob::{Blob, Role};
use crate::runtimes::hotspot::trace::Shape;
use crate::runtimes::vm::Kind;

/// Native code calls Java methods through it.
const CALL_STUB: &str = "call_stub";
const FRAMES_ON_HEAP: &str = "[outer frames of a virtual thread]";

impl Step<'_, '_> {
    pub fn over_call_stub(&mut self) -> Result<Caller, Stop> {
        let add = || self.target.names.without_source(Kind::Interpreter, PLUMBING, CALL_STUB);
        self.frame.push(*self.known.call_stub_name.get_or_insert_with(add));
        self.past(Shape::Linked(0)).map(Caller::from)
    }

    pub fn over_stub(&mut self, blob: &Blob, role: Role, name: &str) -> Result<Caller, Stop> {
        let frameless = self.frameless();
        let caller = match role {
            Role::Dispatch => {
                self.push_stub(if name == "vtable chunks" { "vtable or itable stub" } else { "inline cache stub" });
                self.choose(Some((frameless, Proof::Possible)), &[])
            }
            Role::Adapter => {
                self.push_plumbing(name);
                self.past_adapter(blob)
            }
            // A virtual thread that resumes gets back only its innermost frames. They return to a stub that fetches
            // more, and they link to the frame in which the carrier thread entered them.
            Role::Continuations if self.has_left_method() => {
                self.push_stub(FRAMES_ON_HEAP);
                self.choose(Some((Shape::Linked(0), Proof::Possible)), &[])
            }
            Role::Routines | Role::Continuations | Role::Upcall | Role::Other => {
                self.push_routine(role, name);
                self.past_routine(blob, role)
            }
        };
        caller.map(Caller::from)
    }

    fn push_routine(&mut self, role: Role, blob_name: &str) {
        let address = self.frame.address().lookup();
        let routine = if matches!(role, Role::Other | Role::Upcall) {
            None
        } else {
            self.known.stub_names.at(address, self.target)
        };
        let name = routine.unwrap_or(blob_name).to_owned();
        if name == CALL_STUB { self.push_plumbing(&name) } else { self.push_stub(&name) }
    }

    fn past_routine(&mut self, blob: &Blob, role: Role) -> Result<Candidate, Stop> {
        // A stub that states a size has it during its calls. Only Java code calls such a stub.
        let has_size = blob.frame_size > 0;
        let stated = (has_size && self.is_return).then_some(Shape::Recorded(blob.frame_size));
        let trace = self.trace(blob);
        let likely = stated.or(trace.shape.filter(|_| !trace.is_guess));
        let linked = (self.is_return || role != Role::Other).then_some(Shape::Linked(0));
        let guesses = Vec::from_iter([trace.shape, Some(self.frameless()), linked].into_iter().flatten());
        self.choose(likely.map(|shape| (shape, if has_size { Proof::Possible } else { Proof::Native })), &guesses)
    }

    fn past_adapter(&mut self, blob: &Blob) -> Result<Candidate, Stop> {
        let entry = &self.machine.entry;
        if !self.is_return {
            let traced = self.trace(blob).shape;
            return self.choose(None, traced.as_slice()).or_else(|_| self.choose_between_frames(entry));
        }
        // It asks the JVM to link the call anew. Meanwhile it has a record, or else keeps its stack pointer in a register.
        let size = match self.frame.processor().frames.link_register {
            Some(_) => return self.choose(None, &[Shape::Linked(0)]),
            None => self.frame.register(entry.stack_pointers[0])?.wrapping_sub(self.sp).wrapping_add(8),
        };
        self.choose(None, &[Shape::Unrecorded(size)])
    }
}
