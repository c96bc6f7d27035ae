//! Lists the instructions that a function can run, and fails unless each is surely one.
//!
//! A breakpoint on any other byte would corrupt the program. So jumps are followed from the entry. A `switch` and an
//! exception lead to places that no jump names, and code that has either is also read from end to end. Both readings
//! must then agree, and nothing may refer to those bytes as data.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::arch::boundaries::{Part, Parts};
use crate::arch::code::Executable;

/// No real function is nearly this long.
const LONGEST_PART: u64 = 4 << 20;
const MOST_PIECES: usize = 256;
const NO_EXTENT: &str = "neither a symbol nor an unwind entry says where it ends";
pub const UNSURE: &str = "its instructions cannot be told from data with certainty";

struct Loaded {
    part: Part,
    code: Vec<u8>,
    is_swept: bool,
}

/// The instructions that can run, by address.
pub struct Reach<'a> {
    file: &'a dyn Executable,
    tables: &'a dyn Parts,
    parts: Vec<Loaded>,
    most_parts: usize,
    pub instructions: BTreeMap<u64, Instruction>,
    /// The jumps that lead out of those instructions.
    pub departures: Vec<u64>,
    pub has_switch: bool,
}

/// Where a direct jump goes.
pub fn jump_target(instruction: &Instruction) -> Option<u64> {
    branch_target(instruction).filter(|_| instruction.mnemonic() != Mnemonic::Call)
}

