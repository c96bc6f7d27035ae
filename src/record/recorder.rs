//! The loop that drains the sources into the resolver, and hands its batches to the store.

mod orders;

use super::adoption::Adoption;
use super::attention::LONGEST_GLANCE_AWAY;
use super::interference::Baseline;
use super::kernel_symbols::{self, PendingSymbols};
use super::live_host::LiveHost;
use super::remote::{OnSplit, Remote, SegmentLimits};
use super::size_watch::SizeWatch;
use super::spans::SpanWatch;
use super::store_thread::StoreThread;
use super::{Ending, SourceChoice, Subject, excess, sources};
use crate::capture::{Capture, Description, HOST, Request, Target, Timing, procfs, system};
use crate::profile::{EventScope, IntervalKind, Metric, Recorded, Run, Unit};
use crate::resolve::{Expected, Resolver, Settings};
use anyhow::{Context, Result};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::time::{Duration, SystemTime};

/// How often rows are written, in nanoseconds. A killed recorder loses at most this much.
const FLUSH_INTERVAL: u64 = 500_000_000;
const LIVE_FLUSH_INTERVAL: u64 = 40_000_000;
/// The longest wait for the last context switch of a target that has died, in nanoseconds.
const LAST_SWITCH_DELAY: u64 = 100_000_000;
const ROWS_PER_BATCH: usize = 32_768;
const IDLE_WAIT: Duration = Duration::from_millis(100);
const SMALL_OBJECTS: &str = "Python's objects of up to 512 bytes come from its own pools, and are left out; \
    launch it with --small-objects to count them.";

/// One recording under way: its sources, the resolver that they feed, and the thread that writes.
pub struct Recorder {
    capture: Capture,
    resolver: Resolver<LiveHost>,
    store: StoreThread,
    baseline: Baseline,
    sizes: SizeWatch,
    /// Set just after attaching, until the threads that ended meanwhile have been dealt with.
    adoption: Option<Adoption>,
    /// Set if the recorder takes orders.
    control: Option<orders::Control>,
    flushed_at: u64,
    flush_interval: u64,
    /// False once a write has failed.
    is_writing: bool,
    /// Each `exec` wakes us, whether or not we listen for forks and mappings.
    wakes_at_exec: bool,
    /// The heap is recorded, but not what Python keeps in pools.
    misses_small_objects: bool,
    /// How long the sources may go undrained.
    patience: Duration,
    /// What was left out or changed to make the recording. These notes are in the file too.
    pub notes: Vec<String>,
    /// The pid of our ptrace process, if there is one. While it lives, nothing else can trace the subject.
    pub tracer: Option<u32>,
}

fn describe_run(subject: &Subject, request: &Request, description: &Description) -> Run {
    Run {
        key: RandomState::new().hash_one(std::process::id()),
        command: subject.command.clone(),
        source: description.source.clone(),
        host: procfs::kernel_setting("hostname").unwrap_or_default(),
        kernel: procfs::kernel_setting("osrelease").unwrap_or_default(),
        processor_name: HOST.name.into(),
        stated_page_size: system::page_size() as u64,
        started_at: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64),
        recorded: Recorded {
            kernel: description.kernel_stacks,
            switches: description.timing != Timing::None && !request.without_waits,
            machine: matches!(subject.target, Target::Machine),
            syscalls: description.syscalls,
            heap: description.heap,
            memory: request.memory,
            calls: description.calls,
            intervals: [
                request.probes_goroutines().then_some(IntervalKind::GoroutineWait),
                request.probes_spans().then_some(IntervalKind::Span),
            ]
            .into_iter()
            .flatten()
            .collect(),
            ..Recorded::default()
        },
        cpu_period: description.cpu_period,
        event_scopes: Vec::from_iter(description.events.iter().map(|(spec, only_on)| EventScope {
            metric: spec.name.clone(),
            user: spec.user,
            kernel: spec.kernel,
            only_on: only_on.clone(),
        })),
        notes: description.notes.clone(),
        ..Run::default()
    }
}

