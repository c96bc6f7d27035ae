//! Unwind rules in the simple form that the runtime library can follow, so that it can walk later stacks itself.

use crate::arch::Processor;
use crate::binary::{Code, CodeMap, FrameAddress, SimpleRule};
use crate::events::FrameRule;

/// Adds the rule of each frame in `walked` that has a simple one, keyed by the frame's return address.
pub fn add_rules(
    walked: &[FrameAddress],
    processor: &Processor,
    code: &mut impl CodeMap,
    rules: &mut Vec<(u64, FrameRule)>,
) {
    for (depth, frame) in walked.iter().enumerate() {
        // A reporter's innermost frame stands inside a call too. A frame that a signal interrupted does not.
        let is_in_call = depth == 0 || matches!(frame, FrameAddress::Return(_));
        if is_in_call && let Some(rule) = frame_rule(code.locate(frame.lookup()), processor) {
            rules.push((frame.lookup().wrapping_add(1), rule));
        }
    }
}

fn frame_rule(code: Code, processor: &Processor) -> Option<FrameRule> {
    let rule = match code {
        Code::Table { table, address } => table.simple_rule(address)?,
        Code::NoTable => SimpleRule::frame_pointer(&processor.frames)?,
        Code::Unmapped => return None,
    };
    Some(match rule {
        SimpleRule::Root => FrameRule::Root,
        SimpleRule::Missing => FrameRule::DeadEnd,
        SimpleRule::Step { from_frame_pointer, is_guess, size, return_address_below_top, frame_pointer_below_top } => {
            FrameRule::Step { from_frame_pointer, is_guess, size, return_address_below_top, frame_pointer_below_top }
        }
    })
}
