//! The description of one kind of processor.

use std::fmt;

use super::abi::Abi;
use super::code::InstructionSet;

/// What the rest of the crate may know of a processor. Each has one, as a `static`.
pub struct Processor {
    /// As `uname -m` prints it. Recordings and perf.data files name the processor so.
    pub name: &'static str,
    /// As people write it, for messages.
    pub title: &'static str,
    pub elf_machine: object::elf::Machine,
    /// The size of its smallest page of memory, in bytes.
    pub page_size: u64,
    /// A 32-bit program has all of its memory below this address.
    pub compat_address_limit: u64,
    pub frames: FrameConvention,
    /// For each of perf's register numbers, the DWARF number of that register, if unwinding has a use for it.
    pub perf_registers: &'static [Option<u8>],
    pub relocations: Relocations,
    pub instructions: &'static dyn InstructionSet,
    /// The ways in which programs make system calls on it. The native one comes first.
    pub abis: &'static [&'static Abi],
    pub kernel: Kernel,
}

/// Which registers hold what, by DWARF number, and how frames are chained.
///
/// It is plain data, so that the unwinder can copy it once and make no call for each frame.
#[derive(Clone, Copy)]
pub struct FrameConvention {
    /// Registers with higher numbers, such as vector registers, are not tracked.
    pub register_count: u8,
    pub instruction_pointer: u8,
    pub stack_pointer: u8,
    pub frame_pointer: u8,
    /// Where a system call leaves its result.
    pub syscall_result: u8,
    /// Where a call leaves the return address, unless it pushes it on the stack. This decides what an unwind entry
    /// means that has no rule for the return address: it is still in this register, or else the frame is a root.
    pub link_register: Option<u8>,
    /// The frame pointer points to a record, which starts with the caller's frame pointer. The return address is this
    /// many bytes into the record.
    pub record_return_address: u8,
    /// The caller's stack pointer is this many bytes above the start of that record.
    pub record_size: u8,
    /// If not, a record may lie anywhere in its frame, and the caller's stack pointer is only at least that far above.
    pub record_ends_frame: bool,
    /// The bits of a return address that can be part of a program's address. The others may hold a signature.
    pub code_address_mask: u64,
    /// The sizes of address, in falling order, of kernels that leave more bits than those to a signature.
    pub narrower_address_bits: &'static [u8],
    /// A word that the kernel puts in every signal's frame, after its distance from the frame's stack pointer.
    pub signal_frame_mark: Option<(u16, u64)>,
}

/// The types of the ELF relocations that fill in the slots through which PLT stubs jump.
pub struct Relocations {
    /// These name a symbol.
    pub symbol: &'static [u32],
    /// This one gives the address of a resolver, which chooses the function when the program is loaded.
    pub indirect: u32,
}

/// What differs in the kernel's own code.
pub struct Kernel {
    /// The kernel's own code lies below this address, and modules and BPF programs from it up. `None` if they may lie
    /// on either side of it.
    pub first_module_address: Option<u64>,
    /// Functions that run only to handle a page fault.
    pub page_fault_handlers: &'static [&'static str],
    /// How the names of the entry points for faults and traps begin. Those for interrupts do not.
    pub exception_entry_prefixes: &'static [&'static str],
}

impl Processor {
    /// The `sample_regs_user` that asks perf for every register that unwinding has a use for.
    pub fn perf_register_mask(&self) -> u64 {
        let wanted = self.perf_registers.iter().enumerate().filter(|(_, dwarf_number)| dwarf_number.is_some());
        wanted.map(|(perf_number, _)| 1 << perf_number).sum()
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}
