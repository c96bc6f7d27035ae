//! What the functions of a stack say about a thread of Node's. Paths are lists of user functions, from the root.

use super::functions::{FunctionId, Functions};
use crate::profile::{Catalog, Language};

/// Threads of Node's own that are started for one of these functions wait for work directly below it.
const HELPERS: [&str; 4] = ["PlatformWorkerThread", "DelayedTaskScheduler", "StartIoThreadMain", "InspectorIo"];
const AWAITING: [&str; 5] = ["uv_cond_wait", "uv_sem_wait", "uv_run", "uv__io_poll", "BlockingPop"];
/// Below these, a thread is in a call from JavaScript, even if the recording has no script frames.
const CALLING: [&str; 3] = ["Builtins_", "v8::internal::Execution::", "node::SyncProcessRunner::"];
/// As the recorder names a function that was gone before it was read.
const LOST_NAME: &str = "[unknown JavaScript function]";

#[derive(Clone, Copy)]
pub struct Node<'q> {
    pub catalog: &'q Catalog,
    pub functions: &'q Functions,
}

impl Node<'_> {
    fn name(&self, id: FunctionId) -> &str {
        &self.functions[id].name
    }

    fn file(&self, id: FunctionId) -> &str {
        &self.catalog[self.functions[id].module].path
    }

    fn is_in_libc(&self, id: FunctionId) -> bool {
        self.catalog[self.functions[id].module].is_c_library()
    }

    pub fn is_script(&self, id: FunctionId) -> bool {
        self.catalog[self.functions[id].module].language == Some(Language::JavaScript)
    }

    /// Whether it is JavaScript that is not built into Node.
    pub fn is_of_program(&self, id: FunctionId) -> bool {
        self.is_script(id) && !self.file(id).starts_with("node:")
    }

    pub fn has_lost_name(&self, id: FunctionId) -> bool {
        self.name(id) == LOST_NAME
    }

    /// Whether Node loads a module in this path, before any code of the program's asks it to.
    pub fn is_loading(&self, path: &[FunctionId]) -> bool {
        let mut outer = path.iter().take_while(|&&id| !self.is_of_program(id));
        outer.any(|&id| self.file(id).starts_with("node:internal/modules/"))
    }

    /// What the event loop of a main thread or a worker has called. `None` if the path is not inside that loop.
    pub fn below_loop<'p>(&self, path: &'p [FunctionId]) -> Option<&'p [FunctionId]> {
        let spin = path.iter().position(|&id| self.name(id).starts_with("node::SpinEventLoop"))?;
        let run = spin + path[spin..].iter().position(|&id| !self.name(id).starts_with("node::SpinEventLoop"))?;
        let is_loop = |id: &&FunctionId| ["uv_run", "uv__io_poll"].contains(&self.name(**id));
        let depth = path[run..].iter().take_while(is_loop).count();
        (depth > 0).then(|| &path[run + depth..])
    }

    /// Whether the event loop is asking the kernel for events.
    pub fn is_polling(&self, below_loop: &[FunctionId]) -> bool {
        below_loop.first().is_some_and(|&id| self.name(id).contains("epoll_") && self.name(id).contains("wait"))
    }

    /// Whether it is a thread that Node runs for itself, and that runs no JavaScript.
    pub fn is_helper(&self, path: &[FunctionId]) -> bool {
        path.iter().any(|&id| self.is_helpers_loop(id))
    }

    fn is_helpers_loop(&self, id: FunctionId) -> bool {
        self.name(id).starts_with("node::") && HELPERS.iter().any(|helper| self.name(id).contains(helper))
    }

    /// Whether a wait in this path is for work. `None` if the path does not tell.
    pub fn waits_for_work(&self, path: &[FunctionId]) -> Option<bool> {
        let is_calling =
            |&id: &FunctionId| self.is_script(id) || CALLING.iter().any(|start| self.name(id).starts_with(start));
        if path.iter().any(is_calling) {
            return Some(false);
        }
        if let Some(below) = self.below_loop(path) {
            // Without its symbols, libuv's own functions cannot be told from callbacks.
            return below.first().filter(|&&id| !self.name(id).contains("+0x")).map(|_| self.is_polling(below));
        }
        let own = Vec::from_iter(path.iter().copied().filter(|&id| !self.is_in_libc(id)));
        let is_awaiting = |id: FunctionId| AWAITING.iter().any(|name| self.name(id).ends_with(name));
        match own[..] {
            // libuv's pool.
            [worker, wait] if self.name(worker) == "worker" && self.name(wait) == "uv_cond_wait" => Some(true),
            _ => {
                let below = &own[own.iter().rposition(|&id| self.is_helpers_loop(id))? + 1..];
                Some(below.first().is_some_and(|&id| is_awaiting(id)))
            }
        }
    }

    /// The part of a stack, innermost first, that says what the program was doing: the function of Node's that it
    /// called, and the JavaScript above that. `None` if it has no JavaScript.
    pub fn telling_part<'s>(&self, stack: &'s [FunctionId]) -> Option<&'s [FunctionId]> {
        let outermost = stack.iter().rposition(|&id| self.is_script(id))?;
        let is_own = |&id: &FunctionId| self.is_of_program(id) || self.file(id).ends_with(".node");
        let first = stack[..=outermost].iter().position(is_own).or(stack.iter().position(|&id| self.is_script(id)))?;
        // The engine's way into native code has no name that the program's author would know.
        let called = stack[..first].iter().rposition(|&id| !self.name(id).starts_with("Builtins_C"));
        Some(&stack[called.unwrap_or(first)..=outermost])
    }
}
