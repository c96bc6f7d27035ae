//! The source that reads the runtime library's rings.
//!
//! Records have no time, only an order within their program. They are handled after all other sources' events, from
//! heads that were read before those: so every mapping that a record refers to is known by then.

use super::client::Weigher;
use super::heartbeat::Heartbeat;
use super::layout::{self, header};
use super::memory::Memory;
use super::pace::Pace;
use super::program::Common;
use super::roster::Roster;
use super::rules::Rules;
use super::{Runtime, RuntimeRequest};
use crate::capture::{Escort, Sink, Source, Stream, system};
use crate::events::{Event, EventKind, ReportSink, WAITING_FRAME_NAME};
use anyhow::{Context, Result};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

const DAMAGED: &str = "the target wrote over the profiler's shared memory, so heap and call counts are incomplete";
const UNFINISHED_RECORD: &str = "a thread was killed while it logged an allocation or a free";
const UNLOGGED: &str = "allocations or calls came from a signal handler that interrupted another, from an unknown \
    thread, or from more than 65,536 threads at once";
const DROPPED: &str = "wallprof stood still for over 5 s, so the target went on without it, and blocks that it freed \
    meanwhile look leaked";
const UNHOOKED: &str = "no heap or call counts for libraries opened with dlmopen or RTLD_DEEPBIND, so blocks that they \
    free look leaked: their C library could not be hooked, as with dlmopen before glibc 2.35";
/// Waits are mentioned from this many nanoseconds on. Each new program waits a little, which is not worth a word.
const NOTEWORTHY_WAIT: u64 = 250_000_000;

const COUNTERS: [usize; 3] = [header::LOST, header::DROPPED, header::UNHOOKED_LIBRARIES];

/// What the rest of the recording does for this source.
pub struct Abilities {
    pub escort: Option<Escort>,
    /// Every task and mapping is announced, however briefly it lives. So a new thread need not wait for us.
    pub announces_all: bool,
    /// Stacks are to be copied every time.
    pub copies_stacks: bool,
}

/// Reads the shared memory in rounds, one after each drain of the other sources.
pub struct PreloadSource {
    /// It is declared before `memory`, so that it is dropped first.
    heartbeat: Heartbeat,
    memory: Memory,
    request: RuntimeRequest,
    /// The inode of our pid namespace, or zero to make every new thread wait.
    pid_namespace: u64,
    roster: Roster,
    common: Common,
    pace: Pace,
    waits_seen: u64,
    /// The values of `COUNTERS` that have been reported.
    reported: [u64; 3],
    rounds: u64,
}

impl PreloadSource {
    pub fn open(runtime: &Runtime, abilities: Abilities) -> Result<Self> {
        let memory = Memory::map(&runtime.memory).context("cannot map the shared memory; raise `ulimit -v`")?;
        let pid_namespace = std::fs::metadata("/proc/self/ns/pid").ok().filter(|_| abilities.announces_all);
        let weigher = Weigher { mean_bytes: runtime.request.heap.unwrap_or(0), random: system::now() };
        let source = Self {
            heartbeat: Heartbeat::start(&memory.words()[header::RECORDER]).context("cannot set up a robust futex")?,
            memory,
            request: runtime.request,
            pid_namespace: pid_namespace.map_or(0, |namespace| namespace.ino()),
            roster: Roster::default(),
            common: Common::new(Rules::new(abilities.copies_stacks), weigher, abilities.escort),
            pace: Pace::default(),
            waits_seen: 0,
            reported: [0; 3],
            rounds: 1,
        };
        source.header().into_iter().for_each(|(index, value)| source.memory.set(index, value));
        Ok(source)
    }

    /// The words of the header that only we write, with the values that they should have.
    fn header(&self) -> [(usize, u64); 8] {
        [
            (header::ROUNDS, self.rounds),
            (header::MAGIC, layout::MAGIC),
            (header::RECORDER, self.heartbeat.value),
            (header::HEAP, self.request.heap.map_or(0, |mean| mean + 1)),
            (header::CAN_ESCORT, self.common.escort.is_some().into()),
            (header::PID_NAMESPACE, self.pid_namespace),
            (header::SMALL_OBJECTS, self.request.small_objects.into()),
            (header::COUNTS_CALLS, self.request.calls.into()),
        ]
    }

