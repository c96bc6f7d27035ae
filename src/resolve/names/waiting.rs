//! The place where our runtime library waits for the recorder.
//!
//! Stacks leave out the library's code, which is not the program's. But a thread that waits for us loses time, and the
//! profile must show that as our doing. So the library does its waiting in a section of its own, whose frames are kept
//! and named `[waiting for wallprof]`. A wait in such a stack has the reason `Profiler`, and a system call gets no row.

use super::modules::Modules;
use super::space::AddressSpace;
use crate::events::{WAITING_FRAME_NAME, WAITING_SECTION};
use crate::profile::{FrameId, ModuleId, StackId};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub struct WaitingCode {
    /// The section's addresses, by module. Any module may have it, since the library can be linked into a program.
    sections: Vec<Range<u64>>,
    frames: FxHashSet<FrameId>,
    /// The user stacks whose innermost frame is one of `frames`.
    stacks: FxHashSet<StackId>,
}

impl WaitingCode {
    /// Looks for the section in a module that was just mapped. Ids rise, so only one past all others is new.
    pub fn note_module(&mut self, module: ModuleId, modules: &Modules) {
        if module.index() >= self.sections.len() {
            self.sections.resize(module.index(), 0..0);
            let section = modules.binary(module).and_then(|binary| binary.section_range(WAITING_SECTION));
            self.sections.push(section.unwrap_or_default());
        }
    }

    fn section_at(&self, module: ModuleId, address: u64) -> Option<&Range<u64>> {
        self.sections.get(module.index()).filter(|section| section.contains(&address))
    }

    /// Whether a thread at this address of its process waits for the recorder.
    pub fn has_address(&self, space: &AddressSpace, address: u64) -> bool {
        let region = space.find(address);
        region.is_some_and(|region| self.section_at(region.module, address.wrapping_sub(region.bias)).is_some())
    }

    /// The function's start and name for a frame at this address of a module, if it is in the section.
    pub fn function_at(&self, module: ModuleId, address: u64) -> Option<(u64, Arc<str>)> {
        self.section_at(module, address).map(|section| (section.start, WAITING_FRAME_NAME.into()))
    }

    pub fn add_frame(&mut self, frame: FrameId) {
        self.frames.insert(frame);
    }

    #[inline]
    pub fn note_stack(&mut self, stack: StackId, innermost: FrameId) {
        if self.frames.contains(&innermost) {
            self.stacks.insert(stack);
        }
    }

    /// Whether a thread with this user stack waits for the recorder.
    #[inline]
    pub fn has_stack(&self, stack: StackId) -> bool {
        !self.stacks.is_empty() && self.stacks.contains(&stack)
    }
}
