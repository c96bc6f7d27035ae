//! Lists the instructions that a function can run, and fails unless each is surely one.
//!
//! A breakpoint on any other byte would corrupt the program. So jumps are followed from the entry. A `switch` and an
//! exception lead to places that no jump names, and code that has either is also read from end to end. Both readings
//! must then agree, and nothing may refer to those bytes as data.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::boundaries::{Part, Parts};
use super::code::Executable;

/// No real function is nearly this long.
const LONGEST_PART: u64 = 4 << 20;
/// Tail calls are followed through this many functions and pieces of them.
const MOST_PARTS: usize = 64;
/// How many instructions may run between an entry or a return and the probe that stands for it.
pub const LONGEST_PRELUDE: usize = 12;
const MOST_PIECES: usize = 256;
const NO_EXTENT: &str = "neither a symbol nor an unwind entry says where it ends";
pub const UNSURE: &str = "its instructions cannot be told from data with certainty";
pub const NO_ENTRY: &str = "it begins with instructions that the kernel cannot probe safely";

/// Where an instruction may lead, apart from the one after it.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    None,
    /// It has no target if it goes through a register or memory.
    Call(Option<u64>),
    /// With a condition or without.
    Jump(u64),
    IndirectJump,
}

/// One processor's instruction.
pub trait Reached: Copy {
    /// `code` is the bytes from `address` on. `None` if they are no instruction.
    fn decode(code: &[u8], address: u64) -> Option<Self>;

    fn start(&self) -> u64;

    fn end(&self) -> u64;

    fn turn(&self) -> Turn;

    /// Whether the instruction after it can run next.
    fn goes_on(&self) -> bool;

    /// Whether the function has a frame on the stack at this jump, which is then no tail call.
    fn is_in_frame(&self, reach: &Reach<Self>) -> bool {
        reach.tables.has_frame_at(self.start())
    }

    /// Whether this indirect jump looks like a `switch` of the function with this `range`.
    fn is_switch(&self, reach: &Reach<Self>, range: &Range<u64>) -> bool;

    /// Whether true code may have the instruction `inner` inside this one.
    fn may_be_entered_at(&self, _inner: &Self) -> bool {
        false
    }

    /// The fixed addresses that the instructions may use for data.
    fn data_addresses(reach: &Reach<Self>) -> Vec<u64>;

    /// Where a direct jump goes.
    fn jump_target(&self) -> Option<u64> {
        if let Turn::Jump(target) = self.turn() { Some(target) } else { None }
    }
}

struct Loaded {
    part: Part,
    code: Vec<u8>,
    is_swept: bool,
}

/// The instructions that can run, by address.
pub struct Reach<'a, I> {
    pub file: &'a dyn Executable,
    pub tables: &'a dyn Parts,
    parts: Vec<Loaded>,
    most_parts: usize,
    pub instructions: BTreeMap<u64, I>,
    /// The jumps that lead out of those instructions.
    pub departures: Vec<u64>,
    pub has_switch: bool,
}

