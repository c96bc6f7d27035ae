//! What a daemon and its recorder say to each other: a JSON line for each message. Both are the same binary.

use crate::profile::Run;
use crate::record::SpanNews;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Write};

/// A message from the recorder. In the other direction, each message is an `Order`.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The recorder is attached and paused.
    Ready {
        notes: Vec<String>,
        tracer: Option<u32>,
        /// It traces the target from a thread of its own, to place uprobes.
        has_uprobes: bool,
    },
    Failed(String),
    /// This many raw bytes of the present segment follow the line.
    Data(u64),
    /// The bytes sent so far make a whole segment, with this many rows.
    SegmentEnd {
        run: Box<Run>,
        rows: u64,
        spans: SpanNews,
    },
    /// The last order has taken effect.
    Done,
    /// The recorder has grown too large, and asks to be replaced.
    Overgrown,
}

pub fn send(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    out.write_all(&line)
}

/// The next message, or `None` once the other end is gone.
pub fn receive<T: DeserializeOwned>(input: &mut impl BufRead) -> Option<T> {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}
