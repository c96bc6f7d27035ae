//! Tells the runtime library where a program's CPython keeps its frames.

use super::layout::{self, program};
use super::memory::Memory;
use crate::runtimes::python::Layout;

/// The library calls functions at a layout's addresses, so it takes one only with the right check. `seed` is new each
/// time. Programs share the places for layouts, so call this again in each round.
pub fn publish(memory: &Memory, founder: usize, seed: u64, python: Layout) {
    let words = python.to_words();
    words.iter().zip(layout::python_layout(founder)..).for_each(|(&word, index)| memory.set(index, word));
    memory.set(layout::program_field(founder, program::PYTHON_SEED), seed);
    memory.set(layout::program_field(founder, program::PYTHON_CHECK), words.into_iter().fold(seed, mix) | 1);
}

pub fn withdraw(memory: &Memory, founder: usize) {
    memory.set(layout::program_field(founder, program::PYTHON_CHECK), 0);
}

/// `MIX_INTO_KEY` of ../python.h.
fn mix(key: u64, word: u64) -> u64 {
    let key = (key ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    key ^ key >> 29
}
