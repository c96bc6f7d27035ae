//! The Rust side of probes/layout.h, which explains the fields. Its numbers come from that header, and the build fails
//! if a struct here differs from the one there.

use crate::capture::HOST;
use crate::capture::c_layout::{constants_from_c, structs_as_in_c};
use crate::capture::uprobe_request::{GoProbe, Role};
use crate::runtimes::python;
use crate::syscalls::{self, limits};
use aya::Pod;

#[allow(dead_code, non_upper_case_globals)]
mod c {
    include!(concat!(env!("OUT_DIR"), "/probes_layout.rs"));
}

// The bodies of records. The decoder has taken the head off by the time that it knows which one follows.
structs_as_in_c! {
    from size_of::<Head>();
    Piece = piece { address: u64, owner: u64, flags: u64, program: u64, top: u64, registers: [u64; REGISTER_COUNT] }
    Sample = sample { weight: u64, metric: u64 }
    Ran = ran { since: u64 }
    Leave = leave {
        since: u64, file: u64, syscall_start: u64, syscall: u32, flags: u32, known_chain: u32, chain_bytes: u32,
        lock: u64, lock_operation: u32, lock_value: u32,
    }
    Arrive = arrive { since: u64, woken: u64, waker: u32, flags: u32 }
    Wake = wake { woken_pid: u32, woken_tid: u32, entry: u64 }
    Enter = enter { arguments: [u64; 6] }
    Returned = returned { start: u64, result: i64, syscall: u32, switches: u32 }
    MovedStack = moved_stack { id: u64, anchors: [u64; MAX_ANCHORS] }
    DescribedFile = described_file {
        key: u64, inode: u64, peer_inode: u64, mode: u16, family: u16, socket_type: u16, is_whole: u16,
        addresses: [[u8; 4]; 2], ports: [[u8; 2]; 2], is_deleted: u32, remote6: [u8; 16], local6: [u8; 16],
    }
    Signal = signal { number: u32, code: i32 }
    Death = death { status: i64 }
    Pages = pages { start: u64, length: u64, count: u64, resident: [i64; 2], what: u16, page_kind: u16, charge: u32 }
    PooledFaults = pooled_faults { resident: [i64; 2] }
    Report = report { owner: u64, address: u64, bytes: u64, what: u32, count: u32 }
    SpanRecord = span_event { sp: u64, return_address: u64, site: u32, losses: u16, flags: u16 }
    Joined = joined { name: [u8; 16] }
    Departed = departed { task: Task }
}

structs_as_in_c! {
    from 0;
    Head = head { time: u64, pid: u32, tid: u32, kind: u16, cpu: u16, stack: u32 }
    Item = item { read: u8, kind: u8, length: u16 }
    Edge = edge { owner: u64, return_address: u64, callee: u64 }
    Read = read { argument: u8, kind: u8, at_return: u8, count_argument: u8, size: u16, unit: u16 }
    Plan = plan { flags: u8, arguments: u8, entry_reads: u8, return_reads: u8, unused: u32, reads: [Read; MAX_READS] }
    Range = range { from: i64, to: u32, length: u32 }
    KnownStack = known_stack {
        id: u32, shape: u32, program: u64, ip: u64, depth: u64, range_count: u16, word_count: u16, uses_registers: u32,
        word_mask: u64,
        anchor_offsets: [u16; MAX_ANCHORS], anchors: [u64; MAX_ANCHORS], ranges: [Range; MAX_RANGES],
        offsets: [u16; MAX_WORDS], references: [u16; MAX_WORDS], differences: [u64; MAX_WORDS],
    }
    HeldSyscall = held_syscall {
        holder: u32, item_bytes: u32, record: [u8; size_of::<Head>() + size_of::<Returned>()], arguments: [u64; 6],
        items: [u8; 8 * HELD_ITEM_WORDS],
    }
    SkippedRange = skipped_range { start: u64, end: u64, guard_address: u64, guard: u64 }
    SkippedRanges = skipped_ranges { owner: u64, ranges: [SkippedRange; MAX_SKIPPED] }
    TotalKey = total_key { pid: u32, tid: u32, what: u32 }
    Total = total { count: u64, errors: u64, amount: u64, extra: u64, last: u64 }
    Task = task {
        pid: u32, tid: u32, owner: u64, stack_top: u64, python_thread: u64, since: u64, woken: u64, runtime: u64,
        syscall_start: u64, syscall: u32, syscall_stack: u32, syscall_switches: u32,
        kernel_tid: u32, phase: u8, waker: u8, switched: u8, in_syscall: u8, unread_items: u8, skip_return: u8,
        unchecked_bytes: u16,
    }
}

