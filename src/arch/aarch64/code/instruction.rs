//! Reduces each instruction to what it does to the stack, the general registers and the flow of control.
//!
//! Every instruction is one aligned word, whose upper bits give its class, so this needs no full decoder. Registers go
//! by DWARF number. Where an instruction's register 31 is the zero register, it is never reported.

use crate::arch::aarch64::registers::{FRAME_POINTER, LINK_REGISTER, STACK_POINTER};
use crate::arch::code::Executable;

/// The bytes in an instruction.
pub const LENGTH: u64 = 4;
/// x0 to x18, and the link register.
const CALLER_SAVED: u32 = 0x7ffff | 1 << LINK_REGISTER;

/// What an instruction does that matters to the frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    None,
    /// `nop`, which assemblers put between functions and before loops, to align them.
    Padding,
    /// `bti`, which marks a place that an indirect jump or call may go to.
    Landing,
    /// Signs the link register, as `paciasp` does.
    Sign,
    /// Checks the link register's signature and removes it, as `autiasp` does.
    Authenticate,
    /// `to = from + offset`
    Copy {
        to: u8,
        from: u8,
        offset: i32,
    },
    /// `to = from + amount`, or `from - amount`, where `amount` is a register. A large frame is made so.
    Add {
        to: u8,
        from: u8,
        amount: u8,
        subtracts: bool,
    },
    /// `to = value`, by `movz` or `movn`.
    Number {
        to: u8,
        value: u64,
    },
    /// `to = address`, by `adr`, or by `adrp` if it is that of a page.
    Address {
        to: u8,
        address: u64,
        is_page: bool,
    },
    Load(Transfer),
    Store(Transfer),
    SystemCall,
}

/// A load or a store, at a constant distance from a register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    /// The registers at the address and in the word after it. Each is `None` unless it is a whole general register.
    pub registers: [Option<u8>; 2],
    pub base: u8,
    /// The address, less the value that `base` had before the instruction.
    pub offset: i32,
    /// What the instruction adds to `base`.
    pub advance: i32,
}

impl Transfer {
    /// Each whole general register, with its address less the value that `base` had before the instruction.
    pub fn slots(self) -> impl Iterator<Item = (u8, i32)> {
        self.registers.into_iter().zip([self.offset, self.offset + 8]).filter_map(|(number, at)| Some((number?, at)))
    }
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// It has no target if it goes through a register.
    Call(Option<u64>),
    /// A conditional jump.
    Branch(u64),
    Jump(u64),
    /// A `switch` or a tail call, through this register.
    IndirectJump(u8),
    /// To the address in this register, which is nearly always the link register.
    Return(u8),
    Halt,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub word: u32,
    pub effect: Effect,
    pub flow: Flow,
    /// The mask of the registers that it overwrites in ways that `effect` does not describe.
    pub overwritten: u32,
}

impl Instruction {
    /// A word that belongs to no class of instructions is a halt.
    pub fn new(word: u32, address: u64) -> Self {
        let (bits, mut flow) = (Bits(word), Flow::Next);
        let (effect, overwritten) = match bits.field(25, 4) {
            0b1000 | 0b1001 => with_number(bits, address),
            0b1010 | 0b1011 => {
                flow = flow_of(bits, address);
                if matches!(flow, Flow::Call(_)) { (Effect::None, CALLER_SAVED) } else { system(bits) }
            }
            0b0100 | 0b0110 | 0b1100 | 0b1110 => with_memory(bits),
            0b0101 | 0b1101 => with_registers(bits),
            0b0010 | 0b0111 | 0b1111 => (Effect::None, written_from_vectors(bits)),
            // The matrix extension.
            0b0000 if bits.is_set(31) => (Effect::None, 0),
            _ => {
                flow = Flow::Halt;
                (Effect::None, 0)
            }
        };
        Self { address, word, effect, flow, overwritten }
    }

    /// `None` if the address is not aligned, or not in the file.
    pub fn at(file: &dyn Executable, address: u64) -> Option<Self> {
        decode(&file.read_loaded(address, LENGTH)?, address).next().filter(|_| address.is_multiple_of(LENGTH))
    }

