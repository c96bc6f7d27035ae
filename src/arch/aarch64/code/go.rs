//! Rules for Go's frames.
//!
//! Go's table gives the size of every frame. A compiled function that has one keeps its return address at the bottom of
//! it, and its caller's frame pointer in the word below. One that has none has left both in their registers. Assembly
//! may do otherwise, and the runtime's also moves between a goroutine's stack and its thread's. There the instructions
//! say where the way back is kept (`go_path.rs`), since that differs between releases.

use std::ops::RangeInclusive;

use super::go_path::{CODE_LIMIT, GOROUTINE, PASSED_LINK, PASSES_LINK, Path, Value};
use super::instruction::{Effect, Flow, Instruction, LENGTH, Transfer, decode};
use crate::arch::aarch64::registers::{FRAME_POINTER, LINK_REGISTER, STACK_POINTER};
use crate::arch::code::Executable;
use crate::arch::go::{GoFrame, GoRole};
use crate::arch::rule::{Cfa, Expression, Rule, Saved, Step};

/// The offset in a `g` of the top of its stack, which the runtime's C code relies on too.
const STACK_TOP: i32 = 8;
/// A signal handler that injects a call takes this much of the stack, and saves the link register at the bottom.
const INJECTED_BYTES: i64 = 16;
/// The registers that C expects a call to keep.
const KEPT_FOR_C: RangeInclusive<u8> = 19..=FRAME_POINTER;

/// `None` if the way to the caller is not known at this instruction.
pub fn rule(file: &dyn Executable, frame: &GoFrame) -> Option<Rule> {
    let plain_step = || {
        let path = frame.is_assembly.then(|| Path::to(file, frame)).flatten();
        path.and_then(|path| step_in_place(&path, frame)).or_else(|| sized_step(file, frame))
    };
    match frame.role {
        // On this processor, handlers return to the vDSO.
        GoRole::Ordinary | GoRole::SignalReturn | GoRole::CalledFromC => plain_step().map(Rule::Step),
        GoRole::Wrapper => plain_step().map(Rule::Wrapper),
        GoRole::Injected => injected_step(file, frame).map(Rule::Injected),
        _ => switching_rule(file, frame, &Path::to(file, frame)?),
    }
}

fn step(cfa: Cfa, return_address: Saved, saved: impl IntoIterator<Item = (u8, Saved)>) -> Step {
    Step { cfa, return_address, saved: saved.into_iter().collect(), is_signal: false, is_inferred: false }
}

fn above_stack_pointer(offset: i64) -> Cfa {
    Cfa::Register { number: STACK_POINTER, offset }
}

/// The step for a frame as the compiler lays it out.
fn sized_step(file: &dyn Executable, frame: &GoFrame) -> Option<Step> {
    let (size, address) = (i64::from(frame.size), frame.address & !(LENGTH - 1));
    let before = Instruction::at(file, address.wrapping_sub(LENGTH)).filter(|_| address > frame.function_start);
    let in_register = |size, register| Some(step(above_stack_pointer(size), Saved::InRegister(register), []));
    let given_back = |instruction: Option<Instruction>| instruction?.stack_change().filter(|&change| change > 0);
    match size {
        ..0 => None,
        0 if frame.is_call => in_register(0, before.filter(|it| it.effect == PASSES_LINK).map(|_| PASSED_LINK)?),
        0 => in_register(0, LINK_REGISTER),
        // Before Go 1.25, a large frame is given back in two additions, which the table takes for one.
        _ => match given_back(before).and_then(|_| given_back(Instruction::at(file, address))) {
            Some(rest) if !frame.is_assembly => in_register(rest.into(), LINK_REGISTER),
            _ => {
                // No copy holds the word below the innermost frame.
                let frame_pointer = if frame.is_call { Saved::AtCfa(-size - 8) } else { Saved::Lost };
                Some(step(above_stack_pointer(size), Saved::AtCfa(-size), [(FRAME_POINTER, frame_pointer)]))
            }
        },
    }
}

/// The interrupted function may have no frame, so it needs its link register back.
fn injected_step(file: &dyn Executable, frame: &GoFrame) -> Option<Step> {
    if frame.size < 0 {
        // All is as it was, and only the jump back is left.
        let (Flow::Return(back) | Flow::IndirectJump(back)) = Instruction::at(file, frame.address)?.flow else {
            return None;
        };
        return Some(Step { is_signal: true, ..step(above_stack_pointer(0), Saved::InRegister(back), []) });
    }
    let own = sized_step(file, frame)?;
    let Cfa::Register { offset: size, .. } = own.cfa else { return None };
    let return_address = match own.return_address {
        Saved::AtCfa(offset) => Saved::AtCfa(offset - INJECTED_BYTES),
        in_register => in_register,
    };
    let saved = [(FRAME_POINTER, Saved::Lost), (LINK_REGISTER, Saved::AtCfa(-INJECTED_BYTES))];
    Some(Step { is_signal: true, ..step(above_stack_pointer(size + INJECTED_BYTES), return_address, saved) })
}