impl HeldSyscall {
    pub fn filled_items(&self) -> &[u8] {
        self.items.get(..self.item_bytes as usize).unwrap_or_default()
    }
}

constants_from_c! {
    usize: REGISTER_COUNT, NEWS_SIZE, MAX_READS, MAX_RANGES, MAX_WORDS, MATCH_SIZE, KNOWN_WAYS, KNOWN_SETS;
    usize: MAX_ANCHORS, MATCH_REGISTERS, MATCH_RANGES, HELD_SYSCALLS, HELD_ITEM_WORDS, AREA_SIZE;
    u32: KNOWN_MOVED;
    u8: IN_HELD_SYSCALL;
    usize: SKIP_OWNERS, MAX_SKIPPED, LOST_CALL, LOST_BLOCK, LOST_HOLD, LOST_GOROUTINE, LOST_SPAN, LOSS_COUNT;
    u32: STACK_NONE, STACK_FIRST_SLOT, SLOT_FIRST_PROBE, NEVER_RETURNED, NO_SYSCALL, PLANS_PER_ABI;
    u32: FIRST_SYSCALL, SYSCALL_COMPAT;
    u64: PIECE_FIRST, PIECE_LAST, PIECE_REPEATS, PIECE_READ_LIVE, PIECE_PARTIAL, PIECE_AT_PROBE, SLEEPS_LIGHTLY;
    u32: LEAVE_PREEMPTED, LEAVE_STOPPED, LEAVE_NO_ROOM, ARRIVE_SWITCHED, ARRIVE_PREEMPTED, ARRIVE_NEW;
    u32: BY_NOBODY, BY_TIMER, BY_INTERRUPT, BY_OUTSIDER, BY_TARGET;
    u8: READ_TEXT, READ_TEXT_LIST, READ_DESCRIPTOR, READ_BYTES, READ_COUNTED, READ_VECTORS, READ_MESSAGE;
    u8: READ_MESSAGE_LENGTHS, PLAN_WAITS_ON_SEMAPHORE;
    u8: PLAN_SKIP, PLAN_WAITS_ON_DESCRIPTOR, PLAN_REPLACES_PROGRAM;
    u32: TOTAL_CPU, TOTAL_BLOCKED, TOTAL_PREEMPTED, TOTAL_FIRST_METRIC;
    u32: SCOPE_TREE, SCOPE_CGROUP, SCOPE_MACHINE, STAGE_STOPPED, STAGE_ADMITS;
    u64: COUNTED, HOLDS, AT_STACK_CHECK, GO_ROLE_SHIFT, GO_TABLE_SHIFT;
    i32: HOLD_SIGNAL, CAST_PLACEHOLDER;
}

pub const SLOT_COUNT: usize = (c::SLOT_FIRST_PROBE + c::PROBE_SLOTS) as usize;
pub const FIRST_KNOWN_ID: u32 = STACK_FIRST_SLOT + SLOT_COUNT as u32;

/// The kinds of records.
pub mod kind {
    use super::{c, constants_from_c};
    constants_from_c! {
        u16: PIECE, SAMPLE, RAN, LEAVE, ARRIVE, WAKE, ENTER, RETURN, FILE, SIGNAL, COMMAND, DEATH, REPORT;
        u16: SPAN_EVENT, PAGES, POOLED_FAULTS;
        u16: WHOLE_SYSCALL, MOVED_STACK, ENTERED_SCOPE, LEFT_SCOPE, SCRIPT, SCRIPT_CODE;
    }
}

/// What a uprobe's record can report.
pub mod reported {
    use super::{c, constants_from_c};
    constants_from_c! { u32: ALLOCATED, FREED, FREED_TEMPORARY, MOVING, MOVED, KEPT, COLLECTABLE, PARKED, RESUMED; }
}

/// The parts of a span's cookie, and the flags of its record.
pub mod span {
    use super::{c, constants_from_c};
    constants_from_c! {
        u64: MOST_SPAN_SITES, SPAN_BEGINS, SPAN_LEAVES, SPAN_IS_CONDITIONAL, SPAN_LONG_JUMPS;
        u32: SPAN_CONDITION_SHIFT, SPAN_PLACES;
        u16: SPAN_ON_OWN_STACK, SPAN_RETURN_IS_PROBED, SPAN_STAYS;
    }
}

/// What a record of pages can say.
pub mod paging {
    use super::{c, constants_from_c};
    constants_from_c! {
        u16: FAULTED, FAULTED_MORE, COPIED, DISPLACED, POPULATED, REMAPPED, ANONYMOUS_PAGES;
        u32: TO_POOL, TO_OWN_STACK, TO_LAST_STACK, TO_POOL_AS_SAMPLE;
    }
}

