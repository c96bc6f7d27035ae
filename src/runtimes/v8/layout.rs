//! Where V8 keeps what. Node publishes some of that in `v8dbg_` symbols, and the rest is known for each version.

use crate::arch::Processor;

pub const KNOWN_VERSIONS: &str = "those of Node 20, 22 and 24";

/// The slots of a frame, as distances below its frame pointer.
pub mod slot {
    /// A small number in a frame that is no function's, and otherwise a pointer.
    pub const MARKER: u64 = 8;
    pub const CLOSURE: u64 = 16;
    pub const BYTECODE: u64 = 32;
    pub const BYTECODE_OFFSET: u64 = 40;
}

/// The numbers by which maps tell what an object is.
#[derive(Clone, Copy)]
pub struct Types {
    pub bytecode: u16,
    pub code: u16,
    pub debug_info: u16,
    pub instructions: u16,
    pub interpreter_data: u16,
    pub scope: u16,
    pub script: u16,
    pub shared: u16,
    /// Bytes, outside and inside the part of the heap that V8 trusts.
    pub byte_arrays: [u16; 2],
    /// The ways in which the data and the literals of optimized code are kept.
    pub word_arrays: [u16; 5],
}

/// Offsets are in bytes from the start of an object.
#[derive(Clone, Copy)]
pub struct Layout {
    pub types: Types,
    pub closure_shared: usize,
    pub shared_scope: usize,
    pub shared_script: usize,
    pub shared_number: usize,
    pub bytecode_start: usize,
    pub instructions_start: usize,
    pub baseline_kind: u32,
    /// Indexes into the deoptimization data.
    pub deopt_literals: usize,
    pub deopt_id: usize,
    pub deopt_inlinings: usize,
    /// The markers of WebAssembly's frames lie in this range.
    pub wasm_markers: (u64, u64),
    pub unpublished: Unpublished,
}

#[derive(Clone, Copy)]
pub struct Unpublished {
    pub code_data: usize,
    pub code_positions: usize,
    pub code_flags: usize,
    pub code_size: usize,
    pub bytecode_positions: usize,
    /// The deoptimization data points to its function through another object.
    pub wraps_shared: bool,
    /// The slot of a frame's feedback vector, and whether interpreted frames have that slot too.
    pub vector_slot: u64,
    pub interpreter_has_vector: bool,
    /// A scope has its place in the source before its variables, and flags that are not shifted.
    pub scope_begins_with_position: bool,
    /// The type of scope that has one more word before its variables.
    pub module_scope: Option<u32>,
    pub maglev: Option<Maglev>,
}

/// How the compiler Maglev describes its calls.
#[derive(Clone, Copy)]
pub struct Maglev {
    /// Where in the table of calls their number is.
    pub call_count: usize,
    /// How many operands each operation of a translation has. The last operation repeats others.
    pub operand_counts: &'static [u8],
    /// The first of the two operations that begin a translation.
    pub begin: u8,
}

const NODE_20: Unpublished = Unpublished {
    code_data: 16,
    code_positions: 24,
    code_flags: 48,
    code_size: 56,
    bytecode_positions: 32,
    wraps_shared: false,
    vector_slot: 40,
    interpreter_has_vector: false,
    scope_begins_with_position: false,
    module_scope: None,
    maglev: None,
};
const NODE_22: Unpublished = Unpublished {
    code_data: 8,
    code_positions: 16,
    code_size: 52,
    bytecode_positions: 24,
    vector_slot: 48,
    interpreter_has_vector: true,
    module_scope: Some(3),
    maglev: Some(Maglev {
        call_count: 0,
        operand_counts: &[
            5, 3, 3, 3, 2, 1, 3, 4, 3, 2, 1, 0, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1,
            1, 1, 2, 1,
        ],
        begin: 12,
    }),
    ..NODE_20
};
const NODE_24: Unpublished = Unpublished {
    code_flags: 52,
    code_size: 56,
    wraps_shared: true,
    scope_begins_with_position: true,
    module_scope: Some(5),
    maglev: Some(Maglev {
        call_count: 4,
        operand_counts: &[
            6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
            1, 0, 1, 1, 1, 1, 1, 2, 1,
        ],
        begin: 14,
    }),
    ..NODE_22
};

