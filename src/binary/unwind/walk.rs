//! Walks one stack from its leaf to its root.
//!
//! A walk is a pure function of the mappings, the initial registers in [`Walk::used_registers`]
//! and the words that it asks [`Memory`] for. A saved register is only an address until
//! something needs its value, so those words are few, and a stack can be recognised by them.

mod vm_turn;

use super::expression::evaluate;
use super::frame_address::FrameAddress;
use super::record::distance_to_record;
use super::registers::{LazyRegisters, Memory, Slot, Word};
use super::stop::Stop;
use super::table::UnwindTable;
use super::vm_frames::{Caller, VmFrame};
use crate::arch::rule::{Cfa, Rule, Saved, Step};
use crate::arch::{FrameConvention, RegisterMask, Registers};

const FRAME_LIMIT: usize = 65_536;
/// How often a walk may go on in a stack that lies no higher, as it does past a signal on an alternate stack.
const STACK_SWITCH_LIMIT: usize = 256;
/// A frame pointer further than this above the stack pointer is some other value.
const FRAME_SIZE_LIMIT: u64 = 8 << 20;

/// What is mapped at an address.
pub enum Code<'a> {
    /// A binary; `address` is the ELF virtual address.
    Table {
        table: &'a mut UnwindTable,
        address: u64,
    },
    /// Executable, but generated at run time or unreadable.
    NoTable,
    Unmapped,
}

/// The executable mappings of one process.
pub trait CodeMap {
    fn locate(&mut self, address: u64) -> Code<'_>;

    /// Whether all of them are known to end at or below `limit`.
    fn lies_below(&self, _limit: u64) -> bool {
        false
    }

    /// Whether the process has a virtual machine, to which `step_vm` offers each frame first.
    fn has_vm(&self) -> bool {
        false
    }

    fn step_vm(&mut self, _frame: &mut dyn VmFrame) -> Result<Caller, Stop> {
        Ok(Caller::ByNativeRule)
    }
}

/// The result of a walk. Reuse it, and walks stop allocating.
#[derive(Default)]
pub struct Walk {
    /// Run-time addresses, leaf first.
    pub frames: Vec<FrameAddress>,
    /// The mask of the initial registers whose values fed the result.
    pub used_registers: RegisterMask,
    /// Only the low half of each register and word counted.
    pub is_32_bit: bool,
    /// Where the stack pointer landed each time that it did not rise. A walk that goes round in a circle repeats one of
    /// these, which is how that is noticed.
    switches: Vec<u64>,
}

/// Fills `walk` with the frames of a thread whose code is for the processor of these registers.
pub fn unwind_native(
    registers: &Registers,
    code: &mut impl CodeMap,
    memory: &mut impl Memory,
    walk: &mut Walk,
) -> Stop {
    walk.frames.clear();
    walk.switches.clear();
    let convention = registers.processor.frames;
    let mut walker = Walker {
        registers: LazyRegisters::new(registers),
        convention,
        lowest_code_address: registers.processor.page_size,
        memory,
        walk,
        sure_frames: None,
        has_left_stack: false,
        wrappers: 0,
        has_only_bound: false,
        vm_notes: [0; 4],
    };
    let Err(stop) = walker.run(code, registers.get(convention.frame_pointer).is_some());
    let lacks_other_stack =
        stop == Stop::MemoryMissing && (walker.has_left_stack || has_passed_runtime_signal(&walker.walk.frames, code));
    let stop = if lacks_other_stack { Stop::OtherStackMissing } else { stop };
    let (used, sure_frames) = (walker.registers.used, walker.sure_frames);
    walk.used_registers = used;
    if let Some(count) = sure_frames.filter(|_| stop != Stop::Root) {
        walk.frames.truncate(count);
    }
    stop
}

/// A runtime's signal handlers have a stack of their own and are brief, so what they interrupted has long gone on.
#[cold]
fn has_passed_runtime_signal(frames: &[FrameAddress], code: &mut impl CodeMap) -> bool {
    let is_of_runtime = |frame: &FrameAddress| match code.locate(frame.lookup()) {
        Code::Table { table, .. } => table.binary().runtime_table().is_some(),
        _ => false,
    };
    frames.iter().skip(1).any(|frame| matches!(frame, FrameAddress::Instruction(_))) && frames.iter().any(is_of_runtime)
}

/// What a return address was found by. Only one from a table is believed without a check.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Table,
    Instructions,
    FramePointer,
}

