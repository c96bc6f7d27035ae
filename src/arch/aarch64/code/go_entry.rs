//! Finds the stack check with which most Go functions begin:
//!
//! ```text
//! entry:  ldr   x16, [x28, #16]
//!         cmp   sp, x16           for a larger frame, a few instructions compute x17 in place of sp
//!         b.ls  grow
//!         …
//! grow:   mov   x3, x30           with stores before it and loads after the call, which save the arguments
//!         bl    morestack
//!         b     entry
//! ```
//!
//! A probe goes on the `b.ls`, since the kernel simulates branches.

use std::ops::Range;

use super::go_path::PASSES_LINK;
use super::instruction::{Bits, Flow, Instruction, decode};
use super::probing::is_safe;
use crate::arch::code::Executable;
use crate::arch::go::GoEntry;

/// No real function is nearly this long.
const LONGEST_FUNCTION: u64 = 4 << 20;
const LONGEST_CHECK: usize = 12;
const IF_LOWER: u32 = 0x5400_0003;
const IF_LOWER_OR_SAME: u32 = 0x5400_0009;

pub fn find(file: &dyn Executable, function: Range<u64>) -> Option<GoEntry> {
    let (entry, first) = (function.start, Instruction::at(file, function.start)?);
    let code = file.read_loaded(entry, function.end.checked_sub(entry)?.min(LONGEST_FUNCTION))?;
    let loops = || decode(&code, entry).any(|it| it.flow == Flow::Jump(entry) || it.flow == Flow::Branch(entry));
    Some(match stack_check(&code, entry) {
        Some(branch) => GoEntry::StackCheck(branch),
        None if loops() => GoEntry::Loop,
        None if is_safe(&first) => GoEntry::Plain,
        None => GoEntry::Unsafe,
    })
}

fn stack_check(code: &[u8], entry: u64) -> Option<u64> {
    let is = |branch: &Instruction, kind| Bits(branch.word).is(kind, 0xff00_001f);
    let branch = decode(code, entry).take(LONGEST_CHECK).find(|it| it.flow != Flow::Next && !is(it, IF_LOWER))?;
    let Flow::Branch(target) = branch.flow else { return None };
    let grow = decode(code.get(target.checked_sub(entry)? as usize..)?, target);
    let mut steps = grow.filter(|it| it.flow != Flow::Next || it.effect == PASSES_LINK).map(|it| it.flow);
    let steps = [steps.next()?, steps.next()?, steps.next()?];
    let grows = matches!(steps, [Flow::Next, Flow::Call(_), Flow::Jump(back)] if back == entry);
    (grows && is(&branch, IF_LOWER_OR_SAME)).then_some(branch.address)
}
