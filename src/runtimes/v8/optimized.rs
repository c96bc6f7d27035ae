//! The functions and lines at each address of optimized code, inlined ones included.
//!
//! The code's deoptimization data is an array: some fields, and then three for each exit to the deoptimizer.

use super::bytecode::{SHARED_DATA, array_in, lines_of};
use super::functions::{FRESH, Function, Functions};
use super::heap::{ARRAY_START, Heap, address_of, integer_of};
use super::layout::Maglev;
use super::maglev::{self, Translations};
use super::positions::{Position, Stretches, positions};
use crate::runtimes::vm::{FunctionId, Target, Witness};
use rustc_hash::FxHashMap;
use std::ops::Range;

const TRANSLATIONS: usize = 0;
// These follow the table of inlined calls.
const EXITS_START: usize = 1;
const EAGER_EXITS: usize = 2;
const LAZY_EXITS: usize = 3;
const FIRST_EXIT: usize = 4;
// The fields of an exit.
const EXIT_TRANSLATION: usize = 1;
const EXIT_RETURN: usize = 2;
const EXIT_FIELDS: usize = 3;
/// The bytes of an exit's instruction.
const EXIT_LENGTH: u64 = 4;
const WRAPPED_SHARED: usize = 8;

const MOST_FIELDS: usize = 64 << 10;
const MOST_LITERALS: usize = 16 << 10;
const MOST_INLININGS: usize = 16 << 10;
const DEEPEST_INLINING: usize = 256;
/// In nanoseconds. Each inlined function may have a huge script. Those that were read are kept for the next try.
const LONGEST_READING: u64 = 200_000_000;

/// What V8's description of some code points to.
pub struct Compiled {
    pub range: Range<u64>,
    pub data: u64,
    pub table: u64,
    pub is_maglev: bool,
}

/// Where a frame may have its closure.
pub struct Closures {
    pub in_frame: u64,
    pub in_register: u64,
    /// If not, the frame may be the caller's.
    pub has_frame: bool,
}

impl Closures {
    /// Whether the frame can be that function's. Code that has built no frame shows no closure, so a fresh event must do.
    fn allow(&self, heap: &Heap, target: &Target, shared: u64) -> bool {
        let shared_of = |closure| target.u64(address_of(closure)? + heap.layout.closure_shared as u64);
        [self.in_frame, self.in_register].into_iter().any(|closure| shared_of(closure) == Some(shared))
            || !self.has_frame && target.memory.now() <= target.moment.event.saturating_add(FRESH)
    }
}

/// A line of the compiled function, or of one that was inlined into it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    inlining: Option<u16>,
    line: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Inlining {
    /// `None` if it could not be read.
    function: Option<FunctionId>,
    call: Place,
}

pub struct Optimized {
    pub function: FunctionId,
    /// For code of which no more is known.
    entry: Place,
    places: Stretches<Place>,
    inlinings: Vec<Inlining>,
}

impl Optimized {
    pub fn read(
        (heap, functions): (&mut Heap, &mut Functions),
        target: &mut Target,
        compiled: &Compiled,
        closures: Closures,
        witness: &mut Witness,
    ) -> Option<Self> {
        let layout = heap.layout;
        let fields = heap.word_array(target, compiled.data, MOST_FIELDS)?;
        let id_address = address_of(compiled.data)? + (ARRAY_START + 8 * layout.deopt_id) as u64;
        witness.add(id_address, &fields.get(layout.deopt_id)?.to_le_bytes());
        let mut shared = *fields.get(layout.deopt_id + 1)?;
        if layout.unpublished.wraps_shared {
            shared = heap.any_object(target, shared)?.word(WRAPPED_SHARED);
        }
        if !closures.allow(heap, target, shared) {
            return None;
        }
        let literals = heap.word_array(target, *fields.get(layout.deopt_literals)?, MOST_LITERALS)?;
        let shared = heap.object(target, shared, layout.types.shared)?;
        let outer = functions.read(heap, target, &shared, &mut Witness::default())?;
        let entry = Place { inlining: None, line: outer.first_line };
        let (known, deadline) = (FxHashMap::default(), target.memory.now() + LONGEST_READING);
        let mut reader = Reader { heap, functions, target, fields, literals, known, entry, deadline };
        let tables = match layout.unpublished.maglev.filter(|_| compiled.is_maglev) {
            Some(format) => reader.by_translations(&format, compiled),
            None => reader.by_positions(&outer, compiled),
        };
        if reader.is_late() {
            return None;
        }
        let (places, inlinings) = tables.unwrap_or_else(|| (Stretches::new(std::iter::empty()), Vec::new()));
        Some(Self { function: outer.id, entry, places, inlinings })
    }

    /// Visits the functions and lines at an offset, the innermost first.
    pub fn for_each_frame(&self, offset: u32, mut visit: impl FnMut(Option<FunctionId>, u32)) {
        let mut place = self.places.at(offset).unwrap_or(self.entry);
        for _ in 0..DEEPEST_INLINING {
            let Some(inlining) = place.inlining.and_then(|index| self.inlinings.get(usize::from(index))) else { break };
            visit(inlining.function, place.line);
            place = inlining.call;
        }
        visit(Some(self.function), if place.inlining.is_none() { place.line } else { self.entry.line });
    }

    pub fn bytes(&self) -> usize {
        self.places.bytes() + size_of_val(&*self.inlinings)
    }
}

struct Reader<'a, 'b> {
    heap: &'a mut Heap,
    functions: &'a mut Functions,
    target: &'a mut Target<'b>,
    fields: Vec<u64>,
    literals: Vec<u64>,
    /// By literal: the function, and what it runs.
    known: FxHashMap<usize, Option<(Function, u64)>>,
    entry: Place,
    deadline: u64,
}

