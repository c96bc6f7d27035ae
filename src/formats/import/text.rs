//! Lines of text as people save it: any line ending, UTF-8, UTF-16 or Latin-1, with or without a byte order mark.

use crate::query::escape;
use anyhow::{Context, Result, bail};
use std::io::{self, BufRead, BufReader, Cursor, Read};

const MAX_LINE_MIB: usize = 16;

/// Reads a text, and keeps count of the lines that its importer cannot use.
pub struct Lines {
    input: Box<dyn BufRead>,
    /// Of the line last read, from 1.
    pub number: u64,
    skipped: u64,
    first_skipped: Option<(u64, String)>,
}

impl Lines {
    pub fn new(mut stream: impl Read + 'static) -> Result<Self> {
        let mut start = Vec::new();
        (&mut stream).take(4).read_to_end(&mut start)?;
        let unit: Option<fn([u8; 2]) -> u16> = match start[..] {
            [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0] => Some(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255] => Some(u16::from_be_bytes),
            _ => None,
        };
        let bytes = BufReader::with_capacity(1 << 16, Cursor::new(start).chain(stream));
        let input: Box<dyn BufRead> = match unit {
            Some(unit) => Box::new(BufReader::new(Utf16 { bytes, unit, ready: Cursor::default() })),
            None => Box::new(bytes),
        };
        Ok(Self { input, number: 0, skipped: 0, first_skipped: None })
    }

    /// Visits each line that is not blank, less the space at its end. `visit` returns whether it could use the line,
    /// and its errors get the line's number.
    pub fn for_each(&mut self, mut visit: impl FnMut(&str, u64) -> Result<bool>) -> Result<()> {
        let mut bytes = Vec::new();
        while self.read(&mut bytes)? {
            let latin1;
            let line = match str::from_utf8(&bytes) {
                Ok(line) => line,
                Err(_) => {
                    latin1 = bytes.iter().map(|&byte| char::from(byte)).collect::<String>();
                    &latin1
                }
            };
            let is_padding = |letter: char| letter.is_whitespace() || matches!(letter, '\0' | '\x1a');
            let line = line.trim_start_matches('\u{feff}').trim_end_matches(is_padding);
            if !line.is_empty() && !visit(line, self.number).with_context(|| format!("line {}", self.number))? {
                self.skip(self.number, line);
            }
        }
        Ok(())
    }

    pub fn skip(&mut self, number: u64, line: &str) {
        self.skipped += 1;
        if self.first_skipped.as_ref().is_none_or(|first| number < first.0) {
            self.first_skipped = Some((number, excerpt(line)));
        }
    }

    /// `expected` says what a line of the format is.
    pub fn note(&self, expected: &str) -> Option<String> {
        let (number, text) = self.first_skipped.as_ref()?;
        Some(match self.skipped {
            1 => format!("1 line skipped, as it is not {expected}: line {number}, {text}"),
            count => format!("{count} lines skipped, as they are not {expected}; the first is line {number}, {text}"),
        })
    }

    fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        line.clear();
        self.number += 1;
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                return Ok(!line.is_empty());
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (length, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
            line.extend_from_slice(&buffer[..length]);
            self.input.consume(length + usize::from(ending.is_some()));
            if line.len() > MAX_LINE_MIB << 20 {
                bail!("line {} is over {MAX_LINE_MIB} MiB, the limit", self.number);
            }
            if ending == Some(b'\r') && self.input.fill_buf()?.first() == Some(&b'\n') {
                self.input.consume(1);
            }
            if ending.is_some() {
                return Ok(true);
            }
        }
    }
}

/// The first lines that are neither blank nor comments, or none if `head` is not text.
pub fn head_lines(head: &[u8]) -> Vec<String> {
    const ENOUGH: usize = 200;
    let mut found = Vec::new();
    // The only error is the one that stops the reading.
    let _ = Lines::new(Cursor::new(head.to_vec())).and_then(|mut lines| {
        lines.for_each(|line, _| {
            if !["#", "//"].iter().any(|start| line.trim_start().starts_with(start)) {
                found.push(line.to_owned());
            }
            if found.len() < ENOUGH { Ok(true) } else { bail!("enough") }
        })
    });
    if found.iter().take(5).any(|line| line.contains('\0')) { Vec::new() } else { found }
}

/// The start of a text, quoted for a message.
pub fn excerpt(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("`{}…`", escape(&text[..end])),
        None => format!("`{}`", escape(text)),
    }
}

/// Turns UTF-16 into UTF-8.
struct Utf16<R> {
    bytes: R,
    unit: fn([u8; 2]) -> u16,
    ready: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.fill_buf()?.is_empty() {
            let mut bytes = Vec::new();
            (&mut self.bytes).take(1 << 13).read_to_end(&mut bytes)?;
            // A pair of surrogates stays in one block.
            if bytes.last_chunk().is_some_and(|&last| (0xd800..0xdc00).contains(&(self.unit)(last))) {
                (&mut self.bytes).take(2).read_to_end(&mut bytes)?;
            }
            let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| (self.unit)(pair)).collect();
            self.ready = Cursor::new(String::from_utf16_lossy(&units).into_bytes());
        }
        self.ready.read(buffer)
    }
}