    fn run_round(&mut self, now: u64, reporters: &mut dyn ReportSink) {
        let fullest = self.roster.read_rings(&self.memory);
        let is_greeted = self.roster.answer_greetings(&self.memory, now, &mut self.common, reporters);
        self.roster.handle_records(&self.memory, now, &mut self.common, reporters);
        reporters.expect_late_joins();
        let waits = self.memory.get(header::WAITS);
        let has_waited = std::mem::replace(&mut self.waits_seen, waits) != waits;
        self.pace.note_round(now, fullest, is_greeted || has_waited, std::mem::take(&mut self.common.rules.has_news));
        self.rounds += 1;
        self.memory.set(header::ROUNDS, self.rounds);
    }

    fn report_losses(&mut self, now: u64, sink: &mut dyn Sink) {
        let counts = COUNTERS.map(|index| self.memory.get(index));
        let is_overwritten = self.header().iter().any(|&(index, value)| self.memory.get(index) != value)
            || counts.iter().zip(self.reported).any(|(count, before)| !(before..1 << 48).contains(count));
        if is_overwritten {
            self.roster.losses.damage += 1;
            let counters = COUNTERS.into_iter().zip(self.reported).chain([(header::WAITED, 0)]);
            self.header().into_iter().chain(counters).for_each(|(index, value)| self.memory.set(index, value));
        } else {
            let before = std::mem::replace(&mut self.reported, counts);
            let [lost, dropped, unhooked] = std::array::from_fn(|index| counts[index] - before[index]);
            for (count, reason) in [(lost, UNLOGGED), (dropped, DROPPED)].into_iter().filter(|loss| loss.0 > 0) {
                sink.event(&Event::global(now, EventKind::Lost { count, reason }));
            }
            if unhooked > 0 {
                sink.reporters().miss(now, UNHOOKED);
            }
        }
        let losses = std::mem::take(&mut self.roster.losses);
        for (count, reason) in
            [(losses.damage, DAMAGED), (losses.unfinished, UNFINISHED_RECORD), (losses.refused, UNLOGGED)]
        {
            if count > 0 {
                sink.event(&Event::global(now, EventKind::Lost { count, reason }));
            }
        }
    }
}

impl Source for PreloadSource {
    fn start(&mut self, _origin: u64, sink: &mut dyn Sink) -> Result<()> {
        sink.reporters().expect_late_joins();
        Ok(())
    }

    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream> {
        Vec::new()
    }

    fn longest_pause(&self) -> Option<Duration> {
        Some(self.pace.pause())
    }

    fn before_drain(&mut self) {
        self.roster.note_greeters(&self.memory);
        self.roster.rings.note_heads(&self.memory);
    }

    fn after_drain(&mut self, now: u64, sink: &mut dyn Sink) {
        self.run_round(now, sink.reporters());
    }

    fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        self.roster.checkpoint(&self.memory, now, sink.reporters());
        self.report_losses(now, sink);
    }

    fn closing_notes(&self) -> Vec<String> {
        let waited = Some(self.memory.get(header::WAITED)).filter(|&waited| waited >= NOTEWORTHY_WAIT);
        let seconds = waited.map(|waited| waited as f64 / 1e9);
        Vec::from_iter(seconds.map(|seconds| {
            format!("Threads waited {seconds:.1} s in all for wallprof, which stacks show as {WAITING_FRAME_NAME}.")
        }))
    }

    fn stop(&mut self) {}

    fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        // Records that one round holds back are due in the next.
        for _ in 0..2 {
            self.before_drain();
            self.run_round(now, sink.reporters());
        }
        self.roster.dismiss_all(&self.memory, now, sink.reporters());
        self.report_losses(now, sink);
        // Processes that outlive the recording must not wait for us.
        self.memory.set(header::RECORDER, 0);
    }
}
