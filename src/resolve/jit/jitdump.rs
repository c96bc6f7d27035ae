//! Reads a jitdump file as it grows: a header, then records that each start with a kind, a size and a time.

use super::loads::{LONGEST_NAME, Loads, When};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

const MAGIC: u64 = 0x4A69_5444;
const HEADER_LEN: u64 = 40;
const RECORD_HEADER_LEN: u64 = 16;
/// Times come from the processor's counter, and not from `CLOCK_MONOTONIC`.
const PROCESSOR_TIME: u64 = 1;
const CODE_LOAD: u64 = 0;
const CODE_MOVE: u64 = 1;
const NAME_OFFSET: usize = 56;
const RECORD_LIMIT: u64 = 16_000_000;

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

/// Zero where the bytes are missing.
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
    pub fn is_full(&self) -> bool {
        self.loads.is_full() || self.records >= RECORD_LIMIT
    }

    /// `origin` is the recording's time zero on `CLOCK_MONOTONIC`, if that is known. Stops at the first partial record.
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
                self.loads.add(number(&load, 32, 8), number(&load, 40, 8), name_in(&load), when);
                self.by_index.insert(number(&load, 48, 8), self.offset);
            } else if kind == CODE_MOVE {
                let record = read(file, self.offset, len)?;
                if let Some(&offset) = self.by_index.get(&number(&record, 56, 8)) {
                    let load = read(file, offset, number(&read(file, offset, RECORD_HEADER_LEN)?, 4, 4))?;
                    self.loads.add(number(&record, 40, 8), number(&record, 48, 8), name_in(&load), when);
                }
            }
            self.known_until = when.earliest;
            self.offset += len;
            self.records += 1;
        }
        Some(())
    }
}