    /// The address of the instruction after it.
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(LENGTH)
    }

    /// What it adds to the stack pointer, if that is a constant.
    pub fn stack_change(&self) -> Option<i32> {
        match self.effect {
            _ if self.writes_otherwise(STACK_POINTER) => None,
            Effect::Copy { to: STACK_POINTER, from: STACK_POINTER, offset } => Some(offset),
            Effect::Load(transfer) | Effect::Store(transfer) if transfer.base == STACK_POINTER => {
                Some(transfer.advance)
            }
            _ => (!self.writes(STACK_POINTER)).then_some(0),
        }
    }

    /// Whether it changes `register` in a way that `effect` does not describe.
    pub fn writes_otherwise(&self, register: u8) -> bool {
        self.overwritten & 1 << register != 0
    }

    /// Whether it changes `register` in any way but by signing it.
    pub fn writes(&self, register: u8) -> bool {
        let advances = |transfer: Transfer| transfer.base == register && transfer.advance != 0;
        self.writes_otherwise(register)
            || match self.effect {
                Effect::Copy { to, .. } | Effect::Add { to, .. } => to == register,
                Effect::Number { to, .. } | Effect::Address { to, .. } => to == register,
                Effect::Load(transfer) => advances(transfer) || transfer.registers.contains(&Some(register)),
                Effect::Store(transfer) => advances(transfer),
                _ => false,
            }
    }

    /// How far above the stack pointer it puts the frame pointer, if that is what it does.
    pub fn sets_frame_pointer(&self) -> Option<i32> {
        let Effect::Copy { to: FRAME_POINTER, from: STACK_POINTER, offset } = self.effect else { return None };
        Some(offset)
    }
}

/// Bytes left over at the end are ignored.
pub fn decode(code: &[u8], address: u64) -> impl DoubleEndedIterator<Item = Instruction> {
    let words = code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).enumerate();
    words.map(move |(index, word)| Instruction::new(word, address.wrapping_add(LENGTH * index as u64)))
}

/// An instruction's word, for taking apart.
#[derive(Clone, Copy)]
pub struct Bits(pub u32);

