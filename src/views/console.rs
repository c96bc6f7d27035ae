//! Printing to the standard output and the standard error.

use super::caveats;
use super::text::{Style, escape};
use anyhow::Result;
use std::io::{self, BufWriter, StdoutLock, Write};

/// Runs `write` on a buffered standard output. It flushes at the end, so that a full disk is an error.
pub fn to_stdout(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out)?;
    Ok(out.flush()?)
}

/// Prints caveats to stderr, for output that has no place for them. A closed stderr is no reason to fail.
pub fn print_caveats(lines: &[String]) {
    let _ = io::stderr().write_all(caveats::render(lines, Style::of(&io::stderr())).as_bytes());
}

/// Prints one line to stderr. Unlike `eprintln!`, it does not panic when stderr is closed.
pub fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "wallprof: {}", escape(message));
}

/// Whether the error only means that the reader of our output has seen enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        let kind = kind.or_else(|| cause.downcast_ref::<serde_json::Error>()?.io_error_kind());
        kind == Some(io::ErrorKind::BrokenPipe)
    })
}
