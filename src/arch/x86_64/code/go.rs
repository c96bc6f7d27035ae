//! Rules for Go's frames.
//!
//! Go's table gives the size of every frame, which is all that an ordinary function needs. The runtime's assembly also
//! moves between a goroutine's stack and its thread's. For those functions the instructions say whether the move has
//! happened yet, and at which offsets the way back is kept, since both differ between releases.

use super::instruction::{Effect, Flow, Instruction, decode};
use super::stubs::signal_step;
use crate::arch::code::Executable;
use crate::arch::go::{GoFrame, GoRole};
use crate::arch::rule::{Cfa, Expression, Rule, Saved, Step};
use crate::arch::x86_64::registers::{FRAME_POINTER, RBX, STACK_POINTER};

/// Go code keeps a pointer to the running goroutine's `g` here. On the thread's own stack, that is a stand-in.
const GOROUTINE: u8 = 14;
/// The offset in a `g` of the top of its stack, which the runtime's C code relies on too.
const STACK_TOP: i32 = 8;
/// `crosscall2` saves these, just above the three arguments of its call.
const KEPT_FOR_C: [u8; 5] = [RBX, 12, 13, 14, 15];
const ARGUMENT_BYTES: i64 = 24;
/// The functions that are read are far shorter than this.
const CODE_LIMIT: u64 = 4096;

/// `None` if the way to the caller is not known at this instruction.
pub fn rule(file: &dyn Executable, frame: &GoFrame) -> Option<Rule> {
    let mut step = sized_step(frame.size);
    Some(match frame.role {
        GoRole::Ordinary if frame.size >= 0 => Rule::Step(step),
        GoRole::Wrapper => Rule::Wrapper(step),
        GoRole::Injected => Rule::Injected(Step { is_signal: true, ..step }),
        GoRole::SignalReturn => Rule::Step(signal_step()),
        GoRole::CalledFromC => {
            let places = (0..).map(|index| Saved::AtCfa(ARGUMENT_BYTES + 8 * index - frame_top(frame.size)));
            let kept = KEPT_FOR_C.into_iter().zip(places).filter(|_| frame.is_call);
            step.saved = step.saved.into_iter().chain(kept).collect();
            Rule::Step(step)
        }
        _ => assembly_rule(file, frame, Step { is_inferred: true, ..step })?,
    })
}

/// How far the CFA lies above the stack pointer.
fn frame_top(size: i32) -> i64 {
    i64::from(size) + 8
}

/// A function that has a frame keeps its caller's frame pointer at the top of it.
fn sized_step(size: i32) -> Step {
    Step {
        cfa: Cfa::Register { number: STACK_POINTER, offset: frame_top(size) },
        return_address: Saved::AtCfa(-8),
        saved: (size > 0).then_some((FRAME_POINTER, Saved::AtCfa(-16))).into_iter().collect(),
        is_signal: false,
        is_inferred: false,
    }
}

/// `step` is the one that holds while the stack pointer is where the table says.
fn assembly_rule(file: &dyn Executable, frame: &GoFrame, step: Step) -> Option<Rule> {
    let path = Path::to(file, frame)?;
    let from = |stack_pointer: Expression| Cfa::Expression(stack_pointer.plus(frame_top(frame.size) as i32));
    let slot = |offset| Expression::register_offset(STACK_POINTER, offset).word();
    let cfa = match (frame.role, &path.stores[..]) {
        (GoRole::Clone, _) if path.has_returned => return Some(Rule::Root),
        (GoRole::Clone, _) if path.has_made_syscall => return Some(Rule::AfterClone(step)),
        // Around `vfork` the return address is held in a register, since the child shares the stack.
        _ if frame.size < 0 => {
            return Some(Rule::Step(Step { return_address: Saved::InRegister(path.last_popped?), ..step }));
        }
        (GoRole::MovesStack, _) if path.has_frame_pointer => {
            let cfa = Cfa::Register { number: FRAME_POINTER, offset: 16 };
            return Some(Rule::Switch(Step { cfa, saved: [(FRAME_POINTER, Saved::AtCfa(-16))].into(), ..step }));
        }
        _ if !path.has_moved => return Some(Rule::Step(step)),
        (GoRole::LeavesStack, _) => return Some(Rule::Root),
        (GoRole::SystemStack, _) => from(saved_context(file, frame.system_stack?)?.word()),
        (GoRole::MoreStack, _) => {
            // The context starts with the stack pointer and the address at which the goroutine goes on.
            let context = saved_context(file, frame.system_stack?)?;
            let (cfa, return_address) = (Cfa::Expression(context.clone().word()), Saved::AtExpression(context.plus(8)));
            let saved = [(FRAME_POINTER, Saved::Lost)].into();
            return Some(Rule::Switch(Step { cfa, return_address, saved, ..step }));
        }
        // A call back into Go may move the goroutine's stack, so only the depth in it is kept.
        (GoRole::CallsC, &[goroutine, depth]) => from(slot(goroutine).plus(STACK_TOP).word().minus(&slot(depth))),
        (GoRole::CallsC | GoRole::MovesStack, &[old]) if !path.has_changed_stacks => from(slot(old)),
        _ => return None,
    };
    Some(Rule::Switch(Step { cfa, ..step }))
}

