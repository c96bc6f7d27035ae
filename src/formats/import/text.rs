//! Lines of text, with any line ending. Text is UTF-8, unless a byte-order mark says that it is UTF-16.

use crate::query::escape;
use anyhow::{Context, Result, bail};
use encoding_rs::{Decoder, UTF_8};
use std::io::{BufRead, BufReader, Cursor, Read};

const MAX_LINE_MIB: usize = 16;

/// Reads a text, and keeps count of the lines that its importer cannot use.
pub struct Lines {
    input: BufReader<Box<dyn Read>>,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
    /// The last block of the input, decoded, and how much of it has been handed out.
    block: String,
    position: usize,
    has_replaced_bytes: bool,
    first_with_replacement: Option<(u64, String)>,
    /// The number of the line last read, from 1.
    pub number: u64,
    skipped: u64,
    first_skipped: Option<(u64, String)>,
}

impl Lines {
    pub fn new(stream: impl Read + 'static) -> Self {
        Self {
            input: BufReader::with_capacity(1 << 16, Box::new(stream)),
            decoder: Some(UTF_8.new_decoder()),
            block: String::new(),
            position: 0,
            has_replaced_bytes: false,
            first_with_replacement: None,
            number: 0,
            skipped: 0,
            first_skipped: None,
        }
    }

    /// Visits each line that is not blank, less the space at its end. `visit` returns whether it could use the line,
    /// and its errors get the line's number.
    pub fn for_each(&mut self, mut visit: impl FnMut(&str, u64) -> Result<bool>) -> Result<()> {
        let mut line = String::new();
        while self.read(&mut line)? {
            let is_padding = |letter: char| letter.is_whitespace() || matches!(letter, '\0' | '\x1a');
            // `cat` leaves an invisible U+FEFF where each further file begins.
            let line = line.trim_start_matches('\u{feff}').trim_end_matches(is_padding);
            if self.has_replaced_bytes
                && self.first_with_replacement.is_none()
                && line.contains(char::REPLACEMENT_CHARACTER)
            {
                self.first_with_replacement = Some((self.number, excerpt(line)));
            }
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

    /// What was skipped or replaced. `expected` says what a line of the format is.
    pub fn notes(&self, expected: &str) -> impl Iterator<Item = String> {
        let skipped = self.first_skipped.as_ref().map(|(number, text)| match self.skipped {
            1 => format!("1 line skipped, as it is not {expected}: line {number}, {text}"),
            count => format!("{count} lines skipped, as they are not {expected}; the first is line {number}, {text}"),
        });
        skipped.into_iter().chain(self.replacement_note())
    }

    pub fn replacement_note(&self) -> Option<String> {
        let (number, text) = self.first_with_replacement.as_ref()?;
        Some(format!("invalid bytes were replaced by �, first in line {number}, {text}; save the file as UTF-8"))
    }

    fn read(&mut self, line: &mut String) -> Result<bool> {
        line.clear();
        self.number += 1;
        loop {
            let text = self.unread_text()?;
            if text.is_empty() {
                return Ok(!line.is_empty());
            }
            let end = text.bytes().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (length, ending) = (end.unwrap_or(text.len()), end.map(|end| text.as_bytes()[end]));
            line.push_str(&text[..length]);
            self.position += length + usize::from(ending.is_some());
            if line.len() > MAX_LINE_MIB << 20 {
                bail!("line {} is over {MAX_LINE_MIB} MiB, the limit", self.number);
            }
            if ending == Some(b'\r') && self.unread_text()?.starts_with('\n') {
                self.position += 1;
            }
            if ending.is_some() {
                return Ok(true);
            }
        }
    }

    /// The decoded text that has not been handed out, after reading more if need be. It is empty only at the end of the
    /// input.
    fn unread_text(&mut self) -> Result<&str> {
        while self.position == self.block.len()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.input.fill_buf()?;
            let is_last = bytes.is_empty();
            self.position = 0;
            self.block.clear();
            self.block.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
            let (_, used, has_replaced) = decoder.decode_to_string(bytes, &mut self.block, is_last);
            self.input.consume(used);
            self.has_replaced_bytes |= has_replaced;
            if is_last {
                self.decoder = None;
            }
        }
        Ok(&self.block[self.position..])
    }
}

/// The first lines that are neither blank nor comments, or none if `head` is not text.
pub fn head_lines(head: &[u8]) -> Vec<String> {
    const ENOUGH: usize = 200;
    let mut found = Vec::new();
    // The only error is the one that stops the reading.
    let _ = Lines::new(Cursor::new(head.to_vec())).for_each(|line, _| {
        if !["#", "//"].iter().any(|start| line.trim_start().starts_with(start)) {
            found.push(line.to_owned());
        }
        if found.len() < ENOUGH { Ok(true) } else { bail!("enough") }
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
