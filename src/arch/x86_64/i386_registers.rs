//! The registers' DWARF numbers in the i386 ABI, whose order is not that of x86-64.

use super::registers;

pub const EAX: u8 = 0;
pub const ECX: u8 = 1;
pub const EDX: u8 = 2;
pub const EBX: u8 = 3;
pub const STACK_POINTER: u8 = 4;
pub const FRAME_POINTER: u8 = 5;
pub const ESI: u8 = 6;
pub const EDI: u8 = 7;
pub const INSTRUCTION_POINTER: u8 = 8;
pub const COUNT: u8 = 9;

#[rustfmt::skip]
pub const BY_PERF_NUMBER: [Option<u8>; COUNT as usize] = [
    Some(EAX), Some(EBX), Some(ECX), Some(EDX), Some(ESI), Some(EDI),
    Some(FRAME_POINTER), Some(STACK_POINTER), Some(INSTRUCTION_POINTER),
];

/// The register that is the low half of x86-64's with this number.
pub fn from_x86_64(number: u8) -> Option<u8> {
    *BY_PERF_NUMBER.get(registers::BY_PERF_NUMBER.iter().position(|&wide| wide == Some(number))?)?
}