/// The states of a thread.
pub mod phase {
    use super::{c, constants_from_c};
    constants_from_c! { u8: RUNNING, BLOCKED, STARTING, DORMANT; }
}

/// Bits of the probes' `mode`.
pub mod mode {
    use super::{c, constants_from_c};
    constants_from_c! { u32: PAUSED, RESUMING, HAS_SCRIPTS; }
}

/// Indexes of the words of `struct shared`.
pub mod shared {
    use super::c;
    pub use c::word::shared::{
        BRAKED_NS, FOREIGN_STACKS, LOST_PAGES, LOST_TASKS, LOST_TOTALS, OVERFLOWS, READER_SLEEPS, THROTTLES,
    };
    pub const WORDS: usize = c::size::shared / 8;
    const FIRST_FILE: usize = c::word::shared::ANNOUNCED_FILES;
    pub const ANNOUNCED_FILES: std::ops::Range<usize> = FIRST_FILE..FIRST_FILE + c::ANNOUNCED_FILES as usize;
}

/// The words of `struct cpu_timer`, and its states.
pub mod timer {
    use super::c;
    pub use c::word::cpu_timer::{STATE, USED_AT};
    pub use c::{TIMER_OFF as OFF, TIMER_ON as ON};
    pub const WORDS: usize = c::size::cpu_timer / 8;
}

// Numbers that other modules define for their own use, and that the probes must agree with.
const _: () = {
    assert!(FIRST_SYSCALL == HOST.abis[0].first_id && REGISTER_COUNT == HOST.frames.register_count as usize);
    assert!(HOST.abis.len() == 1 || FIRST_SYSCALL + SYSCALL_COMPAT == HOST.abis[HOST.abis.len() - 1].first_id);
    assert!(c::ARGUMENT_RESULT == syscalls::RESULT as u64);
    assert!(MAX_READS == syscalls::MAX_READS && HOLD_SIGNAL == libc::SIGURG);
    assert!(c::LONGEST_ITEM == limits::LONGEST_ITEM as u64 && c::MOST_ELEMENTS == limits::MOST_ELEMENTS as u64);
    assert!(c::MOST_MESSAGES == limits::MOST_MESSAGES as u64);
    assert!(c::LONGEST_LISTED_TEXT == limits::LONGEST_LISTED_TEXT as u64);
    assert!(c::MOST_LISTED_TEXTS == limits::MOST_LISTED_TEXTS as u64);
    assert!(c::MALLOC == Role::Malloc as u64 && c::CALLOC == Role::Calloc as u64);
    assert!(c::REALLOC == Role::Realloc as u64 && c::MEMALIGN == Role::Memalign as u64);
    assert!(c::POSIX_MEMALIGN == Role::PosixMemalign as u64 && c::FREE == Role::Free as u64);
    assert!(c::GO_ALLOCATES == GoProbe::Allocates as u64 && c::GO_PARKS == GoProbe::Parks as u64);
    assert!(c::GO_ALLOCATES_UNLESS_SMALL == GoProbe::AllocatesUnlessSmall as u64);
    assert!(c::GO_RESUMES == GoProbe::Resumes as u64);
    // These are read and written in place, without their structs.
    assert!(c::field::head::time.0 == 0 && c::field::known_stack::id.0 == 0 && c::field::held_syscall::holder.0 == 0);
};

const _: () = {
    use python::{Code, Layout, Link, flag, limit};
    assert!(c::size::python_layout == 8 * Layout::WORDS && c::size::python_code == Code::HEAD_BYTES);
    assert!(c::size::python_link == Link::BYTES && c::MOST_LINKS == Link::MOST as u64);
    assert!(
        c::CHAIN_CUT == flag::CUT && c::CHAIN_HOLDS_GIL == flag::HOLDS_GIL && c::CHAIN_AWAITS_GIL == flag::AWAITS_GIL
    );
    assert!(c::LONGEST_CODE_NAME == limit::NAME as u64 && c::LONGEST_CODE_FILE == limit::FILE as u64);
    assert!(c::LONGEST_LINE_TABLE == limit::LINES as u64);
};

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

/// Where the probes look for a key in a table of `len` entries.
pub fn place(key: u64, len: usize) -> usize {
    (key.wrapping_mul(c::HASH_FACTOR) >> c::HASH_SHIFT) as usize % len
}

/// What tells most keys of one place apart.
pub fn tag(key: u64) -> u16 {
    (key.wrapping_mul(c::HASH_FACTOR) >> c::TAG_SHIFT) as u16
}
