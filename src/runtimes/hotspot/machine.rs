//! How HotSpot's interpreter uses each processor's registers and stack. Registers go by their DWARF numbers.

use crate::arch::Processor;

/// The slots of an interpreted frame that are the same everywhere, in bytes below its frame pointer.
pub const CALLER_STACK_POINTER_SLOT: u64 = 8;
/// It is zero unless the method is in a call of another.
pub const LAST_STACK_POINTER_SLOT: u64 = 16;
pub const METHOD_SLOT: u64 = 24;

pub struct Machine {
    processor: &'static str,
    /// Where a frame keeps the address of its bytecode during calls. Between them, only the register has it.
    pub bytecode_slot: u64,
    pub bytecode_register: u8,
    /// Holds the method that is being called.
    pub method_register: u8,
    /// Where the return address may be while a frame is built or removed.
    pub return_registers: &'static [u8],
    /// Where the caller's stack pointer may be while a frame is built, and while one is removed.
    pub entry_stack_registers: &'static [u8],
    pub exit_stack_registers: &'static [u8],
}

static MACHINES: [Machine; 2] = [
    Machine {
        processor: "x86_64",
        bytecode_slot: 64,
        bytecode_register: 13,
        // rbx
        method_register: 3,
        // rax, r13 and rdi
        return_registers: &[0, 13, 5],
        entry_stack_registers: &[13],
        exit_stack_registers: &[3, 11],
    },
    Machine {
        processor: "aarch64",
        bytecode_slot: 72,
        bytecode_register: 22,
        method_register: 12,
        return_registers: &[30],
        // Version 20 changed from the first to the second.
        entry_stack_registers: &[13, 19],
        exit_stack_registers: &[20],
    },
];

impl Machine {
    pub fn of(processor: &Processor) -> Option<&'static Self> {
        MACHINES.iter().find(|machine| machine.processor == processor.name)
    }
}
