//! Finds the callers of functions, and the instructions in them at which probes see a call come back.

use std::collections::BTreeSet;

use iced_x86::Instruction;

use super::boundaries::{is_brief, is_emulated, is_safe};
use super::reach::Reach;
use crate::arch::boundaries::{Parts, Reference, ReturnSite};
use crate::arch::code::Executable;
use crate::arch::reach::LONGEST_PRELUDE;

const CALL: u8 = 0xe8;

/// It tries every byte, so it finds too much and never too little.
pub fn references(code: &[u8], address: u64, functions: &BTreeSet<u64>) -> Vec<(u64, Reference)> {
    let (Some(&first), Some(&last)) = (functions.first(), functions.last()) else { return Vec::new() };
    let mut found = Vec::new();
    let mut note = |target: u64, reference| {
        if first <= target && target <= last && functions.contains(&target) {
            found.push((target, reference));
        }
    };
    for (&[opcode, a, b, c, d], start) in code.array_windows().zip(0u64..) {
        let (word, start) = (i32::from_le_bytes([a, b, c, d]), address.wrapping_add(start));
        let after = start.wrapping_add(5);
        note(
            after.wrapping_add_signed(word.into()),
            if opcode == CALL { Reference::Call(after) } else { Reference::Other },
        );
        note((word as u32).into(), Reference::Other);
        if matches!(opcode, 0x70..=0x7f | 0xeb) {
            note(start.wrapping_add(2).wrapping_add_signed((a as i8).into()), Reference::Other);
        }
    }
    found
}

pub fn return_site(file: &dyn Executable, tables: &dyn Parts, address: u64) -> Option<ReturnSite> {
    let (reach, call) = Reach::around_return(file, tables, address)?;
    let first = reach.instructions.get(&address).filter(|first| is_safe(&reach, first))?;
    let targets = reach.jump_targets();
    // A loop around the call is often entered just after it. Any other way there could be taken far more often.
    let is_in_loop = reach.leads_to(address, call, None);
    let follows_call = |at| !targets.contains(&at) || (is_in_loop && !reach.may_loop(at, call));
    let run = std::iter::successors(Some(first), |it| reach.instructions.get(&it.next_ip()).filter(|_| is_brief(it)));
    let mut run = run.take(LONGEST_PRELUDE).take_while(|it| follows_call(it.ip()));
    Some(ReturnSite { cheaper: run.find(|it| is_emulated(it)).map(Instruction::ip) })
}
