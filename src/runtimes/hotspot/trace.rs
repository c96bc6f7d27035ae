//! Works out the state of a frame by following its instructions towards their exit.
//!
//! HotSpot has no unwind tables, but on every processor its frames end in a record: the caller's frame pointer, and
//! then the return address.

use crate::arch::{Processor, StackEffect};
use crate::runtimes::vm::Target;
use std::ops::Range;

pub const RECORD_SIZE: u64 = 16;
/// A compiled method's frame is whole unless one of so many instructions shows otherwise.
const METHOD_STEPS: usize = 20;
const STUB_STEPS: usize = 1500;
const LONGEST_INSTRUCTION: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// The caller's stack pointer is so far above this frame's, and the record is in its place.
    Recorded(u64),
    /// The same, but the caller's frame pointer is in its register, and the return address is where the call left it.
    Unrecorded(u64),
    /// The frame pointer points to the record, which has so many bytes between its two words.
    Linked(u64),
}

/// What the instructions from one address on show.
#[derive(Clone, Copy, Default)]
pub struct Trace {
    pub shape: Option<Shape>,
    /// They leave by a jump and not by a return, so the shape is only a guess.
    pub is_guess: bool,
    /// The end of the first jump within a compiled method, and where it goes.
    pub jump: Option<(u64, u64)>,
}

pub struct Tracer<'a, 'b> {
    target: &'a Target<'b>,
    processor: &'static Processor,
    code: Range<u64>,
    window: [u8; 256],
    window_range: Range<u64>,
}

/// A way through the code.
#[derive(Clone, Copy, Default)]
struct Path {
    next: u64,
    /// How far the stack pointer has risen.
    rise: i64,
    /// `rise` means nothing any more.
    is_lost: bool,
    /// Where the frame pointer was last restored from.
    restored_from: Option<i64>,
}

impl<'a, 'b> Tracer<'a, 'b> {
    pub fn new(code: Range<u64>, processor: &'static Processor, target: &'a Target<'b>) -> Self {
        Self { target, processor, code, window: [0; 256], window_range: 0..0 }
    }

    /// From an address of a compiled method, whose whole frame has that size.
    pub fn of_method(&mut self, address: u64, size: u64) -> Trace {
        let mut trace = Trace::default();
        trace.shape = self.shape_in_method(address, size, &mut trace.jump);
        trace
    }

    fn shape_in_method(&mut self, address: u64, size: u64, jump: &mut Option<(u64, u64)>) -> Option<Shape> {
        let mut path = Path { next: address, ..Path::default() };
        let (below_record, mut highest, mut steps) = (size as i64 - RECORD_SIZE as i64, 0, 0);
        for _ in 0..8 * METHOD_STEPS {
            let before = path.rise;
            match self.advance(&mut path)? {
                // The frame pointer's register may hold a variable, which is then saved elsewhere in the frame.
                StackEffect::Save { at, rise } if rise != 0 || at == below_record => {
                    return size_with_record_at(before + at).map(Shape::Unrecorded);
                }
                StackEffect::Move(rise) if before == 0 && rise == -below_record => {
                    return Some(Shape::Recorded(RECORD_SIZE));
                }
                StackEffect::Restore { at, .. } => return recorded_at(before + at),
                StackEffect::Return => return self.at_exit(path),
                StackEffect::Jump(to) if !self.code.contains(&to) => return self.at_exit(path),
                StackEffect::Jump(to) => {
                    jump.get_or_insert((path.next, to));
                    path.next = to;
                }
                // Only a call with registers pushed around it is sure to return.
                StackEffect::Call if path.rise >= 0 => break,
                StackEffect::Unlink | StackEffect::Lose | StackEffect::JumpAnywhere | StackEffect::Trap => break,
                _ => {}
            }
            highest = highest.max(path.rise);
            steps = if path.rise == before { steps + 1 } else { 0 };
            if steps == METHOD_STEPS {
                break;
            }
        }
        Some(Shape::Recorded(size + highest as u64))
    }

