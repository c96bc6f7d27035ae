//! Takes script frames, and tells the sources which processes have them.

use super::Resolver;
use crate::events::{InterpreterChange, KnownStack, ScriptSink};
use crate::profile::{LossKind, ModuleId, StackId};
use crate::resolve::host::Host;
use crate::runtimes::python::{Chain, flag};

impl<H: Host> Resolver<H> {
    /// From now on, processes that have an interpreter are announced to the sources.
    pub fn follow_interpreters(&mut self) {
        self.interpreter_changes = Some(Vec::new());
        self.locations.vms.memory = self.host.live_memory();
    }

    pub fn has_met_interpreter(&self) -> bool {
        !self.locations.interpreters.is_empty()
    }

    /// Call it when the process has mapped code of that module at `address`.
    pub(super) fn look_for_interpreter(&mut self, pid: u32, module: ModuleId, address: u64, time: u64) {
        let Some(changes) = &mut self.interpreter_changes else { return };
        for problem in self.locations.interpreters.problems.drain(..) {
            self.output.loss(time, LossKind::Other, 1, &problem);
        }
        let Some(interpreter) = self.locations.interpreters.get(module) else { return };
        let Some(process) = self.tasks.process_mut(pid) else { return };
        let layout = process.space.find(address).map(|region| interpreter.layout.moved_by(region.bias));
        // A program with Python in it may load a library that is linked to another, which then never runs.
        let present = process.space.python.as_ref().and_then(|present| process.space.find(present.find_own_thread));
        let has_another = |other: ModuleId| other != module && self.locations.interpreters.get(other).is_some();
        if process.space.python.as_deref() != layout.as_ref() && !present.is_some_and(|old| has_another(old.module)) {
            process.space.python = layout.map(Into::into);
            changes.push(InterpreterChange { pid, layout, is_inherited: false });
        }
    }

    /// Call it when a process has just been forked, or has ended, or is about to be given its next program.
    #[inline]
    pub(super) fn pass_on_interpreter(&mut self, pid: u32, is_forked: bool) {
        if let Some(changes) = &mut self.interpreter_changes
            && let Some(process) = self.tasks.process_mut(pid)
            && let Some(layout) = &process.space.python
        {
            changes.push(InterpreterChange { pid, layout: is_forked.then_some(**layout), is_inherited: is_forked });
        }
    }
}

impl<H: Host> ScriptSink for Resolver<H> {
    fn take_interpreter_changes(&mut self) -> Vec<InterpreterChange> {
        self.interpreter_changes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn describe_code(&mut self, pid: u32, description: &[u8]) {
        self.scripts.describe_code(pid, description);
    }

    fn splice(&mut self, time: u64, pid: u32, tid: u32, native: KnownStack, chain: &[u8]) -> KnownStack {
        let Some(chain) = Chain::parse(chain) else { return native };
        let (stack, is_whole) =
            self.scripts.splice(pid, StackId(native.id), chain, &mut self.stacks, &mut self.locations);
        let thread = self.tasks.get(pid, tid, self.clock.since_origin(time)).0.id;
        self.scripts.note_thread(pid, thread, stack, chain.has(flag::HOLDS_GIL));
        KnownStack { id: stack.0, is_whole }
    }

    fn note_unstoppable(&mut self, time: u64, reason: &str) {
        let reason = format!("samples of Python have native frames only: {reason}");
        self.output.loss(self.clock.since_origin(time), LossKind::Other, 1, &reason);
    }
}
