//! What we do to a thread's slot, whoever it belongs to.

use super::layout::{self, EDGE_WORDS, EDGES, program, slot, slot_field, state};
use super::memory::Memory;
use std::sync::atomic::Ordering;

/// Wakes the slot's thread if it sleeps. Call it after changing what the thread may be waiting for.
pub fn wake(memory: &Memory, index: usize) {
    let word = memory.get(slot_field(index, slot::SLEEPS_ON)) as usize;
    if (1..memory.words().len()).contains(&word) {
        memory.wake(word, i32::MAX as usize);
    }
}

/// Whether the slot has a table of calls, with something in it.
pub fn has_edges(memory: &Memory, index: usize) -> bool {
    layout::edges(index) < memory.words().len()
        && index < layout::EDGE_TABLES
        && memory.get(slot_field(index, slot::HAS_EDGES)) != 0
}

/// Leaves the slot as new, for any thread to claim.
pub fn free(memory: &Memory, index: usize) {
    if has_edges(memory, index) {
        let edges = &memory.words()[layout::edges(index)..][..EDGES * EDGE_WORDS];
        edges.iter().for_each(|word| word.store(0, Ordering::Relaxed));
    }
    if memory.get(slot_field(index, slot::FOUNDER)) == index as u64 {
        let fields = [program::SEQUENCE, program::LAYOUT, program::IGNORES_FILES, program::PYTHON_CHECK];
        fields.into_iter().for_each(|field| memory.set(layout::program_field(index, field), 0));
    }
    (0..slot::WORDS).filter(|&field| field != slot::STATE).for_each(|field| memory.set(slot_field(index, field), 0));
    memory.set(slot_field(index, slot::STATE), state::FREE);
    let (word, bit) = layout::claimed_bit(index);
    memory.words()[word].fetch_and(!bit, Ordering::Release);
}
