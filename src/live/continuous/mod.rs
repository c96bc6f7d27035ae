//! `daemon --every`: continuous profiling, as a client of the daemon's own socket.
//!
//! Once a period, the `Courier` takes a dump and converts it to pprof. It writes that into a `Folder`, or adds it to
//! the `Spool`, or both. The spool has a thread of its own, so that a slow server delays no period: it sends requests
//! through the `Backend`, tries again after failures, and counts in `Losses` what never arrived. The daemon drops a
//! period only after it was handed over, so one that fails goes with the next.

mod backend;
mod folder;
mod losses;
mod settings;
mod spool;

pub use settings::{FolderSettings, PushSettings, Settings};

use crate::formats::{pprof, pyroscope};
use crate::profile::Profile;
use crate::query::{Filter, Label, Measure, Quality, Query, Weights};
use crate::record::control::{Client, State};
use crate::views::caveats::caveats;
use crate::views::console::tell;
use anyhow::{Context, Result};
use backend::Backend;
use folder::Folder;
use spool::Spool;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Continuous profiling that is under way. Dropping it hands over the last period, so the socket must be served until
/// then.
pub struct Continuous {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Continuous {
    /// Switches profiling on in the daemon at `socket`, once the destinations have been checked.
    pub fn start(Settings { every, folder, push, labels }: Settings, socket: &Path) -> Result<Self> {
        let backend = push.as_ref().map(Backend::new).transpose()?;
        let spool = |(backend, push): (_, PushSettings)| Spool::start(backend, push.spool_bytes, push.timeout);
        let mut courier = Courier {
            socket: socket.into(),
            folder: folder.map(|folder| Folder::open(&folder.path, folder.retain, folder.max_bytes)).transpose()?,
            spool: backend.zip(push).map(spool).transpose()?,
            labels,
            notes: Vec::new(),
            state: State::Running,
        };
        Client::connect(socket)?.start()?;
        let (stop, stopped) = channel();
        let thread = std::thread::Builder::new().name("every".into()).spawn(move || courier.run(every, &stopped));
        Ok(Self { stop, thread: Some(thread.context("cannot start a thread; raise `ulimit -u`")?) })
    }
}

impl Drop for Continuous {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Takes each period from the daemon to its destinations.
struct Courier {
    socket: PathBuf,
    folder: Option<Folder>,
    spool: Option<Spool>,
    labels: Vec<(String, String)>,
    /// The caveats of the last period. They have been logged, and are not repeated while they last.
    notes: Vec<String>,
    state: State,
}

impl Courier {
    fn run(&mut self, every: Duration, stopped: &Receiver<()>) {
        let (mut due, mut last_failure) = (Instant::now(), None);
        loop {
            due = (due + every).max(Instant::now());
            let waited = stopped.recv_timeout(due.saturating_duration_since(Instant::now()));
            let is_last = waited != Err(RecvTimeoutError::Timeout);
            let failure = self.take_period(is_last).err().map(|error| format!("{error:#}"));
            match &failure {
                Some(reason) if is_last => tell(&format!("the last period is lost: {reason}")),
                Some(reason) if failure != last_failure => {
                    tell(&format!("a period stays in the daemon's buffer, to go with the next: {reason}"))
                }
                _ => {}
            }
            if is_last {
                return;
            }
            last_failure = failure;
        }
    }

    fn take_period(&mut self, is_last: bool) -> Result<()> {
        let mut client = Client::connect(&self.socket)?;
        let status = client.status()?;
        if std::mem::replace(&mut self.state, status.state) != status.state {
            tell(&format!("profiling is {} now; `wallprof ctl status` has any reason", status.state.name()));
        }
        if status.state == State::Off {
            return Ok(());
        }
        if is_last {
            client.stop()?;
        }
        client.dump_and_save(true, &mut Vec::new(), |dump| self.deliver(std::mem::take(dump))).map(drop)
    }

    fn deliver(&mut self, dump: Vec<u8>) -> Result<()> {
        let mut profile = Profile::from_bytes(dump)?;
        profile.catalog.fold_interpreter();
        let query = Query::new(&profile, Filter::default())?;
        let measures = Measure::available(query.catalog);
        let all: Vec<Weights> = measures.iter().map(|measure| query.weights(measure)).collect::<Result<_, _>>()?;
        let mut quality = Quality::new(&query, &measures)?;
        let comments = caveats(&query, &quality);
        // A few truncated stacks are usual, and show under `[truncated]`, so they stay out of the log.
        quality.truncated_stacks = 0;
        let notes = caveats(&query, &quality);
        notes.iter().filter(|note| !self.notes.contains(note)).for_each(|note| tell(note));
        self.notes = notes;
        if all.iter().all(|weights| weights.entries.is_empty()) {
            return Ok(());
        }

        if let Some(folder) = &mut self.folder {
            let (weights, labels) = (&Vec::from_iter(&all), Label::Name.all(query.catalog));
            let content = pprof::Content { weights, process: None, labels: Some(&labels), comments: &comments };
            let (built, mut file) = (pprof::build(&query, &content), Vec::new());
            pprof::write(&built, &mut file)?;
            match folder.add(built.time_nanos as u64, &file) {
                // An error would keep the period in the daemon, and so hold it back from the server too.
                Err(error) if self.spool.is_some() => tell(&format!("--dir lacks a period: {error:#}")),
                added => added?,
            }
        }
        if let Some(spool) = &self.spool {
            spool.add(pyroscope::encode(&query, &all, &self.labels)?)?;
        }
        Ok(())
    }
}
