//! Finds the 32-bit functions that take their arguments off the stack, as all do that return a struct.

use std::collections::VecDeque;

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, OpKind};
use rustc_hash::FxHashSet;

use crate::arch::code::Executable;

/// How many bytes are read at once, and how often, on the way to a function's return.
const PIECE: u64 = 256;
const MOST_PIECES: usize = 256;

/// How many bytes above its return address the function removes. Zero if no return is found, as behind a PLT stub.
pub fn popped_by(file: &dyn Executable, function: u64) -> i32 {
    // A call may never return, so what follows one is looked at last.
    let (mut pending, mut seen) = (VecDeque::from([function]), FxHashSet::default());
    while let Some(start) = pending.pop_front().filter(|_| seen.len() < MOST_PIECES) {
        let Some(code) = seen.insert(start).then(|| file.read_loaded(start, PIECE)).flatten() else { continue };
        for instruction in Decoder::with_ip(32, &code, start, DecoderOptions::NONE) {
            let target = (instruction.op0_kind() == OpKind::NearBranch32).then(|| instruction.near_branch_target());
            match instruction.mnemonic() {
                Mnemonic::Ret if instruction.code() == Code::Retnd_imm16 => return instruction.immediate16().into(),
                Mnemonic::Ret => return 0,
                Mnemonic::Call => pending.push_back(instruction.next_ip()),
                Mnemonic::Jmp => target.into_iter().for_each(|target| pending.push_front(target)),
                // The end of the piece may have cut it.
                Mnemonic::INVALID => pending.push_front(instruction.ip()),
                Mnemonic::Hlt | Mnemonic::Int3 | Mnemonic::Ud2 => {}
                _ => {
                    pending.extend(target);
                    if instruction.next_ip() == start.wrapping_add(PIECE) {
                        pending.push_front(instruction.next_ip());
                    }
                    continue;
                }
            }
            break;
        }
    }
    0
}
