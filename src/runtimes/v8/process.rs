//! Steps over one of V8's frames.

use super::builtins::{PAGE, PAGE_SIGN};
use super::bytecode::{Bytecode, Clues, Fit};
use super::code::{Located, Meaning, find_header};
use super::file::V8;
use super::frame::{Frame, Mark, Marks};
use super::functions::Functions;
use super::heap::{Heap, address_of, integer_of};
use super::layout::slot;
use super::misses::{ForeignPages, Strangers};
use crate::arch::{ChainedCode, FrameState};
use crate::binary::{Caller, Stop, VmFrame};
use crate::runtimes::vm::{Found, FunctionId, Recall, Target, VmProcess, Whereabouts, Witness};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

/// Prologues and epilogues of generated code show themselves within this many bytes.
const WINDOW: u64 = 96;
const MOST_WASM_PAGES: usize = 1 << 16;
const MOST_STATES: usize = 1024;

enum Generated {
    Code {
        range: Range<u64>,
        meaning: Meaning,
        /// By each offset at which a frame was seen.
        states: FxHashMap<u32, FrameState>,
    },
    /// A copy of the builtins, this far above their addresses in the file.
    Builtins(u64),
}

pub struct Process {
    v8: Rc<V8>,
    heap: Heap,
    functions: Functions,
    generated: Recall<Generated>,
    bytecodes: Recall<Bytecode>,
    strangers: Strangers,
    foreign: ForeignPages,
    /// WebAssembly has no headers, so a search for one would be long and in vain.
    wasm_pages: FxHashSet<u64>,
    marks: Marks,
}

impl VmProcess for Process {
    fn step(&mut self, frame: &mut dyn VmFrame, code: Whereabouts, target: &mut Target) -> Result<Caller, Stop> {
        let frame = &mut Frame::new(frame);
        match code {
            Whereabouts::InFile(address) if self.v8.builtins.range().contains(&address) => {
                self.step_builtin(frame, address, target)
            }
            Whereabouts::InFile(_) => Ok(Caller::ByNativeRule),
            Whereabouts::Generated => self.step_generated(frame, target),
        }
    }
}

impl Process {
    pub fn new(v8: Rc<V8>) -> Self {
        Self {
            heap: Heap::new(v8.layout),
            v8,
            functions: Functions::default(),
            generated: Recall::default(),
            bytecodes: Recall::default(),
            strangers: Strangers::default(),
            foreign: ForeignPages::default(),
            wasm_pages: FxHashSet::default(),
            marks: Marks::default(),
        }
    }

    fn step_builtin(&mut self, frame: &mut Frame, in_file: u64, target: &mut Target) -> Result<Caller, Stop> {
        let site = self.v8.builtins.site(in_file + u64::from(frame.is_return), frame.is_return);
        frame.push(self.marks.builtin(&self.v8.builtins, site.builtin, target));
        if site.is_dispatch {
            return self.step_unoptimized(frame, target);
        }
        if site.may_be_handler {
            frame.note_interpreter_registers(self.v8.conventions);
        }
        if site.may_run_function {
            frame.note_closure_register(self.v8.conventions);
        }
        match frame.leave(site.state) {
            Some(caller) if site.state != FrameState::Built || !site.may_run_function => Ok(caller),
            _ => self.step_by_contents(frame, target),
        }
    }

    /// Steps over the frame that the frame pointer points to, whose code is not known.
    fn step_by_contents(&mut self, frame: &mut Frame, target: &mut Target) -> Result<Caller, Stop> {
        match frame.slot(slot::MARKER)? {
            Some(marker) if self.is_wasm(marker) => frame.push(self.marks.get(Mark::WebAssembly, target)),
            Some(context) if context & 1 == 1 && frame.slot(slot::BYTECODE_OFFSET)?.is_some() => {
                return self.step_unoptimized(frame, target);
            }
            // A stub, or a function that has not begun.
            _ => {}
        }
        Ok(Caller::ByFramePointer)
    }

