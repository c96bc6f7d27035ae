//! The eBPF source: opens the probes for a request, and merges their rings into one stream.

use super::decoder::Decoder;
use super::fault_hooks::FaultHooks;
use super::interpreters::Interpreters;
use super::known_stacks::KnownStacks;
use super::layout::{self, NEWS_SIZE, SKIP_OWNERS, mode, shared};
use super::loader::{Probes, Settings};
use super::permission::may_use_uprobes;
use super::plans::Plans;
use super::processor::FAULT_TRACEPOINTS;
use super::ring::Ring;
use super::samplers::Samplers;
use super::skipped_ranges::RangeSkipper;
use super::stacks::Stacks;
use super::timers::Timers;
use super::totals::Totals;
use super::upcoming;
use super::uprobes::{Reports, UprobeSource};
use crate::capture::system::{EdgeWaiter, page_size};
use crate::capture::{Description, Request, Sink, Source, Stream, Target, Timing, procfs};
use crate::events::perf::THROTTLED;
use crate::events::{Event, EventKind, InterpreterChange, Mapping, PROBES_NAME, UpcomingCopy};
use anyhow::{Result, anyhow};
use aya::maps::{HashMap, MapData};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering;
use std::time::Duration;

const LOSSES: [&str; 7] = [
    "the buffer was full, so some resident memory has no stack or the wrong one; raise --buffer-size",
    "the buffer and the table of totals were both full; raise --buffer-size",
    "there were more threads than the probes can follow; record fewer processes",
    "the kernel skipped a probe that was running already, for a target or another process",
    THROTTLED,
    "the probes could not be started again after a pause; raise `ulimit -n`",
    "a 32-bit Arm program ran, and wallprof cannot unwind those; its events have no user stacks",
];

/// An eager recorder is woken at most once in this many nanoseconds, after a burst of this many times.
const EAGER_INTERVAL: u64 = 1_000_000;
const EAGER_BURST: u64 = 500;

const NOTICEABLE_BRAKING_MS: u64 = 10;

/// The probes of one recording, and all that reads their output.
pub struct BpfSource {
    /// The uprobes, if they were asked for. They are a source of their own, for the caller to take.
    pub uprobes: Option<Result<UprobeSource>>,
    samplers: Samplers,
    fault_hooks: Option<FaultHooks>,
    probes: Probes,
    target: Target,
    /// The rings for frequent events, for samples of `-e` events, and for news of tasks.
    rings: [Ring; 3],
    /// A ring is readable whenever it holds anything, and we want to sleep until it holds much.
    waiter: EdgeWaiter,
    decoder: Decoder,
    interpreters: Interpreters,
    /// The overflow totals of the first two rings.
    totals: [Totals; 2],
    tasks: HashMap<MapData, u64, layout::Task>,
    records_waits: bool,
    sees_switches: bool,
    is_eager: bool,
    /// The drains so far would last until then, if they came at the eager rate.
    eager_until: u64,
    failed_resumptions: u64,
    losses_reported: [u64; LOSSES.len()],
}

/// The size of the ring for frequent events. With `-e` there is a second of this size, and the two share what the user
/// allows.
fn ring_size(request: &Request) -> usize {
    let allowed = request.buffer_size.map(|size| if request.events.is_empty() { size } else { size / 2 });
    let cpus = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let default = (cpus * (8 << 20)).clamp(32 << 20, 256 << 20);
    // The kernel wants a power of two, and whole pages.
    1 << allowed.unwrap_or(default).clamp(page_size() as u64, 1 << 30).ilog2()
}

