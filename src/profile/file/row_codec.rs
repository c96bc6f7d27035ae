//! The columns of each kind of row. New columns go at the end. Older files read as zero there, so zero must mean what
//! those files meant.

use super::Malformed;
use super::chunk::kind::{FIRST_ROWS, RESIDENT_SHARES, RESIDENT_SIZES, SYSCALLS};
use super::columns::Coding::{self, Delta, Plain, Split, SplitDelta};
use super::columns::{TableReader, TableWriter, take_bytes, unzigzag, zigzag};
use super::definitions::CatalogIds;
use super::segment_ids::SegmentIds;
use super::syscall_codec;
use crate::profile::{
    CallCount, HeapChange, Interval, IntervalKind, LockHint, Loss, LossKind, Mark, ResidentShare, ResidentSize, Sample,
    Signal, Slice, Syscall, Wait, WaitReason, Waker,
};
use std::sync::Arc;

/// A kind of row that a [`Profile`](super::Profile) can stream.
pub trait Row: Sized {
    /// The kind of the chunks that hold these rows.
    const KIND: u32;

    fn decode(source: &mut RowSource) -> Result<Self, Malformed>;

    /// Whether chunks of this kind hold these rows.
    fn is_in(kind: u32) -> bool {
        kind == Self::KIND
    }

    /// The rows of a chunk whose kind passes [`Self::is_in`]. `table` is scratch space.
    fn decode_chunk(
        _kind: u32,
        payload: &[u8],
        table: &mut TableReader,
        ids: &CatalogIds,
    ) -> Result<Vec<Self>, Malformed> {
        decode_table(payload, table, ids)
    }
}

/// A kind of row that is written as one plain table.
pub trait TableRow: Row {
    /// How each column is stored.
    const CODINGS: &[Coding];
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter);
}

fn decode_table<R: Row>(payload: &[u8], table: &mut TableReader, ids: &CatalogIds) -> Result<Vec<R>, Malformed> {
    let tail = table.load(payload)?;
    let mut source = RowSource { table, row: 0, tail, ids, shared: None };
    let mut rows = Vec::with_capacity(table.rows());
    for row in 0..table.rows() {
        source.row = row;
        rows.push(R::decode(&mut source)?);
    }
    Ok(rows)
}

/// One row of a decoded table, with the rest of the table's tail and the ids of its segment.
pub struct RowSource<'a> {
    pub table: &'a TableReader,
    pub row: usize,
    pub tail: &'a [u8],
    pub ids: &'a CatalogIds,
    /// The last bytes that were taken from the tail, which the next row often repeats.
    shared: Option<Arc<[u8]>>,
}

impl<'a> RowSource<'a> {
    #[inline]
    fn cells<const N: usize>(&self) -> ([u64; N], &'a CatalogIds) {
        (self.table.cells(self.row), self.ids)
    }

    #[inline]
    fn take_shared(&mut self, len: u64) -> Result<Arc<[u8]>, Malformed> {
        let bytes = take_bytes(&mut self.tail, len)?;
        self.shared.take_if(|shared| **shared != *bytes);
        Ok(self.shared.get_or_insert_with(|| bytes.into()).clone())
    }
}

impl Row for Sample {
    const KIND: u32 = FIRST_ROWS;

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, thread, cpu, stack, metric, weight], ids) = source.cells();
        let (thread, metric) = (ids.thread(thread)?, ids.metric(metric)?);
        Ok(Self { time: ids.time(time), thread, cpu: cpu as u32, stack: ids.stack(stack), metric, weight })
    }
}

impl TableRow for Sample {
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain, Plain, Delta];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        let Self { time, thread, cpu, stack, metric, weight } = *self;
        table.push(&[time, ids.thread(thread), cpu.into(), ids.stack(stack), ids.metric(metric), weight]);
    }
}

impl Row for Slice {
    const KIND: u32 = FIRST_ROWS + 1;

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([start, thread, cpu, duration], ids) = source.cells();
        Ok(Self { start: ids.time(start), thread: ids.thread(thread)?, cpu: cpu as u32, duration })
    }
}

impl TableRow for Slice {
    const CODINGS: &[Coding] = &[SplitDelta, Plain, Plain, Split];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.start, ids.thread(self.thread), self.cpu.into(), self.duration]);
    }
}

impl Row for Wait {
    const KIND: u32 = FIRST_ROWS + 2;

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([start, thread, stack, blocked, runqueue, switches, reason, object, waker, by, at, syscall, lock], ids) =
            source.cells();
        Ok(Self {
            start: ids.time(start),
            thread: ids.thread(thread)?,
            stack: ids.stack(stack),
            blocked,
            runqueue,
            switches: switches as u32,
            reason: WaitReason::ALL.get(reason as usize).copied().unwrap_or_default(),
            object: ids.text(object),
            lock: LockHint::ALL.get(lock as usize).copied().unwrap_or_default(),
            syscall: syscall.checked_sub(1).map(|number| ids.syscall(number)),
            waker: match waker {
                1 => Waker::Interrupt,
                2 => Waker::Timer,
                3 => Waker::Outside,
                4 => Waker::Thread(ids.thread(by)?, ids.stack(at)),
                _ => Waker::Unknown,
            },
        })
    }
}

