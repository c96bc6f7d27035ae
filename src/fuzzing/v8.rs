//! The entry point for V8's memory.

use super::vm::functions_on_stack;
use crate::arch::processors;
use crate::runtimes::v8::{Builtins, Conventions, Layout, Unpublished, V8};
use crate::runtimes::vm::{Kind, Vm};
use anyhow::{Context, Result, ensure};
use std::rc::Rc;

const VERSIONS: [(u32, u32); 3] = [(11, 3), (12, 4), (13, 6)];
/// What the file publishes, by a part of each name. Other symbols are missing.
const PUBLISHED: [(&str, u32); 22] = [
    ("_ByteArray_", 128),
    ("_FixedArray_", 129),
    ("type_BytecodeArray_", 130),
    ("_Code_", 131),
    ("_DebugInfo_", 132),
    ("type_InstructionStream_", 133),
    ("_InterpreterData_", 134),
    ("_ScopeInfo_", 135),
    ("type_Script_", 136),
    ("type_SharedFunctionInfo_", 137),
    ("__shared_", 32),
    ("__name_or_scope_info_", 16),
    ("__script_", 32),
    ("__flags_", 48),
    ("__data_", 64),
    ("__instruction_start_", 32),
    ("Baseline", 10),
    ("LiteralArray", 2),
    ("OptimizationId", 5),
    ("InliningPositions", 7),
    ("WasmFrame", 4),
    ("WasmLiftoff", 12),
];
/// The file's builtins are the page at this address, followed by the interpreter's dispatch.
const BUILTINS: usize = 12288;

/// `data` is a process's memory from address zero. It begins with a thread's instruction, stack and frame pointers. It
/// is accepted if that thread is in six JavaScript functions, as one of the versions reads it.
pub fn memory(data: &[u8]) -> Result<()> {
    let published = |name: &str| PUBLISHED.iter().find(|(part, _)| name.contains(part)).map(|&(_, value)| value);
    let mut most_functions = 0;
    for (processor, (major, minor)) in processors().flat_map(|it| VERSIONS.map(|version| (it, version))) {
        let Some(conventions) = Conventions::of(processor) else { continue };
        let layout = Unpublished::of_version(major, minor).and_then(|known| Layout::new(known, published));
        let code =
            [data.get(BUILTINS..data.len().min(BUILTINS + 4096)).unwrap_or_default(), conventions.dispatch].concat();
        let builtins = Builtins::new(processor, conventions, 1 << 20, code, Vec::new()).context("no builtins")?;
        let v8 = V8 { layout: layout.context("no layout")?, conventions, builtins, bytecode_sizes: vec![2; 600] };
        let process = &mut *Rc::new(v8).in_process(0);
        most_functions = most_functions.max(functions_on_stack(processor, process, data, 0, Kind::JavaScript)?);
    }
    ensure!(most_functions == 6);
    Ok(())
}
