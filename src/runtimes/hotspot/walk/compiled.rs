//! Steps over the frame of a compiled method, which stands for the methods that are inlined into it too.

use super::callers::Proof;
use super::step::Step;
use crate::binary::{Caller, Stop};
use crate::runtimes::hotspot::blob::Blob;
use crate::runtimes::hotspot::nmethod::Nmethod;
use crate::runtimes::hotspot::trace::{RECORD_SIZE, Shape};

impl Step<'_, '_> {
    pub fn over_compiled(&mut self, blob: &Blob, nmethod: &Nmethod, is_doubtful: bool) -> Result<Caller, Stop> {
        if self.is_return && nmethod.deopt_handlers.contains(&self.pc) {
            self.pc = self.frame.word(self.sp.wrapping_add(nmethod.original_pc))?;
        }
        let Some(offset) = self.pc.checked_sub(blob.code.start).filter(|_| self.pc <= blob.code.end) else {
            return self.give_up();
        };
        let (whole, frameless) = (Shape::Recorded(blob.frame_size), self.frameless());
        // A point describes the code before it.
        let point = nmethod.point_from(offset + u64::from(!self.is_return));
        if let Some((_, scope)) = point.filter(|&(at, _)| self.is_return && at == offset) {
            self.push_scopes(blob, nmethod, scope);
            let caller = self.past(whole)?;
            return self.leave_method(caller);
        }
        // Only the wrapper of a native method has no points.
        let is_wrapper = nmethod.point_from(0).is_none();
        if is_doubtful && !is_wrapper {
            return self.give_up();
        }
        if !self.is_return && self.pc >= nmethod.stubs && point.is_none() && nmethod.stubs > blob.code.start {
            // The method has made a call, which goes through a stub at its end.
            if let Ok(caller) = self.past(frameless)
                && blob.code.contains(&caller.pc)
                && self.proof(caller) == Proof::Sure
            {
                self.push_plumbing("call trampoline");
                return Ok(caller.into());
            }
        }
        // The intrinsics of method handles only jump.
        let trace = self.trace(blob);
        let shape = if blob.frame_size == 0 { frameless } else { trace.shape.unwrap_or(whole) };
        // A slow path lies at the method's end, among others. It belongs to the code that it goes back to.
        let next = point.map_or(u64::MAX, |(at, _)| at);
        let point = match trace.jump.filter(|&(end, _)| self.is_return && end - blob.code.start < next) {
            Some((_, to)) => nmethod.point_from(to - blob.code.start + 1),
            None => point,
        };
        let is_in_body = matches!(shape, Shape::Recorded(size) if size >= blob.frame_size);
        match point.filter(|_| is_in_body) {
            Some((_, scope)) => self.push_scopes(blob, nmethod, scope),
            None => {
                let is_at_entry = !is_in_body && nmethod.point_from(0) == point;
                let place = self.place(nmethod.method, is_at_entry.then_some(0));
                self.push_method(place);
            }
        }
        // Only a wrapper is sure to keep a frame pointer.
        let guesses = if is_wrapper {
            [Shape::Linked(0), whole, frameless]
        } else {
            [whole, frameless, Shape::Recorded(RECORD_SIZE)]
        };
        let caller = self.choose(Some((shape, Proof::Possible)), &guesses)?;
        self.leave_method(caller)
    }

    fn push_scopes(&mut self, blob: &Blob, nmethod: &Nmethod, scope: u32) {
        if let Some(names) = blob.names.borrow().get(&scope) {
            return names.iter().for_each(|&name| self.frame.push(name));
        }
        let Some(scopes) = nmethod.scopes(scope) else { return self.push_method(None) };
        let places = Vec::from_iter(scopes.iter().map(|scope| self.place(scope.method, Some(scope.index))));
        places.iter().for_each(|&place| self.push_method(place));
        // A method that cannot be told for this event may be for the next.
        blob.names.borrow_mut().extend(places.into_iter().collect::<Option<_>>().map(|names| (scope, names)));
    }
}
