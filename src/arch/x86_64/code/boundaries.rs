//! Chooses the instructions at which probes see a call begin and end.
//!
//! The kernel emulates a probed push, direct call or direct jump. Most other instructions it must single-step, which
//! costs four times as much.

use std::collections::BTreeSet;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::reach::{Reach, branch_target};
use crate::arch::boundaries::{Boundaries, Exit, Parts};
use crate::arch::code::Executable;
use crate::arch::reach::{LONGEST_PRELUDE, NO_ENTRY, UNSURE};

pub fn find(file: &dyn Executable, tables: &dyn Parts, start: u64) -> Result<Boundaries, &'static str> {
    let reach = Reach::of_call(file, tables, start)?;
    let returns = reach.instructions.values().filter(|it| it.mnemonic() == Mnemonic::Ret);
    let mut exits = Vec::from_iter(returns.map(|it| (it.ip(), Exit::Return)));
    for &address in &reach.departures {
        exits.push((address, Exit::Jump { condition: condition(&reach, &reach.instructions[&address])? }));
    }
    let targets = reach.jump_targets();
    let (entry, depth) = cheaper_entry(&reach, &targets, start)
        .or_else(|| Some((safe_entry(&reach, &targets, start)?, 0)))
        .ok_or(NO_ENTRY)?;
    Ok(Boundaries { entry, depth, loops: targets.contains(&start), jumps_away: reach.jumps_away(), exits })
}

/// The low half of a conditional jump's opcode.
fn condition(reach: &Reach, jump: &Instruction) -> Result<Option<u16>, &'static str> {
    match *reach.bytes(jump) {
        _ if jump.mnemonic() == Mnemonic::Jmp => Ok(None),
        [opcode @ 0x70..=0x7f, _] | [.., 0x0f, opcode @ 0x80..=0x8f, _, _, _, _] => Ok(Some(u16::from(opcode & 0xf))),
        _ => Err(UNSURE),
    }
}

pub fn is_emulated(instruction: &Instruction) -> bool {
    use Mnemonic::{Jecxz, Jrcxz, Loop, Loope, Loopne, Push, Xbegin};
    match instruction.mnemonic() {
        Push => instruction.op0_register() >= Register::RAX && instruction.op0_register() <= Register::R15,
        Jecxz | Jrcxz | Loop | Loope | Loopne | Xbegin => false,
        _ => branch_target(instruction).is_some(),
    }
}

/// Whether it is one move or one step of arithmetic, which leaves the stack pointer alone.
pub fn is_brief(instruction: &Instruction) -> bool {
    use Mnemonic::{Add, And, Cmp, Dec, Endbr64, Inc, Lea, Mov, Movsxd, Movzx, Or, Sar, Shl, Shr, Sub, Test, Xor};
    let mnemonic = instruction.mnemonic();
    let moves = matches!(mnemonic, Endbr64 | Lea | Mov | Movsxd | Movzx);
    (moves || matches!(mnemonic, Add | And | Cmp | Dec | Inc | Or | Sar | Shl | Shr | Sub | Test | Xor))
        && !matches!(instruction.op0_register(), Register::RSP | Register::ESP | Register::SP | Register::SPL)
        && !instruction.has_lock_prefix()
}

/// By how much an instruction lowers the stack pointer, if it can neither fault nor take time.
fn instant_growth(instruction: &Instruction) -> Option<u32> {
    let is_number = matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    match instruction.mnemonic() {
        Mnemonic::Sub if instruction.op0_register() == Register::RSP && is_number => {
            instruction.immediate(1).try_into().ok()
        }
        Mnemonic::Lea => is_brief(instruction).then_some(0),
        _ => (is_brief(instruction) && instruction.op_kinds().all(|kind| kind != OpKind::Memory)).then_some(0),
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

/// Whether the kernel can be trusted with the instruction. It refuses `lock`. And it picks what to emulate by the
/// opcode, which VEX, EVEX and XOP instructions share with jumps.
pub fn is_safe(reach: &Reach, instruction: &Instruction) -> bool {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf2 | 0xf3);
    let opcode = reach.bytes(instruction).iter().find(|byte| !is_prefix(byte));
    !instruction.has_lock_prefix() && !matches!(opcode, None | Some(0x62 | 0x8f | 0xc4 | 0xc5))
}

/// The first instruction that can be probed, if it runs exactly when the first of all does.
fn safe_entry(reach: &Reach, targets: &BTreeSet<u64>, start: u64) -> Option<u64> {
    let next = |it: &&Instruction| {
        reach
            .instructions
            .get(&it.next_ip())
            .filter(|next| it.mnemonic() != Mnemonic::Pop && !targets.contains(&next.ip()))
    };
    let mut prelude = std::iter::successors(reach.instructions.get(&start), next).take(LONGEST_PRELUDE);
    prelude.find(|it| is_safe(reach, it)).map(Instruction::ip)
}
