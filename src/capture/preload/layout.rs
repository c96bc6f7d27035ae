//! The shared memory, as indexes of 64-bit words. It mirrors runtime/shared.h, which explains the fields.

pub const MAGIC: u64 = 0x3166_6f72_706c_6177;
pub const SLOTS: usize = 1024;
const LARGE_SLOTS: usize = 32;
const LARGE_RING: usize = 256 << 10;
const SMALL_RING: usize = 16 << 10;
pub const RULE_BUCKETS: usize = 32 << 10;
pub const RULE_WAYS: usize = 4;
pub const ARCS: usize = 4096;
pub const ARC_WORDS: usize = 4;

pub mod header {
    pub const MAGIC: usize = 0;
    pub const RECORDER: usize = 1;
    pub const HEAP: usize = 2;
    pub const COUNTS_CALLS: usize = 3;
    pub const GREETINGS: usize = 4;
    pub const LOST: usize = 5;
    pub const CAN_ESCORT: usize = 6;
    pub const WAITS: usize = 7;
}

pub mod slot {
    pub const STATE: usize = 0;
    pub const TID: usize = 1;
    pub const COOKIE_ADDRESS: usize = 2;
    pub const COOKIE: usize = 3;
    pub const CODE_START: usize = 4;
    pub const CODE_END: usize = 5;
    pub const FLAGS: usize = 6;
    pub const PROGRAM: usize = 7;
    pub const HEAD: usize = 8;
    pub const HAS_ARCS: usize = 9;
    pub const BEGUN: usize = 10;
    pub const TAIL: usize = 16;
    pub const HANDLED: usize = 17;
}

pub mod state {
    pub const FREE: u64 = 0;
    pub const GREETING: u64 = 2;
    pub const ACTIVE: u64 = 3;
    pub const REFUSED: u64 = 4;
}

pub const SEES_HEAP: u64 = 1;

pub mod record {
    pub const ALLOCATED: u64 = 1;
    pub const ALLOCATED_AT_DEAD_END: u64 = 2;
    pub const ALLOCATED_WITH_COPY: u64 = 3;
    pub const FREED: u64 = 4;
    pub const FREED_TEMPORARY: u64 = 5;
    pub const MOVING: u64 = 6;
    pub const MOVED: u64 = 7;
    pub const KEPT: u64 = 8;
    pub const CALLED: u64 = 9;
    pub const UNLOADED: u64 = 10;
    pub const ESCAPING: u64 = 11;
    pub const MOVED_TEMPORARY: u64 = 12;
}

/// The DWARF numbers of the registers in a `struct caller`. The return address follows them.
pub const CALLER_REGISTERS: [usize; 6] = [15, 14, 13, 12, 3, 6];

const FIRST_SLOT: usize = 512;
const FIRST_PROGRAM: usize = FIRST_SLOT + SLOTS * 32;
const FIRST_RULE: usize = FIRST_PROGRAM + SLOTS * 16;
const FIRST_ARC: usize = FIRST_RULE + RULE_BUCKETS * RULE_WAYS * 2;
const FIRST_LARGE_RING: usize = FIRST_ARC + SLOTS * ARCS * ARC_WORDS;
const FIRST_SMALL_RING: usize = FIRST_LARGE_RING + LARGE_SLOTS * LARGE_RING;
pub const WORDS: usize = FIRST_SMALL_RING + (SLOTS - LARGE_SLOTS) * SMALL_RING;

pub fn slot_field(slot: usize, field: usize) -> usize {
    FIRST_SLOT + slot * 32 + field
}

pub fn sequence(program: usize) -> usize {
    FIRST_PROGRAM + program * 16
}

pub fn program_layout(program: usize) -> usize {
    sequence(program) + 8
}

pub fn rule_entry(bucket: usize, way: usize) -> usize {
    FIRST_RULE + (bucket * RULE_WAYS + way) * 2
}

pub fn arcs(slot: usize) -> usize {
    FIRST_ARC + slot * ARCS * ARC_WORDS
}

/// Its first word and its length.
pub fn ring(slot: usize) -> (usize, usize) {
    match slot.checked_sub(LARGE_SLOTS) {
        None => (FIRST_LARGE_RING + slot * LARGE_RING, LARGE_RING),
        Some(index) => (FIRST_SMALL_RING + index * SMALL_RING, SMALL_RING),
    }
}
