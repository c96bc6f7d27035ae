//! Ends the threads that died while we were attaching. They were announced from /proc, but the probes that report
//! deaths never saw them, so they would seem to live for ever.

use super::live_host::LiveHost;
use crate::capture::{procfs, system};
use crate::events::{Event, EventKind, UNKNOWN_CPU};
use crate::resolve::Resolver;
use rustc_hash::FxHashSet;

/// How long to wait, in nanoseconds. By then a thread that the probes did see, and that was exiting just after, has
/// reported its own death.
const SETTLING_TIME: u64 = 400_000_000;

/// The moment at which attaching was finished, and the threads that were alive then.
pub struct Adoption {
    time: u64,
    survivors: FxHashSet<u32>,
}

fn live_threads(pids: &[u32]) -> FxHashSet<u32> {
    procfs::threads_of(pids).iter().map(|task| task.tid).collect()
}

impl Adoption {
    pub fn just_done(pids: &[u32]) -> Self {
        Self { time: system::now(), survivors: live_threads(&procfs::with_descendants(pids)) }
    }

    pub fn has_settled(&self, now: u64) -> bool {
        now > self.time + SETTLING_TIME
    }

    pub fn end_missed_threads(self, resolver: &mut Resolver<LiveHost>) {
        for (pid, tid) in resolver.threads_live_since(self.time) {
            // An orphan is alive, though no longer a descendant.
            if !self.survivors.contains(&tid) && !live_threads(&[pid]).contains(&tid) {
                resolver.handle(&Event { time: self.time, pid, tid, cpu: UNKNOWN_CPU, kind: EventKind::Exit });
            }
        }
    }
}
