//! The columns of each kind of row. New columns go at the end, and zero must mean "as before".

use super::Malformed;
use super::chunk::kind::{FIRST_ROWS, LAST_ROWS};
use super::columns::Coding::{self, Delta, Plain};
use super::columns::{TableReader, TableWriter, take_bytes, unzigzag, zigzag};
use super::definitions::CatalogIds;
use super::segment_ids::SegmentIds;
use crate::profile::{
    CallCount, Gap, GapKind, HeapChange, Mark, Sample, Signal, Slice, Syscall, Wait, WaitReason, Waker,
};

/// A kind of row that a [`Profile`](super::Profile) can stream.
pub trait Row: Sized {
    const KIND: u32;
    const CODINGS: &[Coding];
    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter);
    fn decode(source: &mut RowSource) -> Result<Self, Malformed>;
}

pub struct RowSource<'a> {
    pub table: &'a TableReader,
    pub row: usize,
    pub tail: &'a [u8],
    pub ids: &'a CatalogIds,
}

impl<'a> RowSource<'a> {
    #[inline]
    fn cells<const N: usize>(&self) -> ([u64; N], &'a CatalogIds) {
        (self.table.cells(self.row), self.ids)
    }
}

impl Row for Sample {
    const KIND: u32 = FIRST_ROWS;
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain, Plain, Delta];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        let Self { time, thread, cpu, stack, metric, weight } = *self;
        table.push(&[time, ids.thread(thread), cpu.into(), ids.stack(stack), ids.metric(metric), weight]);
    }

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, thread, cpu, stack, metric, weight], ids) = source.cells();
        let (thread, metric) = (ids.thread(thread)?, ids.metric(metric)?);
        Ok(Self { time: ids.time(time), thread, cpu: cpu as u32, stack: ids.stack(stack), metric, weight })
    }
}

impl Row for Slice {
    const KIND: u32 = FIRST_ROWS + 1;
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.start, ids.thread(self.thread), self.cpu.into(), self.duration]);
    }

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([start, thread, cpu, duration], ids) = source.cells();
        Ok(Self { start: ids.time(start), thread: ids.thread(thread)?, cpu: cpu as u32, duration })
    }
}

impl Row for Wait {
    const KIND: u32 = FIRST_ROWS + 2;
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain];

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
            self.call.map_or(0, |number| u64::from(number) + 1),
        ]);
    }

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([start, thread, stack, blocked, runqueue, switches, reason, object, waker, by, at, call], ids) =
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
            call: call.checked_sub(1).map(|number| number as u32),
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

impl Row for Syscall {
    const KIND: u32 = FIRST_ROWS + 3;
    const CODINGS: &[Coding] = &[
        Delta, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain, Plain,
        Plain,
    ];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        let [a, b, c, d, e, f] = self.arguments;
        table.tail.extend(&self.data);
        table.push(&[
            self.start,
            ids.thread(self.thread),
            ids.stack(self.stack),
            self.number.into(),
            self.duration,
            self.result.is_none().into(),
            zigzag(self.result.unwrap_or(0)),
            self.calls.into(),
            self.errors.into(),
            self.switches.into(),
            self.data.len() as u64,
            a,
            b,
            c,
            d,
            e,
            f,
        ]);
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
            number: number as u32,
            duration,
            result: (no_result == 0).then(|| unzigzag(result)),
            calls: calls as u32,
            errors: errors as u32,
            switches: switches as u32,
            arguments,
            data: take_bytes(&mut source.tail, len)?.into(),
        })
    }
}

impl Row for HeapChange {
    const KIND: u32 = FIRST_ROWS + 4;
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain, Plain, Plain, Plain, Plain];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        let Self { time, thread, stack, allocations, allocated_bytes, frees, freed_bytes, temporary } = *self;
        let (thread, stack) = (ids.thread(thread), ids.stack(stack));
        table.push(&[time, thread, stack, allocations, allocated_bytes, frees, freed_bytes, temporary]);
    }

    #[inline]
    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, thread, stack, allocations, allocated_bytes, frees, freed_bytes, temporary], ids) = source.cells();
        let (thread, stack) = (ids.thread(thread)?, ids.stack(stack));
        Ok(Self { time: ids.time(time), thread, stack, allocations, allocated_bytes, frees, freed_bytes, temporary })
    }
}

impl Row for CallCount {
    const KIND: u32 = FIRST_ROWS + 5;
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, ids.thread(self.thread), ids.stack(self.stack), self.calls]);
    }

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, thread, stack, calls], ids) = source.cells();
        Ok(Self { time: ids.time(time), thread: ids.thread(thread)?, stack: ids.stack(stack), calls })
    }
}

impl Row for Signal {
    const KIND: u32 = FIRST_ROWS + 6;
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, ids.thread(self.thread), self.number.into(), zigzag(self.code.into())]);
    }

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

impl Row for Mark {
    const KIND: u32 = FIRST_ROWS + 7;
    const CODINGS: &[Coding] = &[Delta, Plain];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, ids.text(self.name)]);
    }

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, name], ids) = source.cells();
        Ok(Self { time: ids.time(time), name: ids.text(name) })
    }
}

impl Row for Gap {
    const KIND: u32 = LAST_ROWS;
    const CODINGS: &[Coding] = &[Delta, Plain, Plain, Plain];

    fn encode(&self, ids: &mut SegmentIds, table: &mut TableWriter) {
        table.push(&[self.time, self.kind as u64, self.count, ids.text(self.reason)]);
    }

    fn decode(source: &mut RowSource) -> Result<Self, Malformed> {
        let ([time, kind, count, reason], ids) = source.cells();
        let kind = GapKind::ALL.get(kind as usize).copied().unwrap_or_default();
        Ok(Self { time: ids.time(time), kind, count, reason: ids.text(reason) })
    }
}
