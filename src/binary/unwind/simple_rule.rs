//! The rules that take only the stack and frame pointers, which is nearly all rules at a call.

use super::table::UnwindTable;
use crate::arch::FrameConvention;
use crate::arch::rule::{Cfa, Rule, Saved, Step};

/// A rule that the preloaded library can follow by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SimpleRule {
    Root,
    Missing,
    /// The frame's top is `size` above a register.
    Step {
        /// That register is the frame pointer, and not the stack pointer.
        from_frame_pointer: bool,
        is_guess: bool,
        size: u32,
        return_address_below_top: u32,
        /// Where the caller's frame pointer was saved. `None` if it is still in its register.
        frame_pointer_below_top: Option<u32>,
    },
}

impl SimpleRule {
    /// The guess for code that has no table: that it keeps a frame pointer. `None` where that does not tell the top.
    pub fn frame_pointer(convention: &FrameConvention) -> Option<Self> {
        let size = convention.record_size.into();
        convention.record_ends_frame.then_some(Self::Step {
            from_frame_pointer: true,
            is_guess: true,
            size,
            return_address_below_top: size - u32::from(convention.record_return_address),
            frame_pointer_below_top: Some(size),
        })
    }
}

impl UnwindTable {
    /// `address` is the last byte of a call. `None` if the rule there has no simple form.
    pub fn simple_rule(&mut self, address: u64) -> Option<SimpleRule> {
        let Some(processor) = self.binary().processor else { return Some(SimpleRule::Missing) };
        let FrameConvention { stack_pointer, frame_pointer, .. } = processor.frames;
        let is_pointer = |number: u8| number == stack_pointer || number == frame_pointer;
        let (number, offset, return_address, saved) = match self.rule(address, true) {
            Rule::Root | Rule::PastRoot => return Some(SimpleRule::Root),
            // The library reads only the stack that it is on.
            Rule::Missing | Rule::Switch(_) => return Some(SimpleRule::Missing),
            Rule::FramePointer => return SimpleRule::frame_pointer(&processor.frames),
            Rule::Step(Step {
                cfa: Cfa::Register { number, offset },
                return_address: Saved::AtCfa(return_address @ -0xff_fff0..0),
                saved,
                is_signal: false,
                ..
            }) if is_pointer(*number) => (*number, *offset, *return_address, saved),
            _ => return None,
        };
        let frame_pointer_below_top = match saved.iter().find(|(number, _)| is_pointer(*number)) {
            None => None,
            Some((number, Saved::AtCfa(offset @ -0xff_ffff..0))) if *number == frame_pointer => Some(-offset as u32),
            Some(_) => return None,
        };
        let size = offset.try_into().ok()?;
        Some(SimpleRule::Step {
            from_frame_pointer: number == frame_pointer,
            is_guess: false,
            size,
            return_address_below_top: -return_address as u32,
            frame_pointer_below_top,
        })
    }
}