impl Bits {
    pub fn field(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    pub fn signed(self, lowest: u32, count: u32) -> i32 {
        (self.0 << (32 - lowest - count)) as i32 >> (32 - count)
    }

    pub fn is_set(self, bit: u32) -> bool {
        self.field(bit, 1) == 1
    }

    /// Whether the bits of `mask` are those of `pattern`.
    pub fn is(self, pattern: u32, mask: u32) -> bool {
        self.0 & mask == pattern
    }

    /// A register, where 31 is the stack pointer.
    pub fn register(self, lowest: u32) -> u8 {
        self.field(lowest, 5) as u8
    }

    /// A register, where 31 is the zero register.
    pub fn general(self, lowest: u32) -> Option<u8> {
        Some(self.register(lowest)).filter(|&number| number != STACK_POINTER)
    }

    /// The address that lies a signed number of instructions from `address`.
    pub fn target(self, address: u64, lowest: u32, count: u32) -> u64 {
        address.wrapping_add_signed(i64::from(self.signed(lowest, count)) * LENGTH as i64)
    }

    fn general_mask(self, lowest: u32) -> u32 {
        self.general(lowest).map_or(0, |number| 1 << number)
    }

    /// Where the result may go to the stack pointer, that is so unless the instruction sets the flags.
    fn result_mask(self, sets_flags: bool) -> u32 {
        if sets_flags { self.general_mask(0) } else { 1 << self.register(0) }
    }
}

fn flow_of(bits: Bits, address: u64) -> Flow {
    match bits.field(24, 8) {
        0x14..=0x17 => Flow::Jump(bits.target(address, 0, 26)),
        0x94..=0x97 => Flow::Call(Some(bits.target(address, 0, 26))),
        // The conditions `al` and `nv` always hold.
        0x54 if bits.field(1, 3) == 7 => Flow::Jump(bits.target(address, 5, 19)),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(bits.target(address, 5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(bits.target(address, 5, 14)),
        // `cb`, which compares and branches.
        0x74 | 0x75 | 0xf4 | 0xf5 => Flow::Branch(bits.target(address, 5, 9)),
        // `retaasppc` and `retabsppc`.
        0x55 => Flow::Return(LINK_REGISTER),
        0xd6 | 0xd7 if bits.field(16, 5) == 31 => match bits.field(21, 3) {
            0 => Flow::IndirectJump(bits.register(5)),
            1 => Flow::Call(None),
            // `retaa` and `retab` name no register.
            2 => Flow::Return(if bits.is_set(11) { LINK_REGISTER } else { bits.register(5) }),
            _ => Flow::Halt,
        },
        0xd4 if is_system_call(bits) => Flow::Next,
        0xd5 => Flow::Next,
        _ => Flow::Halt,
    }
}

fn is_system_call(bits: Bits) -> bool {
    bits.is(0xd400_0001, 0xffe0_001f)
}

fn system(bits: Bits) -> (Effect, u32) {
    if is_system_call(bits) {
        return (Effect::SystemCall, 1);
    }
    if !bits.is(0xd503_201f, 0xffff_f01f) {
        // `mrs` and `sysl` have a result.
        return (Effect::None, if bits.is(0xd520_0000, 0xffe0_0000) { bits.general_mask(0) } else { 0 });
    }
    match bits.field(5, 7) {
        0 => (Effect::Padding, 0),
        // These sign or check x17.
        8 | 10 | 12 | 14 => (Effect::None, 1 << 17),
        24..=27 => (Effect::Sign, 0),
        7 | 28..=31 => (Effect::Authenticate, 0),
        32 | 34 | 36 | 38 => (Effect::Landing, 0),
        // `chkfeat`
        40 => (Effect::None, 1 << 16),
        _ => (Effect::None, 0),
    }
}

/// Arithmetic with a constant.
fn with_number(bits: Bits, address: u64) -> (Effect, u32) {
    let (is_wide, operation) = (bits.is_set(31), bits.field(29, 2));
    match (bits.field(23, 3), bits.general(0)) {
        (0 | 1, Some(to)) => {
            let (distance, is_page) = (i64::from(bits.signed(5, 19)) << 2 | i64::from(operation), is_wide);
            let (from, distance) = if is_page { (address & !0xfff, distance << 12) } else { (address, distance) };
            (Effect::Address { to, address: from.wrapping_add_signed(distance), is_page }, 0)
        }
        (2, _) if is_wide && !bits.is_set(29) => {
            let amount = (bits.field(10, 12) << (12 * bits.field(22, 1))) as i32;
            let offset = if bits.is_set(30) { -amount } else { amount };
            (Effect::Copy { to: bits.register(0), from: bits.register(5), offset }, 0)
        }
        (2, _) => (Effect::None, bits.result_mask(bits.is_set(29))),
        // `addg` and `subg`, or else a minimum or maximum.
        (3, _) => (Effect::None, bits.result_mask(bits.is_set(22))),
        (4, _) => (Effect::None, bits.result_mask(operation == 3)),
        (5, Some(to)) if operation.is_multiple_of(2) => {
            let shifted = u64::from(bits.field(5, 16)) << (16 * bits.field(21, 2));
            let value = if operation == 0 { !shifted } else { shifted };
            (Effect::Number { to, value: if is_wide { value } else { value & 0xffff_ffff } }, 0)
        }
        _ => (Effect::None, bits.general_mask(0)),
    }
}

/// Arithmetic on registers alone.
fn with_registers(bits: Bits) -> (Effect, u32) {
    let add = |to, from, amount| (Effect::Add { to, from, amount, subtracts: bits.is_set(30) }, 0);
    match (bits.general(0), bits.general(5), bits.general(16)) {
        (Some(to), None, Some(from)) if bits.is(0xaa00_0000, 0xffe0_fc00) => (Effect::Copy { to, from, offset: 0 }, 0),
        (Some(to), Some(from), Some(amount)) if bits.is(0x8b00_0000, 0xbfe0_fc00) => add(to, from, amount),
        // The form that extends its last operand is the one that can name the stack pointer.
        (_, _, Some(amount)) if bits.is(0x8b20_6000, 0xbfe0_7c00) => add(bits.register(0), bits.register(5), amount),
        _ if bits.is(0x0b20_0000, 0x1f20_0000) => (Effect::None, bits.result_mask(bits.is_set(29))),
        // Conditional comparisons, `rmif` and `setf` change only the flags.
        _ if bits.is(0x1a40_0000, 0x1fe0_0000) => (Effect::None, 0),
        _ if bits.is(0x3a00_0000, 0x7fe0_0000) && bits.field(10, 6) != 0 => (Effect::None, 0),
        _ => (Effect::None, bits.general_mask(0)),
    }
}

fn with_memory(bits: Bits) -> (Effect, u32) {
    let (size, is_vector, base_mask) = (bits.field(30, 2), bits.is_set(26), 1 << bits.register(5));
    let first_mask = if is_vector { 0 } else { bits.general_mask(0) };
    let overwritten = match (bits.field(28, 2), bits.is_set(24)) {
        (2, _) => return pair(bits),
        (3, _) => return single(bits),
        // Vectors of structures, which may move their base on.
        (0, _) if is_vector => base_mask * bits.field(23, 1),
        // Comparing and swapping, of one register or of two.
        (0, _) if bits.is_set(21) && bits.is_set(23) => bits.general_mask(16),
        (0, _) if bits.is_set(21) && size < 2 => 3 << bits.register(16) & !(1 << STACK_POINTER),
        // Exclusive and ordered loads, and the stores that report whether they took place.
        (0, _) if bits.is_set(22) => first_mask | if bits.is_set(21) { bits.general_mask(10) } else { 0 },
        (0, _) => bits.general_mask(16),
        // A load from near the instruction, or a prefetch.
        (_, false) if size == 3 => 0,
        (_, false) => first_mask,
        (_, true) if bits.field(10, 2) == 0 => first_mask * u32::from(bits.field(22, 2) != 0),
        // Stores of memory tags.
        (_, true) if bits.is_set(21) && size == 3 => base_mask * bits.field(10, 1),
        // Copying and filling memory, and rarer ones.
        (_, true) => bits.general_mask(0) | bits.general_mask(5) | bits.general_mask(16),
    };
    (Effect::None, overwritten)
}

/// `mode` is 1 if the base moves after the access, and 3 if it moves before.
fn transfer(bits: Bits, is_load: bool, registers: [Option<u8>; 2], mode: u32, distance: i32) -> Effect {
    let (offset, advance) = (if mode == 1 { 0 } else { distance }, if mode % 2 == 1 { distance } else { 0 });
    let transfer = Transfer { registers, base: bits.register(5), offset, advance };
    if is_load { Effect::Load(transfer) } else { Effect::Store(transfer) }
}

fn pair(bits: Bits) -> (Effect, u32) {
    let (size, is_vector, is_load) = (bits.field(30, 2), bits.is_set(26), bits.is_set(22));
    let scale = match size {
        _ if is_vector => 4 << size,
        // `stgp`
        1 if !is_load => 16,
        0 | 1 => 4,
        _ => 8,
    };
    let is_whole = !is_vector && size >= 2;
    let registers = [0, 10].map(|lowest| bits.general(lowest).filter(|_| is_whole));
    let overwritten = if is_load && !is_vector && !is_whole { bits.general_mask(0) | bits.general_mask(10) } else { 0 };
    (transfer(bits, is_load, registers, bits.field(23, 2), bits.signed(15, 7) * scale), overwritten)
}

fn single(bits: Bits) -> (Effect, u32) {
    let (size, is_vector, operation, mode) = (bits.field(30, 2), bits.is_set(26), bits.field(22, 2), bits.field(10, 2));
    let is_load = if is_vector { operation % 2 == 1 } else { operation != 0 };
    let is_prefetch = !is_vector && size == 3 && operation == 2;
    let loaded = if is_load && !is_vector && !is_prefetch { bits.general_mask(0) } else { 0 };
    let (mode, distance) = match mode {
        _ if bits.is_set(24) => (0, (bits.field(10, 12) << if is_vector && operation > 1 { 4 } else { size }) as i32),
        _ if !bits.is_set(21) => (mode, bits.signed(12, 9)),
        // With a register for an offset.
        2 => return (Effect::None, loaded),
        // An atomic operation, or a load through a signed pointer.
        _ => return (Effect::None, bits.general_mask(0) | bits.field(11, 1) << bits.register(5)),
    };
    let whole = bits.general(0).filter(|_| !is_vector && size == 3 && operation < 2);
    (transfer(bits, is_load, [whole, None], mode, distance), if whole.is_some() { 0 } else { loaded })
}

/// The general register that a floating-point or vector instruction writes, if any.
fn written_from_vectors(bits: Bits) -> u32 {
    const TO_GENERAL: [(u32, u32); 10] = [
        // Conversions to integers, `fmov`, and conversions to fixed point.
        (0x1e20_0000, 0x7f22_fc00),
        (0x1e26_0000, 0x7f27_fc00),
        (0x1e18_0000, 0x7f3e_0000),
        // `smov` and `umov`.
        (0x0e00_2c00, 0xbfe0_ec00),
        // Scalable vectors: their length, counts of their elements, and their last element.
        (0x04bf_5000, 0xffff_f000),
        (0x0420_e000, 0xff20_e000),
        (0x2520_8000, 0xff3f_c000),
        (0x2528_8800, 0xff38_f800),
        (0x0520_a000, 0xff3e_e000),
        (0x0530_a000, 0xff3e_e000),
    ];
    // `addvl` and `addpl`, which make room for scalable vectors on the stack.
    if bits.is(0x0420_5000, 0xffa0_f000) {
        return 1 << bits.register(0);
    }
    if TO_GENERAL.iter().any(|&(pattern, mask)| bits.is(pattern, mask)) { bits.general_mask(0) } else { 0 }
}
