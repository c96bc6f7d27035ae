//! Names and writes batches on a thread of their own, so that slow debug files and disks cost no events.

use crate::binary::Symbolizer;
use crate::profile::{Metric, Run};
use crate::resolve::{Batch, CodeFile};
use crate::runtimes::go;
use crate::store::Store;
use anyhow::{Context, Result, anyhow};
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

/// With this many batches queued, the recorder waits, and its sources count what they lose meanwhile.
const QUEUED_BATCHES: usize = 64;
/// The stack of a thread that names frames is large, because debug information can nest deeply.
pub const NAMING_STACK: usize = 64 << 20;

type AnyStore = Store<Box<dyn Write>>;
type Job = Box<dyn FnOnce(&mut AnyStore) -> io::Result<()> + Send>;

/// The handle on the thread that owns the store. Jobs run in the order in which they were sent.
pub struct StoreThread {
    queue: SyncSender<Job>,
    thread: JoinHandle<io::Result<()>>,
}

/// The context of a failed write. A command whose file is not the one that `-o` names gives its own advice instead.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the recording; free some space, or choose another place with -o FILE")]
pub struct CannotWrite;

/// What the thread needs to begin the file.
type Beginning = (Box<dyn Write + Send>, Run, Vec<Metric>, Batch);

/// The thread before it has a file.
pub struct IdleStoreThread {
    beginning: SyncSender<Beginning>,
    has_begun: Receiver<()>,
    thread: StoreThread,
}

impl IdleStoreThread {
    /// Returns once `first` is written, so that a full disk shows before the target runs.
    pub fn begin(
        self,
        out: impl Write + Send + 'static,
        run: Run,
        metrics: Vec<Metric>,
        first: Batch,
    ) -> Result<StoreThread> {
        let _ = self.beginning.send((Box::new(out), run, metrics, first));
        match self.has_begun.recv() {
            Ok(()) => Ok(self.thread),
            Err(_) => Err(self.thread.finish().err().unwrap_or_else(|| anyhow!(CannotWrite))),
        }
    }
}

impl StoreThread {
    /// The thread first reads the names and unwind tables of the `likely` files.
    pub fn spawn(likely: Vec<CodeFile>) -> Result<IdleStoreThread> {
        let (queue, jobs) = sync_channel::<Job>(QUEUED_BATCHES);
        let ((beginning, to_begin), (report_start, has_begun)) = (sync_channel::<Beginning>(1), sync_channel(1));
        let work = move || {
            likely.iter().for_each(|file| file.binary.load_unwind_tables());
            likely.iter().for_each(|file| go::attach_table(&file.binary));
            let symbolizers = Vec::from_iter(likely.into_iter().map(|file| Symbolizer::new(file.binary, &file.search)));
            let Ok((out, run, metrics, first)) = to_begin.recv() else { return Ok(()) };
            let mut store = AnyStore::new(out, run, metrics)?;
            store.offer_symbolizers(symbolizers);
            store.add(first)?;
            let _ = report_start.send(());
            jobs.into_iter().try_for_each(|job| job(&mut store))
        };
        let thread = std::thread::Builder::new().name("store".into()).stack_size(NAMING_STACK).spawn(work);
        let thread = thread.context("cannot start a thread; raise `ulimit -u`")?;
        Ok(IdleStoreThread { beginning, has_begun, thread: Self { queue, thread } })
    }

    /// Queues a batch, and a change to the run's description. Returns whether the file is still being written; if not,
    /// `finish` says why.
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
        written.context(CannotWrite)
    }
}
