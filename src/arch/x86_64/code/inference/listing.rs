//! A stretch of code as a numbered list of instructions.

use rustc_hash::{FxHashMap, FxHashSet};

use super::callees;
use crate::arch::code::Executable;
use crate::arch::x86_64::code::instruction::{Effect, Flow, Instruction, decode_in};
use crate::arch::x86_64::code::mode::Mode;

pub struct Listing {
    pub mode: Mode,
    pub instructions: Vec<Instruction>,
    /// For each instruction, the one that it calls or jumps to, if that is in the listing.
    pub targets: Vec<Option<usize>>,
    /// The addresses of the functions that are seen not to return.
    dead_ends: FxHashSet<u64>,
    /// How many bytes of arguments each callee takes off the stack. In 64-bit code none does.
    popped: FxHashMap<u64, i32>,
}

impl Listing {
    /// `code` may start inside an instruction, or hold data: decoding falls back into step within a few bytes.
    pub fn new(mode: Mode, code: &[u8], address: u64, file: &dyn Executable) -> Listing {
        let mut listing = Listing {
            mode,
            instructions: decode_in(mode, code, address).collect(),
            targets: Vec::new(),
            dead_ends: FxHashSet::default(),
            popped: FxHashMap::default(),
        };
        let target = |instruction: &Instruction| match instruction.flow {
            Flow::Call(Some(target)) | Flow::Branch(target) | Flow::Jump(target) => listing.index_of(target),
            _ => None,
        };
        listing.targets = listing.instructions.iter().map(target).collect();
        listing.dead_ends = listing.find_dead_ends();
        for instruction in listing.instructions.iter().filter(|_| mode == Mode::Bits32) {
            if let Flow::Call(Some(callee)) = instruction.flow {
                listing.popped.entry(callee).or_insert_with(|| callees::popped_by(file, callee));
            }
        }
        listing
    }

    /// What the return from the call at `index` adds to the stack pointer. Zero for any other instruction.
    pub fn popped_by(&self, index: usize) -> i32 {
        let Flow::Call(Some(callee)) = self.instructions[index].flow else { return 0 };
        self.popped.get(&callee).copied().unwrap_or(0)
    }

    /// If another function starts right after a call, the callee does not return.
    fn find_dead_ends(&self) -> FxHashSet<u64> {
        let calls = self.instructions.iter().enumerate().filter_map(|(index, instruction)| match instruction.flow {
            Flow::Call(Some(callee)) => Some((index, callee)),
            _ => None,
        });
        let called: FxHashSet<usize> = calls.clone().filter_map(|(index, _)| self.targets[index]).collect();
        let ends_function = |index: usize| self.skip_padding(index + 1).is_some_and(|next| called.contains(&next));
        calls.filter(|&(index, _)| ends_function(index)).map(|(_, callee)| callee).collect()
    }

    /// Whether the instruction may be followed by the next one.
    pub fn goes_on(&self, index: usize) -> bool {
        match self.instructions[index].flow {
            Flow::Call(Some(callee)) => !self.dead_ends.contains(&callee),
            flow => matches!(flow, Flow::Next | Flow::Branch(_) | Flow::Call(None)),
        }
    }

    pub fn follows_padding(&self, index: usize) -> bool {
        index > 0 && self.instructions[index - 1].effect == Effect::Padding
    }

    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    /// The first instruction from `index` on that is not padding.
    pub fn skip_padding(&self, index: usize) -> Option<usize> {
        (index..self.len()).find(|&index| self.instructions[index].effect != Effect::Padding)
    }
}
