//! Machine code as text, with the `yaxpeax_arm` decoder.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

use super::instruction::{Bits, Effect, Flow, Instruction, decode};
use crate::arch::code::Disassembled;

/// In Arm's syntax. A word that the decoder does not know, such as one for scalable vectors, is shown as `.inst`.
pub fn disassemble(code: &[u8], address: u64) -> Vec<Disassembled> {
    let instructions = decode(code, address).map(|instruction| {
        let text = text_of(&instruction).unwrap_or_else(|| format!(".inst {:#010x}", instruction.word));
        let target = match instruction.flow {
            Flow::Call(target) => target,
            Flow::Branch(target) | Flow::Jump(target) => Some(target),
            _ => None,
        };
        Disassembled { range: instruction.address..instruction.end(), text, target }
    });
    instructions.collect()
}

fn text_of(instruction: &Instruction) -> Option<String> {
    // The decoder gives only the number of this hint.
    if instruction.effect == Effect::Landing {
        return Some(["bti", "bti c", "bti j", "bti jc"][Bits(instruction.word).field(6, 2) as usize].into());
    }
    let full = InstDecoder::default().decode(&mut U8Reader::new(&instruction.word.to_le_bytes())).ok()?;
    let target = full.operands.iter().find_map(|operand| match (operand, instruction.effect) {
        (_, Effect::Address { address, .. }) => Some(address),
        (&Operand::PCOffset(distance), _) => Some(instruction.address.wrapping_add_signed(distance)),
        _ => None,
    });
    // It writes a place in the code as a distance, such as `$+0x8`, which is always the last operand.
    let text = full.to_string();
    Some(text.split_once('$').zip(target).map(|((before, _), target)| format!("{before}{target:#x}")).unwrap_or(text))
}
