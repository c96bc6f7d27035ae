//! The rules that take only the stack and frame pointers, which is nearly all rules at a call.

use super::rule::{Cfa, Rule, Saved, Step};
use super::unwind_table::UnwindTable;
use super::x86_64::{FRAME_POINTER, STACK_POINTER};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SimpleRule {
    Root,
    Missing,
    /// The frame's top is `size` above a register, and the return address is just below that top.
    Step {
        from_frame_pointer: bool,
        is_guess: bool,
        size: u32,
        frame_pointer_below_top: Option<u32>,
    },
}

impl SimpleRule {
    /// For code that has no table.
    pub const FRAME_POINTER: Self =
        Self::Step { from_frame_pointer: true, is_guess: true, size: 16, frame_pointer_below_top: Some(16) };
}

impl UnwindTable {
    /// `address` is the last byte of a call.
    pub fn simple_rule(&mut self, address: u64) -> Option<SimpleRule> {
        let (number, offset, saved) = match self.rule(address, true) {
            Rule::Root => return Some(SimpleRule::Root),
            Rule::Missing => return Some(SimpleRule::Missing),
            Rule::FramePointer => return Some(SimpleRule::FRAME_POINTER),
            Rule::Step(Step {
                cfa: Cfa::Register { number: number @ (STACK_POINTER | FRAME_POINTER), offset },
                return_address: Saved::AtCfa(-8),
                saved,
                is_signal: false,
            }) => (*number, *offset, saved),
            _ => return None,
        };
        let frame_pointer_below_top =
            match saved.iter().find(|(number, _)| matches!(*number, STACK_POINTER | FRAME_POINTER)) {
                None => None,
                Some((FRAME_POINTER, Saved::AtCfa(offset @ -0xff_ffff..0))) => Some(-offset as u32),
                Some(_) => return None,
            };
        let size = offset.try_into().ok()?;
        Some(SimpleRule::Step {
            from_frame_pointer: number == FRAME_POINTER,
            is_guess: false,
            size,
            frame_pointer_below_top,
        })
    }
}