impl<'a, I: Reached> Reach<'a, I> {
    /// All that a call of the function can run, until it returns or makes a tail call that cannot be followed.
    pub fn of_call(file: &'a dyn Executable, tables: &'a dyn Parts, start: u64) -> Result<Self, &'static str> {
        // A function's own code may be clear although that of one which it jumps to is not.
        let reach = Self::from(file, tables, start, MOST_PARTS).or_else(|_| Self::from(file, tables, start, 1))?;
        // With a frame on the stack it is no tail call, and the function may return from code that we cannot see.
        let is_unsure = reach.departures.iter().any(|address| reach.instructions[address].is_in_frame(&reach));
        if is_unsure { Err(UNSURE) } else { Ok(reach) }
    }

    /// The function that a call surely returns to at `address`, and where that call is. `None` if a loop may pass there
    /// without making the call.
    pub fn around_return(file: &'a dyn Executable, tables: &'a dyn Parts, address: u64) -> Option<(Self, u64)> {
        let reach = Self::from(file, tables, tables.part_at(address)?.range.start, 1).ok()?;
        let (&start, call) = reach.instructions.range(..address).next_back()?;
        let is_return = matches!(call.turn(), Turn::Call(_)) && call.end() == address;
        let may_loop = reach.jump_targets().contains(&address) && reach.may_loop(address, start);
        (is_return && reach.instructions.contains_key(&address) && !may_loop).then_some((reach, start))
    }

    /// Follows jumps into other functions too, until `most_parts` have been entered. A function's own pieces
    /// are always followed.
    fn from(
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

    /// Whether it jumps to other code, which may be another function.
    pub fn jumps_away(&self) -> bool {
        self.parts.len() > 1 || !self.departures.is_empty()
    }

    pub fn jump_targets(&self) -> BTreeSet<u64> {
        self.instructions.values().filter_map(I::jump_target).collect()
    }

    /// Whether the target of a jump may run again and again, while the instruction at `avoided` does not.
    pub fn may_loop(&self, target: u64, avoided: u64) -> bool {
        self.has_switch || self.leads_to(target, target, Some(avoided))
    }

    /// Whether the instruction at `goal` can run after that at `start`, with none at `avoided` between them.
    pub fn leads_to(&self, start: u64, goal: u64, avoided: Option<u64>) -> bool {
        let (mut pending, mut seen) = (vec![start], BTreeSet::from_iter(avoided));
        while let Some(at) = pending.pop() {
            let Some(instruction) = self.instructions.get(&at).filter(|_| seen.insert(at)) else { continue };
            let next = [instruction.jump_target(), instruction.goes_on().then(|| instruction.end())];
            if next.contains(&Some(goal)) {
                return true;
            }
            pending.extend(next.into_iter().flatten());
        }
        false
    }

    /// The bytes of one of the instructions.
    pub fn bytes(&self, instruction: &I) -> &[u8] {
        let code = self.index_of(instruction.start()).and_then(|index| {
            let Loaded { part, code, .. } = &self.parts[index];
            code.get((instruction.start() - part.range.start) as usize..(instruction.end() - part.range.start) as usize)
        });
        code.unwrap_or_default()
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.parts.iter().position(|loaded| loaded.part.range.contains(&address))
    }

    fn may_enter_more(&self, jump: &I) -> bool {
        self.parts.len() < self.most_parts || (self.parts.len() < MOST_PIECES && jump.is_in_frame(self))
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

    fn decode(&self, part: usize, address: u64) -> Result<I, &'static str> {
        let Loaded { part, code, .. } = &self.parts[part];
        let rest = code.get((address - part.range.start) as usize..).ok_or(UNSURE)?;
        I::decode(rest, address).ok_or(UNSURE)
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
            match instruction.turn() {
                // Such a call is a way to get the address of what follows it.
                Turn::Call(Some(target)) if target != range.start && range.contains(&target) => {
                    return Err(UNSURE);
                }
                Turn::Call(_) if !has_unwind_entry => return Err(UNSURE),
                Turn::Call(_) => {}
                Turn::Jump(target) if range.contains(&target) => pending.push((part, target)),
                Turn::Jump(target) => match self.load(target, self.may_enter_more(&instruction)) {
                    Some(other) => pending.push((other, target)),
                    None => self.departures.push(address),
                },
                Turn::IndirectJump if instruction.is_in_frame(self) || instruction.is_switch(self, &range) => {
                    self.has_switch = true;
                    self.sweep(part, pending)?;
                }
                Turn::IndirectJump => self.departures.push(address),
                Turn::None => {}
            }
            if !instruction.goes_on() {
                break;
            }
            address = instruction.end();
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
            (address, starts_run) = (instruction.end(), !instruction.goes_on());
        }
        pending[first..].reverse();
        Ok(())
    }

    fn check(&self) -> Result<(), &'static str> {
        let all = || self.instructions.values();
        let overlap = |(first, second): (&I, &I)| first.end() > second.start() && !first.may_be_entered_at(second);
        let is_code = |address: u64| {
            self.parts.iter().all(|loaded| loaded.part.range.start != address)
                && self.instructions.range(..=address).next_back().is_some_and(|(_, it)| it.end() > address)
        };
        let is_unsure = all().zip(all().skip(1)).any(overlap) || I::data_addresses(self).into_iter().any(is_code);
        if is_unsure { Err(UNSURE) } else { Ok(()) }
    }
}
