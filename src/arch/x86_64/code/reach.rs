//! What `arch/reach.rs` must know of an x86-64 instruction, to be sure of a function's code.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::arch::reach::{self, Reached, Turn};

pub type Reach<'a> = reach::Reach<'a, Instruction>;

pub fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

/// The fixed address in a memory operand, to which an index may be added.
fn fixed_address(instruction: &Instruction) -> Option<u64> {
    let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let is_address = !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Lea)
        && instruction.memory_base() == Register::None
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    (has_memory && (is_address || instruction.memory_base() == Register::RIP))
        .then(|| instruction.memory_displacement64())
}

impl Reached for Instruction {
    fn decode(code: &[u8], address: u64) -> Option<Self> {
        Some(Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode()).filter(|it| !it.is_invalid())
    }

    fn start(&self) -> u64 {
        self.ip()
    }

    fn end(&self) -> u64 {
        self.next_ip()
    }

    fn turn(&self) -> Turn {
        match (self.mnemonic(), branch_target(self)) {
            (Mnemonic::Call, target) => Turn::Call(target),
            (_, Some(target)) => Turn::Jump(target),
            (Mnemonic::Jmp, None) => Turn::IndirectJump,
            _ => Turn::None,
        }
    }

    fn goes_on(&self) -> bool {
        use Mnemonic::{Hlt, Int3, Jmp, Ret, Ud0, Ud1, Ud2};
        !matches!(self.mnemonic(), Hlt | Int3 | Jmp | Ret | Ud0 | Ud1 | Ud2)
    }

    fn is_switch(&self, reach: &Reach, range: &Range<u64>) -> bool {
        // Code that can be loaded anywhere adds the table's address to an entry of it.
        let follows_addition = || {
            let before = reach.instructions.range(range.start..self.ip()).rev().take(4).map(|(_, it)| it);
            let mut writers = before.filter(|it| it.op0_register() == self.op0_register());
            writers.next().is_some_and(|it| it.mnemonic() == Mnemonic::Add && it.op1_kind() == OpKind::Register)
        };
        let table_leads_here = || {
            let table = fixed_address(self).filter(|_| self.memory_index() != Register::None);
            let entries = table.and_then(|table| reach.file.read_loaded(table, 16)).unwrap_or_default();
            let mut targets = entries.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            targets.any(|target| target != range.start && range.contains(&target))
        };
        if self.op0_kind() == OpKind::Register { follows_addition() } else { table_leads_here() }
    }

    /// A C library may jump over a `lock` prefix while it has one thread. No probe goes on such an instruction.
    fn may_be_entered_at(&self, inner: &Self) -> bool {
        self.has_lock_prefix() && self.next_ip() == inner.next_ip()
    }

    fn data_addresses(reach: &Reach) -> Vec<u64> {
        reach.instructions.values().filter_map(fixed_address).collect()
    }
}