impl BpfSource {
    pub fn open(target: &Target, request: &Request) -> Result<(Self, Description)> {
        let (ring_size, attaches) = (ring_size(request), !matches!(target, Target::Launched(_)));
        let wanted_uprobes = request.uprobes.as_ref();
        let sees_switches = !request.takes_only_samples();
        // Only a switch tells at once that a CPU needs its timer.
        let switches_timers =
            request.frequency > 0 && sees_switches && !request.keeps_timers && !matches!(target, Target::Machine);
        let settings = Settings {
            target: target.clone(),
            has_uprobes: wanted_uprobes.is_some() && may_use_uprobes() && !target.is_wide(),
            counts_calls: wanted_uprobes.is_some_and(|uprobes| uprobes.calls.is_some()),
            sampled_bytes: wanted_uprobes.and_then(|uprobes| uprobes.heap).unwrap_or(0),
            ring_size,
            events: request.events.len(),
            switched_timers: if switches_timers { Timers::table_len() } else { 0 },
            records_waits: !request.without_waits,
            sees_switches,
            follows_pages: request.memory,
            takes_samples: request.frequency > 0,
            announces_syscalls: request.syscalls.as_ref().is_some_and(|wanted| wanted.pending),
            records_syscalls: request.syscalls.is_some(),
            attaches,
            copies_every_stack: request.copy_stacks,
            takes_no_stack: request.syscalls.as_ref().is_some_and(|wanted| wanted.without_stacks),
            takes_scripts: !request.without_scripts,
            wanted_processes: if attaches { 32_768 } else { 1 },
        };
        let mut probes = Probes::load(&settings)?;
        let uprobes = wanted_uprobes.map(|uprobes| match may_use_uprobes() {
            _ if target.is_wide() => Err(anyhow!("they serve a command or -p, and not -a or --cgroup")),
            true => UprobeSource::open(target, uprobes, &mut probes),
            false => Err(anyhow!("they need root or CAP_SYS_ADMIN; run wallprof with sudo")),
        });
        probes.attach(&settings)?;
        let syscalls = request.syscalls.is_some();
        let timing = if sees_switches { Timing::Intervals } else { Timing::Samples };
        let mut description = Description { source: "eBPF".into(), timing, syscalls, ..Description::default() };
        let known = KnownStacks::new(
            probes.array("known_stacks", KnownStacks::LEN)?,
            probes.array("known_tags", layout::KNOWN_SETS)?,
        );
        let stacks = Stacks::new(known, RangeSkipper::new(probes.array("skipped_ranges", SKIP_OWNERS)?));
        let plans = Plans::install(&mut probes.array("plans", Plans::LEN)?, request.syscalls.as_ref());
        let needs_fault_hooks = request.memory && FAULT_TRACEPOINTS.is_empty();
        let mut source = Self {
            uprobes,
            fault_hooks: needs_fault_hooks.then(|| FaultHooks::attach(&mut probes, &mut description)).transpose()?,
            samplers: Samplers::open(&settings, request, &mut probes, &mut description)?,
            target: target.clone(),
            rings: [
                probes.ring("bulk", ring_size)?,
                probes.ring("counter_samples", settings.counter_ring_size())?,
                probes.ring("news", NEWS_SIZE)?,
            ],
            waiter: EdgeWaiter::new(&[
                probes.descriptor("bulk")?,
                probes.descriptor("counter_samples")?,
                probes.descriptor("news")?,
            ])?,
            decoder: Decoder::new(
                probes.array("shared_state", shared::WORDS)?,
                probes.array("held_syscalls", layout::HELD_SYSCALLS)?,
                stacks,
                plans,
                target,
            ),
            interpreters: Interpreters::new(&probes)?,
            totals: [probes.hash("totals")?, probes.hash("counter_totals")?].map(Totals::new),
            tasks: probes.hash("tasks")?,
            records_waits: !request.without_waits,
            sees_switches,
            is_eager: false,
            eager_until: 0,
            failed_resumptions: 0,
            losses_reported: Default::default(),
            probes,
        };
        source.decoder.reports_pending = settings.announces_syscalls;
        if let Some(Ok(uprobes)) = &source.uprobes {
            source.decoder.uprobes = Some(Reports::new(&source.probes, uprobes)?);
        }
        Ok((source, description))
    }

