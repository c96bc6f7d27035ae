//! One thread of a target: its ring, and its table of calls.

use super::layout::{self, ARC_WORDS, ARCS, CALLER_REGISTERS, record, slot};
use super::memory::{self, Memory};
use super::rules::Rules;
use crate::events::{HeapEvent, Member, Members, RawRegisters, Segment, StackCopy};

/// No address space holds a larger block.
const LARGEST_BLOCK: u64 = 1 << 57;

pub struct Client {
    pub slot: usize,
    pub tid: u32,
    pub member: Member,
    /// Its ring made no sense. From then on, what it writes is thrown away.
    pub is_damaged: bool,
    /// Its thread had ended before `head` was read.
    pub is_finished: bool,
    head: u64,
    /// Words that were copied out of the ring; those before `next` have been handled.
    words: Vec<u64>,
    next: usize,
    /// The words before this were copied out in an earlier round.
    fresh: usize,
    copied: u64,
    reported_calls: Vec<u64>,
}

/// What handling records needs.
pub struct Round<'a> {
    pub memory: &'a Memory,
    pub members: &'a mut dyn Members,
    pub rules: &'a mut Rules,
    pub weigher: &'a mut Weigher,
    pub time: u64,
    pub layout: u64,
    /// A library was unloaded, and its thread waits to hear that we have caught up.
    pub saw_unload: bool,
    /// Threads that wait to start a program which the library will not reach, each with the id that it knows.
    pub escaping: Vec<(Member, u32)>,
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
        let blocks = -1.0 / (-(size.max(1) as f64) / self.mean_bytes as f64).exp_m1();
        // Rounding at random keeps sums unbiased.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let fraction = (self.random >> 11) as f64 / (1u64 << 53) as f64;
        ((blocks + fraction) as u32, (blocks * size as f64 + fraction) as u64)
    }
}

impl Client {
    pub fn new(slot: usize, tid: u32, member: Member) -> Self {
        let (words, reported_calls) = Default::default();
        Self {
            slot,
            tid,
            member,
            is_damaged: false,
            is_finished: false,
            head: 0,
            words,
            next: 0,
            fresh: 0,
            copied: 0,
            reported_calls,
        }
    }

    fn field(&self, field: usize) -> usize {
        layout::slot_field(self.slot, field)
    }

    pub fn note_head(&mut self, memory: &Memory) {
        self.head = memory.get(self.field(slot::HEAD));
    }

    /// Copies out all up to the noted head, which frees the ring. Returns how many words that was.
    pub fn copy_out(&mut self, memory: &Memory) -> usize {
        self.words.drain(..std::mem::take(&mut self.next));
        self.fresh = self.words.len();
        let ((ring, ring_len), len) = (layout::ring(self.slot), self.head.wrapping_sub(self.copied) as usize);
        self.is_damaged |= len > ring_len;
        if !self.is_damaged {
            let start = self.copied as usize % ring_len;
            let before_end = len.min(ring_len - start);
            memory.copy_out(ring + start, before_end, &mut self.words);
            memory.copy_out(ring, len - before_end, &mut self.words);
        }
        self.copied = self.head;
        memory.set(self.field(slot::TAIL), self.copied);
        len.min(ring_len)
    }

    fn position(&self) -> u64 {
        self.copied.wrapping_sub((self.words.len() - self.next) as u64)
    }

    pub fn is_in_mid_record(&self, memory: &Memory) -> bool {
        memory.get(self.field(slot::BEGUN)) == self.head.wrapping_add(1)
    }

    pub fn acknowledge(&self, memory: &Memory) {
        memory.set(self.field(slot::HANDLED), if self.is_damaged { self.copied } else { self.position() });
    }

    /// Where the next record stands in its program's order: before `limit` if this is negative.
    /// One that was held back once is always due, so that a damaged counter cannot hold it for ever.
    #[inline]
    pub fn next_due(&self, limit: u32) -> Option<i32> {
        let header = *self.words.get(self.next).filter(|_| !self.is_damaged)?;
        let order = ((header >> 32) as u32).wrapping_sub(limit) as i32;
        (order < 0 || self.next < self.fresh || self.is_finished).then_some(order)
    }

    #[inline]
    pub fn handle_next(&mut self, round: &mut Round) {
        let header = self.words[self.next];
        let (kind, len, position) = (header & 0xf, (header >> 4 & 0x3_ffff) as usize, header >> 22 & 1023);
        let body = self.words.get(self.next + 1..self.next + len).filter(|_| position == self.position() & 1023);
        match body.and_then(|body| handle(self.member, kind, body, round)) {
            Some(()) => self.next += len,
            None => (self.is_damaged, self.next) = (true, self.words.len()),
        }
    }

    /// Reports the calls since last time.
    pub fn report_calls(&mut self, memory: &Memory, time: u64, members: &mut dyn Members) {
        if memory.get(self.field(slot::HAS_ARCS)) == 0 || self.is_damaged {
            return;
        }
        self.reported_calls.resize(ARCS, 0);
        for (index, reported) in self.reported_calls.iter_mut().enumerate() {
            let arc = layout::arcs(self.slot) + index * ARC_WORDS;
            let count = memory.get(arc + 3);
            if count > *reported {
                members.calls(time, self.member, memory.get(arc), memory.get(arc + 1), count - *reported);
                *reported = count;
            }
        }
    }
}

/// `None` if the record makes no sense.
#[inline]
fn handle(member: Member, kind: u64, body: &[u64], round: &mut Round) -> Option<()> {
    let (address, size, stack) = match (kind, body) {
        (
            record::ALLOCATED | record::ALLOCATED_AT_DEAD_END,
            &[address, size @ ..LARGEST_BLOCK, same, ref inner @ ..],
        ) => (address, size, round.members.extend_stack(member, same as usize, inner, kind == record::ALLOCATED)?),
        (record::ALLOCATED_WITH_COPY, &[address, size @ ..LARGEST_BLOCK, sp, ref rest @ ..]) => {
            (address, size, unwind(member, sp, rest, round)?)
        }
        (record::CALLED, &[caller, callee]) => {
            round.members.calls(round.time, member, caller, callee, 1);
            return Some(());
        }
        (record::ESCAPING, &[tid]) => {
            round.escaping.push((member, tid as u32));
            return Some(());
        }
        (record::UNLOADED, []) => {
            round.saw_unload = true;
            return Some(());
        }
        (_, &[address]) => {
            round.members.heap(round.time, member, release(kind, address)?);
            return Some(());
        }
        _ => return None,
    };
    let (count, bytes) = round.weigher.weigh(size);
    round.members.heap(round.time, member, HeapEvent::Allocated { address, bytes, count, stack });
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

fn unwind(member: Member, sp: u64, words: &[u64], round: &mut Round) -> Option<u32> {
    let (saved, rest) = words.split_at_checked(CALLER_REGISTERS.len())?;
    let (return_address, stack) = rest.split_first()?;
    let mut registers = RawRegisters::default();
    CALLER_REGISTERS.into_iter().zip(saved).for_each(|(number, &value)| registers.set(number, value));
    registers.set(RawRegisters::SP, sp);
    registers.set(RawRegisters::IP, return_address.wrapping_sub(1));
    let bytes = memory::as_bytes(stack);
    let copy =
        StackCopy { registers: &registers, segments: &[Segment { address: sp, offset: 0, len: bytes.len() }], bytes };
    let stack = round.members.unwind(member, &copy, &mut round.rules.found);
    round.rules.publish(round.memory, round.layout);
    Some(stack)
}
