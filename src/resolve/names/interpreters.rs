//! The modules that hold CPython, and the frames in which it runs bytecode.

use super::modules::Modules;
use crate::profile::{FrameId, ModuleId};
use crate::runtimes::python::Interpreter;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Interpreters {
    /// How many modules have been searched.
    searched: usize,
    by_module: FxHashMap<ModuleId, Interpreter>,
    /// The frames of those modules, each with whether it is in the evaluator.
    frames: FxHashMap<FrameId, bool>,
    /// A line for each Python whose frames cannot be read, until it is taken.
    pub problems: Vec<String>,
}

impl Interpreters {
    /// Looks for CPython in a module that was just mapped. Ids rise, so only one past all others is new.
    pub fn note_module(&mut self, module: ModuleId, file_name: &[u8], modules: &mut Modules) {
        if module.index() < self.searched {
            return;
        }
        self.searched = module.index() + 1;
        match modules.binary(module).and_then(|binary| Interpreter::find(binary, file_name)) {
            Some(Ok(interpreter)) => {
                modules.mark_newest_as_interpreter();
                self.by_module.insert(module, interpreter);
            }
            Some(Err(cause)) => {
                self.problems.push(format!("{} has native frames only: {cause}", String::from_utf8_lossy(file_name)));
            }
            None => {}
        }
    }

    pub fn get(&self, module: ModuleId) -> Option<&Interpreter> {
        self.by_module.get(&module)
    }

    pub fn is_empty(&self) -> bool {
        self.by_module.is_empty()
    }

    pub fn note_frame(&mut self, frame: FrameId, module: ModuleId, address: u64) {
        if let Some(interpreter) = self.by_module.get(&module) {
            self.frames.insert(frame, interpreter.evaluator.iter().any(|part| part.contains(&address)));
        }
    }

    pub fn has_frame(&self, frame: FrameId) -> bool {
        self.frames.contains_key(&frame)
    }

    pub fn is_evaluator(&self, frame: FrameId) -> bool {
        self.frames.get(&frame) == Some(&true)
    }
}
