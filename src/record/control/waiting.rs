//! Waits for the profiler's answer: long if it is busy, and only briefly if it is stopped.

use super::protocol::{self, Command, Reply};
use crate::capture::{procfs, system};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The longest wait for an answer. A dump waits for names, and large debug files are slow to read.
const PATIENCE: Duration = Duration::from_secs(120);
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

/// A socket whose reads wait as long as an answer is likely. A read that gives up fails with `ErrorKind::TimedOut`, and
/// a message for the user.
pub struct PatientStream {
    pub stream: UnixStream,
    path: PathBuf,
    /// Called once, with a message for the user, if the profiler is slow.
    pub on_delay: Option<fn(&str)>,
}

impl PatientStream {
    pub fn new(stream: UnixStream, path: &Path) -> io::Result<Self> {
        stream.set_read_timeout(Some(CHECK_INTERVAL))?;
        Ok(Self { stream, path: path.into(), on_delay: None })
    }

    /// The process that serves the socket, or the one that records for a daemon, if a signal has stopped it.
    fn stopped_process(&self) -> Option<u32> {
        let is_stopped = |pid: &u32| procfs::state(*pid) == Some('T');
        let server = system::peer_pid(&self.stream)?;
        Some(server).filter(is_stopped).or_else(|| self.recorder_of(server).filter(is_stopped))
    }

    /// Asks for the recorder's pid on a second connection. A daemon answers `status` even while another request waits
    /// for its recorder.
    fn recorder_of(&self, server: u32) -> Option<u32> {
        let (stream, mut line) = (UnixStream::connect(&self.path).ok()?, String::new());
        stream.set_read_timeout(Some(CHECK_INTERVAL / 3)).ok()?;
        protocol::send(&stream, &Command::Status).ok()?;
        BufReader::new(stream.take(protocol::LONGEST_REPLY)).read_line(&mut line).ok()?;
        // Ids from another pid namespace would name other processes here.
        serde_json::from_str::<Reply>(&line).ok()?.status.filter(|status| status.pid == server)?.recorder_pid
    }
}

impl Read for PatientStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = Instant::now();
        let problem = loop {
            match self.stream.read(buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
            if let Some(pid) = self.stopped_process() {
                break format!("the profiler gives no answer, since it is stopped; resume it with `kill -CONT {pid}`");
            } else if start.elapsed() >= PATIENCE {
                break format!("the profiler gave no answer in {PATIENCE:?}; check that it is not frozen");
            } else if let Some(tell) = self.on_delay.take() {
                tell(&format!("waiting up to {PATIENCE:?} for the profiler's answer"));
            }
        };
        Err(io::Error::new(ErrorKind::TimedOut, problem))
    }
}
