//! Recognises the short, fixed sequences of instructions that are no ordinary function, by their bytes.

use crate::arch::code::{Executable, PltStub};
use crate::arch::rule::{Cfa, Expression, Rule, Saved, Step};
use crate::arch::x86_64::registers::STACK_POINTER;

/// How many bytes before an address are looked at to recognise the code there.
const LOOK_BEHIND: usize = 9;

/// The bytes before `address`. Near the start of a segment there are fewer.
pub fn code_before(file: &dyn Executable, address: u64) -> Vec<u8> {
    let read = |count| file.read_loaded(address.checked_sub(count)?, count).filter(|code| code.len() as u64 == count);
    (1..=LOOK_BEHIND as u64).rev().find_map(read).unwrap_or_default()
}

/// `next` is the instruction that runs next. It may be any in the stub, so each pattern is tried at several distances.
pub fn rule(file: &dyn Executable, next: u64, after_call: bool) -> Option<Rule> {
    let behind = code_before(file, next);
    let mut around = vec![0; LOOK_BEHIND - behind.len()];
    around.extend(behind);
    around.extend(file.read_loaded(next, 16)?);
    // The code from `distance` bytes before `next`.
    let back = |distance: usize| &around[LOOK_BEHIND - distance..];
    if is_sigreturn(back(0)) || is_sigreturn(back(if after_call { 9 } else { 7 })) {
        return Some(Rule::Step(signal_step()));
    }
    if !after_call && file.plt_section_start(next).is_some() {
        // Lazy binding pushes two words on its way to the resolver. `ff 35` is a push, `ff 25` and `e9` are jumps, and
        // `f2` is the `bnd` prefix.
        let pushed = match (back(6), back(0)) {
            ([0xff, 0x35, ..], [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..]) => 16,
            (_, [0xff, 0x35, ..] | [0xe9, ..] | [0xf2, 0xe9, ..]) => 8,
            _ => 0,
        };
        return Some(Rule::Step(fixed_step(8 + pushed)));
    }
    if !after_call && [2, 4, 5, 6, 7].into_iter().any(|distance| is_clone_return(back(distance))) {
        return Some(Rule::AfterClone(fixed_step(8)));
    }
    None
}

/// A frame that saves no register, and whose CFA is `size` bytes above the stack pointer, just past the return address.
fn fixed_step(size: i64) -> Step {
    Step {
        cfa: Cfa::Register { number: STACK_POINTER, offset: size },
        return_address: Saved::AtCfa(-8),
        saved: [].into(),
        is_signal: false,
        is_inferred: true,
    }
}

/// The code from a `clone` system call on, up to where the parent and the new thread part.
fn is_clone_return(code: &[u8]) -> bool {
    // glibc's `syscall; test %rax,%rax; jl error; je child; ret`
    matches!(code, [0x0f, 0x05, 0x48, 0x85, 0xc0, 0x7c, _, 0x74, 0x01, 0xc3, ..])
        // musl's `syscall; test %eax,%eax; jne parent; xor %ebp,%ebp`
        || matches!(code, [0x0f, 0x05, 0x85, 0xc0, 0x75, _, 0x31, 0xed, ..])
}

/// `mov $SYS_rt_sigreturn,%rax; syscall`, for which musl has no unwind entry.
fn is_sigreturn(code: &[u8]) -> bool {
    code.starts_with(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05])
}

/// In a signal trampoline, the stack pointer points to the kernel's `ucontext_t`, which holds the interrupted
/// registers.
pub fn signal_step() -> Step {
    /// The offset of `uc_mcontext`.
    const FIRST_REGISTER: i32 = 40;
    /// The DWARF numbers of the registers there. The instruction pointer follows them.
    const ORDER: [u8; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7];
    let word = |index: i32| Saved::AtExpression(Expression::register_offset(STACK_POINTER, FIRST_REGISTER + 8 * index));
    Step {
        cfa: Cfa::Register { number: STACK_POINTER, offset: 0 },
        return_address: word(16),
        saved: ORDER.into_iter().zip((0..).map(word)).collect(),
        is_signal: true,
        is_inferred: false,
    }
}

/// Linkers make stubs of 8 or 16 bytes, each of which jumps through a slot that it addresses relative to itself.
pub fn plt_stub(file: &dyn Executable, section_start: u64, address: u64) -> Option<PltStub> {
    [8, 16].into_iter().find_map(|size| {
        let start = address - address.wrapping_sub(section_start) % size;
        let code = file.read_loaded(start, size)?;
        // A short stub is `jmp *slot(%rip)` and a two-byte `nop`.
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
