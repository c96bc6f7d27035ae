//! Records the subject as a run of intervals.

use crate::capture::{Request, Target, procfs, system};
use crate::profile::Run;
use crate::record::{Ending, Recorder, SegmentLimits, SourceChoice, Subject};
use crate::views::top::Interval;
use anyhow::Result;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// A recorder gives at least this many intervals before it is replaced, however low the limit on memory is.
const SHORTEST_LIFE: u64 = 3;

/// The bytes of the interval that is being recorded.
#[derive(Clone, Default)]
struct OpenInterval(Arc<Mutex<Vec<u8>>>);

impl Write for OpenInterval {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A guard for the thread that shows the intervals. Dropping it ends the feed, however that thread ends.
pub struct Audience(Arc<AtomicBool>);

impl Drop for Audience {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// What to record, and where to send each interval.
pub struct Feed {
    pub request: Request,
    pub source: SourceChoice,
    pub every: Duration,
    pub max_memory: u64,
    pub intervals: SyncSender<Interval>,
    pub is_unwatched: Arc<AtomicBool>,
}

impl Feed {
    pub fn audience(&self) -> Audience {
        Audience(self.is_unwatched.clone())
    }

    /// Records until the subject is over or nobody watches. A recorder's tables only grow, so one that has grown too
    /// large is replaced.
    pub fn run(self, subject: &mut Subject) -> Result<Ending> {
        let is_unwatched = self.is_unwatched.clone();
        subject.stop_when(move || is_unwatched.load(Relaxed));
        let mut recorder = self.start_recorder(subject, false)?;
        subject.release()?;
        loop {
            let is_overgrown = subject.changes_recorder.clone();
            let (ending, written) = recorder.follow(subject);
            written?;
            if !is_overgrown.swap(false, Relaxed) {
                return Ok(ending);
            }
            system::give_back_memory();
            let next = (!has_ended(subject)).then(|| self.start_recorder(subject, true));
            recorder = match next {
                Some(Ok(recorder)) => recorder,
                Some(Err(error)) if !has_ended(subject) => {
                    return Err(error.context("cannot replace a recorder that outgrew --max-memory"));
                }
                _ => return Ok(subject.end()),
            };
        }
    }

    fn start_recorder(&self, subject: &Subject, is_renewed: bool) -> Result<Recorder> {
        let (open, intervals) = (OpenInterval::default(), self.intervals.clone());
        let (nanoseconds, max_memory) = (self.every.as_nanos() as u64, self.max_memory);
        let is_overgrown = subject.changes_recorder.clone();
        let mut recorder = Recorder::start(subject, self.source, &self.request, open.clone())?;
        let on_split = move |run: &Run, _, _| {
            let bytes = std::mem::take(&mut *open.0.lock().unwrap_or_else(PoisonError::into_inner));
            let _ = intervals.send(Interval { bytes, follows_loss: is_renewed && run.start == 0 });
            if run.duration >= SHORTEST_LIFE * nanoseconds && procfs::own_memory() > Some(max_memory) {
                is_overgrown.store(true, Relaxed);
            }
        };
        recorder.take_orders(
            false,
            Some(SegmentLimits { nanoseconds, rows: usize::MAX, spans: None }),
            Arc::new(on_split),
        )?;
        Ok(recorder)
    }
}

fn has_ended(subject: &mut Subject) -> bool {
    subject.is_over() || matches!(&subject.target, Target::Running(pids) if procfs::threads_of(pids).is_empty())
}
