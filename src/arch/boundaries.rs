//! The places at which a call of a function begins and ends. All addresses are ELF virtual addresses.

use std::ops::Range;

/// What a file's tables say of its code.
pub trait Parts {
    /// The function around `address`, or the piece that a compiler has moved out of one.
    fn part_at(&self, address: u64) -> Option<Part>;

    /// Whether the function is known to have more than its return address on the stack at this instruction.
    fn has_frame_at(&self, address: u64) -> bool;

    /// How far above the stack pointer its caller's is, if that is said to be a constant.
    fn frame_size_at(&self, address: u64) -> Option<i64>;
}

#[derive(Clone)]
pub struct Part {
    pub range: Range<u64>,
    /// An exception can enter it at places to which no jump leads.
    pub has_handlers: bool,
    /// Without one it is likely written by hand, and may have data after a call that never returns.
    pub has_unwind_entry: bool,
}

/// Where probes can see each call of one function.
#[derive(Debug, PartialEq)]
pub struct Boundaries {
    /// The first instruction, or one just after it that is cheaper to probe.
    pub entry: u64,
    /// How far the stack pointer lies at `entry` below the one that the function began with.
    pub depth: u32,
    /// A jump leads back to `entry`, so one call can pass it many times.
    pub loops: bool,
    /// It jumps to other code, which may be another function.
    pub jumps_away: bool,
    /// Its own exits, and those of the functions to which it hands a call over.
    pub exits: Vec<(u64, Exit)>,
}

/// An instruction by which a call leaves the code that can be followed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Return,
    /// The one before a return that cannot be probed. It raises the stack pointer by `above`, to that of the caller.
    BeforeReturn {
        above: u32,
    },
    /// A tail call into another file, or through a pointer. The condition is in the processor's own numbers.
    Jump {
        condition: Option<u16>,
    },
}

/// Where a probe can see one call instruction's callee return.
#[derive(Clone, Copy)]
pub struct ReturnSite {
    /// An instruction at or just after the return address that is cheap to probe, and seldom runs but after that call.
    pub cheaper: Option<u64>,
}

/// Bytes that could refer to a function.
#[derive(Clone, Copy)]
pub enum Reference {
    /// They look like a direct call, which returns to this address.
    Call(u64),
    Other,
}
