//! Names and writes batches on a thread of their own, so that slow debug files and disks cost no events.

use crate::profile::{Metric, Run};
use crate::resolve::{Batch, Store};
use anyhow::{Context, Result, anyhow};
use std::io::{self, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

/// Past this the recorder waits, and its sources count what they lose meanwhile.
const QUEUED_BATCHES: usize = 64;

type AnyStore = Store<Box<dyn Write>>;
type Job = Box<dyn FnOnce(&mut AnyStore) -> io::Result<()> + Send>;

pub struct StoreThread {
    queue: SyncSender<Job>,
    thread: JoinHandle<io::Result<()>>,
}

const WRITE_FAILED: &str = "cannot write the recording; free some space, or choose another place with -o FILE";

impl StoreThread {
    /// Returns once `first` is written, so that a full disk shows before the target runs.
    pub fn spawn(out: impl Write + Send + 'static, run: Run, metrics: Vec<Metric>, first: Batch) -> Result<Self> {
        let (queue, jobs) = sync_channel::<Job>(QUEUED_BATCHES);
        let (report_start, started) = sync_channel(1);
        let work = move || {
            let mut store = AnyStore::new(Box::new(out), run, metrics)?;
            store.add(first)?;
            let _ = report_start.send(());
            jobs.into_iter().try_for_each(|job| job(&mut store))
        };
        // Debug information can nest deeply.
        let thread = std::thread::Builder::new().name("store".into()).stack_size(64 << 20).spawn(work);
        let this = Self { queue, thread: thread.context("cannot start a thread; raise `ulimit -u`")? };
        match started.recv() {
            Ok(()) => Ok(this),
            Err(_) => Err(this.finish().err().unwrap_or_else(|| anyhow!(WRITE_FAILED))),
        }
    }

    /// Returns whether the file is still being written. If not, `finish` says why.
    pub fn send(&self, batch: Batch, change: impl FnOnce(&mut Run) + Send + 'static) -> bool {
        self.run(|store| {
            change(&mut store.run);
            store.add(batch)
        })
    }

    /// As `send`, for any work on the store.
    pub fn run(&self, job: impl FnOnce(&mut AnyStore) -> io::Result<()> + Send + 'static) -> bool {
        self.queue.send(Box::new(job)).is_ok()
    }

    pub fn finish(self) -> Result<()> {
        drop(self.queue);
        let written = self.thread.join().map_err(|_| anyhow!("the thread that writes the recording crashed"))?;
        written.context(WRITE_FAILED)
    }
}
