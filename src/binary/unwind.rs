//! Walks one stack from its leaf to its root.
//!
//! A walk is a pure function of the mappings, the initial registers in [`Walk::used_registers`]
//! and the words that it asks [`Memory`] for. A saved register is only an address until
//! something needs its value, so those words are few, and a stack can be recognised by them.

use super::registers::{LazyRegisters, Memory, Registers, Slot, Word};
use super::rule::{Cfa, Rule, Saved, Step};
use super::unwind_table::UnwindTable;
use super::x86_64;

const FRAME_LIMIT: usize = 65_536;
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

pub trait CodeMap {
    fn locate(&mut self, address: u64) -> Code<'_>;
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum FrameAddress {
    /// The instruction that runs next: a leaf, or either side of a signal.
    Instruction(u64),
    /// The address after a call, which may be outside the calling function.
    Return(u64),
}

impl FrameAddress {
    /// An address inside the instruction that the frame is at.
    pub fn lookup(self) -> u64 {
        match self {
            FrameAddress::Instruction(address) => address,
            FrameAddress::Return(address) => address.wrapping_sub(1),
        }
    }
}

/// Why a walk ended. Only `Root` means that the stack is whole.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Stop {
    Root,
    MemoryMissing,
    RegisterMissing,
    NoRule,
    UnmappedCode,
    NoProgress,
    TooDeep,
}

/// The result of a walk. Reuse it, and walks stop allocating.
#[derive(Default)]
pub struct Walk {
    /// Run-time addresses, leaf first.
    pub frames: Vec<FrameAddress>,
    /// The mask of the initial registers whose values fed the result.
    pub used_registers: u32,
    /// Where the stack pointer landed each time that it did not rise. Every cycle repeats one.
    switches: Vec<u64>,
}

pub fn unwind(registers: &Registers, code: &mut impl CodeMap, memory: &mut impl Memory, walk: &mut Walk) -> Stop {
    walk.frames.clear();
    walk.switches.clear();
    let mut walker = Walker { registers: LazyRegisters::new(registers), memory, walk, sure_frames: None };
    let Err(stop) = walker.run(code, registers.get(x86_64::FRAME_POINTER.into()).is_some());
    let (used, sure_frames) = (walker.registers.used, walker.sure_frames);
    walk.used_registers = used;
    if let Some(count) = sure_frames.filter(|_| stop != Stop::Root) {
        walk.frames.truncate(count);
    }
    stop
}

struct Walker<'a, M> {
    registers: LazyRegisters<'a>,
    memory: &'a mut M,
    walk: &'a mut Walk,
    /// Those found before the frame pointer had to be worked out. The others count only if they lead to a root.
    sure_frames: Option<usize>,
}

