//! The daemon's handle on a recorder process.

use super::link::{self, Report};
use super::shelf::Shelf;
use crate::capture::procfs;
use crate::record::control::State;
use crate::record::{Order, SlowSpan, lock};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::io::{BufReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(100);
const TRACER_PATIENCE: Duration = Duration::from_secs(5);

/// What the threads that read from recorders share with those that serve clients.
pub struct Kept {
    pub shelf: Shelf,
    pub state: State,
    pub recorder_pid: Option<u32>,
    pub notes: Vec<String>,
}

/// What a worker needs from the daemon that started it.
pub trait Owner: Send + Sync {
    /// Where the recorder's segments and its fate are noted.
    fn kept(&self) -> &Mutex<Kept>;
    /// Called on a thread of its own, so it may give orders to that recorder and wait for the answers.
    fn recorder_outgrew_limits(&self, pid: u32);
    /// The shelf holds all of it, if there was room.
    fn span_was_slow(&self, slow: &SlowSpan);
}

/// A running recorder process. Dropping this ends the process, and waits until it and its tracer are gone.
pub struct Worker {
    pub pid: u32,
    pub notes: Vec<String>,
    pub has_tracer: bool,
    link: UnixStream,
    answers: Receiver<Report>,
    /// Answers still to come for orders that we gave up on.
    overdue: usize,
    has_ended: Arc<AtomicBool>,
    reader: Option<JoinHandle<()>>,
}

impl Worker {
    /// Starts a recorder, and returns once it is attached. It stays paused until it is ordered to start.
    pub fn spawn(arguments: &[OsString], pids: &[u32], daemon: Weak<dyn Owner>) -> Result<Self> {
        let advice = "cannot start a recorder; check `ulimit -n` and `ulimit -u`";
        let (link, theirs) = UnixStream::pair().context(advice)?;
        let (reports, (sender, answers)) = (link.try_clone().context(advice)?, channel());
        // `/proc/self/exe` works even after an upgrade has replaced the binary. A process group of its own keeps Ctrl-C
        // from the recorder.
        let child = (Command::new("/proc/self/exe").arg0("wallprof").arg("daemon-recorder"))
            .args(pids.iter().map(|pid| format!("--attach={pid}")))
            .args(arguments)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context(advice)?;
        let (pid, has_ended) = (child.id(), Arc::<AtomicBool>::default());
        let reader = Reader { child, daemon, answers: sender, has_ended: has_ended.clone() };
        let reader = std::thread::Builder::new().name("reader".into()).spawn(|| reader.run(reports)).context(advice)?;
        let mut worker = Self {
            pid,
            notes: Vec::new(),
            has_tracer: false,
            link,
            answers,
            overdue: 0,
            has_ended,
            reader: Some(reader),
        };
        if let Report::Ready { notes, tracer, has_uprobes } = worker.answer()? {
            (worker.notes, worker.has_tracer) = (notes, tracer.is_some() || has_uprobes);
        }
        Ok(worker)
    }

    pub fn order(&mut self, order: &Order) -> Result<()> {
        // Sending fails if the recorder has ended. `answer` then waits for the last of its data, and reports the end.
        let _ = link::send(&self.link, order);
        self.answer().map(drop)
    }

    fn answer(&mut self) -> Result<Report> {
        loop {
            match self.answers.recv_timeout(PATIENCE) {
                Ok(Report::Failed(error)) => bail!(error),
                Ok(_) if self.overdue > 0 => self.overdue -= 1,
                Ok(report) => return Ok(report),
                Err(RecvTimeoutError::Disconnected) => bail!("the recorder has ended; `wallprof ctl status` says why"),
                Err(RecvTimeoutError::Timeout) => {
                    self.overdue += 1;
                    bail!("the recorder does not answer; try again, or end it with `wallprof ctl free`");
                }
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Acquire)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.link.shutdown(Shutdown::Both);
        let _ = self.reader.take().map(JoinHandle::join);
    }
}

/// Waits for a recorder's tracer process to go. The tracer exits when it finds its recorder gone, and has let go of the
/// target by the time that it is a zombie.
fn await_tracer(pid: u32, born: Option<u64>) {
    let start = Instant::now();
    let is_there = || procfs::start_time(pid) == born && !matches!(procfs::state(pid), None | Some('Z' | 'X'));
    while is_there() && start.elapsed() < TRACER_PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The thread that reads a recorder's reports. It shelves the segments, passes answers on, and reaps the process.
struct Reader {
    child: Child,
    daemon: Weak<dyn Owner>,
    answers: Sender<Report>,
    has_ended: Arc<AtomicBool>,
}

impl Reader {
    fn run(mut self, reports: UnixStream) {
        let Some(daemon) = self.daemon.upgrade() else { return };
        let (pid, mut reports, mut segment, mut failure) = (self.child.id(), BufReader::new(reports), Vec::new(), None);
        let mut tracer = None;
        while let Some(report) = link::receive(&mut reports) {
            match report {
                Report::Data(len) => {
                    let _ = (&mut reports).take(len).read_to_end(&mut segment);
                    lock(daemon.kept()).shelf.open_bytes = segment.len() as u64;
                }
                Report::SegmentEnd { run, rows, spans } => {
                    lock(daemon.kept()).shelf.add(std::mem::take(&mut segment), *run, rows, spans.needed_from);
                    spans.slow.iter().for_each(|slow| daemon.span_was_slow(slow));
                }
                Report::Overgrown => {
                    let daemon = daemon.clone();
                    let _ = std::thread::Builder::new().spawn(move || daemon.recorder_outgrew_limits(pid));
                }
                answer => {
                    match &answer {
                        Report::Failed(error) => failure = Some(error.clone()),
                        &Report::Ready { tracer: Some(pid), .. } => tracer = Some((pid, procfs::start_time(pid))),
                        _ => {}
                    }
                    let _ = self.answers.send(answer);
                }
            }
        }
        let _ = self.child.kill();
        let status = self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        tracer.into_iter().for_each(|(pid, born)| await_tracer(pid, born));
        let mut kept = lock(daemon.kept());
        self.has_ended.store(true, Ordering::Release);
        if kept.recorder_pid.take_if(|current| *current == pid).is_some() {
            kept.state = State::Stopped;
            kept.notes.push(match failure {
                Some(error) => format!("The recorder failed: {error}."),
                None if segment.is_empty() => "The recorder has ended, as it does with its target.".into(),
                None => format!("The recorder was ended ({status})."),
            });
            kept.shelf.add_unfinished(segment);
        }
    }
}
