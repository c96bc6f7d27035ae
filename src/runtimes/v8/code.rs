//! Finds the code that V8 has generated at an address, and reads which functions and lines it stands for.

use super::bytecode::{Bytecode, Clues, Owner, array_in};
use super::functions::{Function, Functions};
use super::heap::{ARRAY_START, Heap, Object, address_of, integer_of};
use super::positions::{Position, Stretches, positions};
use crate::runtimes::vm::{FunctionId, Target, Witness};
use std::ops::Range;

const STREAM_CODE: usize = 8;
const CODE_STREAM: usize = 32;
const KIND_MASK: u32 = 0xf;
const REGULAR_EXPRESSION_KIND: u32 = 3;
const WRAPPED_SHARED: usize = 8;

/// Instructions begin at a multiple of this.
const ALIGNMENT: usize = 32;
const PAGE: usize = 4096;
/// How many pages each step of a search reads. Most functions are small, but a few take a megabyte.
const SEARCH_STEPS: [usize; 7] = [1, 3, 12, 48, 64, 128, 256];
const MOST_LITERALS: usize = 4096;
const MOST_INLININGS: usize = 4096;

/// A stretch of generated instructions, with V8's description of it.
pub struct Located {
    pub range: Range<u64>,
    code: Object,
}

/// Searches back for the header of the instructions around `address`.
pub fn locate(heap: &mut Heap, target: &Target, address: u64) -> Option<Located> {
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
                    let code = heap.object(target, code, heap.layout.types.code)?;
                    let start = stream.checked_add(header as u64)?;
                    let range = start..start.checked_add(code.u32(heap.layout.unpublished.code_size).into())?;
                    let fits = code.word(CODE_STREAM) == stream + 1 && range.contains(&address);
                    return fits.then_some(Located { range, code });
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
    /// `clues` is called for baseline code only.
    pub fn read(
        &self,
        (heap, functions): (&mut Heap, &mut Functions),
        target: &mut Target,
        bytecode_sizes: &[u8],
        clues: impl FnOnce() -> Clues,
        witness: &mut Witness,
    ) -> Option<Meaning> {
        let (layout, code) = (heap.layout, &self.code);
        let stream = self.range.start - layout.instructions_start as u64;
        witness.add(stream + STREAM_CODE as u64, &(code.address + 1).to_le_bytes());
        code.testify(witness, 0, CODE_STREAM + 8);
        let (data, table) = (code.word(layout.unpublished.code_data), code.word(layout.unpublished.code_positions));
        match code.u32(layout.unpublished.code_flags) & KIND_MASK {
            kind if kind == layout.baseline_kind => {
                let array = array_in(heap, target, data)?;
                let bytecode = Bytecode::read((heap, functions), target, &array, clues(), witness)?;
                let lengths = heap.byte_array(target, table)?;
                let lines = bytecode.baseline_lines(heap, target, &array, &lengths, bytecode_sizes);
                Some(Meaning::Baseline { owner: bytecode.owner, lines })
            }
            kind if kind > layout.baseline_kind => {
                Optimized::read((heap, functions), target, data, table, witness).map(Meaning::Optimized)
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
            Meaning::Optimized(optimized) => optimized.places.bytes() + size_of_val(&*optimized.inlinings),
            Meaning::RegularExpression | Meaning::Stub => 0,
        }
    }
}

/// A line of the compiled function, or of one that was inlined into it.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    inlining: Option<u16>,
    line: u32,
}

struct Inlining {
    /// `None` if it could not be read.
    function: Option<FunctionId>,
    call: Place,
}

/// The code of Maglev or Turbofan.
pub struct Optimized {
    function: FunctionId,
    first_line: u32,
    places: Stretches<Place>,
    inlinings: Box<[Inlining]>,
}

impl Optimized {
    fn read(
        (heap, functions): (&mut Heap, &mut Functions),
        target: &mut Target,
        data: u64,
        table: u64,
        witness: &mut Witness,
    ) -> Option<Self> {
        let layout = heap.layout;
        let fields = heap.word_array(target, data, layout.deopt_inlinings + 2)?;
        let field = |index: usize| fields.get(index).copied();
        let id_address = address_of(data)? + (ARRAY_START + 8 * layout.deopt_id) as u64;
        witness.add(id_address, &field(layout.deopt_id)?.to_le_bytes());
        let mut shared = field(layout.deopt_id + 1)?;
        if layout.unpublished.wraps_shared {
            shared = heap.any_object(target, shared)?.word(WRAPPED_SHARED);
        }
        // Each is a position, and the index of a literal.
        let calls = heap.byte_array(target, field(layout.deopt_inlinings)?)?;
        let calls = calls.as_chunks().0.as_chunks().0.iter().take(MOST_INLININGS);
        let calls =
            Vec::from_iter(calls.map(|&[at, index]| (u64::from_le_bytes(at), u64::from_le_bytes(index) as i32)));
        let count = calls.iter().map(|&(_, index)| index.max(0) as usize + 1).max().unwrap_or(0).min(MOST_LITERALS);
        let literals =
            if count == 0 { Vec::new() } else { heap.word_array(target, field(layout.deopt_literals)?, count)? };
        let table = heap.byte_array(target, table)?;

        let mut read = |pointer: u64| {
            let shared = heap.object(target, pointer, layout.types.shared)?;
            functions.read(heap, target, &shared, &mut Witness::default())
        };
        let outer = read(shared)?;
        let literals = Vec::from_iter(
            literals
                .iter()
                .zip(0..)
                .map(|(&pointer, index)| calls.iter().any(|call| call.1 == index).then(|| read(pointer)).flatten()),
        );
        let inlined = Vec::from_iter(calls.iter().map(|&(_, index)| match usize::try_from(index) {
            Ok(index) => literals.get(index)?.as_ref(),
            Err(_) => Some(&outer),
        }));
        let place = |position: Position| {
            let inlining = position.inlining();
            let function = inlining.map_or(Some(&outer), |index| *inlined.get(usize::from(index))?);
            let line = |function: &Function| position.in_script().map_or(function.first_line, |at| function.line(at));
            Place { inlining, line: function.map_or(0, line) }
        };
        let inlinings = calls.iter().zip(&inlined).map(|(&(position, _), function)| Inlining {
            function: function.map(|function| function.id),
            call: place(Position(position)),
        });
        // The exits to the deoptimizer come last, and have no positions of their own.
        let exits = i64::from(integer_of(field(layout.deopt_inlinings + 1)?));
        let exits = (exits > 0).then_some((exits, Position(0)));
        let places = positions(&table).filter(|&(offset, _)| exits.is_none_or(|(first, _)| offset < first));
        Some(Self {
            function: outer.id,
            first_line: outer.first_line,
            places: Stretches::new(places.chain(exits).map(|(offset, position)| (offset, place(position)))),
            inlinings: inlinings.collect(),
        })
    }

    /// Visits the functions and lines at an offset, the innermost first.
    pub fn for_each_frame(&self, offset: u32, mut visit: impl FnMut(Option<FunctionId>, u32)) {
        let mut place = self.places.at(offset).unwrap_or(Place { inlining: None, line: self.first_line });
        for _ in 0..self.inlinings.len() {
            let Some(inlining) = place.inlining.and_then(|index| self.inlinings.get(usize::from(index))) else { break };
            visit(inlining.function, place.line);
            place = inlining.call;
        }
        visit(Some(self.function), if place.inlining.is_none() { place.line } else { self.first_line });
    }
}
