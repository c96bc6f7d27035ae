//! What one instruction does to the stack.

use crate::arch::StackEffect;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

pub fn stack_effect(code: &[u8], address: u64) -> Option<(u64, StackEffect)> {
    let instruction = Decoder::try_with_ip(64, code, address, DecoderOptions::NONE).ok()?.decode();
    (!instruction.is_invalid()).then(|| (instruction.len() as u64, effect(&instruction)))
}

fn effect(instruction: &Instruction) -> StackEffect {
    let register =
        |operand| (instruction.op_kind(operand) == OpKind::Register).then(|| instruction.op_register(operand));
    let (first, second) = (register(0), register(1));
    let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
    let constant = instruction.try_immediate(1).ok().map(|value| i64::from(value as i32));
    let base = Some(instruction.memory_base()).filter(|_| instruction.memory_index() == Register::None);
    let displacement = i64::from(instruction.memory_displacement64() as i32);
    match (instruction.mnemonic(), first, second) {
        (Mnemonic::Push, Some(Register::RBP), _) => StackEffect::Save { at: -8, rise: -8 },
        (Mnemonic::Pop, Some(Register::RBP), _) => StackEffect::Restore { at: 0, rise: 8 },
        (Mnemonic::Push | Mnemonic::Pushfq, ..) => StackEffect::Move(-8),
        (Mnemonic::Pop | Mnemonic::Popfq, ..) => StackEffect::Move(8),
        (Mnemonic::Mov, None, Some(Register::RBP)) if base == Some(Register::RSP) => {
            StackEffect::Save { at: displacement, rise: 0 }
        }
        (Mnemonic::Mov, Some(Register::RBP), Some(Register::RSP)) => StackEffect::SetFramePointer { at: 0 },
        (Mnemonic::Leave, ..) | (Mnemonic::Mov, Some(Register::RSP), Some(Register::RBP)) => StackEffect::Unlink,
        (Mnemonic::Lea, Some(Register::RSP), _) if base == Some(Register::RBP) => StackEffect::Unlink,
        (Mnemonic::Lea, Some(Register::RSP), _) if base == Some(Register::RSP) => StackEffect::Move(displacement),
        (Mnemonic::Add, Some(Register::RSP), _) => constant.map_or(StackEffect::Lose, StackEffect::Move),
        (Mnemonic::Sub, Some(Register::RSP), _) => constant.map_or(StackEffect::Lose, |by| StackEffect::Move(-by)),
        (Mnemonic::Cmp | Mnemonic::Test, ..) => StackEffect::None,
        (_, Some(Register::RSP), _) => StackEffect::Lose,
        (Mnemonic::Hlt | Mnemonic::Int3 | Mnemonic::Ud2, ..) => StackEffect::Trap,
        (Mnemonic::Call, ..) => StackEffect::Call,
        (Mnemonic::Ret, ..) => StackEffect::Return,
        (Mnemonic::Jmp, ..) if is_direct => StackEffect::Jump(instruction.near_branch64()),
        (Mnemonic::Jmp, ..) => StackEffect::JumpAnywhere,
        _ if is_direct => StackEffect::Branch(instruction.near_branch64()),
        _ => StackEffect::None,
    }
}
