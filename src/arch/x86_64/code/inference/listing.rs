//! A stretch of code as a numbered list of instructions.

use rustc_hash::FxHashSet;

use crate::arch::x86_64::code::instruction::{Effect, Flow, Instruction, decode_in};
use crate::arch::x86_64::code::mode::Mode;

pub struct Listing {
    pub mode: Mode,
    pub instructions: Vec<Instruction>,
    /// For each instruction, the one that it calls or jumps to, if that is in the listing.
    pub targets: Vec<Option<usize>>,
    /// The addresses of the functions that are seen not to return.
    dead_ends: FxHashSet<u64>,
}

impl Listing {
    /// `code` may start inside an instruction, or hold data: decoding falls back into step within a few bytes.
    pub fn new(mode: Mode, code: &[u8], address: u64) -> Listing {
        let mut listing = Listing {
            mode,
            instructions: decode_in(mode, code, address).collect(),
            targets: Vec::new(),
            dead_ends: FxHashSet::default(),
        };
        let target = |instruction: &Instruction| match instruction.flow {
            Flow::Call(Some(target)) | Flow::Branch(target) | Flow::Jump(target) => listing.index_of(target),
            _ => None,
        };
        listing.targets = listing.instructions.iter().map(target).collect();
        listing.dead_ends = listing.find_dead_ends();
        listing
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
