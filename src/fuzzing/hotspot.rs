//! The entry point for a JVM's memory.

use super::vm::functions_on_stack;
use crate::arch::processors;
use crate::runtimes::hotspot::{Exports, Library};
use crate::runtimes::vm::{Kind, Vm};
use anyhow::{Result, ensure};
use std::rc::Rc;

/// `data` is a process's memory from address zero. It begins with the exported variables, and then a thread's
/// instruction, stack and frame pointers. It is accepted if that thread is in three Java methods.
pub fn memory(data: &[u8]) -> Result<()> {
    let mut library = Library::default();
    for (name, address) in Exports::NEEDED.split(' ').zip((0..).step_by(8)) {
        library.note_symbol(format!("gHotSpotVM{name}").as_bytes(), address);
    }
    let (library, mut most_methods) = (Rc::new(library), 0);
    for processor in processors() {
        let jvm = &mut *library.clone().in_process(0);
        most_methods = most_methods.max(functions_on_stack(processor, jvm, data, 16, Kind::Java)?);
    }
    ensure!(most_methods == 3);
    Ok(())
}
