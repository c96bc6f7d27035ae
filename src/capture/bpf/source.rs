//! The eBPF source.

use super::decoder::Decoder;
use super::gaps::StackGaps;
use super::known_stacks::KnownStacks;
use super::layout::{self, GAP_OWNERS, mode, shared};
use super::loader::{NEWS_SIZE, Probes, Settings, may_use_uprobes};
use super::plans::Plans;
use super::ring::Ring;
use super::stacks::Stacks;
use super::totals::Totals;
use super::uprobes::{Reports, UprobeSource};
use crate::capture::perf::ProbedEvents;
use crate::capture::system::EdgeWaiter;
use crate::capture::{Description, Request, Sink, Source, Stream, Target, Timing, procfs};
use crate::events::{Event, EventKind, Mapping, PROBES_NAME};
use anyhow::{Result, anyhow};
use aya::maps::{HashMap, MapData};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering;

const LOSSES: [&str; 3] = [
    "the buffer and the table of totals were both full; raise --buffer-size",
    "there were more threads than the probes can follow; record fewer processes",
    "the kernel skipped a probe that was running already, for a target or another process",
];

const NOTICEABLE_BRAKING_MS: u64 = 10;

pub struct BpfSource {
    /// If they were asked for. It is a source of its own, for the caller to take.
    pub uprobes: Option<Result<UprobeSource>>,
    events: ProbedEvents,
    probes: Probes,
    target: Target,
    bulk: Ring,
    news: Ring,
    /// A ring is readable whenever it holds anything, and we want to sleep until it holds much.
    waiter: EdgeWaiter,
    decoder: Decoder,
    totals: Totals,
    tasks: HashMap<MapData, u64, layout::Task>,
    records_waits: bool,
    losses_reported: [u64; LOSSES.len()],
}

fn ring_size(request: &Request) -> usize {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    1 << request.buffer_size.unwrap_or((cpus * (8 << 20)).clamp(64 << 20, 256 << 20)).clamp(4096, 1 << 30).ilog2()
}

impl BpfSource {
    pub fn open(target: &Target, request: &Request) -> Result<(Self, Description)> {
        let (ring_size, attaches) = (ring_size(request), !matches!(target, Target::Launched(_)));
        let wanted_uprobes = request.uprobes.as_ref();
        let mut probes = Probes::load(&Settings {
            target: target.clone(),
            has_uprobes: wanted_uprobes.is_some() && may_use_uprobes() && !target.is_wide(),
            counts_calls: wanted_uprobes.is_some_and(|uprobes| uprobes.calls.is_some()),
            sampled_bytes: wanted_uprobes.and_then(|uprobes| uprobes.heap).unwrap_or(0),
            ring_size,
            records_waits: !request.without_waits,
            records_calls: request.syscalls.is_some(),
            attaches,
            copies_every_stack: request.copy_stacks,
            takes_no_stack: request.syscalls.as_ref().is_some_and(|calls| calls.without_stacks),
            wanted_processes: if attaches { 32_768 } else { 1 },
        })?;
        let uprobes = wanted_uprobes.map(|uprobes| match may_use_uprobes() {
            _ if target.is_wide() => Err(anyhow!("they serve a command or -p, and not -a or --cgroup")),
            true => UprobeSource::open(target, uprobes, &mut probes),
            false => Err(anyhow!("they need root or CAP_SYS_ADMIN; run wallprof with sudo")),
        });
        probes.attach()?;
        let syscalls = request.syscalls.is_some();
        let mut description =
            Description { source: "eBPF".into(), timing: Timing::Intervals, syscalls, ..Description::default() };
        let known = KnownStacks::new(probes.array("known_stacks", KnownStacks::LEN)?);
        let stacks = Stacks::new(known, StackGaps::new(probes.array("stack_gaps", GAP_OWNERS)?));
        let plans = Plans::install(&mut probes.array("plans", Plans::LEN)?, request.syscalls.as_ref());
        let mut source = Self {
            uprobes,
            events: ProbedEvents::open(target, request, probes.sampler()?, &mut description)?,
            target: target.clone(),
            bulk: probes.ring("bulk", ring_size)?,
            news: probes.ring("news", NEWS_SIZE)?,
            waiter: EdgeWaiter::new(&[probes.descriptor("bulk")?, probes.descriptor("news")?])?,
            decoder: Decoder::new(probes.array("shared_state", shared::ANNOUNCED_FILES.end)?, stacks, plans, target),
            totals: Totals::new(probes.take_hash("totals")?),
            tasks: probes.take_hash("tasks")?,
            records_waits: !request.without_waits,
            losses_reported: Default::default(),
            probes,
        };
        source.decoder.reports_pending = request.syscalls.as_ref().is_some_and(|calls| calls.pending);
        if let Some(Ok(_)) = source.uprobes {
            source.decoder.uprobes = Some(Reports::new(&mut source.probes)?);
        }
        Ok((source, description))
    }