impl<M: Memory> Walker<'_, M> {
    fn run(&mut self, code: &mut impl CodeMap, has_frame_pointer: bool) -> Result<std::convert::Infallible, Stop> {
        let mut frame = FrameAddress::Instruction(self.value(x86_64::INSTRUCTION_POINTER)?);
        let mut in_pointer_chain = false;
        loop {
            let rule = match code.locate(frame.lookup()) {
                Code::Table { table, address } => {
                    let is_return = matches!(frame, FrameAddress::Return(_));
                    if !has_frame_pointer {
                        self.work_out_frame_pointer(table, address, is_return)?;
                    }
                    // A signal trampoline ends with its system call, so a thread in that call is just past its end.
                    let is_in_sigreturn = !is_return
                        && !matches!(table.rule(address, false), Rule::Step(_))
                        && matches!(
                            table.rule(address.wrapping_sub(1), true),
                            Rule::Step(Step { is_signal: true, .. })
                        );
                    table.rule(address - u64::from(is_in_sigreturn), is_return || is_in_sigreturn)
                }
                Code::NoTable => &Rule::FramePointer,
                Code::Unmapped => {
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
            self.walk.frames.push(frame);
            frame = match rule {
                Rule::AfterClone(_) if self.value(x86_64::SYSCALL_RESULT) == Ok(0) => return Err(Stop::Root),
                Rule::Step(step) | Rule::AfterClone(step) => self.follow(step)?,
                Rule::FramePointer => self.follow_frame_pointer(in_pointer_chain)?,
                Rule::Root => return Err(Stop::Root),
                Rule::Missing => return Err(Stop::NoRule),
            };
            in_pointer_chain = matches!(rule, Rule::FramePointer);
        }
    }

    /// /proc does not tell a blocked thread's frame pointer, and its inner frames may not have saved it.
    #[cold]
    fn work_out_frame_pointer(&mut self, table: &mut UnwindTable, address: u64, is_call: bool) -> Result<(), Stop> {
        let slot = usize::from(x86_64::FRAME_POINTER);
        if let Slot::Initial(x86_64::FRAME_POINTER) = self.registers.slots[slot]
            && let Some(size) = table.frame_size(address, is_call)
        {
            self.registers.slots[slot] = Slot::Value(self.value(x86_64::STACK_POINTER)?.wrapping_add(size));
            self.sure_frames = Some(self.walk.frames.len() + 1);
        }
        Ok(())
    }

    #[inline]
    fn value(&mut self, number: u8) -> Result<u64, Stop> {
        self.registers.value(number.into(), Word::Other, self.memory)
    }

    #[inline]
    fn follow(&mut self, step: &Step) -> Result<FrameAddress, Stop> {
        let stack_pointer = self.value(x86_64::STACK_POINTER)?;
        let cfa = match &step.cfa {
            Cfa::Register { number, offset } => self.value(*number)?.wrapping_add_signed(*offset),
            Cfa::Expression(expression) => expression.evaluate(None, &mut self.registers, self.memory)?,
        };
        let slot = self.locate(&step.return_address, cfa);
        let return_address = self.registers.resolve(slot, Word::ReturnAddress, self.memory)?;
        if return_address == 0 && !step.is_signal {
            return Err(Stop::Root);
        }
        self.restore(step, cfa, stack_pointer);
        self.registers.slots[Registers::IP] = Slot::Value(return_address);
        let caller_stack_pointer = self.value(x86_64::STACK_POINTER)?;
        if caller_stack_pointer <= stack_pointer {
            self.switch_stack(step, caller_stack_pointer)?;
        }
        Ok(if step.is_signal {
            FrameAddress::Instruction(return_address)
        } else {
            FrameAddress::Return(return_address)
        })
    }

    #[inline]
    fn restore(&mut self, step: &Step, cfa: u64, stack_pointer: u64) {
        if step.saved.iter().all(|(_, saved)| matches!(saved, Saved::AtCfa(_))) && self.walk.frames.len() > 1 {
            // Nearly every frame: no rule reads a register, so they can be applied in place.
            self.registers.slots[Registers::SP] = Slot::Value(cfa);
            for (number, saved) in &step.saved {
                self.registers.slots[usize::from(*number)] = self.locate(saved, cfa);
            }
            return;
        }
        let mut restored = [None; Registers::COUNT];
        restored[Registers::SP] = Some(Slot::Value(cfa));
        for (number, saved) in &step.saved {
            restored[usize::from(*number)] = Some(match self.locate(saved, cfa) {
                Slot::At(address) if address < stack_pointer && self.walk.frames.len() == 1 => {
                    Slot::AtOrInitial(address, *number)
                }
                slot => slot,
            });
        }
        for (slot, restored) in self.registers.slots.iter_mut().zip(restored) {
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
                expression.evaluate(Some(cfa), &mut self.registers, self.memory).map_or_else(Slot::Unknown, Slot::At)
            }
            Saved::IsExpression(expression) => {
                expression.evaluate(Some(cfa), &mut self.registers, self.memory).map_or_else(Slot::Unknown, Slot::Value)
            }
            Saved::Lost => Slot::Unknown(Stop::RegisterMissing),
        }
    }

    /// Signals, `vfork`, `longjmp` and segmented stacks may leave the stack pointer no higher.
    #[cold]
    fn switch_stack(&mut self, step: &Step, target: u64) -> Result<(), Stop> {
        let is_ordinary = !step.is_signal
            && matches!(step.cfa, Cfa::Register { number: x86_64::STACK_POINTER, .. })
            && matches!(step.return_address, Saved::AtCfa(_));
        let switches = &mut self.walk.switches;
        if is_ordinary || switches.len() == STACK_SWITCH_LIMIT || switches.contains(&target) {
            return Err(Stop::NoProgress);
        }
        switches.push(target);
        Ok(())
    }

    fn follow_frame_pointer(&mut self, in_pointer_chain: bool) -> Result<FrameAddress, Stop> {
        let stack_pointer = self.value(x86_64::STACK_POINTER)?;
        let frame = self.value(x86_64::FRAME_POINTER)?;
        // Zero ends a chain. Where no chain led here, it may as well be any other variable.
        if frame == 0 && in_pointer_chain {
            return Err(Stop::Root);
        }
        let is_plausible =
            frame % 8 == 0 && frame.checked_sub(stack_pointer).is_some_and(|size| size <= FRAME_SIZE_LIMIT);
        let cfa = frame.checked_add(16).filter(|_| is_plausible).ok_or(Stop::NoRule)?;
        let return_address = self.memory.read(frame + 8, Word::ReturnAddress).ok_or(Stop::MemoryMissing)?;
        // The frame may have saved any other register anywhere.
        let slots = &mut self.registers.slots;
        slots.fill(Slot::Unknown(Stop::RegisterMissing));
        slots[usize::from(x86_64::FRAME_POINTER)] = Slot::At(frame);
        slots[Registers::SP] = Slot::Value(cfa);
        slots[Registers::IP] = Slot::Value(return_address);
        Ok(FrameAddress::Return(return_address))
    }
}
