//! A script's path, and where its lines begin. V8 counts places in characters, and seldom knows the lines itself.

use super::heap::{Heap, Object};
use super::strings::{self, Characters};
use crate::runtimes::vm::Target;
use std::sync::Arc;

const SOURCE: usize = 8;
const NAME: usize = 16;
const LINE_OFFSET: usize = 24;
pub const ID: usize = 64;
const SOURCE_URL: usize = 112;

const LONGEST_SOURCE: u32 = 128 << 20;
const MOST_LINES: usize = 2 << 20;
/// The file of code that was made from a string.
const NO_FILE: &str = "<anonymous>";

pub struct Script {
    pub file: Arc<str>,
    /// Empty if the source cannot be read.
    line_starts: Vec<u32>,
    /// What the program has asked V8 to add to each line's number.
    line_offset: i32,
}

impl Script {
    pub fn read(heap: &mut Heap, target: &Target, script: &Object) -> Option<Self> {
        let mut name = strings::text(heap, target, script.word(NAME))?;
        if name.is_empty() {
            name = strings::text(heap, target, script.word(SOURCE_URL))?;
        }
        let source = heap.any_object(target, script.word(SOURCE))?;
        let line_starts = line_starts(heap, target, source).unwrap_or_default();
        // New strings move, and what was read in their old place may be anything.
        let again = heap.object(target, script.address + 1, script.kind)?;
        let has_stayed = [SOURCE, NAME, ID, SOURCE_URL].iter().all(|&field| again.word(field) == script.word(field));
        has_stayed.then(|| Self { file: file_of(&name), line_starts, line_offset: script.integer(LINE_OFFSET) })
    }

    /// The line and the column of a place, from 1. Both are zero if unknown.
    pub fn line_and_column(&self, position: u32) -> (u32, u32) {
        let line = self.line_starts.partition_point(|&start| start <= position);
        let Some(start) = self.line_starts[..line].last() else { return (0, 0) };
        ((line as u32).saturating_add_signed(self.line_offset), (position - start).saturating_add(1))
    }

    pub fn has_file(&self) -> bool {
        &*self.file != NO_FILE
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.file.len() + size_of_val(&self.line_starts[..])
    }
}

fn file_of(name: &str) -> Arc<str> {
    match name.strip_prefix("file://") {
        Some(url) => {
            let path = url.split(['?', '#']).next().unwrap_or_default();
            percent_encoding::percent_decode_str(path).decode_utf8_lossy().into()
        }
        None if name.is_empty() => NO_FILE.into(),
        None => name.into(),
    }
}

fn line_starts(heap: &mut Heap, target: &Target, source: Object) -> Option<Vec<u32>> {
    let len = strings::length(&source).filter(|&len| len <= LONGEST_SOURCE)?;
    let (mut starts, mut read, mut after_return) = (vec![0], 0, None);
    let mut end_line = |position: usize, character: u16| {
        let position = position as u32;
        // A line feed after a carriage return ends no second line.
        if character == 0x0a && after_return == Some(position) {
            starts.pop();
        }
        after_return = (character == 0x0d).then_some(position + 1);
        if starts.len() <= MOST_LINES {
            starts.push(position + 1);
        }
    };
    strings::read(heap, target, source, len, |characters| match characters {
        Characters::Latin1(bytes) => {
            memchr::memchr2_iter(b'\n', b'\r', bytes).for_each(|index| end_line(read + index, bytes[index].into()));
            read += bytes.len();
        }
        Characters::Utf16(pairs) => {
            let units = pairs.iter().copied().map(u16::from_le_bytes).enumerate();
            let ends = units.filter(|(_, unit)| matches!(unit, 0x0a | 0x0d | 0x2028 | 0x2029));
            ends.for_each(|(index, unit)| end_line(read + index, unit));
            read += pairs.len();
        }
    })?;
    starts.shrink_to_fit();
    (starts.len() <= MOST_LINES).then_some(starts)
}
