//! Runs instructions on symbols in place of numbers, to follow the stack pointer and the caller's registers.

use super::layout::{Layout, Place, Top};
use crate::arch::x86_64::code::instruction::{Effect, Flow, Instruction};
use crate::arch::x86_64::code::mode::{Mode, PRESERVED_COUNT};
use crate::arch::x86_64::registers::{FRAME_POINTER, INSTRUCTION_POINTER, STACK_POINTER};

const SP: usize = STACK_POINTER as usize;
const FP: usize = FRAME_POINTER as usize;

/// An unknown address on the stack, from which others lie at known distances.
#[derive(Clone, Copy, PartialEq)]
enum Base {
    Cfa,
    /// Wherever the stack pointer was put by an instruction such as `and $-32,%rsp`, known by its address's low half.
    Moved(u32),
}

#[derive(Clone, Copy, PartialEq)]
struct Address {
    base: Base,
    offset: i32,
}

impl Address {
    fn plus(self, offset: i32) -> Address {
        Address { offset: self.offset.wrapping_add(offset), ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unknown,
    /// What the caller had in this register.
    Callers(u8),
    Stack(Address),
}

/// What is known of the registers and the stack at one instruction, on one path through its function.
#[derive(Clone, Copy)]
pub struct Machine {
    mode: Mode,
    registers: [Value; 16],
    /// Where each of [`Mode::preserved`] was stored.
    slots: [Option<Address>; PRESERVED_COUNT],
    /// Where a function that moved its stack pointer stored the old one, and that one's offset from the CFA.
    way_back: Option<(Address, i32)>,
    /// The register that the last instruction compared with the stack pointer.
    compared: Option<u8>,
    has_called_kernel: bool,
    /// The code is the outermost frame of a thread, and has no caller.
    pub is_root: bool,
}

impl Machine {
    /// The state at a function's first instruction.
    pub fn new(mode: Mode) -> Machine {
        let return_address = Address { base: Base::Cfa, offset: -mode.word() };
        let mut registers = std::array::from_fn(|number| Value::Callers(number as u8));
        registers[SP] = Value::Stack(return_address);
        let slots = mode.preserved().map(|number| (number == INSTRUCTION_POINTER).then_some(return_address));
        Machine { mode, registers, slots, way_back: None, compared: None, has_called_kernel: false, is_root: false }
    }

    pub fn root(mode: Mode) -> Machine {
        Machine { is_root: true, ..Machine::new(mode) }
    }

    /// How many bytes the return address is above the stack pointer, if that is a constant.
    pub fn height(&self) -> Option<i32> {
        self.offset_from_cfa(SP).filter(|_| !self.is_root).map(|offset| (-self.mode.word()).wrapping_sub(offset))
    }

    pub fn run(&mut self, instruction: &Instruction) {
        let stack_pointer = self.address(STACK_POINTER, 0);
        // A loop that touches each page of a large frame ends when the stack pointer equals the compared register.
        if let (Some(limit), Flow::Branch(target)) = (self.compared.take(), instruction.flow)
            && target < instruction.address
            && self.offset_from_cfa(limit.into()).is_some()
        {
            self.registers[SP] = self.registers[usize::from(limit)];
        }
        match instruction.effect {
            Effect::None | Effect::Padding | Effect::AlignStack => {}
            Effect::Push(from) => {
                self.store(self.address(STACK_POINTER, -self.mode.word()), from);
                self.copy(STACK_POINTER, STACK_POINTER, -self.mode.word());
            }
            Effect::Pop(to) => self.pop(to),
            Effect::Leave => {
                self.copy(STACK_POINTER, FRAME_POINTER, 0);
                self.pop(Some(FRAME_POINTER));
            }
            Effect::Copy { to, from, offset } => self.copy(to, from, offset),
            Effect::Load { to, base, offset } => {
                self.registers[usize::from(to)] = self.load(self.address(base, offset))
            }
            Effect::Store { from, base, offset } => self.store(self.address(base, offset), Some(from)),
            Effect::CompareStack(other) => self.compared = Some(other),
            Effect::SystemCall => self.has_called_kernel = true,
            // This is how the ABI has a new thread mark its outermost frame, after `clone`.
            Effect::ClearFramePointer => self.is_root |= self.has_called_kernel && self.slots[0].is_none(),
        }
        let mut overwritten = instruction.overwritten;
        while overwritten != 0 {
            self.registers[overwritten.trailing_zeros() as usize] = Value::Unknown;
            overwritten &= overwritten - 1;
        }
        match (stack_pointer, self.registers[SP]) {
            (Some(old), Value::Stack(new)) if old != new => self.free_below(new),
            (_, Value::Stack(_)) => {}
            _ => {
                self.registers[SP] = Value::Stack(Address { base: Base::Moved(instruction.address as u32), offset: 0 })
            }
        }
    }

    /// Takes arguments off the stack, as a callee may.
    pub fn release(&mut self, bytes: i32) {
        self.copy(STACK_POINTER, STACK_POINTER, bytes);
    }

    /// `None` if the CFA or the return address can no longer be found.
    pub fn layout(&self) -> Option<Layout> {
        if self.is_root {
            return Some(Layout::Root);
        }
        let places = std::array::from_fn(|index| self.place(self.mode.preserved()[index], self.slots[index]));
        Some(Layout::Frame { top: self.top()?, places }).filter(|_| places.last() != Some(&Place::Lost))
    }

    fn top(&self) -> Option<Top> {
        let from = |number: usize| {
            Some(Top::Register { number: number as u8, offset: self.offset_from_cfa(number)?.wrapping_neg() })
        };
        // Where a function that follows the frame pointer convention points it, and saves its caller's.
        let record = Address { base: Base::Cfa, offset: -2 * self.mode.word() };
        // `alloca` may move the stack pointer on one path and not on another, so a frame pointer is the better guide.
        if self.registers[FP] == Value::Stack(record) && self.slots[0] == Some(record) {
            return from(FP);
        }
        let stored = || {
            let (address, offset) = self.way_back?;
            let (number, slot) = self.reach(address)?;
            Some(Top::Stored { number, slot, offset: offset.wrapping_neg() })
        };
        // Pointers further down are to local variables, and may move in a loop.
        let highest = || {
            let copies =
                (0..16).filter_map(|number| Some((self.offset_from_cfa(number).filter(|&at| at <= 0)?, number)));
            from(copies.max()?.1)
        };
        from(SP).or_else(stored).or_else(highest)
    }

    fn place(&self, number: u8, slot: Option<Address>) -> Place {
        let holds = |register: u8| self.registers.get(usize::from(register)) == Some(&Value::Callers(number));
        match slot {
            Some(Address { base: Base::Cfa, offset }) => Place::InFrame(offset),
            Some(address) => self.reach(address).map_or(Place::Lost, |(base, offset)| Place::Near(base, offset)),
            None if holds(number) => Place::Unchanged,
            None => (0..16).find(|&other| holds(other)).map_or(Place::Lost, Place::InRegister),
        }
    }

    /// A register and an offset that add up to `address`.
    fn reach(&self, address: Address) -> Option<(u8, i32)> {
        [STACK_POINTER, FRAME_POINTER].into_iter().find_map(|number| {
            let from = self.address(number, 0).filter(|from| from.base == address.base)?;
            Some((number, address.offset.wrapping_sub(from.offset)))
        })
    }

    fn offset_from_cfa(&self, number: usize) -> Option<i32> {
        match self.registers[number] {
            Value::Stack(Address { base: Base::Cfa, offset }) => Some(offset),
            _ => None,
        }
    }

    fn address(&self, base: u8, offset: i32) -> Option<Address> {
        match self.registers[usize::from(base)] {
            Value::Stack(address) => Some(address.plus(offset)),
            _ => None,
        }
    }

    fn copy(&mut self, to: u8, from: u8, offset: i32) {
        self.registers[usize::from(to)] = match self.registers[usize::from(from)] {
            Value::Stack(address) => Value::Stack(address.plus(offset)),
            value if offset == 0 => value,
            _ => Value::Unknown,
        };
    }

    fn pop(&mut self, to: Option<u8>) {
        let value = self.load(self.address(STACK_POINTER, 0));
        self.copy(STACK_POINTER, STACK_POINTER, self.mode.word());
        if let Some(to) = to {
            self.registers[usize::from(to)] = value;
        }
    }

    fn load(&self, address: Option<Address>) -> Value {
        let Some(address) = address else { return Value::Unknown };
        match (self.slots.iter().position(|&slot| slot == Some(address)), self.way_back) {
            (Some(index), _) => Value::Callers(self.mode.preserved()[index]),
            (_, Some((slot, offset))) if slot == address => Value::Stack(Address { base: Base::Cfa, offset }),
            _ => Value::Unknown,
        }
    }

    /// Only the first copy of a value is the one that the function will restore from.
    fn store(&mut self, address: Option<Address>, from: Option<u8>) {
        let (Some(address), Some(from)) = (address, from) else { return };
        match self.registers[usize::from(from)] {
            Value::Callers(number) => {
                if let Some(index) = self.mode.preserved().iter().position(|&preserved| preserved == number) {
                    self.slots[index].get_or_insert(address);
                }
            }
            Value::Stack(Address { base: Base::Cfa, offset }) if address.base != Base::Cfa => {
                self.way_back.get_or_insert((address, offset));
            }
            _ => {}
        }
    }

    /// Forgets what was stored in the part of the stack that has just been given back.
    fn free_below(&mut self, stack_pointer: Address) {
        let is_freed = |slot: &Address| match (slot.base, stack_pointer.base) {
            (ours, theirs) if ours == theirs => slot.offset < stack_pointer.offset,
            (_, theirs) => theirs == Base::Cfa,
        };
        for slot in &mut self.slots {
            slot.take_if(|slot| is_freed(slot));
        }
        self.way_back.take_if(|(slot, _)| is_freed(slot));
    }
}
