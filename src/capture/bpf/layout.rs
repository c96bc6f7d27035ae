//! What the probes and the recorder share. It mirrors probes/layout.h, which explains the fields.

use aya::Pod;

macro_rules! shared_structs {
    ($($name:ident { $($field:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $field: $kind),* }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$kind>())*, "it has padding");
        // SAFETY: it is made of integers, and has no padding.
        unsafe impl Pod for $name {}
    )*};
}

shared_structs! {
    Head { time: u64, pid: u32, tid: u32, kind: u16, cpu: u16, stack: u32 }
    Piece { address: u64, owner: u64, flags: u64, registers: [u64; 17] }
    Sample { weight: u64, metric: u64 }
    Leave { since: u64, file: u64, call_start: u64, call: u32, flags: u32, known_chain: u32, chain_bytes: u32 }
    Arrive { since: u64, woken: u64, waker: u32, flags: u32 }
    Wake { woken_pid: u32, woken_tid: u32, entry: u64 }
    Returned { entered: u64, start: u64, result: i64, call: u32, switches: u32 }
    Item { read: u8, kind: u8, length: u16 }
    DescribedFile {
        key: u64, inode: u64, peer_inode: u64, mode: u16, family: u16, socket_type: u16, is_whole: u16,
        remote: [u8; 4], local: [u8; 4], remote_port: [u8; 2], local_port: u16, unused: u32,
        remote6: [u8; 16], local6: [u8; 16],
    }
    Report { owner: u64, address: u64, bytes: u64, what: u32, count: u32 }
    Arc { owner: u64, return_address: u64, callee: u64 }
    Signal { number: u32, code: i32 }
    Read { argument: u8, kind: u8, at_return: u8, count_argument: u8, size: u16, unit: u16 }
    Plan { flags: u8, arguments: u8, entry_reads: u8, return_reads: u8, unused: u32, reads: [Read; 6] }
    Range { from: i64, to: u32, length: u32 }
    KnownStack {
        id: u32, register_mask: u32, owner: u64, ip: u64, sp: u64, range_count: u16, word_count: u16, shape: u32,
        ranges: [Range; MAX_RANGES], registers: [u64; 17], offsets: [u16; MAX_WORDS], words: [u64; MAX_WORDS],
    }
    Gap { start: u64, end: u64, guard_address: u64, guard: u64 }
    Gaps { owner: u64, gaps: [Gap; MAX_GAPS] }
    TotalKey { pid: u32, tid: u32, what: u32 }
    Total { count: u64, errors: u64, amount: u64, extra: u64, last: u64 }
    Task {
        pid: u32, tid: u32, owner: u64, stack_top: u64, since: u64, woken: u64, runtime: u64,
        call_entered: u64, call_start: u64, call: u32, call_stack: u32, call_switches: u32, kernel_tid: u32,
        phase: u8, waker: u8, switched: u8, in_call: u8, unused: u32,
    }
}

pub fn zeroed<T: Pod>() -> T {
    // SAFETY: any bits are a valid `Pod`.
    unsafe { std::mem::zeroed() }
}

/// Takes a value from the front of `bytes`.
#[inline]
pub fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and any bits are a valid `Pod`.
    bytes.split_off(..size_of::<T>()).map(|front| unsafe { front.as_ptr().cast::<T>().read_unaligned() })
}

pub mod kind {
    pub const PIECE: u16 = 0;
    pub const SAMPLE: u16 = 1;
    pub const RAN: u16 = 2;
    pub const LEAVE: u16 = 3;
    pub const ARRIVE: u16 = 4;
    pub const WAKE: u16 = 5;
    pub const ENTER: u16 = 6;
    pub const RETURN: u16 = 7;
    pub const FILE: u16 = 8;
    pub const SIGNAL: u16 = 9;
    pub const COMMAND: u16 = 10;
    pub const DEATH: u16 = 11;
    pub const REPORT: u16 = 12;
    pub const ENTERED_SCOPE: u16 = 13;
    pub const LEFT_SCOPE: u16 = 14;
}

