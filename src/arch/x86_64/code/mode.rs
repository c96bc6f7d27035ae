//! What differs between 64-bit and 32-bit code, for those who read both.
//!
//! Both are reasoned about with x86-64's register numbers, and only a finished rule gets those of its own ABI.

use crate::arch::x86_64::i386_registers;
use crate::arch::x86_64::registers::{FRAME_POINTER, INSTRUCTION_POINTER};

/// How many registers [`Mode::preserved`] lists.
pub const PRESERVED_COUNT: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Bits64,
    Bits32,
}

impl Mode {
    pub fn bits(self) -> u32 {
        self.word() as u32 * 8
    }

    /// How many bytes a push or a call puts on the stack.
    pub fn word(self) -> i32 {
        if self == Mode::Bits64 { 8 } else { 4 }
    }

    /// What a function must give back to its caller: the frame pointer, the other callee-saved registers, and last the
    /// return address. 32-bit code has fewer, so two that it cannot name fill its list.
    pub fn preserved(self) -> [u8; PRESERVED_COUNT] {
        match self {
            Mode::Bits64 => [FRAME_POINTER, 3, 12, 13, 14, 15, INSTRUCTION_POINTER],
            Mode::Bits32 => [FRAME_POINTER, 3, 4, 5, 14, 15, INSTRUCTION_POINTER],
        }
    }

    /// The number by which this mode's rules know a register. `None` if the mode lacks it.
    pub fn number_in_rules(self, number: u8) -> Option<u8> {
        if self == Mode::Bits64 { Some(number) } else { i386_registers::from_x86_64(number) }
    }

    /// Whether a call is on the ABI's 16-byte boundary, with this many bytes on the stack below the return address.
    pub fn is_aligned_for_call(self, height: i64) -> bool {
        (height + i64::from(self.word())) % 16 == 0
    }
}
