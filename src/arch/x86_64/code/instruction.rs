//! Reduces each instruction to what it does to the stack, the general registers and the flow of control.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};

use super::mode::Mode;
use crate::arch::x86_64::registers::{FRAME_POINTER, STACK_POINTER};

/// DWARF numbers, in the order in which instructions number the registers.
const DWARF_NUMBER: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
// Masks, with a bit for each DWARF number.
const RAX: u16 = 1 << 0;
const RDX: u16 = 1 << 1;
const RCX: u16 = 1 << 2;
const RBX: u16 = 1 << 3;
const RSI: u16 = 1 << 4;
const RDI: u16 = 1 << 5;
const R11: u16 = 1 << 11;
const CALLER_SAVED: u16 = RAX | RDX | RCX | RSI | RDI | 0xf << 8;
const CALLER_SAVED_32: u16 = RAX | RDX | RCX;

/// What an instruction does that matters to the frame. Registers are given by their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    None,
    /// What assemblers put between functions and before loops, to align them.
    Padding,
    /// A push or pop has `None` if its operand is no general register.
    Push(Option<u8>),
    Pop(Option<u8>),
    Leave,
    /// `to = from + offset`
    Copy {
        to: u8,
        from: u8,
        offset: i32,
    },
    /// `to = *(base + offset)`
    Load {
        to: u8,
        base: u8,
        offset: i32,
    },
    /// `*(base + offset) = from`
    Store {
        from: u8,
        base: u8,
        offset: i32,
    },
    /// Rounds the stack pointer down, by an amount that is known only at run time.
    AlignStack,
    /// Compares the stack pointer with this register, as a loop that probes a large frame does.
    CompareStack(u8),
    ClearFramePointer,
    SystemCall,
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    /// It has no target if it goes through a register or memory.
    Call(Option<u64>),
    /// A conditional jump.
    Branch(u64),
    Jump(u64),
    /// A `switch`, or a tail call through a pointer.
    IndirectJump,
    /// A return, or a tail call through the global offset table.
    Return,
    Halt,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    mode: Mode,
    pub effect: Effect,
    pub flow: Flow,
    /// The mask of the registers that it overwrites in ways that `effect` does not describe.
    pub overwritten: u16,
}

impl Instruction {
    /// What it adds to the stack pointer, if that is a constant.
    pub fn stack_change(&self) -> Option<i32> {
        match self.effect {
            _ if self.writes_otherwise(STACK_POINTER) => None,
            Effect::Copy { to: STACK_POINTER, from: STACK_POINTER, offset } => Some(offset),
            Effect::Copy { to: STACK_POINTER, .. }
            | Effect::Load { to: STACK_POINTER, .. }
            | Effect::Pop(Some(STACK_POINTER))
            | Effect::CompareStack(_)
            | Effect::Leave => None,
            Effect::Push(_) => Some(-self.mode.word()),
            Effect::Pop(_) => Some(self.mode.word()),
            _ => Some(0),
        }
    }

    /// Whether it changes `register` in a way that `effect` does not describe.
    pub fn writes_otherwise(&self, register: u8) -> bool {
        self.overwritten & 1 << register != 0
    }

    pub fn sets_frame_pointer(&self) -> bool {
        self.effect == Effect::Copy { to: FRAME_POINTER, from: STACK_POINTER, offset: 0 }
    }
}

/// Bytes that are no instruction come out as halts.
pub fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    decode_in(Mode::Bits64, code, address)
}

pub fn decode_in(mode: Mode, code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(mode.bits(), code, address, DecoderOptions::NONE).into_iter().map(move |full| {
        let (mnemonic, flow) = (full.mnemonic(), flow(&full));
        if mode == Mode::Bits32
            && let Flow::Call(Some(target)) = flow
            && let Some(after) = code.get(full.next_ip().wrapping_sub(address) as usize..)
            && let Some((effect, overwritten)) = load_of_own_address(target == full.next_ip(), after)
        {
            return Instruction { address: full.ip(), mode, effect, flow: Flow::Next, overwritten };
        }
        // The C library keeps the address of the vDSO's way into the kernel beside the thread's own data.
        if mode == Mode::Bits32 && flow == Flow::Call(None) && is_vdso_entry(&full) {
            let (effect, flow) = (Effect::SystemCall, Flow::Next);
            return Instruction { address: full.ip(), mode, effect, flow, overwritten: RAX };
        }
        let effect = effect(&full, mnemonic, mode);
        let overwritten = match effect {
            Effect::None if mode == Mode::Bits32 && mnemonic == Mnemonic::Call => CALLER_SAVED_32,
            Effect::SystemCall if mode == Mode::Bits32 => RAX,
            Effect::None | Effect::AlignStack | Effect::ClearFramePointer => overwritten(&full, mnemonic),
            Effect::SystemCall => RAX | RCX | R11,
            _ => 0,
        };
        Instruction { address: full.ip(), mode, effect, flow, overwritten }
    })
}