impl TableRow for Wait {
    const CODINGS: &[Coding] =
        &[SplitDelta, Plain, Plain, Split, Split, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        let [waker, waker_thread, waker_stack] = match self.waker {
            Waker::Unknown => [0, 0, 0],
            Waker::Interrupt => [1, 0, 0],
            Waker::Timer => [2, 0, 0],
            Waker::Outside => [3, 0, 0],
            Waker::Thread(thread, stack) => [4, ids.thread(thread), ids.stack(stack)],
        };
        table.push(&[
            self.start,
            ids.thread(self.thread),
            ids.stack(self.stack),
            self.blocked,
            self.runqueue,
            self.switches.into(),
            self.reason as u64,
            ids.text(self.object),
            waker,
            waker_thread,
            waker_stack,
            self.syscall.map_or(0, |number| u64::from(number) + 1),
            self.lock as u64,
        ]);
    }
}

impl Row for Syscall {
    /// Only files of version 1 have this kind, which is a plain table.
    const KIND: u32 = FIRST_ROWS + 3;

    fn is_in(kind: u32) -> bool {
        kind == Self::KIND || kind == SYSCALLS
    }

    fn decode_chunk(
        kind: u32,
        payload: &[u8],
        table: &mut TableReader,
        ids: &CatalogIds,
    ) -> Result<Vec<Self>, Malformed> {
        if kind == SYSCALLS { syscall_codec::decode(payload, table, ids) } else { decode_table(payload, table, ids) }
    }

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let (cells, ids) = source.cells::<17>();
        let [start, thread, stack, number, duration, no_result, result, calls, errors, switches, len, arguments @ ..] =
            cells;
        Ok(Self {
            start: ids.time(start),
            thread: ids.thread(thread)?,
            stack: ids.stack(stack),
            number: ids.syscall(number),
            duration,
            result: (no_result == 0).then(|| unzigzag(result)),
            calls: calls as u32,
            errors: errors as u32,
            switches: switches as u32,
            arguments,
            data: source.take_shared(len)?,
        })
    }
}

impl Row for HeapChange {
    const KIND: u32 = FIRST_ROWS + 4;

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let (cells, ids) = source.cells();
        let [time, thread, stack, allocations, allocated_bytes, frees, freed_bytes, temporary, collectable] = cells;
        let (time, thread, stack) = (ids.time(time), ids.thread(thread)?, ids.stack(stack));
        let is_collectable = collectable != 0;
        Ok(Self { time, thread, stack, allocations, allocated_bytes, frees, freed_bytes, temporary, is_collectable })
    }
}

impl TableRow for HeapChange {
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        let Self { time, thread, stack, allocations, allocated_bytes, frees, freed_bytes, temporary, .. } = *self;
        let (thread, stack, collectable) = (ids.thread(thread), ids.stack(stack), self.is_collectable.into());
        table.push(&[time, thread, stack, allocations, allocated_bytes, frees, freed_bytes, temporary, collectable]);
    }
}

impl Row for ResidentShare {
    const KIND: u32 = RESIDENT_SHARES;

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, thread, stack, bytes], ids) = source.cells();
        Ok(Self { time: ids.time(time), thread: ids.thread(thread)?, stack: ids.stack(stack), bytes })
    }
}

impl TableRow for ResidentShare {
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, ids.thread(self.thread), ids.stack(self.stack), self.bytes]);
    }
}

impl Row for ResidentSize {
    const KIND: u32 = RESIDENT_SIZES;

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, thread, bytes, highest_bytes], ids) = source.cells();
        Ok(Self { time: ids.time(time), thread: ids.thread(thread)?, bytes, highest_bytes })
    }
}

impl TableRow for ResidentSize {
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, ids.thread(self.thread), self.bytes, self.highest_bytes]);
    }
}

impl Row for CallCount {
    const KIND: u32 = FIRST_ROWS + 5;

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, thread, stack, calls], ids) = source.cells();
        Ok(Self { time: ids.time(time), thread: ids.thread(thread)?, stack: ids.stack(stack), calls })
    }
}

impl TableRow for CallCount {
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, ids.thread(self.thread), ids.stack(self.stack), self.calls]);
    }
}

impl Row for Signal {
    const KIND: u32 = FIRST_ROWS + 6;

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, thread, number, code], ids) = source.cells();
        Ok(Self {
            time: ids.time(time),
            thread: ids.thread(thread)?,
            number: number as u32,
            code: unzigzag(code) as i32,
        })
    }
}

impl TableRow for Signal {
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, ids.thread(self.thread), self.number.into(), zigzag(self.code.into())]);
    }
}

impl Row for Mark {
    const KIND: u32 = FIRST_ROWS + 7;

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, name], ids) = source.cells();
        Ok(Self { time: ids.time(time), name: ids.text(name) })
    }
}

impl TableRow for Mark {
    const CODINGS: &[Coding] = &[Delta, Plain];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, ids.text(self.name)]);
    }
}

impl Row for Loss {
    const KIND: u32 = FIRST_ROWS + 8;

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, kind, count, reason], ids) = source.cells();
        let kind = LossKind::ALL.get(kind as usize).copied().unwrap_or_default();
        Ok(Self { time: ids.time(time), kind, count, reason: ids.text(reason) })
    }
}

impl TableRow for Loss {
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, self.kind as u64, self.count, ids.text(self.reason)]);
    }
}

impl Row for Interval {
    const KIND: u32 = FIRST_ROWS + 9;

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([start, thread, stack, kind, duration, object], ids) = source.cells();
        let kind = IntervalKind::ALL.get(kind as usize).copied().unwrap_or_default();
        let (thread, stack) = (ids.thread(thread)?, ids.stack(stack));
        Ok(Self { kind, thread, start: ids.time(start), duration, stack, object: ids.text(object) })
    }
}

impl TableRow for Interval {
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain, Plain, Plain];

    #[inline]
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        let Self { kind, thread, start, duration, stack, object } = *self;
        table.push(&[start, ids.thread(thread), ids.stack(stack), kind as u64, duration, ids.text(object)]);
    }
}
