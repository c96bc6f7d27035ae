//! arm64, which the kernel and ELF call aarch64.
//!
//! [`PROCESSOR`] ties together the register numbers of [`registers`], the ABI of [`syscalls`], and `code/`, which reads
//! instructions. Its kernel may also run 32-bit Arm programs, of which nothing is known here.

mod code;
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code, reason = "some are only for recording"))]
pub mod registers;
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code, reason = "some are only for recording"))]
pub mod syscalls;

use object::elf;

use super::processor::{FrameConvention, Kernel, Processor, Relocations};

pub static PROCESSOR: Processor = Processor {
    name: "aarch64",
    title: "arm64",
    elf_machine: elf::EM_AARCH64,
    page_size: 4096,
    compat_address_limit: 1 << 32,
    frames: FrameConvention {
        register_count: registers::COUNT,
        instruction_pointer: registers::INSTRUCTION_POINTER,
        stack_pointer: registers::STACK_POINTER,
        frame_pointer: registers::FRAME_POINTER,
        syscall_result: registers::X0,
        link_register: Some(registers::LINK_REGISTER),
        record_return_address: 8,
        record_size: 16,
        record_ends_frame: false,
        // Linux maps nothing above 48 bits unless a program asks for such an address.
        code_address_mask: (1 << 48) - 1,
        narrower_address_bits: &[47, 42, 39, 36],
        // The header of the floating-point registers: `FPSIMD_MAGIC`, and their size.
        signal_frame_mark: Some((592, 0x210_4650_8001)),
    },
    perf_registers: &registers::BY_PERF_NUMBER,
    relocations: Relocations {
        symbol: &[elf::R_AARCH64_JUMP_SLOT.0, elf::R_AARCH64_GLOB_DAT.0],
        indirect: elf::R_AARCH64_IRELATIVE.0,
    },
    instructions: &code::Instructions,
    abis: &[&syscalls::NATIVE],
    kernel: Kernel {
        first_module_address: None,
        page_fault_handlers: &["do_translation_fault", "do_mem_abort"],
        exception_entry_prefixes: &["el0t_64_sync", "el0t_32_sync", "el0_sync"],
    },
};

#[cfg(test)]
mod tests {
    #[test]
    fn perf_is_asked_for_the_general_registers_and_the_instruction_pointer() {
        assert_eq!(super::PROCESSOR.perf_register_mask(), 0x1_ffff_ffff);
    }
}
