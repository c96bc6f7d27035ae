//! Infers the layout of frames from the instructions, for code that has no unwind entries: hand-written assembly,
//! nearly all of musl, and the start-up functions in every program.
//!
//! A stretch of code is decoded into a [`listing`]. From each return, [`returns`] works backwards to how far the return
//! address is from the stack pointer. With that, [`functions`] finds where functions start, and runs each forwards on
//! the abstract [`machine`], which gives a [`layout`] for each instruction. No symbols are needed.

mod functions;
mod layout;
mod listing;
mod machine;
mod returns;

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::arch::code::{Executable, Inference};
use crate::arch::rule::Rule;
use crate::arch::x86_64::code::mode::Mode;
use functions::Run;
use listing::Listing;

/// Code is analysed a block at a time, so that a huge binary costs no more than the parts of it that run.
const BLOCK: u64 = 32 << 10;
/// The functions in a block may start and end this far outside it.
const MARGIN: u64 = 24 << 10;
/// The cache starts again at this many blocks.
const CACHE_LIMIT: usize = 1024;

/// What has been inferred for one binary.
pub struct InferredBlocks {
    mode: Mode,
    /// By the first address of a block, or of the part of it that has no unwind entries.
    blocks: FxHashMap<u64, Box<[Run]>>,
}

impl Inference for InferredBlocks {
    fn rule(&mut self, file: &dyn Executable, uncovered: Range<u64>, address: u64) -> Option<Rule> {
        self.run(file, uncovered, address)?.layout?.rule(self.mode)
    }

    fn function_start(&mut self, file: &dyn Executable, uncovered: Range<u64>, address: u64) -> Option<u64> {
        self.run(file, uncovered, address)?.function
    }
}

impl InferredBlocks {
    pub fn new(mode: Mode) -> Self {
        Self { mode, blocks: FxHashMap::default() }
    }

    /// The run of instructions that holds `address`. Its block is analysed when it is first asked about.
    fn run(&mut self, file: &dyn Executable, uncovered: Range<u64>, address: u64) -> Option<&Run> {
        if !uncovered.contains(&address) {
            return None;
        }
        if self.blocks.len() == CACHE_LIMIT {
            self.blocks.clear();
        }
        let aligned = address - address % BLOCK;
        let block = aligned.max(uncovered.start)..aligned.saturating_add(BLOCK).min(uncovered.end);
        let runs = self.blocks.entry(block.start).or_insert_with(|| {
            let start = block.start.saturating_sub(MARGIN).max(uncovered.start);
            let end = block.end.saturating_add(MARGIN).min(uncovered.end);
            let code = file.read_loaded(start, end - start).unwrap_or_default();
            functions::analyse(&Listing::new(self.mode, &code, start), file.entry_point(), block)
        });
        runs[..runs.partition_point(|run| run.start <= address)].last()
    }
}
