//! The list of processors, and the ways to choose one.

use super::abi::Abi;
use super::processor::Processor;
use super::{aarch64, x86_64};

static PROCESSORS: [&Processor; 2] = [&x86_64::PROCESSOR, &aarch64::PROCESSOR];

/// The page size of a recording that does not state one.
pub const ASSUMED_PAGE_SIZE: u64 = x86_64::PROCESSOR.page_size;

pub fn processors() -> impl Iterator<Item = &'static Processor> {
    PROCESSORS.into_iter()
}

/// `name` is what `uname -m` prints. A file that names no processor is taken to be from x86-64, since wallprof knew
/// no other when it wrote such files.
pub fn by_name(name: &str) -> Option<&'static Processor> {
    if name.is_empty() { Some(&x86_64::PROCESSOR) } else { processors().find(|processor| processor.name == name) }
}

/// The processor that runs a 64-bit ELF file with this `e_machine`.
pub fn by_elf_machine(machine: object::elf::Machine) -> Option<&'static Processor> {
    processors().find(|processor| processor.elf_machine == machine)
}

/// The processor as its 32-bit programs see it, if those are understood.
pub fn compat_of(processor: &Processor) -> Option<&'static Processor> {
    std::ptr::eq(processor, &x86_64::PROCESSOR).then_some(&x86_64::i386::PROCESSOR)
}

/// As [`by_elf_machine`], for a 32-bit ELF file.
pub fn by_32_bit_elf_machine(machine: object::elf::Machine) -> Option<&'static Processor> {
    processors().filter_map(compat_of).find(|processor| processor.elf_machine == machine)
}

/// The code of a 32-bit program for this processor that writes its own vDSO to its standard output.
pub fn compat_vdso_writer(processor: &Processor) -> Option<&'static [u8]> {
    std::ptr::eq(processor, &x86_64::PROCESSOR).then_some(x86_64::i386::VDSO_WRITER)
}

/// The known processors, in words for a message.
pub fn known_titles() -> String {
    Vec::from_iter(processors().map(|processor| processor.title)).join(" or ")
}

/// The ABIs of all processors, in rising order of their ids.
pub fn abis() -> impl Iterator<Item = &'static Abi> {
    processors().flat_map(|processor| processor.abis.iter().copied())
}

/// The ABI through which the system call with this id was made.
#[inline]
pub fn abi_of(id: u32) -> Option<&'static Abi> {
    abis().find(|abi| abi.has(id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::{Registers, of_unknown_abi};

    #[test]
    fn only_a_file_that_names_no_processor_is_assumed_to_be_x86_64() {
        let names = ["", "x86_64", "riscv64"].map(|name| by_name(name).map(|processor| processor.name));
        assert_eq!(names, [Some("x86_64"), Some("x86_64"), None]);
    }

    #[test]
    fn each_id_belongs_to_one_abi() {
        assert!(abis().map(|abi| abi.first_id).is_sorted_by(|earlier, later| earlier < later));
        assert!(abis().all(|abi| abi_of(of_unknown_abi(abi.id(1))).is_none()));
    }

    #[test]
    fn there_is_room_for_the_registers_of_each_processor() {
        assert!(processors().all(|processor| usize::from(processor.frames.register_count) <= Registers::CAPACITY));
    }
}
