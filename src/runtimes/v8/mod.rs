//! V8, as Node 20, 22 and 24 have it.
//!
//! V8 chains all of its frames by the frame pointer, so the work is in naming them. Its collector moves closures all
//! the time, so a frame goes by something that rarely moves: compiled code by its address (`code.rs`), and an
//! interpreted frame by its bytecode (`bytecode.rs`). Both lead to V8's record of a function, and from there to a name
//! and a script (`functions.rs`, `scripts.rs`). V8's own routines, the builtins, are in its file (`builtins.rs`).
//! `process.rs` steps over one frame with all of these.

mod builtins;
mod bytecode;
mod code;
mod file;
mod frame;
mod functions;
mod heap;
mod layout;
mod maglev;
mod misses;
mod optimized;
mod positions;
mod process;
mod scripts;
mod strings;

pub use builtins::Builtins;
pub use file::V8;
pub use layout::{Conventions, Layout, Unpublished};

use super::vm::{Vm, VmProcess};
use crate::binary::Binary;
use std::rc::Rc;

/// `None` if the file has no V8. The error is a clause that says why its frames cannot be read.
pub fn find(binary: &Binary, file_name: &[u8]) -> Option<Result<Rc<dyn Vm>, String>> {
    Some(V8::find(binary, file_name)?.map(|v8| Rc::new(v8) as _))
}

impl Vm for V8 {
    fn in_process(self: Rc<Self>, _bias: u64) -> Box<dyn VmProcess> {
        Box::new(process::Process::new(self))
    }

    fn yields_to_perf_map(&self) -> bool {
        true
    }
}
