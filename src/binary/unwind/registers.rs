//! The registers of the frame that a walk has reached, and the memory from which it recovers them.

use super::stop::Stop;
use crate::arch::{Processor, RegisterMask, Registers};

/// Why a word of the target's memory is read.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Word {
    ReturnAddress,
    Other,
}

/// The target's stack, or as much of it as the caller has.
pub trait Memory {
    /// The eight bytes at `address`.
    fn read(&mut self, address: u64, purpose: Word) -> Option<u64>;
}

impl<F: FnMut(u64) -> Option<u64>> Memory for F {
    fn read(&mut self, address: u64, _: Word) -> Option<u64> {
        self(address)
    }
}

/// What is known of one register in the frame that a walk has reached.
#[derive(Clone, Copy)]
pub enum Slot {
    /// It has no value, for this reason.
    Unknown(Stop),
    Value(u64),
    /// It equals this register of the innermost frame, the leaf.
    Initial(u8),
    /// It was saved at this address, which has not been read yet.
    At(u64),
    /// Saved below the leaf's stack pointer. Compilers leave such a rule standing after the
    /// `pop`, so if the word was not captured then the leaf's register already holds it.
    AtOrInitial(u64, u8),
}

/// Registers that are read only once something depends on them.
pub struct LazyRegisters<'a> {
    initial: &'a Registers,
    pub slots: [Slot; Registers::CAPACITY],
    /// The mask of the initial registers that were consulted.
    pub used: RegisterMask,
}

impl<'a> LazyRegisters<'a> {
    pub fn new(initial: &'a Registers) -> Self {
        LazyRegisters { initial, slots: std::array::from_fn(|number| Slot::Initial(number as u8)), used: 0 }
    }

    pub fn processor(&self) -> &'static Processor {
        self.initial.processor
    }

    /// Reads the register if that has not been done, and keeps its value.
    #[inline]
    pub fn value(&mut self, number: usize, purpose: Word, memory: &mut impl Memory) -> Result<u64, Stop> {
        let slot = *self.slots.get(number).ok_or(Stop::RegisterMissing)?;
        let value = self.resolve(slot, purpose, memory)?;
        self.slots[number] = Slot::Value(value);
        Ok(value)
    }

    #[inline]
    pub fn resolve(&mut self, slot: Slot, purpose: Word, memory: &mut impl Memory) -> Result<u64, Stop> {
        match slot {
            Slot::Value(value) => Ok(value),
            Slot::At(address) => memory.read(address, purpose).ok_or(Stop::MemoryMissing),
            Slot::Initial(number) => self.initial(number),
            Slot::AtOrInitial(address, number) => {
                memory.read(address, purpose).map_or_else(|| self.initial(number), Ok)
            }
            Slot::Unknown(reason) => Err(reason),
        }
    }

    fn initial(&mut self, number: u8) -> Result<u64, Stop> {
        let value = self.initial.get(number).ok_or(Stop::RegisterMissing)?;
        self.used |= 1 << number;
        Ok(value)
    }
}
