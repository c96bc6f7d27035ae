//! x86-64, whose kernel also runs i386 programs.
//!
//! [`PROCESSOR`] ties together the register numbers of [`registers`], the two ABIs of [`syscalls`], and `code/`, which
//! reads instructions. [`i386`] is the same for 32-bit programs.
//! Outside `arch/`, only `capture/` and tests name this folder; all else uses the description.

mod code;
pub mod i386;
mod i386_registers;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "some are only for recording"))]
pub mod registers;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "some are only for recording"))]
pub mod syscalls;

#[cfg(test)]
pub use code::instruction_addresses;

use object::elf;

use super::processor::{FrameConvention, Kernel, Processor, Relocations};

pub static PROCESSOR: Processor = Processor {
    name: "x86_64",
    title: "x86-64",
    elf_machine: elf::EM_X86_64,
    page_size: 4096,
    compat_address_limit: 1 << 32,
    frames: FrameConvention {
        register_count: registers::COUNT,
        instruction_pointer: registers::INSTRUCTION_POINTER,
        stack_pointer: registers::STACK_POINTER,
        frame_pointer: registers::FRAME_POINTER,
        syscall_result: registers::RAX,
        link_register: None,
        record_return_address: 8,
        record_size: 16,
        record_ends_frame: true,
        code_address_mask: u64::MAX,
        narrower_address_bits: &[],
        signal_frame_mark: None,
    },
    perf_registers: &registers::BY_PERF_NUMBER,
    relocations: Relocations {
        symbol: &[elf::R_X86_64_JUMP_SLOT.0, elf::R_X86_64_GLOB_DAT.0],
        indirect: elf::R_X86_64_IRELATIVE.0,
    },
    instructions: &code::Instructions,
    abis: &[&syscalls::NATIVE, &syscalls::COMPAT],
    kernel: Kernel {
        first_module_address: Some(0xffff_ffff_c000_0000),
        page_fault_handlers: &["do_user_addr_fault", "exc_page_fault"],
        exception_entry_prefixes: &["asm_exc_"],
    },
};

#[cfg(test)]
mod tests {
    #[test]
    fn perf_is_asked_for_the_general_registers_and_the_instruction_pointer() {
        assert_eq!(super::PROCESSOR.perf_register_mask(), 0xff_01ff);
    }
}
