//! Splits the data into records, and expands the compressed ones.

use super::fields::Fields;
use crate::events::perf::{HEADER_LEN, Header};
use anyhow::Result;
use std::io::{self, BufRead, BufReader, Read};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

/// Kinds of record that perf adds to the kernel's.
pub mod kind {
    pub const ATTRIBUTE: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const HARDWARE_TRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_ALIGNED: u32 = 83;
}

/// Far above every kind in use. A higher one shows that the bytes are no record.
const KIND_LIMIT: u32 = 1024;
const BUFFER_LEN: usize = 256 << 10;
/// A shell that sent perf's messages and its data to one file leaves this after the last record.
const PERF_MESSAGE: [u8; 8] = *b"[ perf r";

fn parse_header(word: [u8; 8]) -> Option<Header> {
    let header = Header::from_word(u64::from_le_bytes(word));
    (header.len >= HEADER_LEN && (1..KIND_LIMIT).contains(&header.kind)).then_some(header)
}

/// Calls `visit` with each record's header and body. Returns how many of the `len` bytes could not be read.
pub fn read(input: impl Read, len: u64, mut visit: impl FnMut(Header, &[u8]) -> Result<()>) -> Result<u64> {
    let mut input = BufReader::with_capacity(BUFFER_LEN, input.take(len));
    let mut expander = Expander { decoder: Decoder::new()?, output: Vec::with_capacity(BUFFER_LEN) };
    let (mut remaining, mut copy) = (len, Vec::new());
    while remaining >= HEADER_LEN as u64 {
        let mut word = [0; HEADER_LEN];
        input.read_exact(&mut word)?;
        if word == PERF_MESSAGE && remaining < 1024 {
            remaining = 0;
        }
        let Some(header) = parse_header(word).filter(|header| header.len as u64 <= remaining) else { break };
        let body_len = header.len - HEADER_LEN;
        let in_place = input.buffer().len() >= body_len;
        if !in_place {
            copy.resize(body_len, 0);
            input.read_exact(&mut copy)?;
        }
        let body = if in_place { &input.buffer()[..body_len] } else { &copy };
        let mut fields = Fields(body);
        // These two are followed by bytes that their headers do not count.
        let attached = match header.kind {
            kind::TRACING_DATA => fields.u32().map_or(0, u64::from),
            kind::HARDWARE_TRACE => fields.u64().unwrap_or(0),
            _ => 0,
        };
        let is_sound = match header.kind {
            kind::COMPRESSED => expander.expand(body, &mut visit)?,
            kind::COMPRESSED_ALIGNED => match fields.u64().and_then(|len| fields.bytes(len as usize)) {
                Some(packed) => expander.expand(packed, &mut visit)?,
                None => false,
            },
            _ => visit(header, body).map(|()| true)?,
        };
        let Some(rest) = (remaining - header.len as u64).checked_sub(attached).filter(|_| is_sound) else { break };
        input.consume(if in_place { body_len } else { 0 });
        if attached > 0 {
            io::copy(&mut input.by_ref().take(attached), &mut io::sink())?;
        }
        remaining = rest;
    }
    Ok(remaining.max(expander.output.len() as u64))
}

/// All compressed records are one zstd stream, and a record inside it can straddle two of them.
struct Expander {
    decoder: Decoder<'static>,
    /// Between calls, the start of a record whose end is still to come.
    output: Vec<u8>,
}

impl Expander {
    /// Returns false if the stream is damaged.
    fn expand(&mut self, packed: &[u8], visit: &mut impl FnMut(Header, &[u8]) -> Result<()>) -> Result<bool> {
        let mut packed = InBuffer::around(packed);
        loop {
            let kept = self.output.len();
            if self.decoder.run(&mut packed, &mut OutBuffer::around_pos(&mut self.output, kept)).is_err() {
                return Ok(false);
            }
            let is_drained = packed.pos() == packed.src.len() && self.output.len() < self.output.capacity();
            let mut used = 0;
            while let Some(&word) = self.output[used..].first_chunk() {
                let Some(header) = parse_header(word) else { return Ok(false) };
                let Some(body) = self.output.get(used + HEADER_LEN..used + header.len) else { break };
                visit(header, body)?;
                used += header.len;
            }
            self.output.drain(..used);
            if is_drained {
                return Ok(true);
            }
        }
    }
}
