//! The registers' DWARF numbers, as Arm's ABI gives them, and what each is for. x0 to x30 have the numbers 0 to 30.

pub const X0: u8 = 0;
pub const FRAME_POINTER: u8 = 29;
pub const LINK_REGISTER: u8 = 30;
pub const STACK_POINTER: u8 = 31;
pub const INSTRUCTION_POINTER: u8 = 32;
pub const COUNT: u8 = 33;

/// Where a program puts the arguments of a system call. The result replaces the first.
pub const SYSCALL_ARGUMENTS: [u8; 6] = [0, 1, 2, 3, 4, 5];
/// Where a program puts the number of a system call.
pub const SYSCALL_NUMBER: u8 = 8;

/// Linux lets no function use memory below its stack pointer.
pub const RED_ZONE: u64 = 0;

/// The kernel's `enum perf_event_arm_regs` has the same order as DWARF.
pub const BY_PERF_NUMBER: [Option<u8>; COUNT as usize] = {
    let mut numbers = [None; COUNT as usize];
    let mut number = 0;
    while number < COUNT {
        numbers[number as usize] = Some(number);
        number += 1;
    }
    numbers
};