impl Unpublished {
    pub fn of_version(major: u32, minor: u32) -> Option<Self> {
        match (major, minor) {
            (11, 3) => Some(NODE_20),
            (12, 4) => Some(NODE_22),
            (13, 6) => Some(NODE_24),
            _ => None,
        }
    }
}

impl Layout {
    /// `published` gives the value of the symbol whose name, past `v8dbg_`, begins with its argument.
    pub fn new(unpublished: Unpublished, published: impl Fn(&str) -> Option<u32>) -> Option<Self> {
        let kind = |name: &str| u16::try_from(published(&format!("type_{name}__"))?).ok();
        let small = |name: &str| published(name).filter(|&value| value <= 64).map(|value| value as usize);
        let field = |name: &str| small(&format!("class_{name}"));
        let marker = |name: &str| small(&format!("frametype_{name}")).map(|number| 2 * number as u64);
        let (bytes, words) = (kind("ByteArray")?, kind("FixedArray")?);
        let word_arrays =
            ["FixedArray", "WeakFixedArray", "TrustedFixedArray", "TrustedWeakFixedArray", "ProtectedFixedArray"];
        let types = Types {
            bytecode: kind("BytecodeArray")?,
            code: kind("Code")?,
            debug_info: kind("DebugInfo")?,
            instructions: kind("InstructionStream")?,
            interpreter_data: kind("InterpreterData")?,
            scope: kind("ScopeInfo")?,
            script: kind("Script")?,
            shared: kind("SharedFunctionInfo")?,
            byte_arrays: [bytes, kind("TrustedByteArray").unwrap_or(bytes)],
            word_arrays: word_arrays.map(|name| kind(name).unwrap_or(words)),
        };
        Some(Self {
            types,
            closure_shared: field("JSFunction__shared__")?,
            shared_scope: field("SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: field("SharedFunctionInfo__script_")?,
            shared_number: field("SharedFunctionInfo__flags__")? + 4,
            bytecode_start: field("BytecodeArray__data__")?,
            instructions_start: field("InstructionStream__instruction_start__")?,
            baseline_kind: published("CodeKindBaseline")?,
            deopt_literals: small("DeoptimizationDataLiteralArrayIndex")?,
            deopt_id: small("DeoptimizationDataOptimizationIdIndex")?,
            deopt_inlinings: small("DeoptimizationDataInliningPositionsIndex")?,
            wasm_markers: (marker("WasmFrame")?, marker("WasmLiftoffSetupFrame")?),
            unpublished,
        })
    }
}

/// How V8 uses a processor. Registers go by DWARF number.
pub struct Conventions {
    processor: &'static str,
    /// Where the interpreter keeps the bytecode and its place in it. It saves the place only before a call.
    pub bytecode_register: u8,
    pub offset_register: u8,
    /// Where a function finds its closure as it begins.
    pub closure_register: u8,
    /// The interpreter's call of a bytecode's handler, and the instruction after it, which reloads the bytecode.
    pub dispatch: &'static [u8],
    /// Baseline code has a builtin build its frame, by a call that begins within this many bytes.
    pub baseline_prologue: u64,
}

const CONVENTIONS: [Conventions; 2] = [
    Conventions {
        processor: "x86_64",
        bytecode_register: 12,
        offset_register: 9,
        closure_register: 5,
        dispatch: &[0xff, 0xd1, 0x4c, 0x8b, 0x65, 0xe0],
        baseline_prologue: 15,
    },
    Conventions {
        processor: "aarch64",
        bytecode_register: 20,
        offset_register: 19,
        closure_register: 1,
        dispatch: &[0x40, 0x00, 0x3f, 0xd6, 0xb4, 0x03, 0x5e, 0xf8],
        baseline_prologue: 0,
    },
];

impl Conventions {
    pub fn of(processor: &Processor) -> Option<&'static Self> {
        CONVENTIONS.iter().find(|conventions| conventions.processor == processor.name)
    }
}
