//! Finds the function of an interpreted or baseline frame.
//!
//! Bytecode does not point to its function. The frame's closure or feedback vector does, but may have moved or died
//! since. So a function is believed only if it points back to the frame's bytecode.

use super::functions::{Function, Functions};
use super::heap::{Heap, Object, address_of, elements};
use super::positions::{Stretches, numbers, positions};
use crate::runtimes::vm::{FunctionId, Target, Witness};

pub const SHARED_DATA: usize = 8;
const INTERPRETER_DATA_BYTECODE: usize = 8;
const VECTOR_SHARED: u64 = 24;
/// An array's map, length and tables.
const UNCHANGING_BYTES: usize = 40;
/// The bytecodes below this only widen the operands of the next: the even ones to two bytes, the odd ones to four.
const PREFIXES: u8 = 4;

/// What a frame holds that points to its function. Either may be missing.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Clues {
    pub vector: Option<u64>,
    pub closure: Option<u64>,
}

/// The function that some bytecode belongs to.
pub struct Owner {
    pub function: FunctionId,
    pub first_line: u32,
    bytecode: u64,
    shared: u64,
    /// The last that did not lead to another function.
    clues: Clues,
}

/// How a frame's clues fit what is remembered of its bytecode.
#[derive(PartialEq)]
pub enum Fit {
    Exact,
    /// They lead nowhere any more.
    Possible,
    /// Other bytecode has taken its place.
    Wrong,
}

impl Owner {
    /// Young objects soon get the addresses of dead ones, so in doubt the same clues as before prove nothing.
    pub fn fit(&mut self, heap: &mut Heap, target: &Target, clues: Clues, is_doubtful: bool) -> Fit {
        if clues == self.clues && !is_doubtful
            || candidates(heap.layout.closure_shared, target, clues).any(|it| it == self.shared)
        {
            self.clues = clues;
            return Fit::Exact;
        }
        if shared_of(heap, target, self.bytecode, clues).is_some() { Fit::Wrong } else { Fit::Possible }
    }
}

pub struct Bytecode {
    pub owner: Owner,
    /// By offset in the bytecode. V8 makes the table only when it needs it.
    pub lines: Stretches<u32>,
}

impl Bytecode {
    pub fn read(
        (heap, functions): (&mut Heap, &mut Functions),
        target: &mut Target,
        array: &Object,
        clues: Clues,
        witness: &mut Witness,
    ) -> Option<Self> {
        let bytecode = array.address + 1;
        let shared = shared_of(heap, target, bytecode, clues)?;
        let function = functions.read(heap, target, &shared, witness)?;
        array.testify(witness, 0, UNCHANGING_BYTES);
        let lines = lines_of(heap, target, array, &function);
        let Function { id, first_line, .. } = function;
        Some(Self { owner: Owner { function: id, first_line, bytecode, shared: shared.address + 1, clues }, lines })
    }

    /// The lines by offset in baseline code. `lengths` has that of the prologue, and then one for each bytecode.
    pub fn baseline_lines(
        &self,
        heap: &Heap,
        target: &Target,
        array: &Object,
        lengths: &[u8],
        sizes: &[u8],
    ) -> Stretches<u32> {
        let has_lines = self.lines.bytes() > 0;
        let bytes = has_lines.then(|| elements(target, array, heap.layout.bytecode_start, 1, usize::MAX));
        let (bytes, mut next, mut start) = (bytes.flatten().unwrap_or_default(), 0, 0i64);
        Stretches::new(numbers(lengths).map_while(|length| {
            start = start.wrapping_add(length as i64);
            let line = self.lines.at(next as u32).unwrap_or(self.owner.first_line);
            next += bytecode_size(bytes.get(next..)?, sizes)?;
            Some((start, line))
        }))
    }
}

/// The lines by offset in a function's bytecode.
pub fn lines_of(heap: &mut Heap, target: &Target, array: &Object, function: &Function) -> Stretches<u32> {
    let table = heap.byte_array(target, array.word(heap.layout.unpublished.bytecode_positions)).unwrap_or_default();
    Stretches::new(positions(&table).filter_map(|(offset, at)| Some((offset, function.line(at.in_script()?)))))
}

fn bytecode_size(bytes: &[u8], sizes: &[u8]) -> Option<usize> {
    let size = |width: u8, code: u8| sizes.get(usize::from(width) * (sizes.len() / 3) + usize::from(code));
    match *bytes {
        [prefix @ ..PREFIXES, code, ..] => Some(1 + usize::from(*size(1 + prefix % 2, code)?)),
        [code, ..] => Some(usize::from(*size(0, code)?)),
        [] => None,
    }
}

/// A closure that has moved leaves all but its first word behind, so its type is not checked.
fn candidates(closure_shared: usize, target: &Target, clues: Clues) -> impl Iterator<Item = u64> {
    let fields = [(clues.vector, VECTOR_SHARED), (clues.closure, closure_shared as u64)];
    fields.into_iter().filter_map(|(pointer, offset)| target.u64(address_of(pointer?)? + offset))
}

fn shared_of(heap: &mut Heap, target: &Target, bytecode: u64, clues: Clues) -> Option<Object> {
    candidates(heap.layout.closure_shared, target, clues).find_map(|pointer| {
        let shared = heap.object(target, pointer, heap.layout.types.shared)?;
        let data = shared.word(SHARED_DATA);
        (data == bytecode || array_in(heap, target, data)?.address + 1 == bytecode).then_some(shared)
    })
}

/// The bytecode that is, or lies behind, what a function runs.
pub fn array_in(heap: &mut Heap, target: &Target, pointer: u64) -> Option<Object> {
    let (types, code_data) = (heap.layout.types, heap.layout.unpublished.code_data);
    let mut object = heap.any_object(target, pointer)?;
    for (kind, field) in [(types.code, code_data), (types.interpreter_data, INTERPRETER_DATA_BYTECODE)] {
        if object.kind == kind {
            object = heap.any_object(target, object.word(field))?;
        }
    }
    (object.kind == types.bytecode).then_some(object)
}
