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
    /// While a frame is built, and while one is removed.
    pub entry: Passage,
    pub exit: Passage,
}

/// Where code that is between two frames may keep its caller, in the order in which to look.
pub struct Passage {
    /// `None` is the place where a call leaves it.
    pub return_addresses: &'static [Option<u8>],
    pub stack_pointers: &'static [u8],
}

static MACHINES: [Machine; 2] = [
    Machine {
        processor: "x86_64",
        bytecode_slot: 64,
        bytecode_register: 13,
        // rbx
        method_register: 3,
        // rax
        entry: Passage { return_addresses: &[None, Some(0)], stack_pointers: &[13] },
        // r13 and rdi come first, since the top of the stack is then the caller's, and may hold a stale address.
        exit: Passage { return_addresses: &[Some(13), Some(5), None], stack_pointers: &[3, 11] },
    },
    Machine {
        processor: "aarch64",
        bytecode_slot: 72,
        bytecode_register: 22,
        method_register: 12,
        // Version 20 changed from the first to the second.
        entry: Passage { return_addresses: &[None], stack_pointers: &[13, 19] },
        exit: Passage { return_addresses: &[None], stack_pointers: &[20] },
    },
];

impl Machine {
    pub fn of(processor: &Processor) -> Option<&'static Self> {
        MACHINES.iter().find(|machine| machine.processor == processor.name)
    }
}
