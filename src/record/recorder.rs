//! The loop that drains the sources into the resolver, and hands its batches to the store.

mod orders;

use super::adoption::Adoption;
use super::interference::Baseline;
use super::live_host::LiveHost;
use super::store_thread::StoreThread;
use super::{Ending, SourceChoice, Subject, excess, sources};
use crate::capture::{Capture, Description, Request, Sink, Target, Timing, perf, procfs, system};
use crate::events::{Event, Members, StackCopy, Unwound};
use crate::profile::{Metric, Recorded, Run, Unit};
use crate::resolve::{Expected, KernelSymbols, Resolver, Settings};
use anyhow::Result;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::time::{Duration, SystemTime};

/// What a killed recorder can lose, in nanoseconds.
const FLUSH_INTERVAL: u64 = 500_000_000;
const LIVE_FLUSH_INTERVAL: u64 = 40_000_000;
const LAST_SWITCH_DELAY: u64 = 100_000_000;
const ROWS_PER_BATCH: usize = 32_768;
const IDLE_WAIT: Duration = Duration::from_millis(100);

impl Sink for Resolver<LiveHost> {
    #[inline]
    fn event(&mut self, event: &Event) {
        self.handle(event);
    }

    fn unwind(&mut self, time: u64, pid: u32, tid: u32, copy: &StackCopy) -> Unwound<'_> {
        Resolver::unwind(self, time, pid, tid, copy)
    }

    fn generation(&self, pid: u32) -> u64 {
        Resolver::generation(self, pid)
    }

    fn members(&mut self) -> &mut dyn Members {
        self
    }
}

pub struct Recorder {
    capture: Capture,
    resolver: Resolver<LiveHost>,
    store: StoreThread,
    baseline: Baseline,
    adoption: Option<Adoption>,
    control: Option<orders::Control>,
    flushed_at: u64,
    flush_interval: u64,
    is_writing: bool,
    /// How long the sources may go undrained.
    patience: Duration,
    /// What was left out or changed to make the recording. They are in the file too.
    pub notes: Vec<String>,
    /// While this process lives, no other can trace the subject.
    pub tracer: Option<u32>,
}

fn describe_run(subject: &Subject, request: &Request, description: &Description) -> Run {
    Run {
        key: RandomState::new().hash_one(std::process::id()),
        command: subject.command.clone(),
        source: description.source.clone(),
        host: procfs::kernel_setting("hostname").unwrap_or_default(),
        kernel: procfs::kernel_setting("osrelease").unwrap_or_default(),
        started_at: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64),
        recorded: Recorded {
            kernel: description.kernel_stacks,
            switches: description.timing != Timing::None && !request.without_waits,
            machine: matches!(subject.target, Target::Machine),
            syscalls: description.syscalls,
            heap: description.heap,
            calls: description.calls,
            ..Recorded::default()
        },
        cpu_period: description.cpu_period,
        notes: description.notes.clone(),
        ..Run::default()
    }
}

