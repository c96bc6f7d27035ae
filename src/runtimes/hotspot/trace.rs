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
    /// The frame pointer points to the record.
    Linked,
}

pub struct Tracer<'a, 'b> {
    target: &'a Target<'b>,
    processor: &'static Processor,
    code: Range<u64>,
    window: [u8; 256],
    window_range: Range<u64>,
}

/// A way through the code.
#[derive(Clone, Copy)]
struct Path {
    next: u64,
    /// How far the stack pointer has risen.
    rise: i64,
    has_restored: bool,
    /// `rise` means nothing any more.
    is_lost: bool,
}

impl<'a, 'b> Tracer<'a, 'b> {
    pub fn new(code: Range<u64>, processor: &'static Processor, target: &'a Target<'b>) -> Self {
        Self { target, processor, code, window: [0; 256], window_range: 0..0 }
    }

    /// The shape at an address of a compiled method, whose whole frame has that size.
    pub fn of_method(&mut self, address: u64, size: u64) -> Option<Shape> {
        let mut path = Path { next: address, rise: 0, has_restored: false, is_lost: false };
        let (below_record, mut highest, mut steps) = (size as i64 - RECORD_SIZE as i64, 0, 0);
        for _ in 0..8 * METHOD_STEPS {
            let before = path.rise;
            match self.advance(&mut path)? {
                // The frame pointer's register may hold a variable, which is then saved elsewhere in the frame.
                StackEffect::Save { at, rise } if rise != 0 || at == below_record => {
                    return record_at(before + at).map(Shape::Unrecorded);
                }
                StackEffect::Move(rise) if before == 0 && rise == -below_record => {
                    return Some(Shape::Recorded(RECORD_SIZE));
                }
                StackEffect::Restore { at, .. } => return record_at(before + at).map(Shape::Recorded),
                StackEffect::Return => return self.at_exit(path),
                StackEffect::Jump(to) if !self.code.contains(&to) => return self.at_exit(path),
                StackEffect::Jump(to) => path.next = to,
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

    /// The shape at an address of a stub. `None` if no way leads to a return.
    pub fn of_stub(&mut self, address: u64) -> Option<Shape> {
        let (mut path, mut others) = (Path { next: address, rise: 0, has_restored: false, is_lost: false }, Vec::new());
        let mut jumps = Vec::new();
        for _ in 0..STUB_STEPS {
            let before = path.rise;
            match self.advance(&mut path).unwrap_or(StackEffect::Trap) {
                StackEffect::Save { at, rise } if rise != 0 && before == 0 => {
                    return record_at(at).map(Shape::Unrecorded);
                }
                StackEffect::SetFramePointer { at } => return record_at(before + at).map(Shape::Recorded),
                StackEffect::Unlink => return Some(Shape::Linked),
                StackEffect::Return => return self.at_exit(path),
                StackEffect::Branch(to) if to > path.next => others.push(Path { next: to, ..path }),
                StackEffect::Jump(to) if self.code.contains(&to) && !jumps.contains(&to) => {
                    jumps.push(to);
                    path.next = to;
                }
                StackEffect::Jump(_) | StackEffect::JumpAnywhere | StackEffect::Trap => path = others.pop()?,
                _ => {}
            }
        }
        None
    }

    fn at_exit(&self, path: Path) -> Option<Shape> {
        let pushed_by_call = if self.processor.frames.link_register.is_some() { 0 } else { 8 };
        let size = u64::try_from(path.rise).ok().filter(|_| !path.is_lost)? + pushed_by_call;
        Some(if path.has_restored { Shape::Recorded(size) } else { Shape::Unrecorded(size) })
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
        if let StackEffect::Move(rise) | StackEffect::Save { rise, .. } | StackEffect::Restore { rise, .. } = effect {
            path.rise += rise;
        }
        path.has_restored |= matches!(effect, StackEffect::Restore { .. });
        path.is_lost |= effect == StackEffect::Lose;
        Some(effect)
    }
}

/// The size of a frame whose record is that far above the stack pointer.
fn record_at(offset: i64) -> Option<u64> {
    RECORD_SIZE.checked_add_signed(offset)
}
