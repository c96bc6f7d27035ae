//! Recognises the short, fixed sequences of 32-bit instructions that are no ordinary function, by their bytes.

use crate::arch::code::{Executable, PltStub};
use crate::arch::rule::{Cfa, Expression, Rule, Saved, Step};
use crate::arch::x86_64::i386_registers::{EAX, EBX, ECX, EDI, EDX, ESI, FRAME_POINTER, STACK_POINTER};

/// `pop %eax; mov $SYS_sigreturn,%eax; int $0x80`, to which a handler without `SA_SIGINFO` returns.
const SIGRETURN: &[u8] = &[0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80];
/// `mov $SYS_rt_sigreturn,%eax; int $0x80`
const RT_SIGRETURN: &[u8] = &[0xb8, 173, 0, 0, 0, 0xcd, 0x80];
/// For each place in a signal trampoline: its code, the distance from its start, and how far above the stack pointer
/// the kernel's `sigcontext` is.
const TRAMPOLINES: [(&[u8], u64, i32); 7] = [
    (RT_SIGRETURN, 0, 160),
    (SIGRETURN, 0, 4),
    (RT_SIGRETURN, 5, 160),
    (RT_SIGRETURN, 7, 160),
    (SIGRETURN, 1, 0),
    (SIGRETURN, 6, 0),
    (SIGRETURN, 8, 0),
];

/// glibc's `clone`: `int $0x80; pop %edi; pop %esi; pop %ebx; test %eax,%eax; jl`
const CLONE: &[u8] = &[0xcd, 0x80, 0x5f, 0x5e, 0x5b, 0x85, 0xc0, 0x0f, 0x8c];
/// Its `clone3`: `int $0x80; test %eax,%eax; je child; pop %esi; pop %ebx`
const CLONE3: &[u8] = &[0xcd, 0x80, 0x85, 0xc0, 0x74, 0x09, 0x5e, 0x5b];
/// For each place that both the parent and the new thread pass: its code, the distance from its start, and the
/// registers that the parent has on its stack, from the top down.
const CLONES: [(&[u8], u64, &[u8]); 10] = [
    (CLONE, 0, &[EBX, ESI, EDI]),
    (CLONE, 2, &[EBX, ESI, EDI]),
    (CLONE, 3, &[EBX, ESI]),
    (CLONE, 4, &[EBX]),
    (CLONE, 5, &[]),
    (CLONE, 7, &[]),
    (CLONE, 13, &[]),
    (CLONE3, 0, &[EBX, ESI]),
    (CLONE3, 2, &[EBX, ESI]),
    (CLONE3, 4, &[EBX, ESI]),
];

/// `next` is the instruction that runs next.
pub fn rule(file: &dyn Executable, next: u64, after_call: bool) -> Option<Rule> {
    let back = |distance: u64| next.checked_sub(distance).and_then(|at| file.read_loaded(at, 16)).unwrap_or_default();
    if let Some(&(.., context)) = TRAMPOLINES.iter().find(|(code, distance, _)| back(*distance).starts_with(code)) {
        return Some(Rule::Step(signal_step(context)));
    }
    if after_call {
        return None;
    }
    if file.plt_section_start(next).is_some() {
        // Lazy binding pushes two words on its way to the resolver. `ff 35` and `ff b3` are pushes, and `ff 25`,
        // `ff a3` and `e9` are jumps.
        let pushed = match (&back(6)[..], &back(0)[..]) {
            ([0xff, 0x35 | 0xb3, ..], [0xff, 0x25 | 0xa3, ..]) => 2,
            (_, [0xff, 0x35 | 0xb3, ..] | [0xe9, ..]) => 1,
            _ => 0,
        };
        return Some(Rule::Step(fixed_step(pushed, &[])));
    }
    let &(.., saved) = CLONES.iter().find(|(code, distance, _)| back(*distance).starts_with(code))?;
    Some(Rule::AfterClone(fixed_step(saved.len() as i64, saved)))
}

/// A frame with `pushed` words below its return address, of which the highest are the registers in `saved`.
fn fixed_step(pushed: i64, saved: &[u8]) -> Step {
    Step {
        cfa: Cfa::Register { number: STACK_POINTER, offset: 4 + 4 * pushed },
        return_address: Saved::AtCfa(-4),
        saved: saved.iter().zip(2..).map(|(&number, depth)| (number, Saved::AtCfa(-4 * depth))).collect(),
        is_signal: false,
        is_inferred: true,
    }
}

/// `context` is the distance from the stack pointer to the `sigcontext`, which holds the interrupted registers.
fn signal_step(context: i32) -> Step {
    /// They follow four segment registers.
    const ORDER: [u8; 8] = [EDI, ESI, FRAME_POINTER, STACK_POINTER, EBX, EDX, ECX, EAX];
    const INSTRUCTION_POINTER_INDEX: i32 = 14;
    let word = |index: i32| Saved::AtExpression(Expression::register_offset(STACK_POINTER, context + 4 * index));
    Step {
        cfa: Cfa::Register { number: STACK_POINTER, offset: 0 },
        return_address: word(INSTRUCTION_POINTER_INDEX),
        saved: ORDER.into_iter().zip((4..).map(word)).collect(),
        is_signal: true,
        is_inferred: false,
    }
}

/// Linkers make stubs of 8 or 16 bytes. Each jumps through a slot at a fixed address, or, in position-independent
/// code, at a distance from `%ebx`, which points to the global offset table.
pub fn plt_stub(file: &dyn Executable, section_start: u64, address: u64) -> Option<PltStub> {
    [8, 16].into_iter().find_map(|size| {
        let start = address - address.wrapping_sub(section_start) % size;
        let code = file.read_loaded(start, size)?;
        // A short stub is the jump and a two-byte `nop`.
        if size == 8 && !code.ends_with(&[0x66, 0x90]) {
            return None;
        }
        // The jump may follow `endbr32`, or mold's load of the stub's number.
        [0, 4, 5, 9].into_iter().find_map(|at| {
            let &[0xff, form @ (0x25 | 0xa3), a, b, c, d, ..] = code.get(at..)? else { return None };
            let base = if form == 0x25 { 0 } else { file.global_offset_table()? as u32 };
            Some(PltStub { start, slot: base.wrapping_add(u32::from_le_bytes([a, b, c, d])).into() })
        })
    })
}