impl Source {
    #[inline]
    fn of(rule: &Rule, convention: &FrameConvention) -> Source {
        match rule {
            Rule::Step(step) | Rule::AfterClone(step) if !step.is_inferred => Source::Table,
            Rule::Step(step) | Rule::AfterClone(step) if !is_from_frame_pointer(step, convention) => {
                Source::Instructions
            }
            Rule::Injected(_) | Rule::Wrapper(_) => Source::Table,
            Rule::Switch(_) => Source::Instructions,
            _ => Source::FramePointer,
        }
    }
}

fn is_from_frame_pointer(step: &Step, convention: &FrameConvention) -> bool {
    step.cfa == Cfa::Register { number: convention.frame_pointer, offset: convention.record_size.into() }
}

/// Whether this is a frameless function in code without tables, which a chain of frame pointers passes by.
fn keeps_frame_pointer(rule: &Rule, convention: &FrameConvention) -> bool {
    let is_frame_pointer = |(number, _): &(u8, Saved)| *number == convention.frame_pointer;
    matches!(rule, Rule::Step(step) if step.is_inferred && !step.saved.iter().any(is_frame_pointer))
}

/// What a walker does after a virtual machine's turn.
enum Turn {
    Stepped(FrameAddress),
    /// The native rule applies. The frame has its name already, or else needs its address pushed.
    Declined {
        is_named: bool,
    },
}

struct Walker<'a, M> {
    registers: LazyRegisters<'a>,
    convention: FrameConvention,
    /// The first page is never mapped.
    lowest_code_address: u64,
    memory: &'a mut M,
    walk: &'a mut Walk,
    /// How many frames were found before the first doubtful step. The later ones count only if they lead to a root.
    sure_frames: Option<usize>,
    has_left_stack: bool,
    /// How many frames were left out.
    wrappers: usize,
    /// The stack pointer is only the lowest that it could be, since a record in the middle of a frame led here.
    has_only_bound: bool,
    vm_notes: [u64; 4],
}