    /// Has the next probe that finds much unread wake us, even if we have not gone to sleep yet.
    fn ask_to_be_woken(&self) {
        let sleeps = self.decoder.shared.word(shared::READER_SLEEPS);
        let manner = if self.is_eager { layout::SLEEPS_LIGHTLY } else { 1 };
        if sleeps.load(Ordering::Relaxed) != manner {
            sleeps.store(manner, Ordering::Relaxed);
        }
    }

    fn resume_probes(&mut self) -> Result<()> {
        if self.probes.attach_to_syscalls()? {
            // Threads have entered and left system calls unseen.
            self.probes.resume()?;
        }
        if self.records_waits {
            // Threads that fell asleep during the pause have no stacks yet.
            self.probes.set_mode(mode::RESUMING)?;
            self.probes.resume()?;
        }
        Ok(())
    }

    fn enter_interpreters(&mut self) {
        if self.interpreters.enter_pending() {
            // Setting the mode cannot fail, on a map that has worked before.
            let _ = self.probes.look_for_scripts();
        }
    }

    fn counter(&self, index: usize) -> u64 {
        self.decoder.shared.word(index).load(Ordering::Acquire)
    }
}

fn time_of(record: &[u8]) -> Option<u64> {
    record.first_chunk().copied().map(u64::from_ne_bytes)
}

fn next_time_in(ring: &Ring) -> Option<u64> {
    time_of(ring.peek()?)
}

impl Stream for BpfSource {
    fn refresh(&mut self) {
        self.waiter.clear();
        self.rings.iter_mut().for_each(|ring| ring.head = ring.written());
        let [bulk, counters, _news] = &self.rings;
        self.decoder.stacks.known.forget_replaced([bulk.tail, counters.tail], [bulk.head, counters.head]);
    }

    fn next_time(&mut self) -> Option<u64> {
        self.rings.iter().filter_map(next_time_in).min()
    }

    fn look_ahead<'a>(&'a self, limit: u64, copies: &mut Vec<UpcomingCopy<'a>>) -> u64 {
        self.rings.iter().fold(limit, |limit, ring| upcoming::find_copies(ring, limit, copies))
    }

    fn emit_until(&mut self, limit: u64, sink: &mut dyn Sink) {
        loop {
            let times = self.rings.each_ref().map(|ring| next_time_in(ring).filter(|&time| time <= limit));
            let due = || times.into_iter().enumerate().filter_map(|(index, time)| Some((time?, index)));
            let Some((_, first)) = due().min() else { break };
            let until = due().filter(|other| other.1 != first).min().map_or(limit, |other| other.0);
            let ring = &mut self.rings[first];
            while let Some(record) = ring.peek().filter(|record| time_of(record) <= Some(until)) {
                self.decoder.decode(record, sink);
                ring.consume(record.len());
            }
        }
        self.ask_to_be_woken();
    }
}

