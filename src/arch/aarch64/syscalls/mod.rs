//! The ABI of 64-bit programs on an arm64 kernel.
//!
//! It has Linux's generic numbers, so it lacks the system calls that newer ones can stand in for, such as `open`,
//! `poll` and `fork`. `aarch64.txt` has the signatures that are its own, and `sets.rs` the flags.

mod sets;

use crate::arch::abi::{Abi, Field, StatLayout};

const STAT: StatLayout = StatLayout { mode: Field { offset: 16, width: 4 }, size: Field { offset: 48, width: 8 } };

pub static NATIVE: Abi = Abi {
    first_id: 2 << 16,
    audit_architecture: 0xc000_00b7,
    word: 8,
    name_of,
    signatures: &[include_str!("aarch64.txt")],
    own_constants: sets::find,
    open_flags: &sets::O,
    stat: STAT,
    stat64: STAT,
    epoll_data: Field { offset: 8, width: 8 },
    signal_action_flags: &sets::SA,
    signal_action_mask: Field { offset: 24, width: 8 },
};

/// The length of `svc`, which makes a system call, and of every other instruction.
pub const INSTRUCTION_LEN: u64 = 4;

fn name_of(number: u32) -> Option<&'static str> {
    match number {
        // The kernel's name. The crate has another.
        79 => Some("newfstatat"),
        // The crate lists those with 64-bit times, which only 32-bit ABIs have.
        403..=423 => None,
        _ => ::syscalls::aarch64::Sysno::new(number as usize).map(|syscall| syscall.name()),
    }
}
