//! Chooses the instructions at which probes see a call begin and end.
//!
//! The kernel emulates a probed push, direct call or direct jump. Most other instructions it must single-step, which
//! costs four times as much.

use std::collections::BTreeSet;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::reach::{Reach, UNSURE, branch_target, goes_on, jump_target};
use crate::arch::boundaries::{Boundaries, Exit, Parts};
use crate::arch::code::Executable;

/// Tail calls are followed through this many functions and pieces of them.
const MOST_PARTS: usize = 64;
/// How many instructions may run before the probe at an entry.
const LONGEST_PRELUDE: usize = 12;

pub fn find(file: &dyn Executable, tables: &dyn Parts, start: u64) -> Result<Boundaries, &'static str> {
    // A function's own code may be clear although that of one which it jumps to is not.
    let reach = Reach::from(file, tables, start, MOST_PARTS).or_else(|_| Reach::from(file, tables, start, 1))?;
    let returns = reach.instructions.values().filter(|it| it.mnemonic() == Mnemonic::Ret);
    let is_plain = |it| matches!(reach.bytes(it), [0xc3] | [0xf2 | 0xf3, 0xc3]);
    let mut exits = Vec::from_iter(returns.map(|it| (it.ip(), Exit::Return { is_plain: is_plain(it) })));
    for &address in &reach.departures {
        // With a frame on the stack it is no tail call, and the function may return from code that we cannot see.
        if tables.has_frame_at(address) {
            return Err(UNSURE);
        }
        exits.push((address, Exit::Jump { condition: condition(&reach, &reach.instructions[&address])? }));
    }
    let targets = BTreeSet::from_iter(reach.instructions.values().filter_map(jump_target));
    let (entry, depth) = cheaper_entry(&reach, &targets, start).unwrap_or((start, 0));
    let jumps_away = reach.has_several_parts() || !reach.departures.is_empty();
    Ok(Boundaries { entry, depth, loops: targets.contains(&start), jumps_away, exits })
}

/// The low half of a conditional jump's opcode.
fn condition(reach: &Reach, jump: &Instruction) -> Result<Option<u8>, &'static str> {
    match *reach.bytes(jump) {
        _ if jump.mnemonic() == Mnemonic::Jmp => Ok(None),
        [opcode @ 0x70..=0x7f, _] | [.., 0x0f, opcode @ 0x80..=0x8f, _, _, _, _] => Ok(Some(opcode & 0xf)),
        _ => Err(UNSURE),
    }
}

fn is_emulated(instruction: &Instruction) -> bool {
    use Mnemonic::{Jecxz, Jrcxz, Loop, Loope, Loopne, Push, Xbegin};
    match instruction.mnemonic() {
        Push => instruction.op0_register() >= Register::RAX && instruction.op0_register() <= Register::R15,
        Jecxz | Jrcxz | Loop | Loope | Loopne | Xbegin => false,
        _ => branch_target(instruction).is_some(),
    }
}

/// By how much an instruction lowers the stack pointer, if it can neither fault nor take time.
fn instant_growth(instruction: &Instruction) -> Option<u32> {
    use Mnemonic::{Add, And, Cmp, Endbr64, Lea, Mov, Movsxd, Movzx, Or, Sar, Shl, Shr, Sub, Test, Xor};
    let is_number = matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    let is_stack = matches!(instruction.op0_register(), Register::RSP | Register::ESP | Register::SP | Register::SPL);
    match instruction.mnemonic() {
        Sub if instruction.op0_register() == Register::RSP && is_number => instruction.immediate(1).try_into().ok(),
        _ if is_stack => None,
        Endbr64 | Lea => Some(0),
        Add | And | Cmp | Mov | Movsxd | Movzx | Or | Sar | Shl | Shr | Sub | Test | Xor => {
            instruction.op_kinds().all(|kind| kind != OpKind::Memory).then_some(0)
        }
        _ => None,
    }
}

/// The first emulated instruction, and the stack's depth there, if it runs exactly when the first of all does.
fn cheaper_entry(reach: &Reach, targets: &BTreeSet<u64>, start: u64) -> Option<(u64, u32)> {
    let (mut instruction, mut depth) = (reach.instructions.get(&start)?, 0u32);
    for _ in 0..LONGEST_PRELUDE {
        if is_emulated(instruction) {
            // A case of a `switch` can begin with a jump or a call, but not with a push.
            let may_be_case = reach.has_switch && instruction.mnemonic() != Mnemonic::Push;
            return (!may_be_case).then_some((instruction.ip(), depth));
        }
        depth = depth.checked_add(instant_growth(instruction)?)?;
        instruction = reach.instructions.get(&instruction.next_ip()).filter(|next| !targets.contains(&next.ip()))?;
    }
    None
}

/// The addresses just after whatever looks like a direct call of one of `callees`.
pub fn after_calls(code: &[u8], address: u64, callees: &BTreeSet<u64>) -> Vec<u64> {
    let calls = code.windows(5).zip(5u64..).filter_map(|(bytes, end)| {
        let (&[0xe8, a, b, c, d], after) = (bytes, address.wrapping_add(end)) else { return None };
        callees.contains(&after.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())).then_some(after)
    });
    calls.collect()
}

/// Whether a call surely returns to `address`, and no loop passes there without making that call.
pub fn is_return_site(file: &dyn Executable, tables: &dyn Parts, address: u64) -> bool {
    let caller = tables.part_at(address).and_then(|part| Reach::from(file, tables, part.range.start, 1).ok());
    let Some(Reach { instructions, has_switch, .. }) = caller else { return false };
    let call = instructions.range(..address).next_back().map(|(_, it)| it);
    let Some(call) = call.filter(|it| it.mnemonic() == Mnemonic::Call && it.next_ip() == address) else { return false };
    if has_switch && instructions.values().any(|it| jump_target(it) == Some(address)) {
        return false;
    }
    let (mut pending, mut seen) = (vec![address], BTreeSet::from([call.ip()]));
    while let Some(at) = pending.pop() {
        let Some(instruction) = instructions.get(&at).filter(|_| seen.insert(at)) else { continue };
        if jump_target(instruction) == Some(address) {
            return false;
        }
        pending.extend(jump_target(instruction).into_iter().chain(goes_on(instruction).then(|| instruction.next_ip())));
    }
    instructions.contains_key(&address)
}
