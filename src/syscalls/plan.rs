//! What a source must copy from the target so that a call can be shown later.

/// The probes have room for this many reads in a plan.
pub const MAX_READS: usize = 6;
/// As an argument's index, this means the call's result.
pub const RESULT: u8 = 6;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// How many of the argument registers have a meaning. The others are stored as zero.
    pub arguments: u8,
    pub reads: Vec<Read>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Read {
    pub argument: u8,
    pub at: Moment,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// A read that fails here is tried again at the return, since the call may have faulted the page in.
    Entry,
    /// Only if the call succeeded.
    Return,
}

/// A null pointer, unreadable memory and a closed descriptor give no item. No item is longer than about 4 KiB.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    /// Without its NUL.
    Text,
    /// The texts of an `argv`, each with its NUL, as many as fit.
    TextList,
    /// The file or endpoints behind a descriptor, in words: `/etc/passwd`, `pipe:[7]`, `TCP:[127.0.0.1:80->…]`.
    Descriptor,
    Bytes(u16),
    /// `unit` bytes for each that argument `by` counts, up to `most` bytes.
    Counted {
        by: u8,
        unit: u16,
        most: u16,
    },
}

/// `buffer_bytes` is how much of a data buffer to keep; zero keeps none.
pub fn plan(number: u32, _buffer_bytes: u16) -> Plan {
    let entry = |argument, what| Read { argument, at: Moment::Entry, what };
    match &*super::name(number) {
        "getppid" | "getpid" | "gettid" | "sched_yield" => Plan::default(),
        "openat" => Plan { arguments: 4, reads: vec![entry(1, What::Text)] },
        "execve" => Plan { arguments: 3, reads: vec![entry(0, What::Text), entry(1, What::TextList)] },
        "read" | "write" => Plan { arguments: 3, reads: vec![entry(0, What::Descriptor)] },
        _ => Plan { arguments: 6, reads: Vec::new() },
    }
}
