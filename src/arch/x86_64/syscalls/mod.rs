//! The two ABIs of an x86-64 kernel: its own, and that of i386 programs.
//!
//! Names come from the `syscalls` crate, whose tables do not depend on the host. `x86.txt` has the signatures that
//! only these two ABIs have, and `i386.txt` those in which the 32-bit one differs. `sets.rs` has the flags.

mod sets;

use crate::arch::abi::{Abi, Field, StatLayout};

const BOTH_TABLE: &str = include_str!("x86.txt");

const NATIVE_STAT: StatLayout =
    StatLayout { mode: Field { offset: 24, width: 4 }, size: Field { offset: 48, width: 8 } };
/// x86-64 packs the struct, so that it is the same as on i386.
const EPOLL_DATA: Field = Field { offset: 4, width: 8 };

pub static NATIVE: Abi = Abi {
    first_id: 0,
    audit_architecture: 0xc000_003e,
    word: 8,
    name_of: |number| ::syscalls::x86_64::Sysno::new(number as usize).map(|syscall| syscall.name()),
    signatures: &[BOTH_TABLE],
    own_constants: sets::find,
    open_flags: &sets::O,
    stat: NATIVE_STAT,
    stat64: NATIVE_STAT,
    epoll_data: EPOLL_DATA,
    signal_action_flags: &sets::SA,
    signal_action_mask: Field { offset: 24, width: 8 },
};

pub static COMPAT: Abi = Abi {
    first_id: 1 << 16,
    audit_architecture: 0x4000_0003,
    word: 4,
    name_of: |number| ::syscalls::x86::Sysno::new(number as usize).map(|syscall| syscall.name()),
    signatures: &[BOTH_TABLE, include_str!("i386.txt")],
    own_constants: sets::find,
    open_flags: &sets::O,
    stat: StatLayout { mode: Field { offset: 8, width: 2 }, size: Field { offset: 20, width: 4 } },
    stat64: StatLayout { mode: Field { offset: 16, width: 4 }, size: Field { offset: 44, width: 8 } },
    epoll_data: EPOLL_DATA,
    signal_action_flags: &sets::SA,
    signal_action_mask: Field { offset: 12, width: 8 },
};

/// The native system calls that the kernel's own trampolines make for a uprobe. The program did not ask for them.
pub const URETPROBE: u32 = 335;
pub const UPROBE: u32 = 336;

/// The length of the instruction that makes a system call, in either ABI.
pub const INSTRUCTION_LEN: u64 = 2;
/// The value of the `cs` register while a thread runs 32-bit code.
pub const COMPAT_CODE_SEGMENT: u64 = 0x23;
