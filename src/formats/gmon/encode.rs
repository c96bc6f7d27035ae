//! The GNU tagged format, for a 64-bit little-endian target.
//!
//! gprof adds up records that cover the same range or arc. So a count too large for its field is written in parts.

use super::Gmon;
use std::io::{self, Write};

const HEADER: &[u8; 20] = b"gmon\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
const HISTOGRAM: u8 = 0;
const ARC: u8 = 1;
/// The code that one bin covers. gprof sums finer bins wrongly.
const BIN_BYTES: u64 = 2;
/// The code that one record covers. Code without ticks gets no record.
const RANGE_BYTES: u64 = 2048;
const BINS: usize = (RANGE_BYTES / BIN_BYTES) as usize;
/// The most records for one count, so that a damaged count cannot fill the disk.
const MOST_PARTS: u64 = 1 << 16;

fn parts(count: u64, largest: u64) -> io::Result<u64> {
    Some(count.div_ceil(largest).max(1))
        .filter(|&parts| parts <= MOST_PARTS)
        .ok_or_else(|| io::Error::other(format!("a count of {count} is too large for gmon.out; use `-f folded`")))
}

impl Gmon {
    /// gprof refuses a file that lacks either kind of record, so an empty one of each stands in.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(HEADER)?;
        let mut ticks: Vec<_> = self.ticks.iter().map(|(&address, &ticks)| (address, ticks)).collect();
        if ticks.is_empty() {
            ticks.push((0, 0));
        }
        for range in ticks.chunk_by(|a, b| a.0 / RANGE_BYTES == b.0 / RANGE_BYTES) {
            self.write_range(range, out)?;
        }
        for (&(caller, callee), &calls) in self.arcs.iter().chain(self.arcs.is_empty().then_some((&(0, 0), &0))) {
            let largest = u64::from(u32::MAX);
            for part in 0..parts(calls, largest)? {
                let calls = (calls - part * largest).min(largest) as u32;
                out.write_all(
                    &[&[ARC][..], &caller.to_le_bytes(), &callee.to_le_bytes(), &calls.to_le_bytes()].concat(),
                )?;
            }
        }
        Ok(())
    }

    fn write_range(&self, ticks: &[(u64, u64)], out: &mut dyn Write) -> io::Result<()> {
        let low = ticks[0].0 / RANGE_BYTES * RANGE_BYTES;
        let mut bins = [0_u64; BINS];
        for &(address, ticks) in ticks {
            let bin = &mut bins[((address - low) / BIN_BYTES) as usize];
            *bin = bin.saturating_add(ticks);
        }
        let mut head = vec![HISTOGRAM];
        head.extend([low, low.saturating_add(RANGE_BYTES)].into_iter().flat_map(u64::to_le_bytes));
        head.extend([BINS as u32, self.rate].into_iter().flat_map(u32::to_le_bytes));
        head.extend(self.unit.bytes().chain(std::iter::repeat(0)).take(15));
        head.push(self.unit.bytes().next().unwrap_or(b'?'));
        let largest = u64::from(u16::MAX);
        for part in 0..parts(bins.into_iter().max().unwrap_or(0), largest)? {
            let bins = bins.map(|ticks| (ticks.saturating_sub(part * largest).min(largest) as u16).to_le_bytes());
            out.write_all(&head)?;
            out.write_all(bins.as_flattened())?;
        }
        Ok(())
    }
}
