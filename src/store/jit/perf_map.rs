//! Reads a perf map as it grows. Each line is `START SIZE NAME`, with the numbers in hexadecimal.

use super::loads::{LONGEST_NAME, Loads, When};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

const BYTE_LIMIT: u64 = 1 << 30;

/// What has been read of one perf map.
#[derive(Default)]
pub struct PerfMap {
    pub loads: Loads,
    pub bad_lines: u64,
    offset: u64,
    /// The offset and text of the last line that was read. A JVM writes the whole file anew, which shows as this line
    /// being gone.
    last_line: (u64, Vec<u8>),
}

fn hex_word(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = str::from_utf8(word.strip_prefix(b"0x").unwrap_or(word)).ok()?;
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}

impl PerfMap {
    pub fn is_full(&self) -> bool {
        self.loads.is_full() || self.offset >= BYTE_LIMIT
    }

    /// Reads the lines that were added, and dates them `when`. A line without its end waits for the next time, unless
    /// this `is_last`.
    pub fn read_more(&mut self, mut file: &File, when: When, is_last: bool) -> io::Result<()> {
        let mut line = vec![0; self.last_line.1.len()];
        if file.read_exact_at(&mut line, self.last_line.0).is_err() || line != self.last_line.1 {
            (self.offset, self.last_line) = Default::default();
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let mut input = BufReader::new(file.take(BYTE_LIMIT.saturating_sub(self.offset)));
        while !self.is_full() {
            line.clear();
            let mut len = input.by_ref().take(LONGEST_NAME as u64).read_until(b'\n', &mut line)?;
            let is_unfinished = !line.ends_with(b"\n");
            if is_unfinished && len == LONGEST_NAME {
                len += input.skip_until(b'\n')?;
            } else if len == 0 || is_unfinished && !is_last {
                break;
            }
            match hex_word(&line).and_then(|(start, rest)| Some((start, hex_word(rest)?))) {
                Some((start, (size, name))) => self.loads.add(start, size, name, when),
                None => self.bad_lines += u64::from(!line.trim_ascii().is_empty()),
            }
            self.last_line.0 = self.offset;
            std::mem::swap(&mut self.last_line.1, &mut line);
            self.offset += len as u64;
        }
        Ok(())
    }
}
