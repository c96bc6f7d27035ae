//! Finds CPython in a program or a library.

use super::Layout;
use crate::binary::Binary;
use rustc_hash::FxHashMap;
use std::ops::Range;

const KNOWN_VERSIONS: &str = "3.9 to 3.15";
/// From 3.10 on, CPython has this section wherever it is linked in.
const SECTION: &str = ".PyRuntime";

/// A file that holds CPython. All addresses are the file's own.
pub struct Interpreter {
    pub layout: Layout,
    /// The parts of the function that runs bytecode. Each of its native frames stands for one or more script frames.
    pub evaluator: Vec<Range<u64>>,
}

impl Interpreter {
    /// `None` if the file has no CPython. The error is a clause that says why its frames cannot be read.
    pub fn find(binary: &Binary, file_name: &[u8]) -> Option<Result<Self, String>> {
        let has_section = binary.section_range(SECTION).is_some();
        // Reading the symbols of every mapped file would be slow.
        if !has_section && !file_name.starts_with(b"python") && !file_name.starts_with(b"libpython") {
            return None;
        }
        let mut symbols = FxHashMap::default();
        binary.for_each_definition(|name, place| {
            if name.starts_with(b"Py") || name.starts_with(b"_Py") {
                symbols.insert(Box::<[u8]>::from(name), place);
            }
        });
        let symbol = |name: &str| symbols.get(name.as_bytes()).cloned();
        // A launcher of libpython has no more than copies of a few of its variables.
        let is_interpreter = symbol("PyEval_EvalCode").is_some() || has_section && symbols.is_empty();
        is_interpreter.then(|| Self::read(binary, symbol))
    }

    fn read(binary: &Binary, symbol: impl Fn(&str) -> Option<Range<u64>>) -> Result<Self, String> {
        let lacking = || "it lacks the symbols of its Python".to_owned();
        let unknown = |version: &str| format!("it is {version}, and wallprof knows {KNOWN_VERSIONS}");
        if !binary.is_64_bit() {
            return Err("it is a 32-bit Python".into());
        }
        symbol("PyEval_EvalCode").ok_or_else(lacking)?;
        let stated = symbol("Py_Version").and_then(|place| binary.read_loaded(place.start, 4));
        let version = match stated.as_deref() {
            // Layouts change until the first release candidate.
            Some(&[0xc0..=0xff, _, minor, 3]) => minor,
            Some(&[_, _, minor, major]) => return Err(unknown(&format!("Python {major}.{minor} or a preview of it"))),
            // Older versions are told apart by the functions that each added.
            _ if symbol("Py_NewRef").is_some() => 10,
            _ if symbol("PyCMethod_New").is_some() => 9,
            _ => return Err(unknown("a Python before 3.9")),
        };
        let runtime = symbol("_PyRuntime").ok_or_else(lacking)?;
        let table = binary.read_loaded(runtime.start, Layout::TABLE_BYTES).unwrap_or_default();
        let offsets = Layout::of_version(version.into(), &table);
        let offsets = offsets.ok_or_else(|| unknown(&format!("Python 3.{version} in an unknown form")))?;
        let layout = Layout {
            runtime: runtime.start,
            runtime_size: runtime.end - runtime.start,
            code_type: symbol("PyCode_Type").ok_or_else(lacking)?.start,
            find_own_thread: symbol("PyGILState_GetThisThreadState").ok_or_else(lacking)?.start,
            is_finalizing: symbol("Py_IsFinalizing").or_else(|| symbol("_Py_IsFinalizing")).ok_or_else(lacking)?.start,
            get_allocator: symbol("PyMem_GetAllocator").ok_or_else(lacking)?.start,
            set_allocator: symbol("PyMem_SetAllocator").ok_or_else(lacking)?.start,
            ..offsets
        };
        let evaluator = binary.parts_of_large_function(symbol("_PyEval_EvalFrameDefault").ok_or_else(lacking)?);
        Ok(Self { layout, evaluator })
    }
}
