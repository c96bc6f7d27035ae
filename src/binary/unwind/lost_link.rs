//! Unwinds a thread whose link register is not known, as that of a blocked thread is not in /proc.
//!
//! If the innermost function has no frame, as most that make a system call have not, nothing on the stack names its
//! caller. So each function that calls it is tried as the caller. One is taken only if its frame leads to the root, its
//! own caller may have called it, and no other does as well.

use std::sync::Arc;

use super::frame_address::FrameAddress;
use super::registers::{Memory, Word};
use super::stop::Stop;
use super::walk::{self, Code, CodeMap, Walk};
use crate::arch::Registers;
use crate::binary::names::CallSites;

/// How much of the stack is searched for addresses in the files that may hold the caller.
const SEARCHED_WORDS: u64 = 1024;
/// How many tail calls and PLT stubs are followed from a call's target.
const MOST_TAIL_CALLS: u8 = 4;
/// A walk that runs out of stack bytes counts as reaching the root if it has this many frames.
const CONVINCING_FRAMES: usize = 5;

/// As the walk of the same name, with a second try for lack of the link register.
#[inline]
pub fn unwind_native(
    registers: &Registers,
    code: &mut impl CodeMap,
    memory: &mut impl Memory,
    walk: &mut Walk,
) -> Stop {
    let stop = walk::unwind_native(registers, code, memory, walk);
    match registers.processor.frames.link_register {
        Some(link) if stop == Stop::RegisterMissing && walk.frames.len() == 1 && registers.get(link).is_none() => {
            unwind_without_link(registers, link, code, memory, walk)
        }
        _ => stop,
    }
}

/// How well a function's caller fits it, the better last.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Fit {
    OtherCallee,
    ThroughPointer,
    Direct,
}

/// A function that calls the innermost one. The addresses are those at run time.
#[derive(Clone, Copy)]
struct Candidate {
    start: u64,
    /// The return address of its first such call.
    link: u64,
    has_several_calls: bool,
}

#[cold]
fn unwind_without_link(
    registers: &Registers,
    link_register: u8,
    code: &mut impl CodeMap,
    memory: &mut impl Memory,
    walk: &mut Walk,
) -> Stop {
    let with_link = |link| {
        let mut registers = *registers;
        registers.set(link_register, link);
        registers
    };
    let (mut best, mut found) = (Fit::OtherCallee, Vec::new());
    for candidate in candidates(registers, code, memory) {
        let stop = walk::unwind_native(&with_link(candidate.link), code, memory, walk);
        let fit = match (stop, walk.frames.get(2)) {
            (Stop::MemoryMissing | Stop::OtherStackMissing, _) if walk.frames.len() < CONVINCING_FRAMES => continue,
            (Stop::Root | Stop::MemoryMissing | Stop::OtherStackMissing, Some(&FrameAddress::Return(outer))) => {
                fit(outer, candidate.start, code)
            }
            // The kernel calls a signal handler.
            (Stop::Root, Some(FrameAddress::Instruction(_))) => Fit::ThroughPointer,
            _ => continue,
        };
        if fit > best {
            (best, found) = (fit, Vec::new());
        }
        found.extend((fit == best && fit > Fit::OtherCallee).then_some(candidate));
    }
    let &[caller] = &found[..] else { return walk::unwind_native(registers, code, memory, walk) };
    let stop = walk::unwind_native(&with_link(caller.link), code, memory, walk);
    walk.used_registers &= registers.known;
    // Which of its calls it is in cannot be told, so no line of one is shown.
    if let Some(frame) = walk.frames.get_mut(1).filter(|it| caller.has_several_calls && it.lookup() == caller.link - 1)
    {
        *frame = FrameAddress::Instruction(caller.start);
    }
    stop
}

fn candidates(registers: &Registers, code: &mut impl CodeMap, memory: &mut impl Memory) -> Vec<Candidate> {
    let Code::Table { table, address } = code.locate(registers.ip()) else { return Vec::new() };
    let Some(leaf) = table.linkage().function_start(address) else { return Vec::new() };
    let names = table.linkage().names_of(leaf);
    let own_sites = table.linkage().calls_of(Some(leaf), &names);
    // Each file by its load bias.
    let mut files: Vec<(u64, CallSites)> = vec![(registers.ip().wrapping_sub(address), own_sites)];
    let places =
        (0..if names.is_empty() { 0 } else { SEARCHED_WORDS }).map(|index| registers.sp().wrapping_add(8 * index));
    for word in places.map_while(|place| memory.read(place, Word::Other)) {
        let word = word & registers.processor.frames.code_address_mask;
        if let Code::Table { table, address } = code.locate(word)
            && files.iter().all(|(bias, _)| *bias != word.wrapping_sub(address))
        {
            files.push((word.wrapping_sub(address), table.linkage().calls_of(None, &names)));
        }
    }
    let all = files.iter().flat_map(|(bias, sites)| {
        sites.iter().map(|(start, calls)| Candidate {
            start: start.wrapping_add(*bias),
            link: calls[0].wrapping_add(*bias),
            has_several_calls: calls.len() > 1,
        })
    });
    all.collect()
}

/// Whether the call before `return_address` is one of `function`.
fn fit(return_address: u64, function: u64, code: &mut impl CodeMap) -> Fit {
    let Code::Table { table, address } = code.locate(return_address.wrapping_sub(1)) else {
        return Fit::ThroughPointer;
    };
    let (is_call, after) = (table.is_call(address), address.wrapping_add(1));
    match table.linkage().callee(after).map(|target| target.wrapping_add(return_address.wrapping_sub(after))) {
        Some(target) if leads_to(target, function, MOST_TAIL_CALLS, code) => Fit::Direct,
        None if is_call => Fit::ThroughPointer,
        _ => Fit::OtherCallee,
    }
}

/// Whether a call of `target` can end up in `function`, with no frame between.
fn leads_to(target: u64, function: u64, tail_calls: u8, code: &mut impl CodeMap) -> bool {
    if target == function {
        return true;
    }
    let Code::Table { table, address } = code.locate(target) else { return false };
    let (targets, bias): (Arc<[u64]>, _) = match table.linkage().import(address) {
        _ if tail_calls == 0 => return false,
        None => (table.linkage().tail_calls(address), target.wrapping_sub(address)),
        Some(name) => {
            let Code::Table { table, address } = code.locate(function) else { return false };
            (table.linkage().definition(name).into_iter().collect(), function.wrapping_sub(address))
        }
    };
    targets.iter().any(|next| leads_to(next.wrapping_add(bias), function, tail_calls - 1, code))
}
