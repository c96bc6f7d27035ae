//! Reads a jitdump file as it grows: a header, then records that each start with a kind, a size and a time.

use super::loads::{LONGEST_NAME, Loads, When};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

const MAGIC: u64 = 0x4A69_5444;
const HEADER_LEN: u64 = 40;
const RECORD_HEADER_LEN: u64 = 16;
/// A flag in the header: times come from the processor's counter, and not from `CLOCK_MONOTONIC`.
const PROCESSOR_TIME: u64 = 1;
const CODE_LOAD: u64 = 0;
const CODE_MOVE: u64 = 1;
const NAME_OFFSET: usize = 56;
const RECORD_LIMIT: u64 = 16_000_000;

/// What has been read of one jitdump file.
#[derive(Default)]
pub struct Jitdump {
    pub loads: Loads,
    pub is_damaged: bool,
    /// No record that is still to come is older than this.
    pub known_until: u64,
    offset: u64,
    records: u64,
    has_usual_clock: bool,
    /// The offset of each load by its index, which is how a move refers to it.
    by_index: FxHashMap<u64, u64>,
}

/// The little-endian number of `len` bytes at `offset`, or zero where the bytes are missing.
fn number(bytes: &[u8], offset: usize, len: usize) -> u64 {
    bytes.get(offset..offset + len).unwrap_or_default().iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn read(file: &File, offset: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; len.min((NAME_OFFSET + LONGEST_NAME) as u64) as usize];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

fn name_in(load: &[u8]) -> &[u8] {
    load.get(NAME_OFFSET..).and_then(|rest| rest.split(|&byte| byte == 0).next()).unwrap_or_default()
}

impl Jitdump {
    /// Whether a limit on memory or work is reached, so that no more is read.
    pub fn is_full(&self) -> bool {
        self.loads.is_full() || self.records >= RECORD_LIMIT
    }

    /// Reads the records that were added since the last time, up to the first partial one. `origin` is the recording's
    /// time zero on `CLOCK_MONOTONIC`, if that is known.
    pub fn read_more(&mut self, file: &File, origin: Option<u64>) -> Option<()> {
        let file_len = file.metadata().ok()?.len();
        if self.offset == 0 {
            let header = read(file, 0, HEADER_LEN)?;
            self.offset = number(&header, 8, 4);
            self.is_damaged = number(&header, 0, 4) != MAGIC || self.offset < HEADER_LEN;
            self.has_usual_clock = number(&header, 32, 8) & PROCESSOR_TIME == 0;
        }
        while !self.is_damaged && !self.is_full() {
            let header = read(file, self.offset, RECORD_HEADER_LEN)?;
            let (kind, len, time) = (number(&header, 0, 4), number(&header, 4, 4), number(&header, 8, 8));
            self.is_damaged = len < RECORD_HEADER_LEN;
            if self.is_damaged || self.offset + len > file_len {
                break;
            }
            let time = origin.filter(|_| self.has_usual_clock).map(|origin| time.saturating_sub(origin));
            let when = time.map_or(When::UNKNOWN, |time| When { earliest: time, latest: time });
            if kind == CODE_LOAD {
                let load = read(file, self.offset, len)?;
                let (start, size, index) = (number(&load, 32, 8), number(&load, 40, 8), number(&load, 48, 8));
                self.loads.add(start, size, name_in(&load), when);
                self.by_index.insert(index, self.offset);
            } else if kind == CODE_MOVE {
                let record = read(file, self.offset, len)?;
                let (start, size, index) = (number(&record, 40, 8), number(&record, 48, 8), number(&record, 56, 8));
                if let Some(&offset) = self.by_index.get(&index) {
                    // A move has no name of its own, so the load that it refers to is read again.
                    let load_len = number(&read(file, offset, RECORD_HEADER_LEN)?, 4, 4);
                    let load = read(file, offset, load_len)?;
                    self.loads.add(start, size, name_in(&load), when);
                }
            }
            self.known_until = when.earliest;
            self.offset += len;
            self.records += 1;
        }
        Some(())
    }
}