    fn is_wasm(&self, marker: u64) -> bool {
        let (first, last) = self.v8.layout.wasm_markers;
        (first..=last).contains(&marker)
    }

    fn step_unoptimized(&mut self, frame: &mut Frame, target: &mut Target) -> Result<Caller, Stop> {
        let layout = &self.v8.layout;
        let (pointer, saved) =
            (frame.slot(slot::BYTECODE)?.unwrap_or(0), frame.slot(slot::BYTECODE_OFFSET)?.unwrap_or(0));
        // A baseline frame has a pointer where an interpreted one has its offset.
        let has_vector = layout.unpublished.interpreter_has_vector || saved & 1 == 1;
        let vector = if has_vector { frame.slot(layout.unpublished.vector_slot)? } else { None };
        let clues = Clues { vector, closure: frame.slot(slot::CLOSURE)? };
        let saved = (saved & 1 == 0).then(|| integer_of(saved) as u64);
        let offset = frame.offset_in_register(pointer).or(saved);
        let offset = offset
            .and_then(|offset| u32::try_from(offset.checked_add(1)?.checked_sub(layout.bytecode_start as u64)?).ok());
        let place = self.place_in_bytecode(pointer, offset, clues, target);
        frame.push(self.marks.place(place, target));
        Ok(Caller::ByFramePointer)
    }

    fn place_in_bytecode(
        &mut self,
        pointer: u64,
        offset: Option<u32>,
        clues: Clues,
        target: &mut Target,
    ) -> Option<(FunctionId, u32)> {
        let Self { heap, functions, bytecodes, strangers, .. } = self;
        let address = address_of(pointer)?;
        let recalled = bytecodes.get(address, target, |target| {
            let array = heap.object(target, pointer, heap.layout.types.bytecode)?;
            let (range, mut witness) = (address..address + 1, Witness::default());
            let Some(value) = Bytecode::read((heap, functions), target, &array, clues, &mut witness) else {
                strangers.note(target, range);
                return None;
            };
            let (identity, bytes) = (FxBuildHasher.hash_one(value.owner.function), value.lines.bytes());
            Some(Found { value, range, witness, identity, bytes })
        })?;
        let Bytecode { owner, lines } = recalled.value;
        if strangers.contain(target, address) {
            return None;
        }
        match owner.fit(heap, target, clues, recalled.is_doubtful) {
            Fit::Wrong => bytecodes.forget(address),
            Fit::Possible if recalled.is_doubtful => {}
            _ => return Some((owner.function, offset.and_then(|offset| lines.at(offset)).unwrap_or(owner.first_line))),
        }
        None
    }

