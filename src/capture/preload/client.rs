//! One thread of a target: its records, and its table of calls.

use super::layout::{self, EDGE_WORDS, EDGES, RecordHeader, edge, record, slot};
use super::memory::{self, Memory};
use super::rings::Run;
use super::rules::{Keys, Rules};
use super::slots;
use crate::arch::Registers;
use crate::capture::host::{CALLER_REGISTERS, HOST};
use crate::events::{HeapEvent, ReportSink, Reporter, Segment, StackCopy};
use std::sync::atomic::{Ordering, fence};

/// No address space holds a larger block.
const LARGEST_BLOCK: u64 = 1 << 57;

/// Our side of one slot.
pub struct Client {
    pub slot: usize,
    pub tid: u32,
    pub reporter: Reporter,
    /// Its records made no sense. From then on, what it writes is thrown away.
    pub is_damaged: bool,
    /// Its thread had ended before this round began, so all that it wrote has been read.
    pub is_finished: bool,
    /// For each edge in the slot's table, how many of its calls have been reported.
    reported_calls: Vec<u64>,
    /// The script frames of its next allocation. Empty if it has none.
    chain: Vec<u64>,
}

/// What the records of one program need in one round, and what they leave to be done after it.
pub struct Round<'a> {
    pub memory: &'a Memory,
    pub reporters: &'a mut dyn ReportSink,
    pub rules: &'a mut Rules,
    pub weigher: &'a mut Weigher,
    pub time: u64,
    pub keys: &'a mut Keys,
    /// A library was unloaded, and its thread waits to hear that we have caught up.
    pub saw_unload: bool,
    /// The program has mapped a Python, which is not yet known to be safe to call. One that `dlopen` loads is safe
    /// only once it is seen to run.
    pub doubts_python: bool,
    /// Threads that wait to start a program which the library will not reach, each with the id that it knows.
    pub escaping: Vec<(Reporter, u32)>,
}

/// Says how many blocks and bytes a sampled allocation stands for.
pub struct Weigher {
    /// Zero if every allocation is logged.
    pub mean_bytes: u64,
    pub random: u64,
}

impl Weigher {
    #[inline]
    fn weigh(&mut self, size: u64) -> (u32, u64) {
        if self.mean_bytes == 0 {
            return (1, size);
        }
        // A block is sampled with a chance of 1 - exp(-size / mean), and stands for the inverse of that.
        let blocks = -1.0 / (-(size.max(1) as f64) / self.mean_bytes as f64).exp_m1();
        // Rounding at random keeps sums unbiased.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let fraction = (self.random >> 11) as f64 / (1u64 << 53) as f64;
        ((blocks + fraction) as u32, (blocks * size as f64 + fraction) as u64)
    }
}

impl Client {
    pub fn new(slot: usize, tid: u32, reporter: Reporter) -> Self {
        Self {
            slot,
            tid,
            reporter,
            is_damaged: false,
            is_finished: false,
            reported_calls: Vec::new(),
            chain: Vec::new(),
        }
    }

    fn field(&self, field: usize) -> usize {
        layout::slot_field(self.slot, field)
    }

    /// Whether the thread has begun a record and not finished it.
    pub fn is_in_mid_record(&self, memory: &Memory) -> bool {
        memory.get(self.field(slot::BEGUN)) != 0
    }

    pub fn ignore(&mut self, memory: &Memory) {
        self.is_damaged = true;
        self.acknowledge(memory, layout::IGNORED);
    }

    /// Tells the thread how far its records have been handled, which it may be waiting to hear.
    pub fn acknowledge(&self, memory: &Memory, ticket: u64) {
        memory.set(self.field(slot::HANDLED), if self.is_damaged { layout::IGNORED } else { ticket });
        slots::wake(memory, self.slot);
    }

    /// Handles the records at the front of one of its runs, as long as they are `wanted`. Returns the last ticket.
    #[inline]
    pub fn handle_while(&mut self, run: &mut Run, wanted: impl Fn(RecordHeader) -> bool, round: &mut Round) -> u64 {
        let mut ticket = 0;
        while let Some((header, body)) = run.take_if(&wanted) {
            ticket = header.ticket();
            let left_early = (self.field(slot::LEFT_EARLY), ticket);
            self.is_damaged = self.is_damaged
                || handle(self.reporter, &mut self.chain, header.kind(), body, left_early, round).is_none();
        }
        ticket
    }

    /// Reports the calls since last time.
    pub fn report_calls(&mut self, memory: &Memory, time: u64, reporters: &mut dyn ReportSink) {
        if !slots::has_edges(memory, self.slot) || self.is_damaged {
            return;
        }
        self.reported_calls.resize(EDGES, 0);
        for (index, reported) in self.reported_calls.iter_mut().enumerate() {
            let field = |field| memory.get(layout::edges(self.slot) + index * EDGE_WORDS + field);
            let count = field(edge::COUNT);
            if count > *reported {
                reporters.calls(time, self.reporter, field(edge::CALLER), field(edge::CALLEE), count - *reported);
                *reported = count;
            }
        }
    }
}