/// The step of a function whose stack pointer is on its own stack.
fn step_in_place(path: &Path, frame: &GoFrame) -> Option<Step> {
    let Value::Stack(depth) = path.get(STACK_POINTER) else { return None };
    step_from(above_stack_pointer(-i64::from(depth)), path, frame)
}

/// `None` if the return address is nowhere that is known.
fn step_from(cfa: Cfa, path: &Path, frame: &GoFrame) -> Option<Step> {
    let place_of = |register| Some(path.frame.iter().find(|(_, value)| *value == Value::Initial(register))?.0);
    let is_readable = |place: &i32| frame.is_call || *place >= path.depth;
    let in_frame = |register| place_of(register).filter(is_readable).map(|place| Saved::AtCfa(place.into()));
    let holder = || (0..=LINK_REGISTER).rev().find(|&register| path.get(register) == Value::Initial(LINK_REGISTER));
    let return_address = in_frame(LINK_REGISTER).or_else(|| holder().map(Saved::InRegister))?;
    // A function that C calls goes on to run Go code, which keeps no register.
    let is_saved = |register: &u8| {
        place_of(*register).is_some() && (frame.is_call || path.get(*register) != Value::Initial(*register))
    };
    let saved = KEPT_FOR_C.filter(is_saved).map(|register| (register, in_frame(register).unwrap_or(Saved::Lost)));
    Some(step(cfa, return_address, saved))
}

fn switching_rule(file: &dyn Executable, frame: &GoFrame, path: &Path) -> Option<Rule> {
    let checked = |step| Step { is_inferred: true, ..step };
    let cfa = match (frame.role, step_in_place(path, frame).map(checked)) {
        (GoRole::Clone, _) if path.has_branched_since_syscall => return Some(Rule::Root),
        (GoRole::Clone, Some(step)) if path.has_made_syscall => return Some(Rule::AfterClone(step)),
        (_, Some(step)) => return Some(Rule::Step(step)),
        (GoRole::LeavesStack, _) => return Some(Rule::Root),
        (GoRole::MoreStack, _) => {
            // The context starts with the stack pointer and the address at which the goroutine goes on.
            let (goroutine, context) = current_goroutine(file, frame.system_stack?)?;
            let field = |offset| goroutine.clone().plus(offset);
            let saved =
                [(PASSED_LINK, Saved::AtExpression(field(path.passed_link_offset?))), (FRAME_POINTER, Saved::Lost)];
            let step = step(Cfa::Expression(field(context).word()), Saved::AtExpression(field(context + 8)), saved);
            return Some(Rule::Switch(checked(step)));
        }
        (GoRole::SystemStack, _) => {
            let (goroutine, context) = current_goroutine(file, frame.system_stack?)?;
            Cfa::Expression(goroutine.plus(context).word().plus(path.depth.wrapping_neg()))
        }
        (GoRole::CallsC, _) => by_depth(path).or_else(|| by_register(path))?,
        _ => by_register(path)?,
    };
    Some(Rule::Switch(checked(step_from(cfa, path, frame)?)))
}

/// A call back into Go may move the goroutine's stack, so `asmcgocall` keeps only the `g` and the depth in its stack.
fn by_depth(path: &Path) -> Option<Cfa> {
    let (Value::OtherStack(top), &[goroutine, depth]) = (path.get(STACK_POINTER), &path.other_stores[..]) else {
        return None;
    };
    let slot = |place: i32| Expression::register_offset(STACK_POINTER, place.wrapping_sub(top)).word();
    let stack_pointer = slot(goroutine).plus(STACK_TOP).word().minus(&slot(depth));
    Some(Cfa::Expression(stack_pointer.plus(path.depth.wrapping_neg())))
}

/// From a register that still points into the frame. The frame pointer comes first, since both C and Go keep it.
fn by_register(path: &Path) -> Option<Cfa> {
    (0..=FRAME_POINTER).rev().find_map(|number| match path.get(number) {
        Value::Stack(offset) => Some(Cfa::Register { number, offset: -i64::from(offset) }),
        _ => None,
    })
}

/// The address of the thread's goroutine, `g.m.curg`, and the offset in it of the context that it has saved.
/// `systemstack` takes the same three steps after its call, to load the stack pointer.
fn current_goroutine(file: &dyn Executable, system_stack: u64) -> Option<(Expression, i32)> {
    let code = file.read_loaded(system_stack, CODE_LIMIT)?;
    let instructions = decode(&code, system_stack).take_while(|it| !matches!(it.flow, Flow::Return(_)));
    let loads = Vec::from_iter(instructions.filter_map(|it| match it.effect {
        Effect::Load(Transfer { registers: [Some(to), None], offset, .. }) => Some((to, offset)),
        _ => None,
    }));
    loads.array_windows().find_map(|&[(_, thread), (to, goroutine), (_, context)]| {
        let thread = Expression::register_offset(GOROUTINE, thread).word();
        (to == GOROUTINE).then(|| (thread.plus(goroutine).word(), context))
    })
}

/// Where the direct call that ends at `return_address` goes.
pub fn callee(file: &dyn Executable, return_address: u64) -> Option<u64> {
    let Flow::Call(target) = Instruction::at(file, return_address.checked_sub(LENGTH)?)?.flow else { return None };
    target
}
