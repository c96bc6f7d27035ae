//! `wallprof daemon`: a profiler that waits to be switched on, and keeps its latest data in memory.
//!
//! [`Daemon`] carries out the commands of the control socket. The recording itself is done by a child process
//! (`child`), so the daemon is small while it is off, and ending the child frees every buffer, probe and table. A
//! `Worker` is the daemon's handle on that child; orders go down their `link`, and segments of the recording come back.
//! Finished segments wait on the `Shelf`, and a dump is simply those segments, one after another.

mod child;
mod link;
mod shelf;
mod slow_dumps;
mod worker;

pub use child::record_for_daemon;
pub use shelf::Limits;
pub use slow_dumps::SlowDumps;

use crate::capture::{procfs, system};
use crate::record::control::{Controlled, Snapshot, State, Status};
use crate::record::{Order, SlowSpan, lock};
use anyhow::{Result, bail, ensure};
use shelf::Shelf;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, Weak};
use worker::{Kept, Owner, Worker};

/// The reason for the loss that is recorded when one recorder takes over from another.
const RENEWED: &str = "the recorder outgrew --max-memory or its open files and was replaced, which left out a moment";

/// The state behind the control socket: the recorder, if there is one, and the data.
pub struct Daemon {
    this: Weak<Self>,
    /// The command line of a recorder, without the processes to attach to.
    arguments: Vec<OsString>,
    /// The target's pids. Each has its start time, since a daemon may outlive a process and see its id used again. The
    /// list is empty for a cgroup or the whole machine.
    processes: Vec<(u32, Option<u64>)>,
    /// This lock is held for the whole of an order. To avoid a deadlock, it is always taken before `kept`.
    worker: Mutex<Option<Worker>>,
    kept: Mutex<Kept>,
    slow_dumps: Option<Mutex<SlowDumps>>,
    /// A sentence about the last of those.
    last_slow_dump: Mutex<Option<String>>,
}

impl Daemon {
    pub fn new(arguments: Vec<OsString>, pids: &[u32], limits: Limits, slow_dumps: Option<SlowDumps>) -> Arc<Self> {
        let processes = pids.iter().map(|&pid| (pid, procfs::start_time(pid))).collect();
        let kept = Kept { shelf: Shelf::new(limits), state: State::Off, recorder_pid: None, notes: Vec::new() };
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            arguments,
            processes,
            worker: Mutex::default(),
            kept: kept.into(),
            slow_dumps: slow_dumps.map(Mutex::new),
            last_slow_dump: Mutex::default(),
        })
    }

    /// Starts a paused recorder, attached to those of the target's processes that still run.
    fn spawn_worker(&self) -> Result<Worker> {
        let alive = self.processes.iter().filter(|&&(pid, born)| born.is_some() && procfs::start_time(pid) == born);
        let pids: Vec<_> = alive.map(|process| process.0).collect();
        ensure!(self.processes.is_empty() || !pids.is_empty(), "the target has ended; start a daemon for another");
        Worker::spawn(&self.arguments, &pids, self.this.clone())
    }

    /// Switches a recorder on, in place of any other.
    fn switch_on(&self, slot: &mut Option<Worker>, mut worker: Worker) -> Result<()> {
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
    fn replace_recorder(&self, pid: u32) {
        let mut slot = lock(&self.worker);
        let Some(mut old) = slot.take_if(|worker| worker.pid == pid) else { return };
        let was_running = lock(&self.kept).state == State::Running;
        let new = (was_running && !old.has_tracer).then(|| self.spawn_worker());
        let _ = old.order(if was_running { &Order::Stop } else { &Order::Split });
        lock(&self.kept).recorder_pid = None;
        let new = new.or_else(|| {
            drop(old);
            was_running.then(|| self.spawn_worker())
        });
        let outcome = new.map(|new| new.and_then(|new| self.switch_on(&mut slot, new)));
        if let Some(Err(error)) = outcome {
            let mut kept = lock(&self.kept);
            kept.state = State::Stopped;
            kept.notes.push(format!("A recorder that had grown too large could not be replaced: {error:#}."));
        } else if let Some(new) = &mut *slot {
            let _ = new.order(&Order::Loss(RENEWED.into()));
        }
    }

    /// Gives an order to the recorder, if there is one. A recorder that has ended has no more data, so that is no
    /// failure.
    fn tell_recorder(slot: &mut Option<Worker>, order: &Order) -> Result<()> {
        match slot {
            Some(worker) => worker.order(order).or_else(|error| if worker.has_ended() { Ok(()) } else { Err(error) }),
            None => Ok(()),
        }
    }
}

impl Owner for Daemon {
    fn kept(&self) -> &Mutex<Kept> {
        &self.kept
    }

    fn recorder_outgrew_limits(&self, pid: u32) {
        self.replace_recorder(pid);
    }

    fn span_was_slow(&self, slow: &SlowSpan) {
        let Some(dumps) = &self.slow_dumps else { return };
        let contents = lock(&self.kept).shelf.contents();
        let sentence = lock(dumps).save(slow, contents);
        *lock(&self.last_slow_dump) = Some(sentence);
    }
}

impl Controlled for Daemon {
    fn start(&self) -> Result<()> {
        let mut slot = lock(&self.worker);
        let worker = slot.take().filter(|worker| !worker.has_ended()).map_or_else(|| self.spawn_worker(), Ok)?;
        self.switch_on(&mut slot, worker)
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
        let notes = notes.iter().chain(&*lock(&self.last_slow_dump)).cloned().collect();
        Status { state: *state, buffer_bytes, pid, recorder_pid: *recorder_pid, notes }
    }

    fn snapshot(&self) -> Result<Snapshot> {
        let mut slot = lock(&self.worker);
        Self::tell_recorder(&mut slot, &Order::Split)?;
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
