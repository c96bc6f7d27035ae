//! One perf ring buffer, read as a stream of events.

use super::event::{self, PerfEvent, Scope};
use super::roster::Roster;
use super::sleepers::Asleep;
use crate::capture::system::{SharedMemory, page_size};
use crate::capture::{Sink, Stream};
use crate::events::perf::{Decoder, HEADER_LEN, Header, Layout, run_time_function};
use crate::events::{BPF_PROGRAMS, Event, EventKind, KernelCode, RawStack, UpcomingCopy, UserStack};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::io;
use std::mem::offset_of;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Every event that writes to a ring has these fields, so a record's time and id are at known places.
pub const COMMON_FIELDS: u64 = (sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME) as u64;

/// A buffer that the kernel fills, and to which several events of one CPU write.
pub struct Ring {
    /// The event that owns the buffer, a dummy on our own thread. A target's event would end with the target, and
    /// report a hang-up ever after.
    pub owner: PerfEvent,
    pub cpu: u32,
    /// How to decode the records of each event that writes here, by the event's id.
    pub layouts: FxHashMap<u64, Layout>,
    /// How many lost records the kernel has reported through this ring.
    pub lost: u64,
    pub loss_reason: &'static str,
    pub reports_exits: bool,
    /// The time of the last sample whose stack filled all the room for its copy, and may go on beyond it.
    pub last_full_copy: u64,
    pub asleep: Option<Rc<RefCell<Asleep>>>,
    pub roster: Option<Rc<RefCell<Roster>>>,
    memory: SharedMemory,
    size: u64,
    head: u64,
    tail: u64,
    /// A copy of the last record that wrapped around the end of the buffer.
    wrapped: Vec<u8>,
    decoder: Decoder,
}

impl Ring {
    /// `size` is a power of two, and at least a page. The ring wakes its reader after each `wake_after` bytes.
    pub fn new(cpu: u32, size: usize, wake_after: usize, loss_reason: &'static str) -> io::Result<Self> {
        let mut attributes = event::attributes(&event::software(sys::PERF_COUNT_SW_DUMMY));
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = wake_after as u32;
        let owner = PerfEvent::open(&attributes, Scope::Ourselves, Some(cpu))?;
        let memory = SharedMemory::map(&owner, 0, page_size() + size, true)?;
        let (layouts, wrapped, decoder) = Default::default();
        Ok(Self {
            owner,
            cpu,
            layouts,
            lost: 0,
            loss_reason,
            reports_exits: true,
            last_full_copy: 0,
            asleep: None,
            roster: None,
            memory,
            size: size as u64,
            head: 0,
            tail: 0,
            wrapped,
            decoder,
        })
    }

    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned word in the control page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.memory.as_ptr().add(offset).cast()) }
    }

    /// The unread bytes from `position`, up to `len` of them or the end of the buffer.
    fn bytes(memory: &SharedMemory, size: u64, position: u64, len: usize) -> &[u8] {
        let start = position & (size - 1);
        // SAFETY: the range is inside the data pages, which end the mapping, and the kernel leaves it alone until the tail has passed it.
        unsafe {
            std::slice::from_raw_parts(
                memory.as_ptr().add(memory.size() - (size - start) as usize),
                len.min((size - start) as usize),
            )
        }
    }

    /// The word at that offset in the first unread record. Records are made of aligned words, so no word wraps.
    fn word(&self, offset: usize) -> u64 {
        let bytes = Self::bytes(&self.memory, self.size, self.tail + offset as u64, 8);
        bytes.first_chunk().copied().map_or(0, u64::from_ne_bytes)
    }

    fn emit(&mut self, sink: &mut dyn Sink) {
        let header = Header::from_word(self.word(0));
        let id = self.word(if header.is_sample() { HEADER_LEN } else { header.len - 8 });
        let (position, len) = (self.tail + HEADER_LEN as u64, header.len - HEADER_LEN);
        let mut body = Self::bytes(&self.memory, self.size, position, len);
        if body.len() < len {
            self.wrapped.clear();
            self.wrapped.extend(body);
            self.wrapped.extend(Self::bytes(&self.memory, self.size, 0, len - body.len()));
            body = &self.wrapped;
        }
        if let Some((range, name)) = run_time_function(header, body) {
            let symbols = format!("{:x} t {name}", range.start);
            let code = KernelCode { range, owner: BPF_PROGRAMS, symbols: &symbols };
            sink.event(&Event::global(0, EventKind::KernelCode(&code)));
        } else if (self.reports_exits || header.kind != sys::PERF_RECORD_EXIT)
            && let Some(layout) = self.layouts.get(&id)
            && let Ok(Some(event)) = self.decoder.decode(layout, header, body)
            && let mut event = (Event { cpu: self.cpu, ..event })
            && self.roster.as_ref().is_none_or(|roster| roster.borrow_mut().admits(&event, sink))
        {
            if let (sys::PERF_RECORD_LOST, EventKind::Lost { count, reason }) = (header.kind, &mut event.kind) {
                self.lost += *count;
                *reason = self.loss_reason;
            }
            if let EventKind::Sample { stack: RawStack { user: UserStack::Copy(copy), .. }, .. } = &event.kind
                && copy.segments.iter().any(|segment| segment.len == copy.bytes.len())
            {
                self.last_full_copy = event.time;
            }
            if let Some(asleep) = &self.asleep {
                asleep.borrow_mut().note(&event);
            }
            sink.event(&event);
        }
        self.tail += header.len as u64;
        self.control_word(offset_of!(sys::perf_event_mmap_page, data_tail)).store(self.tail, Ordering::Release);
    }
}

impl Stream for Ring {
    fn refresh(&mut self) {
        self.head = self.control_word(offset_of!(sys::perf_event_mmap_page, data_head)).load(Ordering::Acquire);
    }

    fn next_time(&mut self) -> Option<u64> {
        (self.tail < self.head).then(|| {
            let header = Header::from_word(self.word(0));
            // A sample starts with its id, address and task. Other records end with their time and id.
            self.word(if header.is_sample() { HEADER_LEN + 24 } else { header.len - 16 })
        })
    }

    fn emit_until(&mut self, limit: u64, sink: &mut dyn Sink) {
        while self.next_time().is_some_and(|time| time <= limit) {
            self.emit(sink);
        }
    }

    /// A ring holds a few hundred copies, which is never too many. One that wraps around its end is passed over.
    fn look_ahead<'a>(&'a self, limit: u64, copies: &mut Vec<UpcomingCopy<'a>>) -> u64 {
        let (mut decoder, mut offset) = (Decoder::default(), 0);
        while self.tail + (offset as u64) < self.head {
            let header = Header::from_word(self.word(offset));
            let position = self.tail + (offset + HEADER_LEN) as u64;
            if header.is_sample()
                && let Some(layout) = self.layouts.get(&self.word(offset + HEADER_LEN))
            {
                let body = Self::bytes(&self.memory, self.size, position, header.len - HEADER_LEN);
                copies.extend(decoder.upcoming_copy(layout, header, body));
            }
            offset += header.len;
        }
        limit
    }
}
