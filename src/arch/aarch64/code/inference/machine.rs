//! Runs instructions on what is known of the registers, in terms of the values with which the function began.

use super::layout::{Layout, PRESERVED, PRESERVED_COUNT, Place};
use crate::arch::aarch64::code::instruction::{Effect, Flow, Instruction, Transfer};
use crate::arch::aarch64::registers::{FRAME_POINTER, LINK_REGISTER, STACK_POINTER};

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unknown,
    /// What this register held when the function began.
    Initial(u8),
    /// The address at this offset from the CFA, which is the stack pointer with which the function began.
    InFrame(i32),
    Number(i32),
    /// What a call has left in the link register, which no function has a reason to save.
    Spent,
}

#[derive(Clone, Copy)]
pub struct Machine {
    /// By register number, up to the stack pointer.
    values: [Value; 32],
    /// The offset from the CFA at which each of [`PRESERVED`] was saved.
    slots: [Option<i32>; PRESERVED_COUNT],
    /// The function has no caller.
    pub is_root: bool,
}

impl Machine {
    /// At the first instruction of a function.
    pub fn new() -> Self {
        let mut values = std::array::from_fn(|number| Value::Initial(number as u8));
        values[usize::from(STACK_POINTER)] = Value::InFrame(0);
        Self { values, slots: [None; PRESERVED_COUNT], is_root: false }
    }

    pub fn root() -> Self {
        Self { is_root: true, ..Self::new() }
    }

    fn value(&self, number: u8) -> Value {
        self.values[usize::from(number)]
    }

    /// How far a register points below the CFA, if that is a constant.
    pub fn depth(&self, number: u8) -> Option<i32> {
        if let Value::InFrame(offset) = self.value(number) { offset.checked_neg() } else { None }
    }

    /// The size of the frame, if that is a constant.
    pub fn height(&self) -> Option<i32> {
        self.depth(STACK_POINTER)
    }

    /// Whether a function can end here, with the return address in `register`.
    pub fn can_leave(&self, register: u8) -> bool {
        // A function whose frame has no constant size may take its return address from where we did not see it go.
        self.height().is_none_or(|height| height == 0 && self.value(register) == Value::Initial(LINK_REGISTER))
    }

    /// Whether a function could have `instruction` here. If not, the path began with a wrong idea of the frame, or has
    /// run past a call that never returns.
    pub fn allows(&self, instruction: &Instruction) -> bool {
        let link = self.value(LINK_REGISTER);
        match (instruction.effect, instruction.flow) {
            (Effect::Sign, _) => link == Value::Initial(LINK_REGISTER),
            (Effect::Store(store), _) if store.registers.contains(&Some(LINK_REGISTER)) => link != Value::Spent,
            (_, Flow::Return(register)) => !self.is_root && self.can_leave(register),
            _ if self.is_root => true,
            (_, Flow::Call(_)) => self.place(LINK_REGISTER, LINK_REGISTER) != Place::Lost || self.height().is_none(),
            _ => self.height().zip(instruction.stack_change()).is_none_or(|(height, change)| change <= height),
        }
    }

    pub fn run(&mut self, instruction: &Instruction) {
        match instruction.effect {
            Effect::Copy { to, from, offset } => self.values[usize::from(to)] = self.plus(from, offset),
            Effect::Add { to, from, amount, subtracts } => {
                self.values[usize::from(to)] = match self.value(amount) {
                    Value::Number(amount) => self.plus(from, if subtracts { amount.wrapping_neg() } else { amount }),
                    _ => Value::Unknown,
                }
            }
            Effect::Number { to, value } => {
                self.values[usize::from(to)] = i32::try_from(value as i64).map_or(Value::Unknown, Value::Number)
            }
            Effect::Address { to, .. } => self.values[usize::from(to)] = Value::Unknown,
            Effect::Load(transfer) => self.load(transfer),
            Effect::Store(transfer) => self.store(transfer),
            _ => {}
        }
        let mut overwritten = instruction.overwritten;
        while overwritten != 0 {
            self.values[overwritten.trailing_zeros() as usize] = Value::Unknown;
            overwritten &= overwritten - 1;
        }
        if matches!(instruction.flow, Flow::Call(_)) {
            self.values[usize::from(LINK_REGISTER)] = Value::Spent;
        }
    }

    fn plus(&self, number: u8, offset: i32) -> Value {
        match self.value(number) {
            value if offset == 0 => value,
            Value::InFrame(at) => at.checked_add(offset).map_or(Value::Unknown, Value::InFrame),
            _ => Value::Unknown,
        }
    }

    fn load(&mut self, transfer: Transfer) {
        let before = *self;
        self.values[usize::from(transfer.base)] = before.plus(transfer.base, transfer.advance);
        for (number, offset) in transfer.slots() {
            let address = before.plus(transfer.base, offset);
            let owner = PRESERVED.zip(self.slots).find(|(_, slot)| slot.map(Value::InFrame) == Some(address));
            self.values[usize::from(number)] = owner.map_or(Value::Unknown, |(owner, _)| Value::Initial(owner));
        }
    }

    fn store(&mut self, transfer: Transfer) {
        for (number, offset) in transfer.slots() {
            if let (Value::Initial(owner), Value::InFrame(at @ ..0)) =
                (self.value(number), self.plus(transfer.base, offset))
                && PRESERVED.contains(&owner)
            {
                let height = self.height();
                let slot = &mut self.slots[usize::from(owner - PRESERVED.start())];
                *slot = slot.filter(|&old| is_in_frame(old, height)).or(Some(at));
            }
        }
        self.values[usize::from(transfer.base)] = self.plus(transfer.base, transfer.advance);
    }

    /// Where the caller's value of `number` is, other than in the register `except`.
    fn place(&self, number: u8, except: u8) -> Place {
        let holds = |&holder: &u8| holder != except && self.value(holder) == Value::Initial(number);
        let slot = self.slots[usize::from(number - PRESERVED.start())].filter(|&at| is_in_frame(at, self.height()));
        // A blocked thread shows its stack, but few of its registers.
        let in_register = || [number].into_iter().chain((0..STACK_POINTER).rev()).find(holds).map(Place::InRegister);
        slot.map(Place::InFrame).or_else(in_register).unwrap_or(Place::Lost)
    }

    /// The layout by the stack pointer, or if that is no guide, by another register that points into the frame.
    pub fn layout(&self) -> Option<Layout> {
        if self.is_root {
            return Some(Layout::Root);
        }
        let mut bases = [STACK_POINTER, FRAME_POINTER].into_iter().chain((0..FRAME_POINTER).rev());
        let (base, offset) = bases.find_map(|base| Some((base, self.depth(base)?)))?;
        let places = std::array::from_fn(|index| self.place(PRESERVED.start() + index as u8, STACK_POINTER));
        Some(Layout::Frame { base, offset, places })
    }
}

/// What lies below the stack pointer may be overwritten at any time.
fn is_in_frame(offset: i32, height: Option<i32>) -> bool {
    height.is_none_or(|height| offset.saturating_add(height) >= 0)
}