/// Handles one record, and returns `None` if it makes no sense. The word at `left_early` holds its `ticket` if
/// the thread went on before we had read its stack.
#[inline]
fn handle(
    reporter: Reporter,
    chain: &mut Vec<u64>,
    kind: u64,
    body: &[u64],
    (left_early, ticket): (usize, u64),
    round: &mut Round,
) -> Option<()> {
    let (address, size, mut stack) = match (kind, body) {
        (
            record::ALLOCATED | record::ALLOCATED_AT_DEAD_END,
            &[address, size @ ..LARGEST_BLOCK, same, ref inner @ ..],
        ) => (address, size, round.reporters.extend_stack(reporter, same as usize, inner, kind == record::ALLOCATED)?),
        (record::ALLOCATED_WITH_COPY, &[address, size @ ..LARGEST_BLOCK, sp, ref rest @ ..]) => {
            let stack = unwind(reporter, sp, rest, round)?;
            // The live stack was read with plain loads, which must not come after this one.
            fence(Ordering::Acquire);
            let has_moved = round.memory.get(left_early) == ticket;
            chain.truncate(if has_moved { 0 } else { chain.len() });
            (address, size, if has_moved { round.reporters.dropped_stack(round.time) } else { stack })
        }
        (record::SCRIPT, &[record::SCRIPT_CHAIN, ref words @ ..]) => {
            words.clone_into(chain);
            return Some(());
        }
        (record::SCRIPT, &[record::SCRIPT_CODE, ref words @ ..]) => {
            round.reporters.describe_reported_code(reporter, memory::as_bytes(words));
            return Some(());
        }
        (record::SCRIPT, &[record::SCRIPT_IS_LINKED]) => {
            round.doubts_python = false;
            return Some(());
        }
        (record::CALLED, &[caller, callee]) => {
            round.reporters.calls(round.time, reporter, caller, callee, 1);
            return Some(());
        }
        (record::ESCAPING, &[tid]) => {
            round.escaping.push((reporter, tid as u32));
            return Some(());
        }
        (record::BEGAN, files) => {
            return round.rules.adopt_files(files, round.keys, round.memory, round.time, reporter, round.reporters);
        }
        (record::TAKEN, _) => return Some(()),
        (record::UNLOADED, []) => {
            round.saw_unload = true;
            return Some(());
        }
        (_, &[address]) => {
            round.reporters.heap(round.time, reporter, release(kind, address)?);
            return Some(());
        }
        _ => return None,
    };
    round.doubts_python = round.doubts_python && !round.reporters.runs_bytecode(stack);
    if !chain.is_empty() {
        stack = round.reporters.splice_reported(reporter, stack, memory::as_bytes(chain))?;
        chain.clear();
    }
    let (count, bytes) = round.weigher.weigh(size);
    round.reporters.heap(round.time, reporter, HeapEvent::Allocated { address, bytes, count, stack });
    Some(())
}

#[inline]
fn release(kind: u64, address: u64) -> Option<HeapEvent> {
    Some(match kind {
        record::FREED => HeapEvent::Freed { address, temporary: false },
        record::FREED_TEMPORARY => HeapEvent::Freed { address, temporary: true },
        record::MOVING => HeapEvent::Moving { address },
        record::MOVED => HeapEvent::Moved,
        record::MOVED_TEMPORARY => HeapEvent::MovedTemporary,
        record::KEPT => HeapEvent::Kept,
        _ => return None,
    })
}

/// Unwinds a copy of a stack, which follows a `struct caller` in `words`, and publishes the rules that it used.
fn unwind(reporter: Reporter, sp: u64, words: &[u64], round: &mut Round) -> Option<u32> {
    let (saved, rest) = words.split_at_checked(CALLER_REGISTERS.len())?;
    let (return_address, stack) = rest.split_first()?;
    let mut registers = Registers::unknown(HOST);
    CALLER_REGISTERS.into_iter().zip(saved).for_each(|(number, &value)| registers.set(number, value));
    registers.set_sp(sp);
    registers.set_ip(return_address.wrapping_sub(1));
    let bytes = memory::as_bytes(stack);
    let copy = StackCopy {
        registers: &registers,
        segments: &[Segment { address: sp, offset: 0, len: bytes.len() }],
        bytes,
        is_still: false,
    };
    let stack = round.reporters.unwind(round.time, reporter, &copy, &mut round.rules.found);
    round.rules.publish(round.keys, round.memory, |code| round.reporters.file_at(reporter, code));
    Some(stack)
}
