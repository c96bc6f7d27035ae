//! The registers' DWARF numbers, as the System V ABI gives them, and what each is for.

pub const RAX: u8 = 0;
const RDX: u8 = 1;
const RCX: u8 = 2;
pub const RBX: u8 = 3;
const RSI: u8 = 4;
const RDI: u8 = 5;
pub const FRAME_POINTER: u8 = 6;
pub const STACK_POINTER: u8 = 7;
// r8 to r15 have the numbers 8 to 15.
pub const INSTRUCTION_POINTER: u8 = 16;
pub const COUNT: u8 = 17;

/// Where a 64-bit program puts the arguments of a system call.
pub const SYSCALL_ARGUMENTS: [u8; 6] = [RDI, RSI, RDX, 10, 8, 9];
/// Where a 32-bit program puts them.
pub const COMPAT_SYSCALL_ARGUMENTS: [u8; 6] = [RBX, RCX, RDX, RSI, RDI, FRAME_POINTER];

/// A function may use this many bytes below its stack pointer without moving it.
pub const RED_ZONE: u64 = 128;

/// In the order of the kernel's `enum perf_event_x86_regs`.
#[rustfmt::skip]
pub const BY_PERF_NUMBER: [Option<u8>; 24] = [
    Some(RAX), Some(RBX), Some(RCX), Some(RDX), Some(RSI), Some(RDI),
    Some(FRAME_POINTER), Some(STACK_POINTER), Some(INSTRUCTION_POINTER),
    // The flags and the six segment registers.
    None, None, None, None, None, None, None,
    Some(8), Some(9), Some(10), Some(11), Some(12), Some(13), Some(14), Some(15),
];
