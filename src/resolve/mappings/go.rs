//! Tells which mapped files are Go programs, whose allocator no preloaded library sees.

use crate::profile::ModuleId;
use crate::resolve::names::Modules;
use crate::runtimes::go;

#[derive(Default)]
pub struct GoPrograms {
    /// By module id, so that each file's sections are searched only once.
    is_go: Vec<Option<bool>>,
}

impl GoPrograms {
    pub fn is_go(&mut self, module: ModuleId, modules: &Modules) -> bool {
        self.is_go.resize(self.is_go.len().max(module.index() + 1), None);
        *self.is_go[module.index()].get_or_insert_with(|| modules.binary(module).is_some_and(go::is_go))
    }
}