impl Recorder {
    /// Attaches to the subject and writes the start of the file. A launched subject is not released yet.
    pub fn start(
        subject: &Subject,
        choice: SourceChoice,
        request: &Request,
        out: impl Write + Send + 'static,
    ) -> Result<Self> {
        let mut host = LiveHost::new(subject.target.clone());
        let kernel_symbols = PendingSymbols::start(choice);
        // The C library is in nearly every stack, and its debug information can take as long to read as the probes take
        // to load. Read meanwhile, it neither competes with the command nor delays the end.
        let reads_ahead = kernel_symbols.uses_bpf()
            && matches!(subject.target, Target::Launched(_))
            && request.syscalls.as_ref().is_none_or(|syscalls| !syscalls.without_stacks);
        let store = StoreThread::spawn(if reads_ahead { host.open_own_c_library() } else { Vec::new() })?;
        let (mut capture, mut description) = sources::open(choice, &subject.target, request)?;
        let kernel_symbols = kernel_symbols.wait();
        if description.kernel_stacks && kernel_symbols.is_empty() {
            description.notes.push(kernel_symbols::HIDDEN.into());
        }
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
            processor: run.processor(),
            page_size: run.page_size(),
            kernel_symbols,
        };
        let mut resolver = Resolver::new(host, settings);
        let store = store.begin(out, run, metrics, resolver.take_batch(origin))?;
        if description.reports_commands {
            resolver.expect_command_events();
        }
        if let Target::Launched(pid) = subject.target {
            resolver.expect_command(pid, subject.command.clone());
        }
        resolver
            .expect_runtime(Expected { heap: description.heap, calls: description.calls && !request.probes_calls() });
        if request.without_waits {
            resolver.leave_out_waits();
        }
        if !request.without_scripts {
            resolver.follow_interpreters();
        }
        if request.memory {
            resolver.follow_pages();
        }
        system::prefer_this_thread();
        capture.start(origin, &mut resolver)?;
        let sizes = SizeWatch::new(origin, &subject.target);
        let adopts = matches!(description.timing, Timing::Intervals | Timing::Samples);
        let adoption = match &subject.target {
            Target::Running(pids) if adopts => Some(Adoption::just_done(pids)),
            wide if wide.is_wide() && adopts => Some(Adoption::just_done(&[])),
            _ => None,
        };
        Ok(Self {
            capture,
            resolver,
            store,
            baseline,
            sizes,
            adoption,
            control: None,
            flushed_at: origin,
            flush_interval: FLUSH_INTERVAL,
            is_writing: true,
            wakes_at_exec: description.wakes_at_exec,
            misses_small_objects: description.heap
                && request.runtime.as_ref().is_none_or(|runtime| !runtime.request.small_objects)
                && std::env::var_os("PYTHONMALLOC").is_none_or(|choice| choice != "malloc"),
            patience: Duration::ZERO,
            notes: description.notes,
            tracer: description.tracer,
        })
    }

    /// Lets other threads pause, resume and split the recording through the returned remote. Call it before a launched
    /// subject is released. Orders are carried out during `follow`.
    pub fn take_orders(&mut self, is_paused: bool, limits: Option<SegmentLimits>, on_split: OnSplit) -> Result<Remote> {
        let (remote, inbox) = Remote::new().context("cannot take orders; raise `ulimit -n`")?;
        let control = self.control.insert(orders::Control::new(inbox, on_split, limits, is_paused, self.flushed_at));
        if let Some(limits) = limits.and_then(|limits| limits.spans) {
            control.span_watch = SpanWatch::new(limits, self.resolver.spans());
        }
        self.resolver.set_paused(is_paused);
        self.store.run(move |store| {
            store.set_paused(is_paused, 0);
            Ok(())
        });
        self.pause_sources_if_wanted();
        Ok(remote)
    }

    /// `None` for a recorder that takes no orders.
    fn executor(&mut self) -> Option<orders::Executor<'_>> {
        let Self { control, capture, resolver, store, flushed_at, is_writing, .. } = self;
        Some(orders::Executor { control: control.as_mut()?, capture, resolver, store, flushed_at, is_writing })
    }

    fn pause_sources_if_wanted(&mut self) {
        if let Some(mut executor) = self.executor() {
            executor.pause_sources_if_wanted();
        }
    }

    /// Makes the recorder write many times a second, for a reader that follows the file.
    pub fn write_promptly(&mut self) {
        self.flush_interval = LIVE_FLUSH_INTERVAL;
    }

    /// Records until the subject is over, and closes the file. If the file cannot be written, a launched subject
    /// still runs to its end.
    pub fn follow(mut self, subject: &mut Subject) -> (Ending, Result<()>) {
        let mut descriptors = self.capture.descriptors();
        descriptors.extend(self.control.as_ref().map(orders::Control::descriptor));
        let with_tasks = [descriptors.clone(), self.capture.task_descriptors()].concat();
        self.pause_sources_if_wanted();
        let is_attached = matches!(subject.target, Target::Running(_));
        let is_empty = |resolver: &Resolver<_>| is_attached && resolver.live_processes().next().is_none();
        while self.is_writing && !subject.is_over() && !subject.wants_another_recorder() && !is_empty(&self.resolver) {
            let longest_sleep = IDLE_WAIT.min(self.patience).min(Duration::from_nanos(self.flush_interval));
            let longest_sleep = self.capture.longest_pause(longest_sleep);
            if self.wakes_at_exec && self.resolver.host().attention.may_glance_away(system::now()) {
                subject.wait(&descriptors, longest_sleep.min(LONGEST_GLANCE_AWAY));
            } else {
                subject.wait(&with_tasks, longest_sleep);
            }
            self.drain();
        }
        self.finish(subject)
    }

    fn drain(&mut self) {
        let now = self.capture.drain(&mut self.resolver);
        self.resolver.caught_up();
        self.resolver.follow_titles(now);
        self.sizes.hand_over(now, &mut self.resolver);
        if let Some(adoption) = self.adoption.take_if(|adoption| adoption.has_settled(now)) {
            adoption.end_missed_threads(&mut self.resolver);
        }
        let vm_patience = self.resolver.patience_of_vms(now);
        self.capture.sources.iter_mut().for_each(|source| source.set_eager(vm_patience.is_some(), now));
        self.patience = self.capture.drained(now).min(self.sizes.patience(now));
        self.patience = vm_patience.map_or(self.patience, |patience| patience.min(self.patience));
        if now - self.flushed_at >= self.flush_interval || self.resolver.pending_rows() >= ROWS_PER_BATCH {
            self.capture.sources.iter_mut().for_each(|source| source.checkpoint(now, &mut self.resolver));
            self.control.iter_mut().for_each(|control| control.segment_rows += self.resolver.pending_rows());
            self.is_writing = self.store.send(self.resolver.take_batch(now), |_| ());
            self.flushed_at = now;
        }
        if let Some(mut executor) = self.executor() {
            executor.obey(now);
        }
        self.sizes.list_processes(now, &self.resolver);
    }

    /// Drains until a launched target has left its CPU for good. A parent hears of its child's death just before that,
    /// and the child's last slice of CPU time would be missing.
    fn await_last_switch(&mut self, subject: &Subject) {
        let deadline = system::now() + LAST_SWITCH_DELAY;
        while let (Target::Launched(pid), true) = (&subject.target, subject.ended_by_itself())
            && self.capture.drain(&mut self.resolver) < deadline
            && self.resolver.is_live(*pid)
        {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// Stops the sources, ends a launched target that still runs, and writes the last batch with the run's totals.
    fn finish(mut self, subject: &mut Subject) -> (Ending, Result<()>) {
        self.await_last_switch(subject);
        // If part of the run was left out, as by a pause, totals for the whole run would count it again.
        let is_whole = self.resolver.is_whole_run();
        let interference = if is_whole { self.baseline.since() } else { Default::default() };
        // Nothing slow may come between this and the stop, or the sources would report time after the end.
        let end = system::now();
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
        notes.extend((self.misses_small_objects && self.resolver.has_met_interpreter()).then(|| SMALL_OBJECTS.into()));
        let unwound = self.resolver.stacks_unwound_ahead();
        notes.extend(self.capture.look_ahead.as_ref().and_then(|look_ahead| look_ahead.closing_note(unwound)));
        if let (Target::Launched(pid), Some(exit)) = (&subject.target, ending.exit) {
            self.resolver.set_exit(*pid, exit);
            match self.resolver.live_processes().count() {
                _ if !ended_by_itself => notes.push("wallprof ended the command when the recording stopped.".into()),
                0 => {}
                count => notes.push(format!("{count} of the command's processes outlived it, and the recording.")),
            }
        }
        let control = self.control.take();
        if control.as_ref().is_some_and(|control| !control.was_started) {
            notes.push("Recording was never started; send `start` through the socket.".into());
        }
        self.sizes.hand_over(end, &mut self.resolver);
        self.resolver.finish(end, usage.as_ref());
        let stolen = interference.steal_ns.unwrap_or(0);
        let (seen, counted) = (self.resolver.cpu_time(), usage.map(|usage| usage.user_ns + usage.system_ns));
        notes.extend(counted.and_then(|counted| excess::explain(seen, counted, stolen)));
        self.store.send(self.resolver.take_batch(end), move |run| {
            (run.closed, run.exit, run.usage) = (true, ending.exit, usage);
            run.interference = interference;
            run.notes.extend(notes);
        });
        if let Some(mut control) = control {
            let (news, on_split) = (control.span_news(&mut self.resolver, end, true), control.on_split);
            self.store.run(move |store| {
                on_split(&store.run, store.rows_since_split, news);
                Ok(())
            });
        }
        // Closing perf events is slow, so it is done while the store still works.
        drop(self.capture);
        (ending, self.store.finish())
    }
}
