//! Records the subject as a run of intervals.

use crate::capture::{Request, Target, procfs, system};
use crate::profile::Run;
use crate::record::{Ending, Recorder, SegmentLimits, SourceChoice, Subject};
use anyhow::Result;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// However low the limit on memory is, a recorder gives so many intervals.
const SHORTEST_LIFE: u64 = 3;

/// A whole recording of its own time.
pub struct Interval {
    pub bytes: Vec<u8>,
    /// It is the first of a recorder that replaced another.
    pub follows_gap: bool,
}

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

/// Ends the feed when it is dropped, however its holder ends.
pub struct Audience(Arc<AtomicBool>);

impl Drop for Audience {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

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

    /// A recorder's tables only grow, so one that has grown too large is replaced. That would end a launched command.
    pub fn run(self, subject: &mut Subject) -> Result<Ending> {
        let (is_overgrown, may_renew) = (Arc::<AtomicBool>::default(), subject.command.is_empty());
        let flags = [self.is_unwatched.clone(), is_overgrown.clone()];
        subject.stop_when(move || flags.iter().any(|flag| flag.load(Relaxed)));
        let (nanoseconds, max_memory, mut is_renewed) = (self.every.as_nanos() as u64, self.max_memory, false);
        loop {
            let (open, intervals, overgrowth) = (OpenInterval::default(), self.intervals.clone(), is_overgrown.clone());
            let mut recorder = Recorder::start(subject, self.source, &self.request, open.clone())?;
            let on_cut = move |run: &Run, _| {
                let bytes = std::mem::take(&mut *open.0.lock().unwrap_or_else(PoisonError::into_inner));
                let _ = intervals.send(Interval { bytes, follows_gap: is_renewed && run.start == 0 });
                if may_renew && run.duration >= SHORTEST_LIFE * nanoseconds && procfs::own_memory() > Some(max_memory) {
                    overgrowth.store(true, Relaxed);
                }
            };
            recorder.take_orders(false, Some(SegmentLimits { nanoseconds, rows: usize::MAX }), Arc::new(on_cut))?;
            if !is_renewed {
                subject.release()?;
            }
            let (ending, written) = recorder.follow(subject);
            written?;
            let has_ended = matches!(&subject.target, Target::Running(pids) if procfs::threads_of(pids).is_empty());
            if !is_overgrown.swap(false, Relaxed) || subject.is_over() || has_ended {
                return Ok(ending);
            }
            system::give_back_memory();
            is_renewed = true;
        }
    }
}
