//! A chunk of system calls: three tables, each the tail of the one before, for calls, their patterns and their data.

use super::Malformed;
use super::chunk::Payload;
use super::columns::Coding::{self, Plain, Split};
use super::columns::{MAX_ROWS, TableReader, TableWriter, take_bytes, unzigzag, zigzag};
use super::definitions::CatalogIds;
use super::segment_ids::SegmentIds;
use crate::profile::Syscall;
use crate::profile::syscall_rows::{Block, CALLS_PER_BLOCK, Pattern};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const _: () = assert!(CALLS_PER_BLOCK <= MAX_ROWS);
const CALL_CODINGS: [Coding; 3] = [Split; 3];
const PATTERN_CODINGS: [Coding; 15] = [Plain; 15];
/// Any number of calls can share one piece of data, so its length bounds the work that a small file can cause.
/// Sources copy less than half of this for one call.
const MAX_DATA: u64 = 1 << 20;

/// References to things that are listed in the order of their first use. A first use is 0, which compresses well, and
/// any other is one more than the index.
#[derive(Default)]
struct References {
    used: usize,
}

impl References {
    #[inline]
    fn encode(&mut self, index: u32) -> u64 {
        let is_first = index as usize == self.used;
        self.used += usize::from(is_first);
        if is_first { 0 } else { u64::from(index) + 1 }
    }

    #[inline]
    fn decode<'l, T>(&mut self, reference: u64, list: &'l [T]) -> Result<&'l T, Malformed> {
        self.used += usize::from(reference == 0);
        let number = if reference == 0 { self.used } else { reference as usize };
        list.get(number - 1).ok_or(Malformed)
    }
}

/// Numbers the threads of a chunk, so that each has a place for the end of its last call.
#[derive(Default)]
struct Lanes(FxHashMap<u64, usize>);

impl Lanes {
    fn of(&mut self, thread: u64) -> usize {
        let next = self.0.len();
        *self.0.entry(thread).or_insert(next)
    }

    fn ends(&self) -> Vec<u64> {
        vec![0; self.0.len()]
    }
}

pub fn encode(block: &Block, ids: &mut SegmentIds, out: &mut Payload) {
    let (mut patterns, mut references) = (TableWriter::new(&PATTERN_CODINGS), References::default());
    let (mut lanes, mut pattern_lanes) = (Lanes::default(), Vec::with_capacity(block.patterns.len()));
    for (pattern, data) in &block.patterns {
        let Pattern { thread, stack, number, result, calls, errors, switches, arguments: [a, b, c, d, e, f] } =
            *pattern;
        let (thread, stack, data) = (ids.thread(thread), ids.stack(stack), references.encode(*data));
        let [number, calls, errors, switches] = [number, calls, errors, switches].map(u64::from);
        let (no_result, result) = (result.is_none().into(), zigzag(result.unwrap_or(0)));
        patterns.push(&[thread, stack, number, no_result, result, calls, errors, switches, data, a, b, c, d, e, f]);
        pattern_lanes.push(lanes.of(thread));
    }
    let (mut calls, mut references, mut ends) = (TableWriter::new(&CALL_CODINGS), References::default(), lanes.ends());
    for call in &block.calls {
        let end = &mut ends[pattern_lanes[call.pattern as usize]];
        let pause = call.start.wrapping_sub(std::mem::replace(end, call.start.wrapping_add(call.duration)));
        calls.push(&[references.encode(call.pattern), zigzag(pause as i64), call.duration]);
    }
    let mut data = TableWriter::new(&[Plain]);
    block.data.iter().for_each(|(start, end)| data.push(&[(end - start).into()]));
    [calls, patterns, data].iter_mut().for_each(|table| table.finish(out));
    out.append_part(&block.bytes);
}

pub fn decode(payload: &[u8], calls: &mut TableReader, ids: &CatalogIds) -> Result<Vec<Syscall>, Malformed> {
    let mut lanes = Lanes::default();
    let patterns = decode_patterns(calls.load(payload)?, ids, &mut lanes)?;
    let (mut rows, mut references, mut ends) = (Vec::with_capacity(calls.rows()), References::default(), lanes.ends());
    for row in 0..calls.rows() {
        let [pattern, pause, duration] = calls.cells(row);
        let (pattern, lane) = references.decode(pattern, &patterns)?;
        let start = ends[*lane].wrapping_add(unzigzag(pause) as u64);
        ends[*lane] = start.wrapping_add(duration);
        rows.push(Syscall { start: ids.time(start), duration, ..pattern.clone() });
    }
    Ok(rows)
}

/// Each pattern as a row without times, and its thread's lane.
fn decode_patterns(input: &[u8], ids: &CatalogIds, lanes: &mut Lanes) -> Result<Vec<(Syscall, usize)>, Malformed> {
    let mut table = TableReader::default();
    let all_data = decode_data(table.load(input)?)?;
    let (mut patterns, mut references) = (Vec::with_capacity(table.rows()), References::default());
    for row in 0..table.rows() {
        let [thread, stack, number, no_result, result, calls, errors, switches, data, arguments @ ..] =
            table.cells::<15>(row);
        let pattern = Syscall {
            start: 0,
            thread: ids.thread(thread)?,
            stack: ids.stack(stack),
            number: ids.syscall(number),
            duration: 0,
            result: (no_result == 0).then(|| unzigzag(result)),
            calls: calls as u32,
            errors: errors as u32,
            switches: switches as u32,
            arguments,
            data: references.decode(data, &all_data)?.clone(),
        };
        patterns.push((pattern, lanes.of(thread)));
    }
    Ok(patterns)
}

fn decode_data(input: &[u8]) -> Result<Vec<Arc<[u8]>>, Malformed> {
    let mut table = TableReader::default();
    let mut bytes = table.load(input)?;
    let piece = |row| match table.cells(row) {
        [len @ ..=MAX_DATA] => take_bytes(&mut bytes, len).map(Arc::from),
        _ => Err(Malformed),
    };
    (0..table.rows()).map(piece).collect()
}
