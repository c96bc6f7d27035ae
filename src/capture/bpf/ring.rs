//! One eBPF ring buffer.

use super::layout::AREA_SIZE;
use crate::capture::system::{SharedMemory, page_size};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

const HEADER_LEN: u64 = 8;
/// A bit in a record's header, which says that a probe is still writing the record.
const BUSY: u32 = 1 << 31;
/// We publish our position only after this many bytes. The probes read it for every record, so each write to it costs
/// them a cache miss.
const RELEASE_EVERY: u64 = 16 << 10;

/// The reader's side of a ring. Positions count bytes from the start, and never wrap.
pub struct Ring {
    consumer: SharedMemory,
    /// The producer's page, then the data, then the start of the data again, so that no record wraps.
    producer: SharedMemory,
    /// Where the data begins in that.
    data_offset: usize,
    size: u64,
    /// How far to read. The caller sets it from `written`.
    pub head: u64,
    /// How far we have read.
    pub tail: u64,
    released: u64,
}

impl Ring {
    pub fn map(map: BorrowedFd, size: usize) -> io::Result<Self> {
        let page = page_size();
        let consumer = SharedMemory::map(&map, 0, page, true)?;
        let producer = SharedMemory::map(&map, page, page + size + size.min(AREA_SIZE + page), false)?;
        Ok(Self { consumer, producer, data_offset: page, size: size as u64, head: 0, tail: 0, released: 0 })
    }

    fn position(page: &SharedMemory) -> &AtomicU64 {
        // SAFETY: each side's page starts with its position. A relaxed load is allowed on read-only memory.
        unsafe { AtomicU64::from_ptr(page.as_ptr().cast()) }
    }

    /// How far the probes have come by now.
    pub fn written(&self) -> u64 {
        let position = Self::position(&self.producer).load(Ordering::Relaxed);
        std::sync::atomic::fence(Ordering::Acquire);
        position
    }

    /// The first unread record before `head`.
    #[inline]
    pub fn peek(&self) -> Option<&[u8]> {
        self.record_at(self.tail)
    }

    /// All unread records before `head`.
    pub fn unread(&self) -> impl Iterator<Item = &[u8]> {
        let mut position = self.tail;
        std::iter::from_fn(move || self.record_at(position).inspect(|record| position += room_of(record.len())))
    }

    /// `position` is that of an unread record, or lies at `head`.
    #[inline]
    fn record_at(&self, position: u64) -> Option<&[u8]> {
        if position >= self.head {
            return None;
        }
        let start = self.producer.as_ptr().wrapping_add(self.data_offset + (position & (self.size - 1)) as usize);
        // SAFETY: a record starts here, with an aligned length.
        let header = unsafe { AtomicU32::from_ptr(start.cast()) };
        let len =
            Some(header.load(Ordering::Relaxed)).filter(|len| len & BUSY == 0).or_else(|| await_commit(header))?;
        std::sync::atomic::fence(Ordering::Acquire);
        // SAFETY: the record is committed, is no longer than an area and so lies inside the mapping, and stays until we release it.
        Some(unsafe { std::slice::from_raw_parts(start.add(HEADER_LEN as usize), len as usize) })
    }

    /// Discards all records, for a ring whose records serve only to wake the reader.
    pub fn skip_all(&mut self) {
        self.head = self.written();
        while let Some(record) = self.peek() {
            self.consume(record.len());
        }
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.tail += room_of(len);
        if self.tail - self.released >= RELEASE_EVERY || self.tail == self.head {
            self.released = self.tail;
            Self::position(&self.consumer).store(self.tail, Ordering::Release);
        }
    }
}

#[inline]
fn room_of(len: usize) -> u64 {
    (HEADER_LEN + len as u64).next_multiple_of(8)
}

/// Waits for a probe to finish a record, and returns its length. The records behind it may be older than events in
/// other buffers, so going on without them would break the order.
#[cold]
fn await_commit(header: &AtomicU32) -> Option<u32> {
    (0..2000).find_map(|attempt| {
        if attempt < 1000 {
            std::hint::spin_loop()
        } else {
            std::thread::sleep(Duration::from_micros(20))
        }
        Some(header.load(Ordering::Relaxed)).filter(|len| len & BUSY == 0)
    })
}
