//! The processor as a 32-bit program sees it.
//!
//! No recording names it. It describes 32-bit ELF files, and the threads of an x86-64 machine that run them.

use object::elf;

use super::{code, i386_registers, syscalls};
use crate::arch::processor::{FrameConvention, Kernel, Processor, Relocations};

pub static PROCESSOR: Processor = Processor {
    name: "i386",
    title: "32-bit x86",
    elf_machine: elf::EM_386,
    page_size: 4096,
    compat_address_limit: 1 << 32,
    frames: FrameConvention {
        register_count: i386_registers::COUNT,
        instruction_pointer: i386_registers::INSTRUCTION_POINTER,
        stack_pointer: i386_registers::STACK_POINTER,
        frame_pointer: i386_registers::FRAME_POINTER,
        syscall_result: i386_registers::EAX,
        link_register: None,
        record_return_address: 4,
        record_size: 8,
        record_ends_frame: true,
        code_address_mask: u64::MAX,
        narrower_address_bits: &[],
        signal_frame_mark: None,
    },
    perf_registers: &i386_registers::BY_PERF_NUMBER,
    relocations: Relocations {
        symbol: &[elf::R_386_JMP_SLOT.0, elf::R_386_GLOB_DAT.0],
        indirect: elf::R_386_IRELATIVE.0,
    },
    instructions: &code::i386::Instructions,
    abis: &[&syscalls::COMPAT],
    // The kernel is x86-64's.
    kernel: Kernel { first_module_address: None, page_fault_handlers: &[], exception_entry_prefixes: &[] },
};

/// The code of a program that writes its own vDSO to its standard output. It runs at any address.
#[rustfmt::skip]
pub const VDSO_WRITER: &[u8] = &[
    0x58,                         //        pop eax                   the number of arguments
    0x8d, 0x64, 0x84, 0x04,       //        lea esp, [esp+eax*4+4]
    0x58,                         // env:   pop eax
    0x85, 0xc0,                   //        test eax, eax
    0x75, 0xfb,                   //        jnz env
    0x58,                         // aux:   pop eax
    0x59,                         //        pop ecx
    0x85, 0xc0,                   //        test eax, eax
    0x74, 0x1b,                   //        jz exit
    0x83, 0xf8, 0x21,             //        cmp eax, AT_SYSINFO_EHDR
    0x75, 0xf5,                   //        jne aux
    0x0f, 0xb7, 0x51, 0x30,       //        movzx edx, word [ecx+48]  the section headers end the file
    0x6b, 0xd2, 0x28,             //        imul edx, edx, 40
    0x03, 0x51, 0x20,             //        add edx, [ecx+32]
    0xb8, 0x04, 0x00, 0x00, 0x00, //        mov eax, SYS_write
    0xbb, 0x01, 0x00, 0x00, 0x00, //        mov ebx, 1
    0xcd, 0x80,                   //        int 0x80
    0xb8, 0x01, 0x00, 0x00, 0x00, // exit:  mov eax, SYS_exit
    0x31, 0xdb,                   //        xor ebx, ebx
    0xcd, 0x80,                   //        int 0x80
];