impl<M: Memory> Walker<'_, M> {
    /// Every way out is a `Stop`, even that at the root, so that `?` can end the walk.
    fn run(&mut self, code: &mut impl CodeMap, has_frame_pointer: bool) -> Result<std::convert::Infallible, Stop> {
        let mut frame = FrameAddress::Instruction(self.value(self.convention.instruction_pointer)?);
        let (mut in_pointer_chain, mut source) = (false, Source::Table);
        let has_vm = code.has_vm();
        loop {
            let is_named = has_vm
                && match self.offer_to_vm(frame, code)? {
                    Turn::Declined { is_named } => is_named,
                    Turn::Stepped(caller) => {
                        (frame, in_pointer_chain, source) = (caller, false, Source::Instructions);
                        continue;
                    }
                };
            let rule = match code.locate(frame.lookup()) {
                Code::Table { table, address } => {
                    let is_return = matches!(frame, FrameAddress::Return(_));
                    if source != Source::Table {
                        self.check_return_address(table, address, source)?;
                    }
                    if !has_frame_pointer {
                        self.work_out_frame_pointer(table, address, is_return)?;
                    }
                    let is_in_sigreturn = !is_return && self.is_past_trampoline(table, address);
                    if is_in_sigreturn {
                        frame = FrameAddress::Instruction(frame.lookup().wrapping_sub(1));
                    }
                    table.rule(address.wrapping_sub(is_in_sigreturn.into()), is_return || is_in_sigreturn)
                }
                Code::NoTable => &Rule::FramePointer,
                Code::Unmapped => {
                    if let Some(unsigned) = self.in_narrower_space(frame, code) {
                        frame = unsigned;
                        continue;
                    }
                    if self.walk.frames.is_empty() {
                        self.walk.frames.push(frame);
                    }
                    return Err(Stop::UnmappedCode);
                }
            };
            if self.walk.frames.len() == FRAME_LIMIT {
                return Err(Stop::TooDeep);
            }
            // No call precedes a signal trampoline: the handler returns to its first instruction.
            if let (Rule::Step(Step { is_signal: true, .. }), FrameAddress::Return(address)) = (rule, frame) {
                frame = FrameAddress::Instruction(address);
            }
            if !is_named {
                self.walk.frames.push(frame);
            }
            let is_guess = self.has_only_bound && self.settle_stack_pointer(rule)?;
            frame = match rule {
                Rule::AfterClone(_) if self.value(self.convention.syscall_result) == Ok(0) => return Err(Stop::Root),
                Rule::Step(step) | Rule::AfterClone(step) => self.follow(step)?,
                Rule::Switch(_) | Rule::Injected(_) | Rule::Wrapper(_) | Rule::PastRoot => self.follow_runtime(rule)?,
                Rule::FramePointer => self.follow_frame_pointer(in_pointer_chain)?,
                Rule::Root => return Err(Stop::Root),
                Rule::Missing => return Err(Stop::NoRule),
            };
            source = if is_guess { Source::Instructions } else { Source::of(rule, &self.convention) };
            in_pointer_chain =
                source == Source::FramePointer || in_pointer_chain && keeps_frame_pointer(rule, &self.convention);
        }
    }

    /// A return address without the rest of its signature, if the kernel has narrower addresses than most.
    #[cold]
    fn in_narrower_space(&mut self, frame: FrameAddress, code: &mut impl CodeMap) -> Option<FrameAddress> {
        let FrameAddress::Return(signed) = frame else { return None };
        let masks = self.convention.narrower_address_bits.iter().map(|bits| (1 << bits) - 1);
        let stack_pointer = self.value(self.convention.stack_pointer).ok()?;
        let mut possible = masks.filter(|&mask| stack_pointer <= mask && signed > mask);
        let mask = possible.find(|mask| !matches!(code.locate((signed & mask).wrapping_sub(1)), Code::Unmapped))?;
        self.registers.slots[usize::from(self.convention.instruction_pointer)] = Slot::Value(signed & mask);
        Some(FrameAddress::Return(signed & mask))
    }

    /// Replaces a bound on the stack pointer with its value, if this frame has a record to measure from. Otherwise the
    /// bound must serve, as it does where a runtime puts records at the top of its frames. Returns whether it must.
    #[cold]
    fn settle_stack_pointer(&mut self, rule: &Rule) -> Result<bool, Stop> {
        self.has_only_bound = false;
        let FrameConvention { stack_pointer, frame_pointer, .. } = self.convention;
        let (Rule::Step(step) | Rule::Wrapper(step)) = rule else { return Ok(false) };
        let (&Cfa::Register { number, offset }, bound) = (&step.cfa, self.value(stack_pointer)?) else {
            return Ok(false);
        };
        if number != stack_pointer {
            return Ok(false);
        }
        if let Some(distance) = distance_to_record(step, &self.convention)
            && let Some(settled) = self.value(frame_pointer)?.checked_sub(distance)
            && settled.checked_sub(bound).is_some_and(|size| size <= FRAME_SIZE_LIMIT)
        {
            self.registers.slots[usize::from(stack_pointer)] = Slot::Value(settled);
            return Ok(false);
        }
        self.sure_frames.get_or_insert(self.walk.frames.len());
        // A zero in the wrong slot must not pass for the root.
        let slot = self.locate(&step.return_address, bound.wrapping_add_signed(offset));
        if self.registers.resolve(slot, Word::Other, self.memory)? == 0 { Err(Stop::NoCall) } else { Ok(true) }
    }

    /// Applies a rule that only a runtime's table gives. It is apart, to keep the loop small for all other code.
    #[inline(never)]
    fn follow_runtime(&mut self, rule: &Rule) -> Result<FrameAddress, Stop> {
        let (Rule::Switch(step) | Rule::Injected(step) | Rule::Wrapper(step)) = rule else {
            self.walk.frames.pop();
            return Err(Stop::Root);
        };
        self.has_left_stack |= matches!(rule, Rule::Switch(_));
        let caller = self.follow(step)?;
        if matches!(rule, Rule::Wrapper(_)) && self.walk.frames.len() > 1 && self.wrappers < FRAME_LIMIT {
            self.wrappers += 1;
            self.walk.frames.pop();
        }
        Ok(caller)
    }

    /// Whether the thread is returning from a signal handler. A signal trampoline ends with its system call, so a
    /// thread in that system call is just past its end, where another function may begin.
    fn is_past_trampoline(&mut self, table: &mut UnwindTable, address: u64) -> bool {
        let may_be_function = match table.rule(address, false) {
            Rule::Step(step) if !step.is_inferred => return false,
            rule => matches!(rule, Rule::Step(_)),
        };
        if !matches!(table.rule(address.wrapping_sub(1), true), Rule::Step(Step { is_signal: true, .. })) {
            return false;
        }
        if let Some((offset, mark)) = self.convention.signal_frame_mark {
            let address = self.value(self.convention.stack_pointer).map(|top| top.wrapping_add(offset.into()));
            return !may_be_function || address.is_ok_and(|at| self.memory.read(at, Word::Other) == Some(mark));
        }
        // Where the next function would have its return address, the signal's context has a few flags.
        let lowest_code_address = self.lowest_code_address;
        let mut top_word =
            || self.value(self.convention.stack_pointer).ok().and_then(|top| self.memory.read(top, Word::Other));
        !may_be_function || top_word().is_some_and(|word| word < lowest_code_address)
    }

    /// A return address that no table gave must follow a call, or be a signal trampoline.
    fn check_return_address(&mut self, table: &mut UnwindTable, address: u64, source: Source) -> Result<(), Stop> {
        if table.is_call(address) || matches!(table.rule(address, true), Rule::Step(Step { is_signal: true, .. })) {
            return Ok(());
        }
        // Runtimes that keep frame pointers make up the return addresses of their outermost frames.
        self.sure_frames.get_or_insert(self.walk.frames.len());
        if source == Source::FramePointer { Ok(()) } else { Err(Stop::NoCall) }
    }

    /// Derives the frame pointer from the function's prologue. /proc does not tell that of a blocked thread, and the
    /// inner frames may not have saved it.
    #[cold]
    fn work_out_frame_pointer(&mut self, table: &mut UnwindTable, address: u64, is_call: bool) -> Result<(), Stop> {
        let slot = usize::from(self.convention.frame_pointer);
        if matches!(self.registers.slots[slot], Slot::Initial(number) if number == self.convention.frame_pointer)
            && let Some(size) = table.frame_size(address, is_call)
        {
            self.registers.slots[slot] = Slot::Value(self.value(self.convention.stack_pointer)?.wrapping_add(size));
            self.sure_frames.get_or_insert(self.walk.frames.len() + 1);
        }
        Ok(())
    }

    #[inline]
    fn value(&mut self, number: u8) -> Result<u64, Stop> {
        self.registers.value(number.into(), Word::Other, self.memory)
    }

    /// Applies one step, and returns the caller's frame.
    #[inline]
    fn follow(&mut self, step: &Step) -> Result<FrameAddress, Stop> {
        let stack_pointer = self.value(self.convention.stack_pointer)?;
        let cfa = match &step.cfa {
            Cfa::Register { number, offset } => self.value(*number)?.wrapping_add_signed(*offset),
            Cfa::Expression(expression) => evaluate(expression, None, &mut self.registers, self.memory)?,
        };
        let slot = self.locate(&step.return_address, cfa);
        let return_address =
            self.registers.resolve(slot, Word::ReturnAddress, self.memory)? & self.convention.code_address_mask;
        if return_address == 0 && !step.is_signal {
            let is_trusted = !step.is_inferred
                || is_from_frame_pointer(step, &self.convention)
                || self.has_cleared_registers(step, cfa, stack_pointer);
            return Err(if is_trusted { Stop::Root } else { Stop::NoCall });
        }
        self.restore(step, cfa, stack_pointer);
        self.registers.slots[usize::from(self.convention.instruction_pointer)] = Slot::Value(return_address);
        let caller_stack_pointer = self.value(self.convention.stack_pointer)?;
        let is_frameless = self.spend_link(step) && caller_stack_pointer == stack_pointer;
        if caller_stack_pointer <= stack_pointer && !is_frameless {
            self.switch_stack(step, caller_stack_pointer)?;
        }
        Ok(if step.is_signal {
            FrameAddress::Instruction(return_address)
        } else {
            FrameAddress::Return(return_address)
        })
    }

    /// Whether the caller had no frame pointer either. Start-up code clears that and the link register, and then jumps.
    #[cold]
    fn has_cleared_registers(&mut self, step: &Step, cfa: u64, stack_pointer: u64) -> bool {
        self.restore(step, cfa, stack_pointer);
        self.convention.link_register.is_some() && self.value(self.convention.frame_pointer) == Ok(0)
    }

    /// Forgets the caller's link register, which its call has overwritten. Returns whether the return address was in
    /// a register, which is forgotten too, so that no later frame can return by it.
    #[inline]
    fn spend_link(&mut self, step: &Step) -> bool {
        let Some(link_register) = self.convention.link_register else { return false };
        let holder = if let Saved::InRegister(number) = step.return_address { Some(number) } else { None };
        for spent in holder.into_iter().chain([link_register]) {
            if step.saved.iter().all(|(number, _)| *number != spent) {
                self.registers.slots[usize::from(spent)] = Slot::Unknown(Stop::RegisterMissing);
            }
        }
        holder.is_some()
    }

    /// Notes where the caller's registers are, without reading them. All rules of a step refer to the registers as they
    /// were before it.
    #[inline]
    fn restore(&mut self, step: &Step, cfa: u64, stack_pointer: u64) {
        if step.saved.iter().all(|(_, saved)| matches!(saved, Saved::AtCfa(_))) && self.walk.frames.len() > 1 {
            // Nearly every frame: no rule reads a register, so they can be applied in place.
            self.registers.slots[usize::from(self.convention.stack_pointer)] = Slot::Value(cfa);
            for (number, saved) in &step.saved {
                self.registers.slots[usize::from(*number)] = self.locate(saved, cfa);
            }
            return;
        }
        let mut restored = [None; Registers::CAPACITY];
        restored[usize::from(self.convention.stack_pointer)] = Some(Slot::Value(cfa));
        for (number, saved) in &step.saved {
            restored[usize::from(*number)] = Some(match self.locate(saved, cfa) {
                Slot::At(address) if address < stack_pointer && self.walk.frames.len() == 1 => {
                    Slot::AtOrInitial(address, *number)
                }
                slot => slot,
            });
        }
        for (slot, restored) in
            self.registers.slots.iter_mut().zip(&restored).take(self.convention.register_count.into())
        {
            *slot = restored.unwrap_or(*slot);
        }
    }

    #[inline]
    fn locate(&mut self, saved: &Saved, cfa: u64) -> Slot {
        match saved {
            Saved::AtCfa(offset) => Slot::At(cfa.wrapping_add_signed(*offset)),
            Saved::IsCfa(offset) => Slot::Value(cfa.wrapping_add_signed(*offset)),
            Saved::InRegister(number) => self.registers.slots[usize::from(*number)],
            Saved::AtExpression(expression) => {
                evaluate(expression, Some(cfa), &mut self.registers, self.memory).map_or_else(Slot::Unknown, Slot::At)
            }
            Saved::IsExpression(expression) => evaluate(expression, Some(cfa), &mut self.registers, self.memory)
                .map_or_else(Slot::Unknown, Slot::Value),
            Saved::Lost => Slot::Unknown(Stop::RegisterMissing),
        }
    }

    /// Decides whether to go on although the stack pointer did not rise. Signals, `vfork`, `longjmp` and segmented
    /// stacks cause that, but an ordinary frame never does.
    #[cold]
    fn switch_stack(&mut self, step: &Step, target: u64) -> Result<(), Stop> {
        let is_ordinary = !step.is_signal
            && matches!(step.cfa, Cfa::Register { number, .. } if number == self.convention.stack_pointer)
            && matches!(step.return_address, Saved::AtCfa(_));
        let switches = &mut self.walk.switches;
        if is_ordinary || switches.len() == STACK_SWITCH_LIMIT || switches.contains(&target) {
            return Err(Stop::NoProgress);
        }
        switches.push(target);
        Ok(())
    }

    /// `in_pointer_chain` says that a frame pointer led to this frame too.
    pub(super) fn follow_frame_pointer(&mut self, in_pointer_chain: bool) -> Result<FrameAddress, Stop> {
        let stack_pointer = self.value(self.convention.stack_pointer)?;
        let frame = self.value(self.convention.frame_pointer)?;
        // Zero ends a chain. Where no chain led here, it may as well be any other variable.
        if frame == 0 && in_pointer_chain {
            return Err(Stop::Root);
        }
        let is_plausible = frame & (u64::from(self.convention.record_size) / 2 - 1) == 0
            && frame.checked_sub(stack_pointer).is_some_and(|size| size <= FRAME_SIZE_LIMIT);
        let cfa = frame.checked_add(self.convention.record_size.into()).filter(|_| is_plausible).ok_or(Stop::NoRule)?;
        let return_slot = frame + u64::from(self.convention.record_return_address);
        let return_address = self.memory.read(return_slot, Word::ReturnAddress).ok_or(Stop::MemoryMissing)?;
        let return_address = return_address & self.convention.code_address_mask;
        self.has_only_bound = !self.convention.record_ends_frame;
        // The frame may have saved any other register anywhere.
        let slots = &mut self.registers.slots;
        slots[..self.convention.register_count.into()].fill(Slot::Unknown(Stop::RegisterMissing));
        slots[usize::from(self.convention.frame_pointer)] = Slot::At(frame);
        slots[usize::from(self.convention.stack_pointer)] = Slot::Value(cfa);
        slots[usize::from(self.convention.instruction_pointer)] = Slot::Value(return_address);
        Ok(FrameAddress::Return(return_address))
    }
}
