//! Works backwards from each return to the instructions that lead to it.

use std::collections::VecDeque;

use super::layout::{Layout, Place};
use super::listing::Listing;
use crate::arch::x86_64::code::instruction::{Effect, Flow, Instruction};
use crate::arch::x86_64::code::mode::Mode;
use crate::arch::x86_64::registers::FRAME_POINTER;

/// What the way to a return says about the frame before an instruction.
#[derive(Clone, Copy)]
pub struct WayOut {
    /// How many bytes the return address is above the stack pointer.
    pub height: i32,
    /// Where the caller's frame pointer is.
    frame_pointer: Place,
}

impl WayOut {
    pub fn layout(self, mode: Mode) -> Option<Layout> {
        Layout::of_height(mode, self.height, self.frame_pointer)
    }

    /// The way out before `instruction`, given this one after it. `None` if it moves the stack by an unknown amount.
    fn before(self, instruction: &Instruction, mode: Mode) -> Option<WayOut> {
        let height = self.height.checked_add(instruction.stack_change()?)?;
        let slot_at = |height: i32| Place::InFrame((-mode.word()).wrapping_sub(height));
        let frame_pointer = match (instruction.effect, self.frame_pointer) {
            (Effect::Pop(Some(FRAME_POINTER)), Place::Unchanged) => slot_at(height),
            (Effect::Push(Some(FRAME_POINTER)), place) if place == slot_at(self.height) => Place::Unchanged,
            (Effect::Copy { to: FRAME_POINTER, .. } | Effect::Load { to: FRAME_POINTER, .. }, Place::Unchanged) => {
                Place::Lost
            }
            (_, Place::Unchanged) if instruction.writes_otherwise(FRAME_POINTER) => Place::Lost,
            (_, place) => place,
        };
        Some(WayOut { height, frame_pointer })
    }
}

/// The way out before each instruction, where one is found. A call may never return, so of several ways the one with
/// the fewest calls is taken.
pub fn ways_out(listing: &Listing) -> Vec<Option<WayOut>> {
    let Listing { instructions, targets, .. } = listing;
    let is_jump = |&source: &usize| !matches!(instructions[source].flow, Flow::Call(_));
    let mut jumps: Vec<_> = (0..listing.len())
        .filter_map(|source| Some((targets[source]?, source)))
        .filter(|(_, source)| is_jump(source))
        .collect();
    jumps.sort_unstable();

    let mut ways: Vec<Option<WayOut>> = vec![None; listing.len()];
    let returns = (0..listing.len()).filter(|&index| instructions[index].flow == Flow::Return);
    // Each is an instruction, and the way out after it.
    let mut queue: VecDeque<_> =
        returns.map(|index| (index, WayOut { height: 0, frame_pointer: Place::Unchanged })).collect();
    while let Some((index, after)) = queue.pop_front() {
        // A call with nothing on the stack breaks the ABI's alignment. More likely it never returns, and what follows
        // it is another function.
        let is_last_call = after.height == 0
            && matches!(instructions[index].flow, Flow::Call(Some(_)))
            && targets[index].is_none_or(|callee| ways[callee].is_none());
        if ways[index].is_some() || is_last_call {
            continue;
        }
        let after = WayOut { height: after.height.saturating_add(listing.popped_by(index)), ..after };
        let Some(way) = after.before(&instructions[index], listing.mode) else { continue };
        ways[index] = Some(way);
        let first = jumps.partition_point(|&(target, _)| target < index);
        // 32-bit code leaves its arguments on the stack at a call that never returns, and a jump leads to what follows.
        let may_be_unrelated = listing.mode == Mode::Bits32
            && (jumps.get(first).is_some_and(|jump| jump.0 == index) || instructions[index].effect == Effect::Padding)
            && instructions[index].stack_change().is_some_and(|change| change <= 0);
        match index.checked_sub(1).map(|previous| instructions[previous].flow) {
            Some(Flow::Next | Flow::Branch(_)) => queue.push_front((index - 1, way)),
            Some(Flow::Call(_)) if listing.goes_on(index - 1) && !may_be_unrelated => queue.push_back((index - 1, way)),
            _ => {}
        }
        for &(_, source) in jumps[first..].iter().take_while(|&&(target, _)| target == index) {
            queue.push_front((source, way));
        }
    }
    ways
}