    fn step_generated(&mut self, frame: &mut Frame, target: &mut Target) -> Result<Caller, Stop> {
        let page = frame.address / PAGE;
        if self.wasm_pages.contains(&page) && frame.slot(slot::MARKER)?.is_some_and(|marker| self.is_wasm(marker)) {
            return self.step_unnamed(frame, target);
        }
        if self.strangers.contain(target, frame.address) {
            return self.step_unnamed(frame, target);
        }
        let Self { v8, heap, functions, generated, strangers, foreign, marks, .. } = self;
        let address = frame.address;
        let recalled = generated.get(address, target, |target| {
            let Some(stream) = foreign.unless_in_vain(target, address, || find_header(heap, target, address)) else {
                return copy_of_builtins(v8, target, address);
            };
            let Some(located) = Located::at(heap, target, stream, address) else {
                return copy_of_builtins(v8, target, address);
            };
            let (range, mut witness) = (located.range.clone(), Witness::default());
            let meaning = located.read((heap, functions), target, v8, frame, &mut witness);
            let Some(meaning) = meaning else {
                strangers.note(target, range);
                return None;
            };
            let (identity, bytes) = (FxBuildHasher.hash_one(meaning.function()), meaning.bytes() + 256);
            let value = Generated::Code { range: range.clone(), meaning, states: FxHashMap::default() };
            Some(Found { value, range, witness, identity, bytes })
        });
        let Some(recalled) = recalled.filter(|_| !strangers.contain(target, address)) else {
            return self.step_unnamed(frame, target);
        };
        let (range, meaning, states) = match recalled.value {
            Generated::Code { range, meaning, states } => (range, meaning, states),
            &mut Generated::Builtins(distance) => {
                return self.step_builtin(frame, address.wrapping_sub(distance), target);
            }
        };
        let offset = (address - range.start) as u32;
        let prologue = if matches!(meaning, Meaning::Baseline { .. }) { v8.conventions.baseline_prologue } else { 0 };
        let state = match states.get(&offset) {
            Some(&state) => state,
            None if recalled.is_doubtful => return self.step_unnamed(frame, target),
            None if frame.is_return => FrameState::Built,
            None if u64::from(offset) <= prologue => frame.state_at_entry(),
            None => state_of_leaf(frame, range.end, target),
        };
        if states.len() < MOST_STATES {
            states.insert(offset, state);
        }
        match meaning {
            Meaning::Baseline { owner, lines } => {
                let clues =
                    Clues { vector: frame.slot(v8.layout.unpublished.vector_slot).ok().flatten(), closure: None };
                let is_wrong =
                    state == FrameState::Built && owner.fit(heap, target, clues, recalled.is_doubtful) == Fit::Wrong;
                let place = (owner.function, lines.at(offset).unwrap_or(owner.first_line));
                frame.push(marks.place(Some(place).filter(|_| !is_wrong), target));
                if is_wrong {
                    generated.forget(address);
                }
            }
            Meaning::Optimized(optimized) => {
                optimized
                    .for_each_frame(offset, |function, line| frame.push(marks.place(function.zip(Some(line)), target)));
            }
            Meaning::RegularExpression => frame.push(marks.get(Mark::RegularExpression, target)),
            Meaning::Stub => {
                frame.push(marks.get(Mark::Stub, target));
                if state == FrameState::Built {
                    return self.step_by_contents(frame, target);
                }
            }
        }
        frame.leave(state).map_or_else(|| self.step_by_contents(frame, target), Ok)
    }

    /// Steps over generated code that is not in the heap, or no longer.
    fn step_unnamed(&mut self, frame: &mut Frame, target: &mut Target) -> Result<Caller, Stop> {
        let state = if frame.is_return { FrameState::Built } else { state_of_leaf(frame, u64::MAX, target) };
        let (page, marker) = (frame.address / PAGE, frame.slot(slot::MARKER)?);
        let is_wasm = marker.is_some_and(|marker| self.is_wasm(marker));
        if is_wasm && self.wasm_pages.len() < MOST_WASM_PAGES {
            self.wasm_pages.insert(page);
        }
        let mark = if self.wasm_pages.contains(&page) || is_wasm { Mark::WebAssembly } else { Mark::Unknown };
        frame.push(self.marks.get(mark, target));
        Ok(frame.leave(state).unwrap_or(Caller::ByFramePointer))
    }
}

fn state_of_leaf(frame: &Frame, end: u64, target: &Target) -> FrameState {
    let mut window = [0; WINDOW as usize];
    let len = target.read_up_to(frame.address, &mut window[..(end - frame.address).min(WINDOW) as usize]);
    let code = ChainedCode { bytes: &window[..len], address: frame.address, has_switches: true };
    frame.processor().instructions.frame_state(&code, frame.address)
}

/// V8 copies its builtins where it cannot map them again, as on some layered file systems.
fn copy_of_builtins(v8: &V8, target: &Target, address: u64) -> Option<Found<Generated>> {
    let page = address / PAGE * PAGE;
    let distance = page.wrapping_sub(v8.builtins.page_that_begins(&target.array::<PAGE_SIGN>(page)?)?);
    let (Range { start, end }, (interpreter, bytes)) = (v8.builtins.range(), v8.builtins.interpreter_page());
    let (range, mut witness) = (start.wrapping_add(distance)..end.wrapping_add(distance), Witness::default());
    witness.add(interpreter.wrapping_add(distance), bytes);
    Some(Found { value: Generated::Builtins(distance), range, witness, identity: 0, bytes: 0 })
}
