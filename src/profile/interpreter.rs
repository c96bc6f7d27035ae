//! Folds an interpreter's own frames away, so that their cost stays with the script function that they ran for.

use super::{Catalog, Frame, Module, StackId};

/// Rewrites a catalog's stacks in place, so that every row keeps its id. A stack without script frames stays as it is.
/// Two ids may then stand for the same frames, so such a catalog is for reading only.
#[derive(Default)]
pub struct InterpreterFolder {
    /// For each stack that has been dealt with, whether it has a script frame.
    has_script: Vec<bool>,
    /// For each frame, whether it is folded away.
    is_folded: Vec<bool>,
}

impl InterpreterFolder {
    /// Deals with the stacks that are new since the last call. Functions for whose names `keeps` holds stay.
    pub fn fold(&mut self, catalog: &mut Catalog, keeps: impl Fn(&str) -> bool) {
        if !catalog.modules.iter().any(|module| module.has_interpreter) {
            return;
        }
        let frames = catalog.frames[self.is_folded.len()..].iter();
        self.is_folded.extend(frames.map(|frame| {
            is_of_interpreter(frame, &catalog[frame.module])
                && !frame.symbols.iter().any(|symbol| keeps(&symbol.function))
        }));
        for index in self.has_script.len()..catalog.stacks.len() {
            let mut node = catalog.stacks[index];
            let is_script = catalog[catalog[node.frame].module].language.is_some();
            let is_below_script = index > 0 && self.has_script[node.caller.index()];
            if is_below_script && self.is_folded[node.frame.index()] {
                node = catalog[node.caller];
            }
            while is_script && node.caller != StackId::EMPTY && self.is_folded[catalog[node.caller].frame.index()] {
                node.caller = catalog[node.caller].caller;
            }
            catalog.stacks[index] = node;
            self.has_script.push(is_script || is_below_script);
        }
    }
}

/// A virtual machine's interpreter has a module of its own, with a name in brackets. In a program that has Python
/// linked into it, only names tell the interpreter's code from the program's.
fn is_of_interpreter(frame: &Frame, module: &Module) -> bool {
    module.has_interpreter
        && (module.path.starts_with('[')
            || module.name().trim_start_matches("lib").starts_with("python")
            || frame.symbols[0].function.trim_start_matches('_').starts_with("Py"))
}

impl Catalog {
    pub fn fold_interpreter(&mut self) {
        InterpreterFolder::default().fold(self, |_| false);
    }
}