/// The address of the context that the thread's goroutine has saved: `g.m.curg.sched`. `systemstack` takes the same
/// three steps after its call, to load the stack pointer.
fn saved_context(file: &dyn Executable, system_stack: u64) -> Option<Expression> {
    let code = file.read_loaded(system_stack, CODE_LIMIT)?;
    let mut offsets = Vec::new();
    for instruction in decode(&code, system_stack).skip_while(|instruction| instruction.flow != Flow::Call(None)) {
        match (instruction.effect, &offsets[..]) {
            (Effect::Load { to: STACK_POINTER, offset, .. }, &[.., thread, goroutine]) => {
                let thread = Expression::register_offset(GOROUTINE, thread).word();
                return Some(thread.plus(goroutine).word().plus(offset));
            }
            (Effect::Load { offset, .. }, _) => offsets.push(offset),
            _ if instruction.flow == Flow::Return => break,
            _ => {}
        }
    }
    None
}

/// What a function has done on its way to an instruction. These functions run straight from top to bottom, and what
/// follows a return or a jump is a branch that was taken before the stack pointer moved.
#[derive(Default)]
struct Path {
    /// The stack pointer is not where the table says.
    has_moved: bool,
    /// It was set anew, and not only aligned.
    has_changed_stacks: bool,
    /// Where registers were stored since then, as offsets from it.
    stores: Vec<i32>,
    has_frame_pointer: bool,
    had_frame_pointer: bool,
    last_popped: Option<u8>,
    has_made_syscall: bool,
    has_returned: bool,
}

impl Path {
    fn to(file: &dyn Executable, frame: &GoFrame) -> Option<Path> {
        let length = frame.address.checked_sub(frame.function_start).filter(|&length| length < CODE_LIMIT)?;
        // One more instruction is looked at, which has at most 15 bytes.
        let code = file.read_loaded(frame.function_start, length + 15)?;
        let (mut path, mut instructions) = (Path::default(), decode(&code, frame.function_start).peekable());
        while let Some(instruction) = instructions.next_if(|instruction| instruction.address < frame.address) {
            path.follow(&instruction, instructions.peek().is_some_and(|next| next.effect == Effect::AlignStack));
        }
        Some(path)
    }

    fn follow(&mut self, instruction: &Instruction, is_before_alignment: bool) {
        match instruction.effect {
            // The table knows of a prologue's subtraction, but not of one that makes room before aligning.
            Effect::Copy { to: STACK_POINTER, from: STACK_POINTER, .. } => self.has_moved |= is_before_alignment,
            Effect::AlignStack => self.has_moved = true,
            Effect::Copy { to: STACK_POINTER, .. } | Effect::Load { to: STACK_POINTER, .. } => {
                self.has_moved = !self.has_moved;
                self.has_changed_stacks = self.has_moved;
            }
            Effect::Store { base: STACK_POINTER, offset, .. } if self.has_moved => self.stores.push(offset),
            Effect::Copy { to: FRAME_POINTER, from: STACK_POINTER, .. } if !self.had_frame_pointer => {
                (self.has_frame_pointer, self.had_frame_pointer) = (true, true);
            }
            Effect::Copy { to: FRAME_POINTER, .. } | Effect::Load { to: FRAME_POINTER, .. } => {
                self.has_frame_pointer = false;
            }
            Effect::Pop(register) => {
                self.last_popped = register;
                self.has_frame_pointer &= register != Some(FRAME_POINTER);
            }
            Effect::SystemCall => self.has_made_syscall = true,
            _ => self.has_frame_pointer &= !instruction.writes_otherwise(FRAME_POINTER),
        }
        if matches!(instruction.flow, Flow::Return | Flow::Jump(_) | Flow::IndirectJump) {
            (self.has_moved, self.has_changed_stacks, self.has_frame_pointer) = (false, false, self.had_frame_pointer);
            self.has_returned |= instruction.flow == Flow::Return;
            self.stores.clear();
        }
    }
}

/// Where the direct call that ends at `return_address` goes.
pub fn callee(file: &dyn Executable, return_address: u64) -> Option<u64> {
    let [0xe8, a, b, c, d] = file.read_loaded(return_address.checked_sub(5)?, 5)?[..] else { return None };
    Some(return_address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
}
