//! Finds the code that V8 has generated at an address, and reads which functions and lines it stands for.

use super::bytecode::{Bytecode, Clues, Owner, array_in};
use super::file::V8;
use super::frame::Frame;
use super::functions::Functions;
use super::heap::{Heap, Object, address_of};
use super::layout::slot;
use super::optimized::{Closures, Compiled, Optimized};
use super::positions::Stretches;
use crate::runtimes::vm::{FunctionId, Target, Witness};
use std::ops::Range;

const STREAM_CODE: usize = 8;
const CODE_STREAM: usize = 32;
const KIND_MASK: u32 = 0xf;
const REGULAR_EXPRESSION_KIND: u32 = 3;

/// Instructions begin at a multiple of this.
const ALIGNMENT: usize = 32;
const PAGE: usize = 4096;
/// How many pages each step of a search reads. Most functions are small, but a few take a megabyte.
const SEARCH_STEPS: [usize; 7] = [1, 3, 12, 48, 64, 128, 256];

/// A stretch of generated instructions, with V8's description of it.
pub struct Located {
    pub range: Range<u64>,
    code: Object,
}

/// Searches back for the nearest header of instructions. Returns its address, and its pointer to their description.
pub fn find_header(heap: &mut Heap, target: &Target, address: u64) -> Option<(u64, u64)> {
    let header = heap.layout.instructions_start;
    let mut page = address / PAGE as u64 * PAGE as u64;
    for count in SEARCH_STEPS {
        // In falling order, since the memory may begin at any of them.
        let parts = Vec::from_iter((0..count).map(|index| (page.wrapping_sub((index * PAGE) as u64), PAGE)));
        let mut buffer = vec![0; count * PAGE];
        let got = target.memory.read_parts(target.pid, &parts, &mut buffer);
        for (bytes, &(first, _)) in buffer[..got].chunks_exact(PAGE).zip(&parts) {
            for offset in (header.wrapping_neg() % ALIGNMENT..PAGE).step_by(ALIGNMENT).rev() {
                let stream = first.wrapping_add(offset as u64);
                let &[map, code, ..] = bytes[offset..].as_chunks().0 else { continue };
                let (map, code) = (u64::from_le_bytes(map), u64::from_le_bytes(code));
                if stream < address
                    && address_of(map).and(address_of(code)).is_some()
                    && heap.kind_by_map(target, map) == Some(heap.layout.types.instructions)
                {
                    return Some((stream, code));
                }
            }
        }
        if got < buffer.len() {
            break;
        }
        page = page.wrapping_sub(got as u64);
    }
    None
}

pub enum Meaning {
    Baseline {
        owner: Owner,
        lines: Stretches<u32>,
    },
    Optimized(Optimized),
    RegularExpression,
    /// A copy of the interpreter's entry, or a way into or out of WebAssembly.
    Stub,
}

impl Located {
    /// `None` unless the instructions with that header are alive, and reach over `address`.
    pub fn at(heap: &mut Heap, target: &Target, (stream, code): (u64, u64), address: u64) -> Option<Self> {
        let code = heap.object(target, code, heap.layout.types.code)?;
        let start = stream.checked_add(heap.layout.instructions_start as u64)?;
        let range = start..start.checked_add(code.u32(heap.layout.unpublished.code_size).into())?;
        (code.word(CODE_STREAM) == stream + 1 && range.contains(&address)).then_some(Self { range, code })
    }

    /// The frame is older than this reading, and other code may have been here then. So it has to bear the code out.
    pub fn read(
        &self,
        (heap, functions): (&mut Heap, &mut Functions),
        target: &mut Target,
        v8: &V8,
        frame: &mut Frame,
        witness: &mut Witness,
    ) -> Option<Meaning> {
        let (layout, code) = (heap.layout, &self.code);
        let stream = self.range.start - layout.instructions_start as u64;
        witness.add(stream + STREAM_CODE as u64, &(code.address + 1).to_le_bytes());
        code.testify(witness, 0, CODE_STREAM + 8);
        let (data, table) = (code.word(layout.unpublished.code_data), code.word(layout.unpublished.code_positions));
        // Code may be seen first before it has a frame.
        frame.note_closure_register(v8.conventions);
        let (in_register, is_return) = (frame.closure_in_register(), frame.is_return);
        let mut slot = |distance| frame.slot(distance).ok().flatten();
        match code.u32(layout.unpublished.code_flags) & KIND_MASK {
            kind if kind == layout.baseline_kind => {
                let array = array_in(heap, target, data)?;
                let clues = Clues { vector: slot(layout.unpublished.vector_slot), closure: Some(in_register) };
                let bytecode = Bytecode::read((heap, functions), target, &array, clues, witness)?;
                let lengths = heap.byte_array(target, table)?;
                let lines = bytecode.baseline_lines(heap, target, &array, &lengths, &v8.bytecode_sizes);
                Some(Meaning::Baseline { owner: bytecode.owner, lines })
            }
            kind if kind > layout.baseline_kind => {
                let compiled =
                    Compiled { range: self.range.clone(), data, table, is_maglev: kind == layout.baseline_kind + 1 };
                let closures =
                    Closures { in_frame: slot(slot::CLOSURE).unwrap_or(0), in_register, has_frame: is_return };
                Optimized::read((heap, functions), target, &compiled, closures, witness).map(Meaning::Optimized)
            }
            REGULAR_EXPRESSION_KIND => Some(Meaning::RegularExpression),
            _ => Some(Meaning::Stub),
        }
    }
}

impl Meaning {
    pub fn function(&self) -> Option<FunctionId> {
        match self {
            Meaning::Baseline { owner, .. } => Some(owner.function),
            Meaning::Optimized(optimized) => Some(optimized.function),
            Meaning::RegularExpression | Meaning::Stub => None,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Meaning::Baseline { lines, .. } => lines.bytes(),
            Meaning::Optimized(optimized) => optimized.bytes(),
            Meaning::RegularExpression | Meaning::Stub => 0,
        }
    }
}
