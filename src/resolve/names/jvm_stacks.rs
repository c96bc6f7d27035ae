//! What each stack does in libjvm.so. A stack has the roles of all its frames.

use super::modules::Modules;
use crate::profile::{FrameId, ModuleId, StackId};
use crate::runtimes::hotspot::{JvmRoles, Roles};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct JvmStacks {
    /// How many modules have been searched.
    searched: usize,
    files: FxHashMap<ModuleId, JvmRoles>,
    frames: FxHashMap<FrameId, Roles>,
    /// By the index of a user stack. It stays empty until there is a JVM.
    stacks: Vec<Roles>,
}

impl JvmStacks {
    /// Looks at a module that was just mapped. Ids rise, so only one past all others is new.
    pub fn note_module(&mut self, module: ModuleId, file_name: &[u8], modules: &Modules) {
        if module.index() >= self.searched {
            self.searched = module.index() + 1;
            let roles = modules.binary(module).and_then(|binary| JvmRoles::find(binary, file_name));
            self.files.extend(roles.map(|roles| (module, roles)));
        }
    }

    pub fn note_frame(&mut self, frame: FrameId, module: ModuleId, address: u64) {
        let roles = self.files.get(&module).map(|file| file.at(address));
        self.frames.extend(roles.filter(|&roles| roles != Roles::NONE).map(|roles| (frame, roles)));
    }

    /// Call it for each new user stack.
    #[inline]
    pub fn note_stack(&mut self, stack: StackId, caller: StackId, innermost: FrameId) {
        if self.has_any() {
            let roles = self.of(caller) | self.frames.get(&innermost).copied().unwrap_or_default();
            self.stacks.resize(self.stacks.len().max(stack.index() + 1), Roles::NONE);
            self.stacks[stack.index()] = roles;
        }
    }

    /// Whether any JVM has been seen to run.
    #[inline]
    pub fn has_any(&self) -> bool {
        !self.frames.is_empty()
    }

    #[inline]
    pub fn of(&self, user_stack: StackId) -> Roles {
        self.stacks.get(user_stack.index()).copied().unwrap_or_default()
    }
}
