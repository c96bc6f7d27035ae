//! Where the calls of a file's functions begin and end.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::UnwindContext;

use super::file::Binary;
use crate::arch::rule::{Cfa, Rule, Step};
use crate::arch::{Boundaries, Part, Parts, Reference, ReturnSite};

/// A file is searched in pieces of this size, each of which overlaps the next by the longest instruction.
const SEARCHED_AT_ONCE: u64 = 1 << 20;
const OVERLAP: u64 = 16;
const UNKNOWN_PROCESSOR: &str = "its file is for another processor";

/// A file's functions. Unwind entries say how far each goes, and symbols where there are none.
pub struct Functions<'a> {
    binary: &'a Binary,
    /// The end of each symbol, by its start.
    symbols: BTreeMap<u64, u64>,
    context: RefCell<Box<UnwindContext<usize>>>,
}

/// What a file shows of one function's callers.
#[derive(Default)]
pub struct Callers {
    /// The return addresses of what look like direct calls.
    pub calls: BTreeSet<u64>,
    /// It may also be exported, be jumped to, or have its address taken.
    pub has_others: bool,
}

impl<'a> Functions<'a> {
    pub fn new(binary: &'a Binary, symbols: impl IntoIterator<Item = Range<u64>>) -> Self {
        let symbols = symbols.into_iter().filter(|range| !range.is_empty()).map(|range| (range.start, range.end));
        Self { binary, symbols: symbols.collect(), context: RefCell::default() }
    }

    /// The error is a clause that says why the function cannot be probed.
    pub fn boundaries(&self, start: u64) -> Result<Boundaries, &'static str> {
        self.binary.processor.ok_or(UNKNOWN_PROCESSOR)?.instructions.boundaries(self.binary, self, start)
    }

    /// `None` unless a probe at this address would see a call return, and little else.
    pub fn return_site(&self, address: u64) -> Option<ReturnSite> {
        self.binary.processor?.instructions.return_site(self.binary, self, address)
    }

    /// How far a call lowers the stack pointer.
    pub fn pushed_by_call(&self) -> u32 {
        let has_link_register = self.binary.processor.is_some_and(|it| it.frames.link_register.is_some());
        if has_link_register { 0 } else { size_of::<u64>() as u32 }
    }

    /// It reads all that is loaded of the file. A function to which nothing refers has no entry.
    pub fn callers(&self, functions: &BTreeSet<u64>) -> BTreeMap<u64, Callers> {
        let mut all = BTreeMap::<u64, Callers>::new();
        let Some(processor) = self.binary.processor.filter(|_| !functions.is_empty()) else { return all };
        for (start, code) in self.binary.segments.code_ranges().flat_map(|range| self.pieces(range)) {
            for (function, reference) in processor.instructions.references(&code, start, functions) {
                let callers = all.entry(function).or_default();
                match reference {
                    Reference::Call(after) => _ = callers.calls.insert(after),
                    Reference::Other => callers.has_others = true,
                }
            }
        }
        // Pointers, relocations and exported symbols all hold the whole address.
        let data = self.binary.segments.data_ranges().map(|range| range.start.saturating_add(7) & !7..range.end);
        for (_, bytes) in data.flat_map(|range| self.pieces(range)) {
            let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            words
                .filter(|word| functions.contains(word))
                .for_each(|word| all.entry(word).or_default().has_others = true);
        }
        all
    }

    fn cfa_at(&self, address: u64) -> Option<Cfa> {
        let rule =
            self.binary.eh_frame()?.rule(address, &self.binary.processor?.frames, &mut self.context.borrow_mut());
        if let Rule::Step(Step { cfa, .. }) = rule? { Some(cfa) } else { None }
    }

    fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let starts = range.step_by(SEARCHED_AT_ONCE as usize);
        starts.map_while(|start| Some((start, self.binary.read_loaded(start, SEARCHED_AT_ONCE + OVERLAP)?)))
    }
}

impl Parts for Functions<'_> {
    fn part_at(&self, address: u64) -> Option<Part> {
        match self.binary.eh_frame().and_then(|table| table.extent(address)) {
            // Its entry begins a byte before its first instruction.
            Some(extent) if extent.is_signal_trampoline => None,
            Some(extent) => {
                Some(Part { range: extent.range, has_handlers: extent.has_handlers, has_unwind_entry: true })
            }
            None => {
                let (&start, &end) = self.symbols.range(..=address).next_back()?;
                (address < end).then_some(Part { range: start..end, has_handlers: false, has_unwind_entry: false })
            }
        }
    }

    fn has_frame_at(&self, address: u64) -> bool {
        self.cfa_at(address).is_some() && self.frame_size_at(address) != Some(self.pushed_by_call().into())
    }

    fn frame_size_at(&self, address: u64) -> Option<i64> {
        let Cfa::Register { number, offset } = self.cfa_at(address)? else { return None };
        (number == self.binary.processor?.frames.stack_pointer).then_some(offset)
    }
}
