//! Keeps what a processor has inferred of the frames in one file's code, a block at a time.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::code::{Executable, Inference};
use super::rule::Rule;

/// Code is analysed a block at a time, so that a huge binary costs no more than the parts of it that run.
const BLOCK: u64 = 32 << 10;
/// The functions in a block may start and end this far outside it.
const MARGIN: u64 = 24 << 10;
/// The cache starts again at this many blocks.
const CACHE_LIMIT: usize = 1024;

/// The layout of a frame, in a form that is cheap to make and compare.
pub trait IntoRule: Copy + Send {
    fn rule(self) -> Rule;
}

/// Instructions in a row that have the same function and layout.
pub struct Run<L> {
    pub start: u64,
    pub function: Option<u64>,
    pub layout: Option<L>,
}

/// Gives the runs of the instructions in `wanted`. `code` is at `address` in `file`.
pub type Analysis<L> = fn(code: &[u8], address: u64, file: &dyn Executable, wanted: Range<u64>) -> Box<[Run<L>]>;

/// What has been inferred for one binary.
pub struct InferredBlocks<L> {
    analyse: Analysis<L>,
    /// By the first address of a block, or of the part of it that has no unwind entries.
    blocks: FxHashMap<u64, Box<[Run<L>]>>,
}

impl<L: IntoRule> Inference for InferredBlocks<L> {
    fn rule(&mut self, file: &dyn Executable, uncovered: Range<u64>, address: u64) -> Option<Rule> {
        Some(self.run(file, uncovered, address)?.layout?.rule())
    }

    fn function_start(&mut self, file: &dyn Executable, uncovered: Range<u64>, address: u64) -> Option<u64> {
        self.run(file, uncovered, address)?.function
    }
}

impl<L> InferredBlocks<L> {
    pub fn new(analyse: Analysis<L>) -> Self {
        Self { analyse, blocks: FxHashMap::default() }
    }

    /// The run of instructions that holds `address`. Its block is analysed when it is first asked about.
    fn run(&mut self, file: &dyn Executable, uncovered: Range<u64>, address: u64) -> Option<&Run<L>> {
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
            (self.analyse)(&code, start, file, block)
        });
        runs[..runs.partition_point(|run| run.start <= address)].last()
    }
}