pub fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub fn goes_on(instruction: &Instruction) -> bool {
    use Mnemonic::{Hlt, Int3, Jmp, Ret, Ud0, Ud1, Ud2};
    !matches!(instruction.mnemonic(), Hlt | Int3 | Jmp | Ret | Ud0 | Ud1 | Ud2)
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

impl<'a> Reach<'a> {
    /// Follows jumps into other functions too, until `most_parts` have been entered. A function's own pieces
    /// are always followed.
    pub fn from(
        file: &'a dyn Executable,
        tables: &'a dyn Parts,
        entry: u64,
        most_parts: usize,
    ) -> Result<Self, &'static str> {
        let (parts, instructions, departures) = Default::default();
        let mut reach = Self { file, tables, parts, most_parts, instructions, departures, has_switch: false };
        let mut pending = vec![(reach.load(entry, true).ok_or(NO_EXTENT)?, entry)];
        while let Some((part, address)) = pending.pop() {
            reach.follow(part, address, &mut pending)?;
        }
        reach.check().map(|()| reach)
    }

    pub fn has_several_parts(&self) -> bool {
        self.parts.len() > 1
    }

    /// The bytes of one of the instructions.
    pub fn bytes(&self, instruction: &Instruction) -> &[u8] {
        let code = self.index_of(instruction.ip()).and_then(|index| {
            let Loaded { part, code, .. } = &self.parts[index];
            code.get((instruction.ip() - part.range.start) as usize..)?.get(..instruction.len())
        });
        code.unwrap_or_default()
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.parts.iter().position(|loaded| loaded.part.range.contains(&address))
    }

    fn may_enter_more(&self, jump: u64) -> bool {
        self.parts.len() < self.most_parts || (self.parts.len() < MOST_PIECES && self.tables.has_frame_at(jump))
    }

    fn load(&mut self, address: u64, may_be_new: bool) -> Option<usize> {
        if let Some(index) = self.index_of(address) {
            return Some(index);
        }
        // A stub serves every caller in the file, and leads to another file.
        if !may_be_new || self.file.plt_section_start(address).is_some() {
            return None;
        }
        let part = self.tables.part_at(address).filter(|part| part.range.contains(&address))?;
        let size = Some(part.range.end - part.range.start).filter(|&size| size <= LONGEST_PART)?;
        let code = self.file.read_loaded(part.range.start, size).filter(|code| code.len() as u64 == size)?;
        self.parts.push(Loaded { part, code, is_swept: false });
        Some(self.parts.len() - 1)
    }

    fn decode(&self, part: usize, address: u64) -> Result<Instruction, &'static str> {
        let Loaded { part, code, .. } = &self.parts[part];
        let rest = code.get((address - part.range.start) as usize..).ok_or(UNSURE)?;
        Some(Decoder::with_ip(64, rest, address, DecoderOptions::NONE).decode())
            .filter(|it| !it.is_invalid())
            .ok_or(UNSURE)
    }

    /// Adds the run of instructions that begins at `address`, and notes where else it leads.
    fn follow(&mut self, part: usize, mut address: u64, pending: &mut Vec<(usize, u64)>) -> Result<(), &'static str> {
        let Part { range, has_handlers, has_unwind_entry } = self.parts[part].part.clone();
        if has_handlers {
            self.sweep(part, pending)?;
        }
        while range.contains(&address) && !self.instructions.contains_key(&address) {
            let instruction = self.decode(part, address)?;
            self.instructions.insert(address, instruction);
            match (instruction.mnemonic(), branch_target(&instruction)) {
                // Such a call is a way to get the address of what follows it.
                (Mnemonic::Call, Some(target)) if target != range.start && range.contains(&target) => {
                    return Err(UNSURE);
                }
                (Mnemonic::Call, _) if !has_unwind_entry => return Err(UNSURE),
                (Mnemonic::Call, _) => {}
                (_, Some(target)) if range.contains(&target) => pending.push((part, target)),
                (_, Some(target)) => match self.load(target, self.may_enter_more(address)) {
                    Some(other) => pending.push((other, target)),
                    None => self.departures.push(address),
                },
                (Mnemonic::Jmp, None) if self.is_switch(part, &instruction) => {
                    self.has_switch = true;
                    self.sweep(part, pending)?;
                }
                (Mnemonic::Jmp, None) => self.departures.push(address),
                _ => {}
            }
            if !goes_on(&instruction) {
                break;
            }
            address = instruction.next_ip();
        }
        Ok(())
    }

    /// Has every instruction from the part's start to its end followed.
    fn sweep(&mut self, part: usize, pending: &mut Vec<(usize, u64)>) -> Result<(), &'static str> {
        if std::mem::replace(&mut self.parts[part].is_swept, true) {
            return Ok(());
        }
        let (mut address, end) = (self.parts[part].part.range.start, self.parts[part].part.range.end);
        let (first, mut starts_run) = (pending.len(), true);
        while address < end {
            let instruction = self.decode(part, address)?;
            pending.extend(starts_run.then_some((part, address)));
            (address, starts_run) = (instruction.next_ip(), !goes_on(&instruction));
        }
        pending[first..].reverse();
        Ok(())
    }

    /// Whether an indirect jump stays in its function. Any other is a tail call.
    fn is_switch(&self, part: usize, jump: &Instruction) -> bool {
        let range = &self.parts[part].part.range;
        // Code that can be loaded anywhere adds the table's address to an entry of it.
        let follows_addition = || {
            let before = self.instructions.range(range.start..jump.ip()).rev().take(4).map(|(_, it)| it);
            let mut writers = before.filter(|it| it.op0_register() == jump.op0_register());
            writers.next().is_some_and(|it| it.mnemonic() == Mnemonic::Add && it.op1_kind() == OpKind::Register)
        };
        let table_leads_here = || {
            let table = fixed_address(jump).filter(|_| jump.memory_index() != Register::None);
            let entries = table.and_then(|table| self.file.read_loaded(table, 16)).unwrap_or_default();
            let mut targets = entries.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            targets.any(|target| target != range.start && range.contains(&target))
        };
        self.tables.has_frame_at(jump.ip())
            || if jump.op0_kind() == OpKind::Register { follows_addition() } else { table_leads_here() }
    }

    fn check(&self) -> Result<(), &'static str> {
        let all = || self.instructions.values();
        // A C library may jump over a `lock` prefix while it has one thread. No probe goes on such an instruction.
        let overlap = |(first, second): (&Instruction, &Instruction)| {
            first.next_ip() > second.ip() && !(first.has_lock_prefix() && first.next_ip() == second.next_ip())
        };
        let is_code = |address: u64| {
            self.parts.iter().all(|loaded| loaded.part.range.start != address)
                && self.instructions.range(..=address).next_back().is_some_and(|(_, it)| it.next_ip() > address)
        };
        let is_unsure = all().zip(all().skip(1)).any(overlap) || all().filter_map(fixed_address).any(is_code);
        if is_unsure { Err(UNSURE) } else { Ok(()) }
    }
}
