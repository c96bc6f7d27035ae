//! Hands out frame ids, and keeps the new frames for the next batch.

use super::modules::Modules;
use crate::profile::{FrameId, Marker};
use crate::resolve::output::NewFrame;

pub struct Frames {
    count: usize,
    new: Vec<NewFrame>,
    /// Why a module's file could not be read, for each such module that has just got its first frame.
    problems: Vec<String>,
}

impl Default for Frames {
    /// The first ids belong to the markers, such as `[truncated]`.
    fn default() -> Self {
        Self { count: Marker::ALL.len(), new: Vec::new(), problems: Vec::new() }
    }
}

impl Frames {
    pub fn add(&mut self, frame: NewFrame, modules: &mut Modules) -> FrameId {
        self.problems.extend(modules.take_problem(frame.module));
        self.new.push(frame);
        self.count += 1;
        FrameId::from(self.count - 1)
    }

    pub fn take_new(&mut self) -> Vec<NewFrame> {
        std::mem::take(&mut self.new)
    }

    pub fn take_problems(&mut self) -> Vec<String> {
        std::mem::take(&mut self.problems)
    }
}
