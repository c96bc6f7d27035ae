//! The shared memory, as indexes of 64-bit words. The numbers come from runtime/shared.h, which explains the fields.

use crate::capture::c_layout::constants_from_c;
use crate::capture::host::CALLER_REGISTERS;
use c::word::shared;

#[allow(dead_code, non_upper_case_globals)]
mod c {
    include!(concat!(env!("OUT_DIR"), "/runtime_layout.rs"));
}

pub use c::word::{edge, file, header, program, ring_ends, rule_entry};
pub use c::{RUNTIME_VARIABLE, SHARED_MAGIC as MAGIC};

constants_from_c! {
    usize: SLOTS, RINGS, LARGE_RINGS, LARGE_RING_WORDS, SMALL_RING_WORDS, LARGEST_RULE_TABLE, RULE_PROBES, EDGE_TABLES, EDGES,
        MOST_FILES;
    u64: KNOWN_FILE, IGNORED, HEAD_SHIFT, ONLY_RETURN_ADDRESS;
}

pub const FILE_WORDS: usize = c::size::file / 8;
pub const EDGE_WORDS: usize = c::size::edge / 8;

/// The words of one thread's slot.
pub mod slot {
    pub use super::c::word::slot::*;
    pub const WORDS: usize = super::c::size::slot / 8;
}

/// The states of a slot.
pub mod state {
    pub use super::c::{ACTIVE, FREE, GREETING, REFUSED};
}

/// The bits of a slot's flags.
pub mod flag {
    pub use super::c::{AFTER_EXEC, AFTER_FORK, IN_PROGRAM, SEES_HEAP};
}

/// The kinds of records.
pub mod record {
    pub use super::c::{
        ALLOCATED, ALLOCATED_AT_DEAD_END, ALLOCATED_WITH_COPY, BEGAN, CALLED, ESCAPING, FREED, FREED_TEMPORARY, KEPT,
        MOVED, MOVED_TEMPORARY, MOVING, SCRIPT, SCRIPT_CHAIN, SCRIPT_CODE, SCRIPT_IS_LINKED, TAKEN, UNLOADED,
    };
}

/// The kinds of unwind rules.
pub mod rule_kind {
    pub use super::c::{DEAD_END, FROM_BP, FROM_SP, GUESS_FROM_BP, NO_RULE, ROOT};
}

// Indexes in `header` are used as they are, and the stack bytes of a copy are taken to follow the return address.
const _: () = assert!(shared::HEADER == 0);
const _: () = assert!(c::word::caller::RETURN_ADDRESS == CALLER_REGISTERS.len());
const _: () = assert!(c::size::caller == 8 * (CALLER_REGISTERS.len() + 1));

/// The size of the whole memory.
pub fn words(counts_calls: bool) -> usize {
    if counts_calls { c::size::shared / 8 } else { shared::EDGES }
}

/// The word and the bit in it that say whether a slot is claimed.
pub fn claimed_bit(slot: usize) -> (usize, u64) {
    (shared::CLAIMED + slot / 64, 1 << (slot % 64))
}

pub fn writer(ring: usize) -> usize {
    shared::WRITERS + ring
}

pub fn ring_field(ring: usize, field: usize) -> usize {
    shared::RING_ENDS + ring * (c::size::ring_ends / 8) + field
}

pub fn slot_field(slot: usize, field: usize) -> usize {
    shared::SLOTS + slot * slot::WORDS + field
}

pub fn program_field(founder: usize, field: usize) -> usize {
    shared::PROGRAMS + founder * (c::size::program / 8) + field
}

/// The first word of a program's `struct python_layout`.
pub fn python_layout(founder: usize) -> usize {
    shared::PYTHON_LAYOUTS + founder % c::PYTHON_LAYOUTS as usize * crate::runtimes::python::Layout::WORDS
}

pub const RULE_TABLE_SIZE: usize = shared::RULE_TABLE_SIZE;

/// Where the library begins to look for the rule with this key.
pub fn rule_place(key: u64) -> usize {
    (key.wrapping_mul(c::HASH_FACTOR) >> c::HASH_SHIFT) as usize
}

/// An entry in the table of rules that has that size.
pub fn rule_entry(size: usize, place: usize) -> usize {
    shared::RULES + (size + (place & (size - 1))) * (c::size::rule_entry / 8)
}

/// Packs a rule of that kind, for a frame of `size` bytes.
pub fn pack_rule(kind: u64, saved: u64, size: u64) -> u64 {
    kind | saved << c::RULE_SAVED_SHIFT | size << c::RULE_SIZE_SHIFT
}

pub fn edges(slot: usize) -> usize {
    shared::EDGES + slot * EDGES * EDGE_WORDS
}

/// The first word of a ring, and its length.
pub fn ring(ring: usize) -> (usize, usize) {
    match ring.checked_sub(LARGE_RINGS) {
        None => (shared::LARGE_RINGS + ring * LARGE_RING_WORDS, LARGE_RING_WORDS),
        Some(index) => (shared::SMALL_RINGS + index * SMALL_RING_WORDS, SMALL_RING_WORDS),
    }
}

/// The first word of a record.
#[derive(Clone, Copy)]
pub struct RecordHeader(pub u64);

impl RecordHeader {
    #[inline]
    pub fn kind(self) -> u64 {
        self.0 % (1 << c::RECORD_LENGTH_SHIFT)
    }

    /// The record's length in words, with this one.
    #[inline]
    pub fn words(self) -> usize {
        ((self.0 % (1 << c::RECORD_POSITION_SHIFT)) >> c::RECORD_LENGTH_SHIFT) as usize
    }

    /// Whether the library wrote it for this position in the ring. Otherwise the ring has been written over.
    #[inline]
    pub fn belongs_at(self, position: u64) -> bool {
        self.0 >> c::RECORD_POSITION_SHIFT & c::RECORD_POSITION_MASK == position & c::RECORD_POSITION_MASK
    }

    /// How its thread refers to it.
    #[inline]
    pub fn ticket(self) -> u64 {
        u64::from(self.sequence()) + 1
    }

    #[inline]
    pub fn sequence(self) -> u32 {
        (self.0 >> c::RECORD_SEQUENCE_SHIFT) as u32
    }
}
