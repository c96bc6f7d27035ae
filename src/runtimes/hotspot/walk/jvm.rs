//! A JVM that has started.

use super::step::{Known, Step};
use crate::binary::{Caller, Stop, VmFrame};
use crate::runtimes::hotspot::blob::Content;
use crate::runtimes::hotspot::code_cache::CodeCache;
use crate::runtimes::hotspot::layout::Layout;
use crate::runtimes::hotspot::machine::Machine;
use crate::runtimes::hotspot::stub_names::StubNames;
use crate::runtimes::vm::Target;
use std::rc::Rc;

pub struct Jvm(Known);

impl Jvm {
    /// `None` if it has not started yet.
    pub fn new(
        layout: Rc<Layout>,
        bias: u64,
        stub_list: Option<u64>,
        sweeps: Option<u64>,
        target: &Target,
    ) -> Option<Self> {
        let call_stub_return = layout.statics.call_stub_return.read(bias, target).filter(|&address| address != 0)?;
        Some(Self(Known {
            code: CodeCache::read(&layout, bias, sweeps, target)?,
            layout,
            bias,
            call_stub_return,
            interpreter: Default::default(),
            interpreter_tried_in: None,
            methods: Default::default(),
            stub_names: StubNames::new(stub_list),
            call_stub_name: None,
        }))
    }

    /// Returns how many collections have begun. Classes are unloaded only by one that began after their last use.
    pub fn begin_round(&mut self, target: &Target) -> Option<u64> {
        let Known { code, layout, bias, methods, .. } = &mut self.0;
        let collections = methods.begin_round(layout, *bias, target);
        code.begin_round(layout, collections, target);
        collections
    }

    pub fn step(&mut self, frame: &mut dyn VmFrame, target: &mut Target) -> Result<Caller, Stop> {
        let address = frame.address().lookup();
        let Some(machine) = Machine::of(frame.processor()).filter(|_| self.0.code.contains(address)) else {
            return Ok(Caller::ByNativeRule);
        };
        let mut step = Step::new(&mut self.0, machine, frame, target)?;
        if step.is_return && step.pc == step.known.call_stub_return {
            return step.over_call_stub();
        }
        if let Some(codelet) = step.known.interpreter.codelet(step.pc) {
            return step.over_interpreted(codelet);
        }
        let Some((blob, is_doubtful)) = step.blob(address) else { return step.give_up() };
        match &blob.content {
            Content::Compiled(nmethod) => step.over_compiled(&blob, nmethod, is_doubtful),
            Content::Stub { role, name } => step.over_stub(&blob, *role, name),
            Content::Interpreter => match step.known.interpreter.codelet(step.pc) {
                Some(codelet) => step.over_interpreted(codelet),
                None => step.give_up(),
            },
        }
    }
}
