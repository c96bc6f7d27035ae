//! The client's end of the control socket.

use super::protocol::{self, Command, LONGEST_REPLY, Reply, Status};
use super::waiting::PatientStream;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

/// A connection to a profiler. After a dump that failed it may hold unread bytes, so connect again.
pub struct Client {
    stream: BufReader<PatientStream>,
}

fn broken(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::TimedOut => anyhow!("{error}"),
        _ => anyhow!("the connection to the profiler broke ({error}); check that it still runs"),
    }
}

impl Client {
    pub fn connect(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let stream = UnixStream::connect(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("there is no socket {path:?}; start `wallprof daemon --socket PATH` first"),
            ErrorKind::ConnectionRefused => {
                anyhow!("nothing listens on {path:?}: it is stale, or no socket; start `wallprof daemon` again")
            }
            ErrorKind::PermissionDenied => {
                anyhow!("{path:?} belongs to another user; run this as that user, or as root")
            }
            _ => anyhow!("cannot connect to {path:?}: {error}"),
        })?;
        Ok(Self { stream: BufReader::new(PatientStream::new(stream, path)?) })
    }

    /// Has `tell` called if an answer takes more than a few seconds.
    pub fn on_delay(mut self, tell: fn(&str)) -> Self {
        self.stream.get_mut().on_delay = Some(tell);
        self
    }

    pub fn start(&mut self) -> Result<Status> {
        self.order(&Command::Start)
    }

    pub fn stop(&mut self) -> Result<Status> {
        self.order(&Command::Stop)
    }

    pub fn reset(&mut self) -> Result<Status> {
        self.order(&Command::Reset)
    }

    pub fn free(&mut self) -> Result<Status> {
        self.order(&Command::Free)
    }

    pub fn mark(&mut self, name: &str) -> Result<Status> {
        self.order(&Command::Mark { name: name.into() })
    }

    pub fn status(&mut self) -> Result<Status> {
        self.order(&Command::Status)
    }

    /// Writes a whole recording, and returns its size. With `reset`, the profiler drops it once `out` is flushed.
    pub fn dump(&mut self, reset: bool, out: &mut impl Write) -> Result<u64> {
        self.dump_and_save(reset, out, |_| Ok(()))
    }

    /// As `dump`, but the profiler also keeps the data if `save` fails.
    pub fn dump_and_save<W: Write>(
        &mut self,
        reset: bool,
        out: &mut W,
        save: impl FnOnce(&mut W) -> Result<()>,
    ) -> Result<u64> {
        let size = self.ask(&Command::Dump { reset })?.bytes.context("the profiler's reply gives no size")?;
        let unwritten = |error| anyhow!("cannot write the dump ({error}); the profiler keeps the data");
        let mut data = (&mut self.stream).take(size);
        while data.limit() > 0 {
            let piece = data.fill_buf().map_err(broken)?;
            ensure!(!piece.is_empty(), "the profiler hung up in the middle of the dump; try again");
            out.write_all(piece).map_err(unwritten)?;
            let len = piece.len();
            data.consume(len);
        }
        out.flush().map_err(unwritten)?;
        save(out)?;
        if reset {
            self.ask(&Command::Confirm).context("the dump is saved, but the next one may repeat its data")?;
        }
        Ok(size)
    }

    fn order(&mut self, command: &Command) -> Result<Status> {
        Ok(self.ask(command)?.status.unwrap_or_default())
    }

    fn ask(&mut self, command: &Command) -> Result<Reply> {
        // A server that turns us away says why before it hangs up.
        let sent = protocol::send(&self.stream.get_ref().stream, command);
        let mut line = Vec::new();
        let received = (&mut self.stream).take(LONGEST_REPLY).read_until(b'\n', &mut line);
        if line.is_empty() {
            let is_late = received.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut);
            let is_pending = is_late && !matches!(command, Command::Status | Command::Dump { .. });
            let rest = if is_pending { ". It will still carry out this command" } else { "" };
            sent.and(received).map_err(|error| anyhow!("{}{rest}", broken(error)))?;
            bail!("the profiler hung up; check that it still runs");
        }
        let reply: Reply = serde_json::from_slice(&line).context("that socket is not wallprof's; check its path")?;
        ensure!(reply.ok, "{}", reply.error.as_deref().unwrap_or("that socket is not wallprof's; check its path"));
        Ok(reply)
    }
}