impl Source for BpfSource {
    fn start(&mut self, origin: u64, sink: &mut dyn Sink) -> Result<()> {
        for code in self.probes.code() {
            let (start, len, path) = (code.start, code.end - code.start, PROBES_NAME.as_bytes());
            sink.event(&Event::global(
                origin,
                EventKind::KernelMap(Mapping { start, len, path, ..Mapping::default() }),
            ));
        }
        self.ask_to_be_woken();
        self.samplers.start();
        match &self.target {
            Target::Launched(pid) => self.probes.adopt(&[*pid]),
            // The second round finds what a thread started before the first reached it.
            Target::Running(pids) => (0..2).try_for_each(|_| self.probes.adopt(&procfs::with_descendants(pids))),
            Target::Cgroup(_) | Target::Machine => self.probes.adopt_all(),
        }
    }

    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.waiter.as_raw_fd()]
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream> {
        vec![self]
    }

    fn follow_interpreter(&mut self, change: &InterpreterChange) {
        self.decoder.stacks.scripts.follow(change);
        self.interpreters.follow(change);
        self.enter_interpreters();
    }

    fn set_eager(&mut self, is_wanted: bool, now: u64) {
        self.eager_until = (self.eager_until.max(now) + EAGER_INTERVAL).min(now + EAGER_BURST * EAGER_INTERVAL);
        let is_eager = is_wanted && self.eager_until < now + EAGER_BURST * EAGER_INTERVAL;
        if std::mem::replace(&mut self.is_eager, is_eager) != is_eager {
            self.ask_to_be_woken();
        }
    }

    fn after_drain(&mut self, now: u64, _sink: &mut dyn Sink) {
        self.enter_interpreters();
        self.samplers.follow_cpus(now);
        self.fault_hooks.iter_mut().for_each(|hooks| hooks.follow_cpus(now));
    }

    fn drained(&mut self, now: u64) -> Duration {
        self.samplers.stop_unused_timers(now).min(self.interpreters.patience())
    }

    fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        let dead = std::mem::take(&mut self.decoder.dead);
        let overflows = self.counter(shared::OVERFLOWS);
        self.totals.iter_mut().for_each(|totals| totals.report(overflows, &dead, sink));
        self.samplers.checkpoint(now, sink);
        self.decoder.uprobes.iter_mut().for_each(|uprobes| uprobes.checkpoint(now, sink));
        let losses = [
            self.counter(shared::LOST_PAGES),
            self.counter(shared::LOST_TOTALS),
            self.counter(shared::LOST_TASKS),
            self.probes.skipped_runs(),
            self.counter(shared::THROTTLES),
            self.failed_resumptions,
            self.counter(shared::FOREIGN_STACKS),
        ];
        for ((total, reported), reason) in losses.into_iter().zip(&mut self.losses_reported).zip(LOSSES) {
            let count = total.saturating_sub(std::mem::replace(reported, total));
            if count > 0 {
                sink.event(&Event::global(now, EventKind::Lost { count, reason }));
            }
        }
    }

    fn closing_notes(&self) -> Vec<String> {
        let braked = self.counter(shared::BRAKED_NS) / 1_000_000;
        let braking = (braked >= NOTICEABLE_BRAKING_MS).then(|| {
            format!(
                "wallprof fell behind, and delayed system calls by {braked} ms in all to keep their stacks. \
                 That counts as CPU time in the kernel; a larger --buffer-size avoids it."
            )
        });
        let estimate =
            (!self.sees_switches).then(|| "CPU time is estimated from samples, because of --no-waits.".into());
        braking.into_iter().chain(estimate).chain(self.samplers.closing_note()).collect()
    }

    fn report_open(&mut self, now: u64, sink: &mut dyn Sink) {
        // The kernel restarts a walk of the map when the current entry is deleted, so a task can come up twice.
        let tasks: rustc_hash::FxHashMap<_, _> = self.tasks.iter().flatten().collect();
        for task in tasks.values().filter(|task| self.sees_switches && task.since < now) {
            Decoder::close_interval(task, now, sink);
        }
    }

    /// Setting the mode cannot fail, on a map that has worked before.
    fn set_paused(&mut self, is_paused: bool) {
        if is_paused {
            self.samplers.set_paused(true);
            let _ = self.probes.set_mode(mode::PAUSED);
            return self.probes.detach_from_syscalls();
        }
        self.failed_resumptions += u64::from(self.resume_probes().is_err());
        let _ = self.probes.set_mode(0);
        self.samplers.set_paused(false);
    }

    fn stop(&mut self) {
        // If this fails, the probes run on for the moment that it takes to close them.
        let _ = self.probes.stop();
        self.samplers.stop();
    }

    fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.checkpoint(now, sink);
        for (_, task) in self.tasks.iter().flatten().filter(|_| self.sees_switches) {
            self.decoder.close(&task, now, sink);
        }
        self.samplers.finish(now, sink);
        if std::env::var_os("WALLPROF_COUNT_STACKS").is_some() {
            eprintln!("{}", self.decoder.stacks.statistics());
        }
    }
}
