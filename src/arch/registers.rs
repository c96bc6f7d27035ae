//! A thread's registers at one moment.

use super::processor::Processor;

/// A set of registers. Bit N stands for DWARF number N.
pub type RegisterMask = u64;

/// The general registers and the instruction pointer, by DWARF number. Any of them may be unknown.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    /// It says which number is which register.
    pub processor: &'static Processor,
    /// Those of unknown registers mean nothing.
    pub values: [u64; Registers::CAPACITY],
    pub known: RegisterMask,
}

impl Registers {
    /// The most registers that any known processor has. Every stack copy pays for these, so there is no room to spare.
    pub const CAPACITY: usize = 33;

    #[inline]
    pub fn unknown(processor: &'static Processor) -> Self {
        Self { processor, values: [0; Self::CAPACITY], known: 0 }
    }

    /// `values` holds the registers from number 0 on, without a hole.
    #[inline]
    pub fn from_values(processor: &'static Processor, values: &[u64]) -> Self {
        let mut registers = Self::unknown(processor);
        registers.values[..values.len()].copy_from_slice(values);
        registers.known = (1 << values.len()) - 1;
        registers
    }

    #[inline]
    pub fn get(&self, number: u8) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known & 1 << number != 0)
    }

    #[inline]
    pub fn set(&mut self, number: u8, value: u64) {
        self.values[usize::from(number)] = value;
        self.known |= 1 << number;
    }

    /// Ignores a register that unwinding has no use for.
    #[inline]
    pub fn set_by_perf_number(&mut self, perf_number: u32, value: u64) {
        if let Some(&Some(number)) = self.processor.perf_registers.get(perf_number as usize) {
            self.set(number, value);
        }
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.values[usize::from(self.processor.frames.stack_pointer)]
    }

    /// The instruction pointer.
    #[inline]
    pub fn ip(&self) -> u64 {
        self.values[usize::from(self.processor.frames.instruction_pointer)]
    }

    /// The address in the link register, if there is one and it is known.
    #[inline]
    pub fn link(&self) -> Option<u64> {
        let frames = &self.processor.frames;
        Some(self.get(frames.link_register?)? & frames.code_address_mask)
    }

    #[inline]
    pub fn set_sp(&mut self, value: u64) {
        self.set(self.processor.frames.stack_pointer, value);
    }

    #[inline]
    pub fn set_ip(&mut self, value: u64) {
        self.set(self.processor.frames.instruction_pointer, value);
    }

    #[inline]
    pub fn mask_of_sp_and_ip(&self) -> RegisterMask {
        1 << self.processor.frames.stack_pointer | 1 << self.processor.frames.instruction_pointer
    }
}