    /// The next probe that finds much unread then wakes us, even if we have not gone to sleep yet.
    fn ask_to_be_woken(&self) {
        let sleeps = self.decoder.shared.word(shared::READER_SLEEPS);
        if sleeps.load(Ordering::Relaxed) == 0 {
            sleeps.store(1, Ordering::Relaxed);
        }
    }

    fn counter(&self, index: usize) -> u64 {
        self.decoder.shared.word(index).load(Ordering::Acquire)
    }
}

fn time_of(record: &[u8]) -> Option<u64> {
    record.first_chunk().copied().map(u64::from_ne_bytes)
}

impl Stream for BpfSource {
    fn refresh(&mut self) {
        self.waiter.clear();
        (self.bulk.head, self.news.head) = (self.bulk.written(), self.news.written());
        self.decoder.stacks.known.forget_replaced(self.bulk.tail, self.bulk.head);
    }

    fn next_time(&mut self) -> Option<u64> {
        [&self.bulk, &self.news].into_iter().filter_map(|ring| time_of(ring.peek()?)).min()
    }

    fn emit_until(&mut self, limit: u64, sink: &mut dyn Sink) {
        loop {
            let news = self.news.peek().and_then(time_of).filter(|&time| time <= limit);
            while let Some(record) = self.bulk.peek().filter(|record| time_of(record) <= Some(news.unwrap_or(limit))) {
                self.decoder.decode(record, sink);
                self.bulk.consume(record.len());
            }
            let Some(record) = self.news.peek().filter(|_| news.is_some()) else { break };
            self.decoder.decode(record, sink);
            self.news.consume(record.len());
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
        self.events.start();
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

    fn after_drain(&mut self, now: u64, _sink: &mut dyn Sink) {
        self.events.follow_cpus(now);
    }

    fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        let dead = std::mem::take(&mut self.decoder.dead);
        self.totals.report(self.counter(shared::FOLDS), &dead, sink);
        self.events.checkpoint(now, sink);
        self.decoder.uprobes.iter_mut().for_each(|uprobes| uprobes.checkpoint(now, sink));
        let losses = [self.counter(shared::LOST_TOTALS), self.counter(shared::LOST_TASKS), self.probes.skipped_runs()];
        for ((total, reported), reason) in losses.into_iter().zip(&mut self.losses_reported).zip(LOSSES) {
            let count = total.saturating_sub(std::mem::replace(reported, total));
            if count > 0 {
                sink.event(&Event::global(now, EventKind::Lost { count, reason }));
            }
        }
    }

    fn closing_notes(&self) -> Vec<String> {
        let braked = self.counter(shared::BRAKED_NS) / 1_000_000;
        Vec::from_iter((braked >= NOTICEABLE_BRAKING_MS).then(|| {
            format!(
                "wallprof fell behind, and delayed system calls by {braked} ms in all to keep their stacks. \
                 That counts as CPU time in the kernel; a larger --buffer-size avoids it."
            )
        }))
    }

    fn report_open(&mut self, now: u64, sink: &mut dyn Sink) {
        // The walk starts again when the entry that it is at goes.
        let tasks: rustc_hash::FxHashMap<_, _> = self.tasks.iter().flatten().collect();
        for task in tasks.values().filter(|task| task.since < now) {
            Decoder::close_interval(task, now, sink);
        }
    }

    /// Neither call can fail on maps and programs that have worked before.
    fn set_paused(&mut self, is_paused: bool) {
        if is_paused {
            self.events.set_paused(true);
            let _ = self.probes.set_mode(mode::PAUSED);
            return;
        }
        if self.records_waits {
            // Threads that fell asleep during the pause have no stacks yet.
            let _ = self.probes.set_mode(mode::RESUMING).and_then(|()| self.probes.adopt(&[]));
        }
        let _ = self.probes.set_mode(0);
        self.events.set_paused(false);
    }

    fn stop(&mut self) {
        // If this fails, the probes run on for the moment that it takes to close them.
        let _ = self.probes.stop();
        self.events.stop();
    }

    fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.checkpoint(now, sink);
        for (_, task) in self.tasks.iter().flatten() {
            self.decoder.close(&task, now, sink);
        }
        self.events.finish(now, sink);
    }
}
