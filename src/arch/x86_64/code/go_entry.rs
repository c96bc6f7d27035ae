//! Finds the stack check with which most Go functions begin:
//!
//! ```text
//! entry:  cmp   rsp, [r14+16]     for a larger frame, a few instructions compute r12 in place of rsp
//!         jbe   grow
//!         …
//! grow:   call  morestack         with moves around it, which save the arguments
//!         jmp   entry
//! ```
//!
//! A probe goes on the `jbe`, since the kernel emulates branches. Most other instructions it must single-step.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::instruction::{Flow, decode};
use crate::arch::code::Executable;
use crate::arch::go::GoEntry;

/// No real function is nearly this long.
const LONGEST_FUNCTION: u64 = 4 << 20;
const LONGEST_CHECK: usize = 12;

pub fn find(file: &dyn Executable, function: Range<u64>) -> Option<GoEntry> {
    let entry = function.start;
    let code = file.read_loaded(entry, function.end.checked_sub(entry)?.min(LONGEST_FUNCTION))?;
    let loops = || decode(&code, entry).any(|it| it.flow == Flow::Jump(entry) || it.flow == Flow::Branch(entry));
    Some(match stack_check(&code, entry) {
        Some(branch) => GoEntry::StackCheck(branch),
        None if loops() => GoEntry::Loop,
        None => GoEntry::Plain,
    })
}

fn stack_check(code: &[u8], entry: u64) -> Option<u64> {
    use Mnemonic::{Cmp, Jb, Jbe, Lea, Mov, Nop, Sub};
    let mut start = Decoder::with_ip(64, code, entry, DecoderOptions::NONE).into_iter().take(LONGEST_CHECK);
    let branch = start.find(|it| !matches!(it.mnemonic(), Cmp | Jb | Lea | Mov | Nop | Sub))?;
    let target = (branch.mnemonic() == Jbe).then(|| branch.near_branch64())?;
    let grow = decode(code.get(target.checked_sub(entry)? as usize..)?, target);
    let mut turns = grow.map(|instruction| instruction.flow).filter(|&flow| flow != Flow::Next);
    (matches!(turns.next()?, Flow::Call(_)) && turns.next()? == Flow::Jump(entry)).then(|| branch.ip())
}