/// Whether the operand is `%gs:0x10`.
fn is_vdso_entry(full: &iced_x86::Instruction) -> bool {
    (full.segment_prefix(), full.memory_base(), full.memory_displacement32()) == (Register::GS, Register::None, 0x10)
}

/// 32-bit code learns its own address by a call: of the next instruction, or of a thunk that returns it in a register,
/// to which the caller adds a distance. Such a call keeps the other registers, and is made off the ABI's boundary.
/// This gives its effect and what it overwrites. `after` is the code that follows it.
fn load_of_own_address(calls_next: bool, after: &[u8]) -> Option<(Effect, u16)> {
    let register = match *after {
        _ if calls_next => return Some((Effect::Push(None), 0)),
        [0x05, ..] => DWARF_NUMBER[0],
        [0x81, operand @ 0xc0..=0xc7, ..] => DWARF_NUMBER[usize::from(operand & 7)],
        _ => return None,
    };
    (register != STACK_POINTER).then_some((Effect::None, 1 << register))
}

/// Whether the last bytes of `code` can be a call.
pub fn ends_with_call(mode: Mode, code: &[u8]) -> bool {
    (0..code.len()).any(|start| {
        let instruction = Decoder::new(mode.bits(), &code[start..], DecoderOptions::NONE).decode();
        instruction.mnemonic() == Mnemonic::Call && start + instruction.len() == code.len()
    })
}

fn flow(full: &iced_x86::Instruction) -> Flow {
    let target =
        matches!(full.op0_kind(), OpKind::NearBranch64 | OpKind::NearBranch32).then(|| full.near_branch_target());
    match (full.mnemonic(), target) {
        (Mnemonic::Call, _) => Flow::Call(target),
        (Mnemonic::Jmp, Some(target)) => Flow::Jump(target),
        (Mnemonic::Jmp, None) if full.memory_base() == Register::RIP => Flow::Return,
        (Mnemonic::Jmp, None) => Flow::IndirectJump,
        (Mnemonic::Ret, _) => Flow::Return,
        (Mnemonic::INVALID | Mnemonic::Hlt | Mnemonic::Int3 | Mnemonic::Ud1 | Mnemonic::Ud2, _) => Flow::Halt,
        (_, Some(target)) => Flow::Branch(target),
        _ => Flow::Next,
    }
}

enum Operand {
    /// The whole of a general register.
    Register(u8),
    Memory {
        base: u8,
        offset: i32,
    },
    Number(i32),
    Other,
}

fn operand(full: &iced_x86::Instruction, index: u32, mode: Mode) -> Operand {
    let first_whole = if mode == Mode::Bits64 { Register::RAX } else { Register::EAX };
    let whole = |register| number(register).filter(|_| register >= first_whole);
    let found = match full.op_kind(index) {
        OpKind::Register => whole(full.op_register(index)).map(Operand::Register),
        OpKind::Memory if full.memory_index() == Register::None && !full.has_segment_prefix() => {
            whole(full.memory_base()).map(|base| Operand::Memory { base, offset: full.memory_displacement32() as i32 })
        }
        OpKind::Immediate8to64 | OpKind::Immediate32to64 => Some(Operand::Number(full.immediate(index) as i32)),
        OpKind::Immediate8to32 | OpKind::Immediate32 if mode == Mode::Bits32 => {
            Some(Operand::Number(full.immediate(index) as i32))
        }
        _ => None,
    };
    found.unwrap_or(Operand::Other)
}

