//! The vDSO that the running kernel gives to 32-bit programs, whose system calls all pass through it.
//!
//! It is no file, and only such a program has it mapped. So where none is at hand, we run one of a few instructions.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};

use object::elf;
use rustix::fs::{MemfdFlags, memfd_create};

use super::elf::Binary;
use crate::arch::{self, Processor};

const SONAME: &[u8] = b"linux-gate.so.1\0";

/// `None` unless these bytes are that vDSO. A process may have had something else there by the time that it was read.
pub fn compat_vdso_in(bytes: Vec<u8>) -> Option<Binary> {
    let has_name = bytes.windows(SONAME.len()).any(|text| text == SONAME);
    Binary::from_bytes(bytes).ok().filter(|binary| has_name && !binary.is_64_bit())
}

/// `None` if this machine runs no 32-bit programs of that processor, or forbids running one from memory.
pub fn compat_vdso_of_kernel(processor: &Processor) -> Option<Binary> {
    let (compat, code) = arch::compat_of(processor).zip(arch::compat_vdso_writer(processor))?;
    // Kernels before 6.3 lack the flag, and need none.
    let create = |flags| memfd_create(c"wallprof-vdso", MemfdFlags::CLOEXEC | flags);
    let mut file = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty())).ok()?);
    file.write_all(&program(compat, code)).ok()?;
    let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let mut child = command.env_clear().stdout(Stdio::piped()).spawn().ok()?;
    let mut bytes = Vec::new();
    let is_read = child.stdout.take().is_some_and(|mut output| output.read_to_end(&mut bytes).is_ok());
    // Its output shows whether it worked, and another of our threads may have reaped it.
    let _ = child.wait();
    compat_vdso_in(bytes).filter(|_| is_read)
}

/// A 32-bit ELF file of one segment, in which `code` follows the headers.
fn program(processor: &Processor, code: &[u8]) -> Vec<u8> {
    const ADDRESS: u32 = 0x10_0000;
    const HEADER: u32 = 52;
    const SEGMENT_HEADER: u32 = 32;
    const READ_AND_EXECUTE: u32 = 5;
    let halves = |low: u32, high: u32| low | high << 16;
    let (start, size) = (ADDRESS + HEADER + SEGMENT_HEADER, HEADER + SEGMENT_HEADER + code.len() as u32);
    // 32 bits, little-endian, version 1.
    let identity = [u32::from_le_bytes(elf::ELFMAG), 0x01_01_01, 0, 0];
    let kind = halves(elf::ET_EXEC.0.into(), processor.elf_machine.0.into());
    let header = [kind, 1, start, HEADER, 0, 0, halves(HEADER, SEGMENT_HEADER), halves(1, 0), 0];
    let segment = [elf::PT_LOAD.0, 0, ADDRESS, ADDRESS, size, size, READ_AND_EXECUTE, processor.page_size as u32];
    let words = identity.into_iter().chain(header).chain(segment);
    words.flat_map(u32::to_le_bytes).chain(code.iter().copied()).collect()
}
