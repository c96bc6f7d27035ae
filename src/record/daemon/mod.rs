//! The daemon keeps the data, and has a child process do the recording. So it is small while it is off, and ending
//! that child frees every buffer, probe and table.

mod child;
mod link;
mod shelf;
mod worker;

pub use child::record_for_daemon;
pub use shelf::Limits;

use super::control::{Controlled, Snapshot, State, Status};
use super::controlled_file::lock;
use super::remote::Order;
use crate::capture::{procfs, system};
use anyhow::{Result, bail, ensure};
use shelf::Shelf;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, Weak};
use worker::Worker;

const RENEWED: &str = "the recorder outgrew --max-memory or its open files and was replaced, which left out a moment";

/// What the threads that read recorders share with those that serve clients.
struct Kept {
    shelf: Shelf,
    state: State,
    recorder_pid: Option<u32>,
    notes: Vec<String>,
}

pub struct Daemon {
    this: Weak<Self>,
    /// The command line of a recorder, but for the processes to attach to.
    arguments: Vec<OsString>,
    /// Each with its start time, since a daemon may outlive it and see its id used again. Empty for a wide target.
    processes: Vec<(u32, Option<u64>)>,
    /// Held for the whole of an order. It is taken before `kept`.
    worker: Mutex<Option<Worker>>,
    kept: Mutex<Kept>,
}

impl Daemon {
    pub fn new(arguments: Vec<OsString>, pids: &[u32], limits: Limits) -> Arc<Self> {
        let processes = pids.iter().map(|&pid| (pid, procfs::start_time(pid))).collect();
        let kept = Kept { shelf: Shelf::new(limits), state: State::Off, recorder_pid: None, notes: Vec::new() };
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            arguments,
            processes,
            worker: Mutex::default(),
            kept: kept.into(),
        })
    }

    fn hire(&self) -> Result<Worker> {
        let alive = self.processes.iter().filter(|&&(pid, born)| born.is_some() && procfs::start_time(pid) == born);
        let pids: Vec<_> = alive.map(|process| process.0).collect();
        ensure!(self.processes.is_empty() || !pids.is_empty(), "the target has ended; start a daemon for another");
        Worker::spawn(&self.arguments, &pids, self.this.clone())
    }

    /// Switches a recorder on, in place of any other.
    fn employ(&self, slot: &mut Option<Worker>, mut worker: Worker) -> Result<()> {
        worker.order(&Order::Start)?;
        let mut kept = lock(&self.kept);
        if !worker.has_ended() {
            (kept.state, kept.recorder_pid, kept.notes) = (State::Running, Some(worker.pid), worker.notes.clone());
        } else {
            kept.state = State::Stopped;
        }
        drop(kept);
        *slot = Some(worker);
        Ok(())
    }

    /// A recorder's tables only grow, so one that has grown too large is replaced. The new one is ready first,
    /// except under ptrace, since a process can have only one tracer.
    fn renew(&self, pid: u32) {
        let mut slot = lock(&self.worker);
        let Some(mut old) = slot.take_if(|worker| worker.pid == pid) else { return };
        let was_running = lock(&self.kept).state == State::Running;
        let new = (was_running && !old.has_tracer).then(|| self.hire());
        let _ = old.order(if was_running { &Order::Stop } else { &Order::Cut });
        lock(&self.kept).recorder_pid = None;
        let new = new.or_else(|| {
            drop(old);
            was_running.then(|| self.hire())
        });
        let outcome = new.map(|new| new.and_then(|new| self.employ(&mut slot, new)));
        if let Some(Err(error)) = outcome {
            let mut kept = lock(&self.kept);
            kept.state = State::Stopped;
            kept.notes.push(format!("A recorder that had grown too large could not be replaced: {error:#}."));
        } else if let Some(new) = &mut *slot {
            let _ = new.order(&Order::Gap(RENEWED.into()));
        }
    }

    /// A recorder that has ended has nothing more to give, so that is no failure.
    fn tell_recorder(slot: &mut Option<Worker>, order: &Order) -> Result<()> {
        match slot {
            Some(worker) => worker.order(order).or_else(|error| if worker.has_ended() { Ok(()) } else { Err(error) }),
            None => Ok(()),
        }
    }
}

impl Controlled for Daemon {
    fn start(&self) -> Result<()> {
        let mut slot = lock(&self.worker);
        let worker = slot.take().filter(|worker| !worker.has_ended()).map_or_else(|| self.hire(), Ok)?;
        self.employ(&mut slot, worker)
    }

    fn stop(&self) -> Result<()> {
        let mut slot = lock(&self.worker);
        Self::tell_recorder(&mut slot, &Order::Stop)?;
        let state = &mut lock(&self.kept).state;
        if *state == State::Running {
            *state = State::Stopped;
        }
        Ok(())
    }

    fn free(&self) -> Result<()> {
        let mut slot = lock(&self.worker);
        *slot = None;
        let mut kept = lock(&self.kept);
        *kept = Kept { shelf: Shelf::new(kept.shelf.limits), state: State::Off, recorder_pid: None, notes: Vec::new() };
        system::give_back_memory();
        Ok(())
    }

    fn mark(&self, name: String) -> Result<()> {
        match lock(&self.worker).as_mut().filter(|worker| !worker.has_ended()) {
            Some(worker) => worker.order(&Order::Mark(name)),
            None => bail!("there is no recording to mark; run `wallprof ctl start` first"),
        }
    }

    fn status(&self) -> Status {
        let Kept { shelf, state, recorder_pid, notes } = &*lock(&self.kept);
        let (buffer_bytes, pid) = (shelf.bytes() + shelf.open_bytes, std::process::id());
        Status { state: *state, buffer_bytes, pid, recorder_pid: *recorder_pid, notes: notes.clone() }
    }

    fn snapshot(&self) -> Result<Snapshot> {
        let mut slot = lock(&self.worker);
        Self::tell_recorder(&mut slot, &Order::Cut)?;
        let mut kept = lock(&self.kept);
        ensure!(kept.state != State::Off, "profiling is off, so there is no data; run `wallprof ctl start` first");
        kept.shelf.snapshot()
    }

    fn discard(&self, position: u64) -> Result<()> {
        lock(&self.kept).shelf.discard(position);
        system::give_back_memory();
        Ok(())
    }

    fn reset(&self) -> Result<()> {
        if lock(&self.kept).state == State::Off { Ok(()) } else { self.discard(self.snapshot()?.position) }
    }
}