pub mod scope {
    pub const TREE: u32 = 0;
    pub const CGROUP: u32 = 1;
    pub const MACHINE: u32 = 2;
}

pub mod stage {
    pub const STOPPED: u32 = 1;
    pub const ADMITS: u32 = 2;
}

pub mod reported {
    pub const ALLOCATED: u32 = 1;
    pub const FREED: u32 = 2;
    pub const FREED_TEMPORARY: u32 = 3;
    pub const MOVING: u32 = 4;
    pub const MOVED: u32 = 5;
    pub const KEPT: u32 = 6;
}

pub mod phase {
    pub const RUNNING: u8 = 0;
    pub const BLOCKED: u8 = 1;
    pub const STARTING: u8 = 3;
    pub const DORMANT: u8 = 4;
}

/// Indexes of the words of `struct shared`.
pub mod shared {
    pub const READER_SLEEPS: usize = 0;
    pub const FOLDS: usize = 2;
    pub const LOST_TOTALS: usize = 3;
    pub const LOST_TASKS: usize = 4;
    pub const BRAKED_NS: usize = 5;
    pub const ANNOUNCED_FILES: std::ops::Range<usize> = 6..6 + 4096;
}

/// Bits of the probes' `mode`.
pub mod mode {
    pub const PAUSED: u32 = 1;
    pub const RESUMING: u32 = 2;
}

pub const STACK_NONE: u32 = 0;
pub const STACK_FIRST_SLOT: u32 = 2;
pub const SLOT_FIRST_PROBE: u32 = 7;
pub const SLOT_COUNT: usize = SLOT_FIRST_PROBE as usize + 16;
pub const FIRST_KNOWN_ID: u32 = STACK_FIRST_SLOT + SLOT_COUNT as u32;

pub const PIECE_FIRST: u64 = 1;
pub const PIECE_LAST: u64 = 2;
pub const PIECE_REPEATS: u64 = 4;
pub const PIECE_READ_LIVE: u64 = 8;
pub const LEAVE_PREEMPTED: u32 = 1;
pub const PIECE_CUT: u64 = 16;
pub const LEAVE_STOPPED: u32 = 2;
pub const LEAVE_NO_ROOM: u32 = 4;
pub const ARRIVE_SWITCHED: u32 = 1;
pub const ARRIVE_PREEMPTED: u32 = 2;
pub const ARRIVE_NEW: u32 = 4;
pub const NEVER_RETURNED: u32 = 1 << 31;
pub const NO_CALL: u32 = u32::MAX;

pub const READ_TEXT: u8 = 0;
pub const READ_TEXT_LIST: u8 = 1;
pub const READ_DESCRIPTOR: u8 = 2;
pub const READ_BYTES: u8 = 3;
pub const READ_COUNTED: u8 = 4;
pub const READ_VECTORS: u8 = 5;
pub const READ_MESSAGE: u8 = 6;
pub const PLANS_PER_ABI: u32 = 1024;
pub const PLAN_SKIP: u8 = 1;
pub const PLAN_WAITS_ON_DESCRIPTOR: u8 = 2;
pub const PLAN_REPLACES_PROGRAM: u8 = 4;

pub const MAX_RANGES: usize = 16;
pub const MAX_WORDS: usize = 256;
pub const MATCH_SIZE: usize = 16 << 10;
pub const KNOWN_WAYS: usize = 4;
pub const KNOWN_SETS: usize = 512;
pub const GAP_OWNERS: usize = 256;
pub const MAX_GAPS: usize = 4;

pub const TOTAL_CPU: u32 = 0x100_0000;
pub const TOTAL_BLOCKED: u32 = 0x100_0001;
pub const TOTAL_PREEMPTED: u32 = 0x100_0002;
pub const TOTAL_FIRST_METRIC: u32 = 0x100_0003;

/// Where the probes look for a key in a table of `len` entries.
pub fn place(key: u64, len: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % len
}