impl Reader<'_, '_> {
    fn is_late(&self) -> bool {
        self.target.memory.now() > self.deadline
    }

    /// A field that is a number, by its distance from the table of inlined calls.
    fn number(&self, distance: usize) -> Option<u32> {
        u32::try_from(integer_of(*self.fields.get(self.heap.layout.deopt_inlinings + distance)?)).ok()
    }

    fn of_exit(&self, exit: usize, field: usize) -> Option<u32> {
        self.number(FIRST_EXIT + EXIT_FIELDS * exit + field)
    }

    fn function(&mut self, literal: usize) -> Option<(Function, u64)> {
        if self.is_late() {
            return None;
        }
        let Self { heap, functions, target, literals, known, .. } = self;
        let read = || {
            let shared = heap.object(target, *literals.get(literal)?, heap.layout.types.shared)?;
            Some((functions.read(heap, target, &shared, &mut Witness::default())?, shared.word(SHARED_DATA)))
        };
        known.entry(literal).or_insert_with(read).clone()
    }

    /// Turbofan's code has a table of positions, and one of inlined calls.
    fn by_positions(&mut self, outer: &Function, compiled: &Compiled) -> Option<(Stretches<Place>, Vec<Inlining>)> {
        let table = self.heap.byte_array(self.target, compiled.table)?;
        let calls = self.heap.byte_array(self.target, *self.fields.get(self.heap.layout.deopt_inlinings)?)?;
        // Each is a position, and a literal. A function that inlines itself has none.
        let calls = calls.as_chunks().0.as_chunks().0.iter().take(MOST_INLININGS).map(|&[position, literal]| {
            let function = match usize::try_from(u64::from_le_bytes(literal) as i32) {
                Ok(literal) => self.function(literal).map(|(function, _)| function),
                Err(_) => Some(outer.clone()),
            };
            (Position(u64::from_le_bytes(position)), function)
        });
        let calls = Vec::from_iter(calls);
        let place = |position: Position| {
            let inlining = position.inlining();
            let function = inlining.map_or(Some(outer), |index| calls.get(usize::from(index))?.1.as_ref());
            let line = |function: &Function| position.in_script().map_or(function.first_line, |at| function.line(at));
            Place { inlining, line: function.map_or(0, line) }
        };
        let inlinings = calls.iter().map(|(position, function)| Inlining {
            function: function.as_ref().map(|function| function.id),
            call: place(*position),
        });
        let length = compiled.range.end - compiled.range.start;
        let exits = self.number(EXITS_START).filter(|&start| start > 0).map_or(length, u64::from) as i64;
        let places = positions(&table).filter(|&(offset, _)| offset < exits);
        let places = Stretches::new(places.map(|(offset, position)| (offset, place(position))));
        let exits = [(exits, self.entry)].into_iter().chain(self.lazy_exits(&places, length).unwrap_or_default());
        Some((Stretches::new(places.changes().chain(exits)), inlinings.collect()))
    }

    /// When code is thrown away, each call that it is in gets an exit as its return address.
    fn lazy_exits(&self, places: &Stretches<Place>, length: u64) -> Option<Vec<(i64, Place)>> {
        let [start, eager, lazy] =
            [EXITS_START, EAGER_EXITS, LAZY_EXITS].map(|field| self.number(field).map(u64::from));
        let (start, exits) = (start?, eager?..eager? + lazy?);
        // Some builds have longer exits.
        length.checked_sub(start + EXIT_LENGTH * exits.end).filter(|&rest| rest < 2 * EXIT_LENGTH)?;
        let exits = exits.map(|exit| {
            let call = self.of_exit(exit as usize, EXIT_RETURN)?.checked_sub(1)?;
            Some(((start + EXIT_LENGTH * exit) as i64 - 1, places.at(call).unwrap_or(self.entry)))
        });
        exits.collect()
    }

    fn by_translations(&mut self, format: &Maglev, compiled: &Compiled) -> Option<(Stretches<Place>, Vec<Inlining>)> {
        let bytes = self.heap.byte_array(self.target, *self.fields.get(TRANSLATIONS)?)?;
        let mut translations = Translations::new(format, &bytes);
        let (mut changes, mut inlinings) = (Vec::new(), Vec::new());
        let (mut indexes, mut lines) = (FxHashMap::default(), FxHashMap::default());
        for call in maglev::calls(format, self.target, compiled.range.end)? {
            let mut place = None;
            for frame in translations.frames(self.of_exit(call.exit, EXIT_TRANSLATION)? as usize)? {
                let function = self.function(frame.literal);
                let line = function.as_ref().map_or(0, |(function, data)| {
                    let lines = lines.entry(frame.literal).or_insert_with(|| {
                        array_in(self.heap, self.target, *data)
                            .map(|array| lines_of(self.heap, self.target, &array, function))
                    });
                    frame.bytecode_offset.and_then(|offset| lines.as_ref()?.at(offset)).unwrap_or(function.first_line)
                });
                let inlining = place.map(|call| Inlining { function: function.map(|(function, _)| function.id), call });
                let inlining = inlining.map(|inlining| {
                    *indexes.entry(inlining).or_insert_with(|| {
                        inlinings.push(inlining);
                        inlinings.len() as u16 - 1
                    })
                });
                place = Some(Place { inlining, line });
                if inlinings.len() > MOST_INLININGS {
                    return None;
                }
            }
            for offset in call.returns.map(i64::from) {
                changes.extend([(offset - 1, place.unwrap_or(self.entry)), (offset, self.entry)]);
            }
        }
        Some((Stretches::new(changes.into_iter()), inlinings))
    }
}
