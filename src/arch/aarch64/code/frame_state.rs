//! Follows code forwards until it shows whether it has a frame.

use super::instruction::{Effect, Flow, decode};
use crate::arch::aarch64::registers::{FRAME_POINTER, LINK_REGISTER, STACK_POINTER};
use crate::arch::frame_state::{ChainedCode, FrameState, Paths};

const RECORD: [Option<u8>; 2] = [Some(FRAME_POINTER), Some(LINK_REGISTER)];

/// A path knows where the link register's value was when the search began.
pub fn at(code: &ChainedCode, next: u64) -> FrameState {
    Paths::search(next, FrameState::ReturnInRegister(LINK_REGISTER), |address, mut link, paths| {
        for instruction in decode(code.from(address), address) {
            paths.count_step()?;
            match instruction.effect {
                Effect::Copy { to: FRAME_POINTER, from: STACK_POINTER, .. } => return Some(link),
                Effect::Store(transfer) if transfer.registers == RECORD => return Some(link),
                Effect::Load(transfer) if transfer.registers == RECORD => return Some(FrameState::Built),
                Effect::Copy { to: STACK_POINTER, from: FRAME_POINTER, .. } => return Some(FrameState::Built),
                Effect::Load(transfer) if transfer.registers.contains(&Some(LINK_REGISTER)) => {
                    link = FrameState::Unknown;
                }
                Effect::Copy { to: LINK_REGISTER, .. } | Effect::Address { to: LINK_REGISTER, .. } => {
                    link = FrameState::Unknown;
                }
                _ => {}
            }
            match instruction.flow {
                Flow::IndirectJump(_) if code.has_switches => break,
                Flow::Return(_) | Flow::IndirectJump(_) => return Some(link),
                Flow::Halt => break,
                Flow::Branch(target) => paths.add(target, link),
                Flow::Jump(target) => {
                    paths.add(target, link);
                    break;
                }
                Flow::Call(_) => link = FrameState::Unknown,
                Flow::Next => {}
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sees_a_frame_only_between_prologue_and_epilogue() {
        // stp x29, x30, [sp, #-16]!; mov x29, sp; blr x2; mov sp, x29; ldp x29, x30, [sp], #16; ret
        let words: [u32; 6] = [0xa9bf7bfd, 0x910003fd, 0xd63f0040, 0x910003bf, 0xa8c17bfd, 0xd65f03c0];
        let code = ChainedCode { bytes: &words.map(u32::to_le_bytes).concat(), address: 0x1000, has_switches: true };
        let (link, built) = (FrameState::ReturnInRegister(LINK_REGISTER), FrameState::Built);
        assert_eq!(
            [0, 4, 8, 12, 16, 20].map(|offset| at(&code, 0x1000 + offset)),
            [link, link, built, built, built, link]
        );
    }
}
