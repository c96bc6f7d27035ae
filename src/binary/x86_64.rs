//! Everything specific to x86-64: register numbers, PLT stubs, and code that has no unwind entry.

mod disassembly;
mod instruction;
mod prologue;
mod return_path;

pub use disassembly::disassemble;
pub use prologue::frame_size;

use object::elf;

use super::elf::Binary;
use super::expression::Expression;
use super::rule::{Cfa, Rule, Saved, Step};

pub const MACHINE: elf::Machine = elf::EM_X86_64;
pub const REGISTER_COUNT: usize = 17;
pub const SYSCALL_RESULT: u8 = 0;
pub const FRAME_POINTER: u8 = 6;
pub const STACK_POINTER: u8 = 7;
pub const INSTRUCTION_POINTER: u8 = 16;

pub const SYMBOL_RELOCATIONS: [u32; 2] = [elf::R_X86_64_JUMP_SLOT.0, elf::R_X86_64_GLOB_DAT.0];
pub const INDIRECT_RELOCATION: u32 = elf::R_X86_64_IRELATIVE.0;

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
/// How many bytes before an address are looked at to recognise the code there.
const LOOK_BEHIND: usize = 8;

/// A rule for code that no table covers, from the instructions at `next`.
pub fn rule_from_code(binary: &Binary, next: u64, after_call: bool) -> Option<Rule> {
    // Near the start of a segment, fewer bytes precede the instruction.
    let behind = (1..=LOOK_BEHIND as u64).rev().find_map(|count| {
        binary.read_loaded(next.checked_sub(count)?, count).filter(|bytes| bytes.len() as u64 == count)
    });
    let behind = behind.unwrap_or_default();
    let mut around = vec![0; LOOK_BEHIND - behind.len()];
    around.extend(behind);
    around.extend(binary.read_loaded(next, 16)?);
    // The code from `distance` bytes before `next`.
    let back = |distance: usize| &around[LOOK_BEHIND - distance..];
    if is_sigreturn(back(0)) || !after_call && is_sigreturn(back(7)) {
        return Some(Rule::Step(signal_step()));
    }
    if !after_call && plt_section_start(binary, next).is_some() {
        // Lazy binding pushes two words on its way to the resolver.
        let pushed = match (back(6), back(0)) {
            ([0xff, 0x35, ..], [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..]) => 16,
            (_, [0xff, 0x35, ..] | [0xe9, ..] | [0xf2, 0xe9, ..]) => 8,
            _ => 0,
        };
        return Some(Rule::Step(Step::fixed(8 + pushed, [].into())));
    }
    if !after_call && [2, 5, 7].into_iter().any(|distance| is_clone_return(back(distance))) {
        return Some(Rule::AfterClone(Step::fixed(8, [].into())));
    }
    return_path::find(binary, next, after_call).map(Rule::Step)
}

/// `syscall; test %rax,%rax; jl error; je child; ret`
fn is_clone_return(code: &[u8]) -> bool {
    matches!(code, [0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c, _, 0x74, 0x01, 0xc3, ..])
}

/// `mov $SYS_rt_sigreturn,%rax; syscall`, for which musl has no unwind entry.
fn is_sigreturn(code: &[u8]) -> bool {
    code.starts_with(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05])
}

/// The kernel's `ucontext_t` is at the stack pointer.
fn signal_step() -> Step {
    const FIRST_REGISTER: u8 = 40;
    const ORDER: [u8; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7];
    let word = |index: u8| Saved::AtExpression(Expression::register_offset(STACK_POINTER, FIRST_REGISTER + 8 * index));
    Step {
        cfa: Cfa::Register { number: STACK_POINTER, offset: 0 },
        return_address: word(16),
        saved: ORDER.into_iter().zip((0..).map(word)).collect(),
        is_signal: true,
    }
}

fn plt_section_start(binary: &Binary, address: u64) -> Option<u64> {
    let mut sections = PLT_SECTIONS.iter().filter_map(|name| binary.section(name));
    sections.find(|section| section.contains(address)).map(|section| section.address)
}

pub struct PltStub {
    pub start: u64,
    /// The address of the pointer that the stub jumps through.
    pub slot: u64,
}

pub fn plt_stub(binary: &Binary, address: u64) -> Option<PltStub> {
    let section_start = plt_section_start(binary, address).filter(|_| binary.is_native)?;
    [8, 16].into_iter().find_map(|size| {
        let start = address - address.wrapping_sub(section_start) % size;
        let code = binary.read_loaded(start, size)?;
        if size == 8 && !matches!(code[..], [0xff, 0x25, _, _, _, _, 0x66, 0x90]) {
            return None;
        }
        // The jump may follow `endbr64`, a `bnd` prefix, or mold's load of the stub's number.
        [0, 1, 4, 5, 6, 10].into_iter().find_map(|at| {
            let distance = code.get(at..)?.strip_prefix(&[0xff, 0x25])?.first_chunk()?;
            let slot = start.wrapping_add(at as u64 + 6).wrapping_add_signed(i32::from_le_bytes(*distance).into());
            Some(PltStub { start, slot })
        })
    })
}
