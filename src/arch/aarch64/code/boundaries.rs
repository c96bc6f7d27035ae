//! Chooses the instructions at which probes see a call begin and end, and come back to its caller.

use std::collections::BTreeSet;

use super::instruction::{Bits, Effect, Flow, Instruction, LENGTH, decode};
use super::probing::{is_arithmetic, is_safe, is_simulated, opens_exclusive};
use super::reach::Reach;
use crate::arch::aarch64::registers::STACK_POINTER;
use crate::arch::boundaries::{Boundaries, Exit, Parts, Reference, ReturnSite};
use crate::arch::code::Executable;
use crate::arch::reach::{LONGEST_PRELUDE, NO_ENTRY, Reached};

const NO_EXIT: &str = "it ends with instructions that the kernel cannot probe safely";
/// Arm promises progress only if an exclusive store comes within this many instructions of its load.
const LONGEST_EXCLUSIVE: usize = 32;

// What a conditional branch tests, if not the bit with that number. `probes/aarch64_spans.h` has the same numbers.
const LOW_HALF: u32 = 64;
const WHOLE_REGISTER: u32 = 65;
const FLAGS: u32 = 66;

pub fn find(file: &dyn Executable, tables: &dyn Parts, start: u64) -> Result<Boundaries, &'static str> {
    let reach = Reach::of_call(file, tables, start)?;
    let targets = reach.jump_targets();
    let (entry, depth) = entry(&reach, &targets, start).ok_or(NO_ENTRY)?;
    let returns = reach.instructions.values().filter(|it| matches!(it.flow, Flow::Return(_)));
    let returns = returns.map(|it| returning(&reach, &targets, it, entry));
    let departures = reach.departures.iter().map(|address| leaving(&reach, &reach.instructions[address]));
    let exits = returns.chain(departures).collect::<Option<_>>().ok_or(NO_EXIT)?;
    Ok(Boundaries { entry, depth, loops: targets.contains(&start), jumps_away: reach.jumps_away(), exits })
}

/// A return that checks a signature cannot be probed, so the last step of the epilogue stands for it.
fn returning(reach: &Reach, targets: &BTreeSet<u64>, exit: &Instruction, entry: u64) -> Option<(u64, Exit)> {
    if is_simulated(exit) {
        return Some((exit.address, Exit::Return));
    }
    let last = reach.instructions.get(&exit.address.wrapping_sub(LENGTH))?;
    let is_only_way = last.flow == Flow::Next && !targets.contains(&exit.address) && last.address != entry;
    let above = last.stack_change()?.try_into().ok()?;
    (is_only_way && can_probe(reach, last)).then_some((last.address, Exit::BeforeReturn { above }))
}

fn leaving(reach: &Reach, jump: &Instruction) -> Option<(u64, Exit)> {
    let condition = matches!(jump.flow, Flow::Branch(_)).then(|| condition(Bits(jump.word)));
    can_probe(reach, jump).then_some((jump.address, Exit::Jump { condition }))
}

/// From the lowest bit: whether the test is reversed, five bits for its register or its pair of conditions on the
/// flags, and then what is tested. A test of a register holds if those bits are zero.
fn condition(bits: Bits) -> u16 {
    let (tested, operand, is_reversed) = match bits.field(25, 6) {
        0x1a if bits.is_set(31) => (WHOLE_REGISTER, bits.field(0, 5), bits.field(24, 1)),
        0x1a => (LOW_HALF, bits.field(0, 5), bits.field(24, 1)),
        0x1b => (bits.field(31, 1) << 5 | bits.field(19, 5), bits.field(0, 5), bits.field(24, 1)),
        _ => (FLAGS, bits.field(1, 3), bits.field(0, 1)),
    };
    (tested << 6 | operand << 1 | is_reversed) as u16
}

/// It must not be followed by an exclusive store whose load has come before.
fn can_probe(reach: &Reach, instruction: &Instruction) -> bool {
    let mut next = BTreeSet::from([instruction.address]);
    for _ in 0..LONGEST_EXCLUSIVE {
        let running = std::mem::take(&mut next).into_iter().filter_map(|address| reach.instructions.get(&address));
        for it in running {
            match opens_exclusive(it) {
                Some(false) => return false,
                None if !matches!(it.flow, Flow::Call(_)) => {
                    next.extend(it.jump_target().into_iter().chain(it.goes_on().then(|| it.end())));
                }
                _ => {}
            }
        }
    }
    is_safe(instruction)
}

/// An instruction that runs exactly when the first of all does, and the stack's depth there. One that the kernel
/// simulates is best, if nothing before it takes time.
fn entry(reach: &Reach, targets: &BTreeSet<u64>, start: u64) -> Option<(u64, u32)> {
    let next = |&(it, depth): &(&Instruction, u32)| {
        let depth = depth.checked_add(it.stack_change()?.checked_neg()?.try_into().ok()?)?;
        let next = reach.instructions.get(&it.end()).filter(|next| !targets.contains(&next.address))?;
        (it.flow == Flow::Next && it.effect != Effect::SystemCall).then_some((next, depth))
    };
    let prelude = std::iter::successors(Some((reach.instructions.get(&start)?, 0)), next).take(LONGEST_PRELUDE);
    let prelude = Vec::from_iter(prelude);
    // A case of a `switch` may begin anywhere, though no jump names it.
    let quick = prelude.iter().find(|(it, _)| is_simulated(it) || !is_instant(it)).filter(|_| !reach.has_switch);
    let mut choices = quick.filter(|(it, _)| is_simulated(it)).into_iter().chain(&prelude);
    choices.find(|(it, _)| can_probe(reach, it)).map(|(it, depth)| (it.address, *depth))
}

/// Whether it touches no memory but the stack.
fn is_instant(instruction: &Instruction) -> bool {
    match instruction.effect {
        Effect::Padding | Effect::Landing | Effect::Sign => true,
        Effect::Store(transfer) => transfer.base == STACK_POINTER,
        _ => is_arithmetic(instruction),
    }
}

/// Only the calls, since a probe in a caller is never cheaper than one on `ret`.
pub fn references(code: &[u8], address: u64, functions: &BTreeSet<u64>) -> Vec<(u64, Reference)> {
    let skipped = address.wrapping_neg() % LENGTH;
    let instructions = decode(code.get(skipped as usize..).unwrap_or_default(), address.wrapping_add(skipped));
    let calls = instructions.filter_map(|it| match it.flow {
        Flow::Call(Some(target)) if functions.contains(&target) => Some((target, Reference::Call(it.end()))),
        _ => None,
    });
    calls.collect()
}

pub fn return_site(file: &dyn Executable, tables: &dyn Parts, address: u64) -> Option<ReturnSite> {
    let (reach, _) = Reach::around_return(file, tables, address)?;
    can_probe(&reach, reach.instructions.get(&address)?).then_some(ReturnSite { cheaper: None })
}
