//! Recognises the short, fixed sequences of instructions that are no ordinary function.

use super::instruction::{Effect, Flow, Instruction, LENGTH, decode};
use crate::arch::aarch64::registers::{INSTRUCTION_POINTER, LINK_REGISTER, STACK_POINTER};
use crate::arch::code::{Executable, PltStub};
use crate::arch::rule::{Cfa, Rule, Saved, Step};

const SVC: u32 = 0xd400_0001;
/// `mov x8, #SYS_rt_sigreturn` and the system call.
const SIGRETURN: [u32; 2] = [0xd280_1168, SVC];
/// `stp x16, x30, [sp, #-16]!`, with which lazy binding sets out for the resolver.
const PLT_PUSH: u32 = 0xa9bf_7bf0;
/// `stp x2, x3, [sp, #-16]!`, the same for a thread-local variable.
const DESCRIPTOR_PUSH: u32 = 0xa9bf_0fe2;
/// No stub has more instructions.
const LONGEST: usize = 8;

/// The instructions around one.
struct Window {
    instructions: Vec<Instruction>,
    /// How many come before it. Near the start of a segment there are fewer than [`LONGEST`].
    behind: usize,
}

impl Window {
    fn around(file: &dyn Executable, address: u64) -> Option<Self> {
        (0..=LONGEST).rev().filter(|_| address.is_multiple_of(LENGTH)).find_map(|behind| {
            let start = address.checked_sub(behind as u64 * LENGTH)?;
            let instructions = Vec::from_iter(decode(&file.read_loaded(start, 2 * LONGEST as u64 * LENGTH)?, start));
            (instructions.len() >= behind).then_some(Self { instructions, behind })
        })
    }

    /// The code from `distance` instructions before the address.
    fn back(&self, distance: usize) -> &[Instruction] {
        self.behind.checked_sub(distance).map_or(&[], |start| &self.instructions[start..])
    }
}

/// The rules for which unwind entries are no help. The vDSO's signal trampoline has none, or on old kernels one that
/// skips the interrupted function. The entry for glibc's `clone` holds only in the parent.
pub fn overriding_rule(file: &dyn Executable, next: u64, after_call: bool) -> Option<Rule> {
    let window = Window::around(file, next)?;
    let is_sigreturn = |distance| window.back(distance).iter().take(2).map(|it| it.word).eq(SIGRETURN);
    if is_sigreturn(0) || is_sigreturn(if after_call { 2 } else { 1 }) {
        return Some(Rule::Step(signal_step()));
    }
    let follows_clone = |distance| clone_parting(window.back(distance)).is_some_and(|branch| distance <= branch);
    (!after_call && (1..=2).any(follows_clone)).then(|| Rule::AfterClone(leaf_step(0)))
}

/// If `code` starts with the system call of a C library's `clone`, the index of the branch that the new thread takes.
pub fn clone_parting(code: &[Instruction]) -> Option<usize> {
    const COMPARE_WITH_ZERO: u32 = 0xf100_001f;
    const RETURN: u32 = 0xd65f_03c0;
    let word = |index: usize| code.get(index).map_or(0, |instruction| instruction.word);
    match [0, 1, 2, 3, 4].map(word) {
        // musl's `cbz x0, child; ret`
        [SVC, 0xb400_0040, RETURN, ..] => Some(1),
        // glibc's `cmp x0, #0; b.eq child; b.lt error; ret`
        [SVC, COMPARE_WITH_ZERO, 0x5400_0060, _, RETURN] => Some(2),
        // In its shared library, a jump to the handler of errors and some padding come before the child's code.
        [SVC, COMPARE_WITH_ZERO, to_child, 0x5400_004b, RETURN] if to_child & !0x1e0 == 0x5400_0000 => Some(2),
        _ => None,
    }
}

/// The rule in a PLT stub, for which linkers write no unwind entries.
pub fn plt_rule(file: &dyn Executable, next: u64) -> Option<Rule> {
    let section_start = file.plt_section_start(next)?;
    let window = Window::around(file, next)?;
    let before = window.instructions[..window.behind].iter().rev();
    let mut in_stub = before.take_while(|it| it.address >= section_start && it.flow == Flow::Next);
    let has_pushed = in_stub.any(|it| matches!(it.word, PLT_PUSH | DESCRIPTOR_PUSH));
    Some(Rule::Step(leaf_step(if has_pushed { 16 } else { 0 })))
}

/// A frame of `size` bytes whose return address is still in the link register.
fn leaf_step(size: i64) -> Step {
    Step {
        cfa: Cfa::Register { number: STACK_POINTER, offset: size },
        return_address: Saved::InRegister(LINK_REGISTER),
        saved: [].into(),
        is_signal: false,
        is_inferred: true,
    }
}

/// In a signal trampoline, the stack pointer points to the kernel's `rt_sigframe`, which holds the interrupted
/// registers in the order of their numbers.
pub fn signal_step() -> Step {
    /// Past the `siginfo_t`, the fields of `ucontext_t` before `uc_mcontext`, and the address of the fault.
    const FIRST_REGISTER: i64 = 128 + 176 + 8;
    let slot = |number: u8| Saved::AtCfa(FIRST_REGISTER + 8 * i64::from(number));
    Step {
        cfa: Cfa::Register { number: STACK_POINTER, offset: 0 },
        return_address: slot(INSTRUCTION_POINTER),
        saved: (0..=STACK_POINTER).map(|number| (number, slot(number))).collect(),
        is_signal: true,
        is_inferred: false,
    }
}

/// A stub is `adrp x16, page; ldr x17, [x16, #offset]; add x16, x16, #offset; br x17`. A `bti` may come before, and a
/// check of the pointer's signature before the jump.
pub fn plt_stub(file: &dyn Executable, address: u64) -> Option<PltStub> {
    let window = Window::around(file, address - address % LENGTH)?;
    (0..6).rev().find_map(|distance| {
        let code = window.back(distance);
        let landings = usize::from(code.first()?.effect == Effect::Landing);
        let [page, load, rest @ ..] = &code[landings..] else { return None };
        let (Effect::Address { to, address: page, is_page: true }, Effect::Load(load)) = (page.effect, load.effect)
        else {
            return None;
        };
        let jump = rest.iter().take(3).position(|it| it.flow != Flow::Next)?;
        let is_stub = load.base == to && rest[jump].flow == Flow::IndirectJump(load.registers[0]?);
        (is_stub && distance <= landings + 2 + jump)
            .then(|| PltStub { start: code[0].address, slot: page.wrapping_add_signed(load.offset.into()) })
    })
}