fn effect(full: &iced_x86::Instruction, mnemonic: Mnemonic, mode: Mode) -> Effect {
    use Mnemonic::*;
    use Operand::{Memory, Number, Register as Whole};
    let first_register = || if let Whole(register) = operand(full, 0, mode) { Some(register) } else { None };
    match mnemonic {
        Nop | Int3 => Effect::Padding,
        Push | Pushfq | Pushfd => Effect::Push(first_register()),
        Pop | Popfq | Popfd => Effect::Pop(first_register()),
        Leave => Effect::Leave,
        Syscall => Effect::SystemCall,
        Int if mode == Mode::Bits32 && full.immediate8() == 0x80 => Effect::SystemCall,
        Xor if [full.op0_register(), full.op1_register()].map(number) == [Some(FRAME_POINTER); 2] => {
            Effect::ClearFramePointer
        }
        Mov | Lea | Add | Sub | And | Cmp => match (mnemonic, operand(full, 0, mode), operand(full, 1, mode)) {
            // Old 32-bit processors lack the long `nop`.
            (Mov, Whole(to), Whole(from)) | (Lea, Whole(to), Memory { base: from, offset: 0 })
                if mode == Mode::Bits32 && to == from =>
            {
                Effect::Padding
            }
            (Mov, Whole(to), Whole(from)) => Effect::Copy { to, from, offset: 0 },
            (Mov, Whole(to), Memory { base, offset }) => Effect::Load { to, base, offset },
            (Mov, Memory { base, offset }, Whole(from)) => Effect::Store { from, base, offset },
            (Lea, Whole(to), Memory { base, offset }) => Effect::Copy { to, from: base, offset },
            (Add, Whole(to), Number(offset)) => Effect::Copy { to, from: to, offset },
            (Sub, Whole(to), Number(amount)) => Effect::Copy { to, from: to, offset: amount.wrapping_neg() },
            (And, Whole(STACK_POINTER), _) => Effect::AlignStack,
            (Cmp, Whole(STACK_POINTER), Whole(other)) | (Cmp, Whole(other), Whole(STACK_POINTER)) => {
                Effect::CompareStack(other)
            }
            _ => Effect::None,
        },
        _ => Effect::None,
    }
}

/// The general registers that an instruction changes, including those that it does not name.
fn overwritten(full: &iced_x86::Instruction, mnemonic: Mnemonic) -> u16 {
    use Mnemonic::*;
    let mask = |register| number(register).map_or(0, |number| 1 << number);
    let first = mask(full.op0_register());
    let is_string =
        |kind| matches!(kind, OpKind::MemorySegRSI | OpKind::MemoryESRDI | OpKind::MemorySegESI | OpKind::MemoryESEDI);
    match mnemonic {
        Cmp | Test | Bt | Jmp => 0,
        Call => CALLER_SAVED,
        Xchg | Xadd | Mulx => first | mask(full.op1_register()),
        Imul if full.op_count() > 1 => first,
        Mul | Imul | Div | Idiv | Cmpxchg8b | Cmpxchg16b | Rdtsc | Xgetbv => RAX | RDX,
        Cwd | Cdq | Cqo => RDX,
        Cbw | Cwde | Cdqe | Lahf | Cmpxchg => RAX | first,
        Loop | Loope | Loopne | Pcmpestri | Pcmpistri | Vpcmpestri | Vpcmpistri => RCX,
        Cpuid => RAX | RBX | RCX | RDX,
        Rdtscp => RAX | RCX | RDX,
        Pushad => 1 << STACK_POINTER,
        Popad => u16::from(u8::MAX),
        Enter => 1 << STACK_POINTER | 1 << FRAME_POINTER,
        _ if is_string(full.op0_kind()) || is_string(full.op1_kind()) => first | RCX | RSI | RDI,
        _ => first,
    }
}

/// The DWARF number of the general register that this is, or is a part of.
fn number(register: Register) -> Option<u8> {
    let after = |first: Register| (register as usize).checked_sub(first as usize);
    let index = match register {
        _ if register > Register::R15 => return None,
        _ if register >= Register::AX => after(Register::AX)? % 16,
        // AH to BH come between BL and SPL.
        _ => after(Register::AH).or(after(Register::AL))?,
    };
    Some(DWARF_NUMBER[index])
}
