//! Puts the frame that names a wait into its stack.

use crate::profile::{FrameId, JvmMark, StackId};
use crate::resolve::names::Locations;
use crate::resolve::output::NewFrame;
use crate::resolve::stacks::Stacks;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Marks {
    frames: FxHashMap<JvmMark, FrameId>,
    marked: FxHashMap<(StackId, JvmMark), StackId>,
}

impl Marks {
    /// The stack `whole`, with the mark's frame between its part `user` and its kernel frames.
    pub fn add(
        &mut self,
        mark: JvmMark,
        whole: StackId,
        user: StackId,
        stacks: &mut Stacks,
        locations: &mut Locations,
    ) -> StackId {
        let frame = *self.frames.entry(mark).or_insert_with(|| {
            let (module, function) =
                (locations.modules.of_script(JvmMark::MODULE, None), Some((0, mark.name().into())));
            let frame = NewFrame { module, address: 0, function, source: None, generated: None };
            locations.frames.add(frame, &mut locations.modules)
        });
        *self.marked.entry((whole, mark)).or_insert_with(|| {
            let interner = stacks.interner();
            let kernel = interner.frames_of(whole).into_iter().skip(interner.frames_of(user).len());
            [frame].into_iter().chain(kernel).fold(user, |caller, frame| interner.push(caller, frame))
        })
    }
}