    /// From an address of a stub.
    pub fn of_stub(&mut self, address: u64) -> Trace {
        let (mut path, mut others) = (Path { next: address, ..Path::default() }, Vec::new());
        let (mut jumps, mut guess) = (Vec::new(), None);
        for _ in 0..STUB_STEPS {
            let before = path.rise;
            let shape = match self.advance(&mut path).unwrap_or(StackEffect::Trap) {
                StackEffect::Save { at, rise } if rise != 0 && before == 0 => {
                    size_with_record_at(at).map(Shape::Unrecorded)
                }
                StackEffect::SetFramePointer { at } => recorded_at(before + at),
                StackEffect::Unlink => Some(Shape::Linked(self.dropped_before_return(path).unwrap_or(0))),
                StackEffect::Return => self.at_exit(path),
                StackEffect::Branch(to) if to > path.next => {
                    others.push(Path { next: to, ..path });
                    continue;
                }
                StackEffect::Jump(to) if self.code.contains(&to) && !jumps.contains(&to) => {
                    jumps.push(to);
                    path.next = to;
                    continue;
                }
                effect @ (StackEffect::Jump(_) | StackEffect::JumpAnywhere | StackEffect::Trap) => {
                    if effect != StackEffect::Trap && !matches!(effect, StackEffect::Jump(to) if jumps.contains(&to)) {
                        guess = guess.or_else(|| at_throw(path));
                    }
                    let Some(other) = others.pop() else { break };
                    path = other;
                    continue;
                }
                _ => continue,
            };
            return Trace { shape, ..Trace::default() };
        }
        Trace { shape: guess, is_guess: true, jump: None }
    }

    /// From an address of an adapter. It has no shape once it has made room for the arguments.
    pub fn of_adapter(&mut self, address: u64) -> Trace {
        let (mut path, mut highest) = (Path { next: address, ..Path::default() }, 0);
        for _ in 0..STUB_STEPS {
            let effect = self.advance(&mut path).unwrap_or(StackEffect::Trap);
            let makes_room = path.rise < highest || path.is_lost;
            highest = highest.max(path.rise);
            let shape = match effect {
                StackEffect::Unlink => Some(Shape::Linked(0)),
                StackEffect::Jump(_) | StackEffect::JumpAnywhere | StackEffect::Trap if highest == 0 => None,
                StackEffect::Jump(_) | StackEffect::JumpAnywhere | StackEffect::Trap => self.at_exit(path),
                // It may take the return address off the stack first.
                _ if makes_room => Some(Shape::Unrecorded(pushed_by_call(self.processor).max(highest as u64))),
                _ => continue,
            };
            return Trace { shape, is_guess: true, jump: None };
        }
        Trace::default()
    }

    /// The barrier at the entry of methods pushes a word before it builds its frame.
    fn dropped_before_return(&mut self, mut path: Path) -> Option<u64> {
        let StackEffect::Move(size) = self.advance(&mut path)? else { return None };
        u64::try_from(size).ok().filter(|_| self.advance(&mut path) == Some(StackEffect::Return))
    }

    fn at_exit(&self, path: Path) -> Option<Shape> {
        let size = u64::try_from(path.rise).ok().filter(|_| !path.is_lost)? + pushed_by_call(self.processor);
        Some(if path.restored_from.is_some() { Shape::Recorded(size) } else { Shape::Unrecorded(size) })
    }

    /// Takes a path past one instruction, as if that did not jump.
    fn advance(&mut self, path: &mut Path) -> Option<StackEffect> {
        let address = Some(path.next).filter(|address| self.code.contains(address))?;
        let last = address.saturating_add(LONGEST_INSTRUCTION as u64);
        if !self.window_range.contains(&address) || !self.window_range.contains(&last) {
            let len = self.target.read_up_to(address, &mut self.window);
            self.window_range = address..address.saturating_add(len as u64);
        }
        let Range { start, end } = self.window_range;
        let bytes = &self.window[(address - start) as usize..(end - start) as usize];
        let (len, effect) = self.processor.instructions.stack_effect(bytes, address)?;
        path.next = address.wrapping_add(len);
        if let StackEffect::Restore { at, .. } = effect {
            path.restored_from = Some(path.rise + at);
        }
        if let StackEffect::Move(rise) | StackEffect::Save { rise, .. } | StackEffect::Restore { rise, .. } = effect {
            path.rise += rise;
        }
        path.is_lost |= effect == StackEffect::Lose;
        Some(effect)
    }
}

pub fn pushed_by_call(processor: &Processor) -> u64 {
    if processor.frames.link_register.is_some() { 0 } else { 8 }
}

/// The size of a frame whose record is that far above the stack pointer.
fn size_with_record_at(offset: i64) -> Option<u64> {
    RECORD_SIZE.checked_add_signed(offset)
}

fn recorded_at(offset: i64) -> Option<Shape> {
    size_with_record_at(offset).filter(|_| offset >= 0).map(Shape::Recorded)
}

/// A stub that passes on an exception takes its return address off the stack, and jumps to a handler.
fn at_throw(path: Path) -> Option<Shape> {
    let unrecorded = || u64::try_from(path.rise).ok().filter(|&size| size > 0).map(Shape::Unrecorded);
    path.restored_from.map_or_else(unrecorded, recorded_at).filter(|_| !path.is_lost)
}