fn read_kernel_symbols() -> KernelSymbols {
    KernelSymbols::parse(std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
}

/// Listing the kernel's names takes about as long as opening the sources, so the two are done at once.
fn open_with_symbols(
    choice: SourceChoice,
    target: &Target,
    request: &Request,
) -> Result<(Capture, Description, KernelSymbols)> {
    let reader =
        perf::may_watch_kernel().unwrap_or(false).then(|| std::thread::Builder::new().spawn(read_kernel_symbols));
    let (capture, mut description) = sources::open(choice, target, request)?;
    let symbols = reader.and_then(|reader| reader.ok()?.join().ok()).unwrap_or_default();
    if description.kernel_stacks && symbols.is_empty() {
        description.notes.push(
            "Kernel functions have no names, since /proc/kallsyms hides their addresses; \
             run wallprof as root, with kernel.kptr_restrict below 2."
                .into(),
        );
    }
    Ok((capture, description, symbols))
}

impl Recorder {
    /// Attaches to the subject and writes the start of the file. A launched subject is not released yet.
    pub fn start(
        subject: &Subject,
        choice: SourceChoice,
        request: &Request,
        out: impl Write + Send + 'static,
    ) -> Result<Self> {
        let (mut capture, description, kernel_symbols) = open_with_symbols(choice, &subject.target, request)?;
        let unit = |is_time| if is_time { Unit::Nanoseconds } else { Unit::Count };
        let metrics: Vec<_> = description
            .metrics
            .iter()
            .map(|metric| Metric { name: metric.name.clone(), unit: unit(metric.is_time) })
            .collect();
        let baseline = Baseline::take(match &subject.target {
            Target::Launched(pid) => std::slice::from_ref(pid),
            Target::Running(pids) => pids,
            Target::Cgroup(_) | Target::Machine => &[],
        });
        let run = Run { kernel_text: kernel_symbols.text_range(), ..describe_run(subject, request, &description) };
        let origin = system::now();
        let settings = Settings {
            origin,
            metrics: metrics.len(),
            switches: description.timing == Timing::Switches,
            kernel_symbols,
        };
        let mut resolver = Resolver::new(LiveHost::new(subject.target.clone()), settings);
        let store = StoreThread::spawn(out, run, metrics, resolver.take_batch(origin))?;
        if let Target::Launched(pid) = subject.target {
            resolver.expect_command(pid, subject.command.clone());
        }
        resolver
            .expect_runtime(Expected { heap: description.heap, calls: description.calls && !request.probes_calls() });
        if request.without_waits {
            resolver.leave_out_waits();
        }
        system::prefer_this_thread();
        capture.sources.iter_mut().try_for_each(|source| source.start(origin, &mut resolver))?;
        let adoption = match &subject.target {
            Target::Running(pids) if description.timing == Timing::Intervals => Some(Adoption::just_done(pids)),
            wide if wide.is_wide() && description.timing == Timing::Intervals => Some(Adoption::just_done(&[])),
            _ => None,
        };
        Ok(Self {
            capture,
            resolver,
            store,
            baseline,
            adoption,
            control: None,
            flushed_at: origin,
            flush_interval: FLUSH_INTERVAL,
            is_writing: true,
            patience: Duration::ZERO,
            notes: description.notes,
            tracer: description.tracer,
        })
    }

    /// Writes often, for someone who watches.
    pub fn write_promptly(&mut self) {
        self.flush_interval = LIVE_FLUSH_INTERVAL;
    }

    /// Records until the subject is over, and closes the file. If the file cannot be written, a launched subject
    /// still runs to its end.
    pub fn follow(mut self, subject: &mut Subject) -> (Ending, Result<()>) {
        let mut descriptors = self.capture.descriptors();
        descriptors.extend(self.control.as_ref().map(orders::Control::descriptor));
        self.pause_sources_if_wanted();
        let is_attached = matches!(subject.target, Target::Running(_));
        let is_empty = |resolver: &Resolver<_>| is_attached && resolver.live_processes().next().is_none();
        while self.is_writing && !subject.is_over() && !subject.wants_another_recorder() && !is_empty(&self.resolver) {
            subject.wait(
                &descriptors,
                self.capture.longest_pause(IDLE_WAIT.min(self.patience).min(Duration::from_nanos(self.flush_interval))),
            );
            self.drain();
        }
        self.finish(subject)
    }

    fn drain(&mut self) {
        let now = self.capture.drain(&mut self.resolver);
        if let Some(adoption) = self.adoption.take_if(|adoption| adoption.has_settled(now)) {
            adoption.end_missed_threads(&mut self.resolver);
        }
        self.patience = self.capture.drained(now);
        if now - self.flushed_at >= self.flush_interval || self.resolver.pending_rows() >= ROWS_PER_BATCH {
            self.capture.sources.iter_mut().for_each(|source| source.checkpoint(now, &mut self.resolver));
            self.control.iter_mut().for_each(|control| control.segment_rows += self.resolver.pending_rows());
            self.is_writing = self.store.send(self.resolver.take_batch(now), |_| ());
            self.flushed_at = now;
        }
        self.obey(now);
    }

    /// A parent hears of its child's death just before the child leaves its CPU for good.
    fn await_last_switch(&mut self, subject: &Subject) {
        let deadline = system::now() + LAST_SWITCH_DELAY;
        while let (Target::Launched(pid), true) = (&subject.target, subject.ended_by_itself())
            && self.capture.drain(&mut self.resolver) < deadline
            && self.resolver.is_live(*pid)
        {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    fn finish(mut self, subject: &mut Subject) -> (Ending, Result<()>) {
        self.await_last_switch(subject);
        let end = system::now();
        // Totals for the whole run would bring back what was left out.
        let is_whole = self.resolver.is_whole_run();
        let interference = if is_whole { self.baseline.since() } else { Default::default() };
        self.capture.sources.iter_mut().for_each(|source| source.stop());
        self.capture.drain(&mut self.resolver);
        self.capture.sources.iter_mut().for_each(|source| source.finish(end, &mut self.resolver));
        system::stop_preferring_this_thread();
        if !self.is_writing && matches!(subject.target, Target::Launched(_)) {
            let notice = "wallprof: the recording stopped, since its file cannot be written; the command runs on";
            let _ = writeln!(std::io::stderr(), "{notice}");
            subject.wait_until_over();
        }
        let ended_by_itself = subject.ended_by_itself();
        let ending = if subject.wants_another_recorder() {
            subject.go_on_with(self.resolver.live_processes().collect());
            Ending::default()
        } else {
            subject.end()
        };
        // The usage of a target that we ended lacks its descendants, and has its shutdown in it.
        let usage = ending.usage.filter(|_| ended_by_itself && is_whole);
        let mut notes: Vec<_> = self.capture.sources.iter().flat_map(|source| source.closing_notes()).collect();
        if let (Target::Launched(pid), Some(exit)) = (&subject.target, ending.exit) {
            self.resolver.set_exit(*pid, exit);
            match self.resolver.live_processes().count() {
                _ if !ended_by_itself => notes.push("wallprof ended the command when the recording stopped.".into()),
                0 => {}
                count => notes.push(format!("{count} of the command's processes outlived it, and the recording.")),
            }
        }
        let control = self.control.take().map(|control| (control.was_started, control.on_cut));
        if let Some((false, _)) = control {
            notes.push("Recording was never started; send `start` through the socket.".into());
        }
        self.resolver.finish(end, usage.as_ref());
        let stolen = interference.steal_ns.unwrap_or(0);
        let (seen, counted) = (self.resolver.cpu_time(), usage.map(|usage| usage.user_ns + usage.system_ns));
        notes.extend(counted.and_then(|counted| excess::explain(seen, counted, stolen)));
        self.store.send(self.resolver.take_batch(end), move |run| {
            (run.closed, run.exit, run.usage) = (true, ending.exit, usage);
            run.interference = interference;
            run.notes.extend(notes);
        });
        if let Some((_, on_cut)) = control {
            self.store.run(move |store| {
                on_cut(&store.run, store.rows_since_cut);
                Ok(())
            });
        }
        // Closing perf events is slow, and the store works meanwhile.
        drop(self.capture);
        (ending, self.store.finish())
    }
}
