//! Turns raw events into a profile. Live capture, perf.data and tests all come through here.
//!
//! The work has two halves. A [`Resolver`] follows tasks and address spaces, unwinds, and interns; it must keep up
//! with the source, and gives [`Batch`]es whose frames are bare addresses. A [`Store`] names those frames and writes
//! the file; it may be slow, so a live recording runs it on another thread.

mod cut_stacks;
mod gate;
mod heap;
mod host;
mod intervals;
pub mod jit;
mod kernel_roles;
mod kernel_symbols;
mod locations;
mod members;
mod missed;
mod output;
mod pending;
mod recent_calls;
mod schedule;
mod space;
mod stacks;
mod store;
mod tasks;
mod unwatched;
mod wait_reasons;

pub use host::{CodeFile, CodeMappings, CommandLine, Host};
pub use jit::MapFile;
pub use kernel_symbols::KernelSymbols;
pub use missed::Expected;
pub use output::Batch;
pub use store::Store;

use crate::events::{Event, EventKind, Mapping, StackCopy, Unwound};
use crate::profile::{Exit, GapKind, Marker, MetricId, Sample, Signal, Slice, UNKNOWN_CPU, Usage};
use jit::Epochs;
use locations::Locations;
use members::Membership;
use output::Output;
use pending::PendingCalls;
use stacks::Stacks;
use tasks::Tasks;
use wait_reasons::WaitReasons;

pub struct Settings {
    /// The event time that becomes time zero.
    pub origin: u64,
    /// How many metrics the source declared.
    pub metrics: usize,
    /// The source reports every context switch, so a thread's time can be told from them.
    pub switches: bool,
    pub kernel_symbols: KernelSymbols,
}

#[derive(Clone, Copy, Default)]
struct MetricTally {
    /// Of the samples that have left in batches.
    sampled: u64,
    /// The pending samples before this index have been scaled.
    scaled_up_to: usize,
}

pub struct Resolver<H> {
    host: H,
    origin: u64,
    /// Time zero on `CLOCK_MONOTONIC`, which jitdump files use. It is `origin` unless events come on another clock.
    pub monotonic_origin: Option<u64>,
    epochs: Epochs,
    tasks: Tasks,
    locations: Locations,
    stacks: Stacks,
    members: Membership,
    wait_reasons: WaitReasons,
    output: Output,
    pending: PendingCalls,
    gate: gate::Gate,
    metrics: Vec<MetricTally>,
}

impl<H: Host> Resolver<H> {
    pub fn new(host: H, settings: Settings) -> Self {
        Self {
            host,
            origin: settings.origin,
            monotonic_origin: Some(settings.origin),
            epochs: Epochs::default(),
            tasks: Tasks::new(settings.switches),
            locations: Locations::new(settings.kernel_symbols),
            stacks: Stacks::default(),
            members: Membership::default(),
            wait_reasons: WaitReasons::default(),
            output: Output::default(),
            pending: PendingCalls::default(),
            gate: gate::Gate::default(),
            metrics: vec![MetricTally::default(); settings.metrics],
        }
    }

    /// Events must come in time order.
    pub fn handle(&mut self, event: &Event) {
        let &Event { pid, tid, cpu, .. } = event;
        let time = self.since_origin(event.time);
        self.end_epochs(time);
        let (tasks, output) = (&mut self.tasks, &mut self.output);
        match event.kind {
            EventKind::Sample { metric, weight, ref stack } => {
                let (thread, process) = tasks.get(pid, tid, time);
                thread.schedule.seen_running(cpu);
                let stack = self.stacks.resolve(stack, thread, process, &mut self.locations, &mut self.host);
                output.count_if_dropped(time, stack, 1);
                output.rows.samples.push(Sample { time, thread: thread.id, cpu, stack, metric: metric.into(), weight });
            }
            EventKind::Found { parent_pid, name } => {
                self.members.missed.begin(pid, name, true);
                tasks.found(pid, tid, parent_pid, name, time);
                tasks.read_command(pid, &mut self.host);
                if pid == tid {
                    tasks.read_cgroup(pid, &mut self.host);
                }
            }
            EventKind::Fork { parent_pid, parent_tid } => {
                tasks.fork(pid, tid, parent_pid, parent_tid, time, output);
                self.fork_jit(pid, parent_pid, time);
            }
            EventKind::Exec { name } => {
                self.pending.end_process(pid);
                self.members.end_program(pid, time, output);
                self.members.missed.begin(pid, name, false);
                tasks.distrust_command_read_after(pid, event.time);
                tasks.exec(pid, name, time, cpu, output);
                tasks.read_command(pid, &mut self.host);
                tasks.read_cgroup(pid, &mut self.host);
            }
            EventKind::Rename { name } => tasks.rename(pid, tid, name, time),
            EventKind::Exit => {
                tasks.exit(tid, time, output);
                if !tasks.process(pid).is_some_and(|process| process.is_live()) {
                    self.members.end_program(pid, time, output);
                }
            }
            EventKind::Map(ref mapping) => self.map(pid, tid, mapping, time),
            EventKind::KernelMap(ref mapping) => self.locations.map_kernel(mapping),
            EventKind::KernelCode(code) => self.locations.load_kernel_code(code),
            EventKind::SwitchOut { preempted } => {
                let (thread, _) = tasks.get(pid, tid, time);
                thread.schedule.switch_out(time, cpu, preempted, output);
            }
            EventKind::SwitchIn => tasks.get(pid, tid, time).0.schedule.switch_in(time, cpu, output),
            EventKind::Ran { since } => self.ran(event, since),
            EventKind::Leave(leave) => self.leave(event, leave),
            EventKind::Held(next) => self.held(event, next),
            EventKind::Spent(spent) => self.spent(event, spent),
            EventKind::Wake(wake) => self.wake(event, wake),
            EventKind::Waited(ref waited) => self.waited(event, waited),
            EventKind::Call(call) => self.call(event, call),
            EventKind::Pending(call) => self.blocks_in(event, call),
            EventKind::Folded(ref total) => self.folded(event, total),
            EventKind::Signal { number, code } => {
                output.rows.signals.push(Signal { time, thread: tasks.get(pid, tid, time).0.id, number, code });
            }
            EventKind::Command(bytes) => self.command(event, CommandLine::parse(bytes, event.time)),
            EventKind::Status(status) => tasks.note_status(pid, status),
            EventKind::Lost { count, reason } => output.gap(time, GapKind::LostEvents, count, reason),
            EventKind::Scale { metric, factor } => self.scale(metric, factor),
            EventKind::Total { .. } if self.gate.has_left_out_time() => {}
            EventKind::Total { metric, count } => self.add_unsampled(metric, count, time),
        }
    }

    /// Unwinds a stack ahead of the events that will refer to it.
    pub fn unwind(&mut self, time: u64, pid: u32, tid: u32, copy: &StackCopy) -> Unwound<'_> {
        self.end_epochs(self.since_origin(time));
        self.look_for_unannounced_code(time, pid, tid, copy);
        let (thread, process) = self.tasks.get(pid, tid, time.saturating_sub(self.origin));
        self.stacks.unwind(copy, thread, process, &mut self.locations, &mut self.host)
    }

    pub fn generation(&self, pid: u32) -> u64 {
        self.tasks.process(pid).map_or(0, |process| process.space.generation())
    }

    pub fn is_live(&self, pid: u32) -> bool {
        self.tasks.process(pid).is_some_and(|process| process.is_live())
    }

    pub fn threads_live_since(&self, time: u64) -> Vec<(u32, u32)> {
        self.tasks.threads_live_since(self.since_origin(time))
    }

    fn since_origin(&self, time: u64) -> u64 {
        time.saturating_sub(self.origin)
    }

    fn map(&mut self, pid: u32, tid: u32, mapping: &Mapping, time: u64) {
        // Just after `exec` the command line is not there yet, so each mapping is another chance to read it.
        self.tasks.read_command(pid, &mut self.host);
        let region = self.locations.region(tid, mapping, &mut self.host);
        self.tasks.map(pid, tid, mapping, region, time);
        self.look_for_jit(pid, tid, mapping, time);
        self.members.missed.mapped(pid, mapping);
        self.members.remap(pid, &self.tasks.get(pid, tid, time).1.space);
    }

    fn scale(&mut self, metric: usize, factor: f64) {
        let samples = &mut self.output.rows.samples;
        let first = std::mem::replace(&mut self.metrics[metric].scaled_up_to, samples.len());
        for sample in samples[first..].iter_mut().filter(|sample| sample.metric.index() == metric) {
            sample.weight = (sample.weight as f64 * factor).round() as u64;
        }
    }

    /// Each thread leaves part of a period unsampled, and a full buffer leaves more.
    fn add_unsampled(&mut self, metric: usize, count: u64, time: u64) {
        let pending = self.output.rows.samples.iter().filter(|sample| sample.metric.index() == metric);
        let weight =
            count.saturating_sub(self.metrics[metric].sampled + pending.map(|sample| sample.weight).sum::<u64>());
        if weight > 0 {
            let thread = self.tasks.only_thread().unwrap_or_else(|| self.tasks.placeholder("[any process]", time));
            let (stack, metric) = (Marker::Unsampled.stack(), MetricId::from(metric));
            self.output.rows.samples.push(Sample { time, thread, cpu: UNKNOWN_CPU, stack, metric, weight });
        }
    }

    /// Names a process whose command line the caller knows.
    pub fn expect_command(&mut self, pid: u32, command: Vec<String>) {
        self.tasks.expect_command(pid, command);
    }

    /// Has each program that the runtime library does not reach named in a gap.
    pub fn expect_runtime(&mut self, expected: Expected) {
        self.members.missed.expected = expected;
    }

    pub fn set_exit(&mut self, pid: u32, exit: Exit) {
        self.tasks.set_exit(pid, exit);
    }

    pub fn pending_rows(&self) -> usize {
        self.output.rows.count()
    }

    /// The sum of all slices so far.
    pub fn cpu_time(&self) -> u64 {
        self.output.cpu_time
    }

    /// The pids of the processes that have not ended.
    pub fn live_processes(&self) -> impl Iterator<Item = u32> {
        self.tasks.live_processes()
    }

    /// All that was found since the last batch. Every event up to `now` must have been handled.
    pub fn take_batch(&mut self, now: u64) -> Batch {
        let time = self.since_origin(now);
        self.end_epochs(time);
        self.tasks.checkpoint(time, &mut self.output);
        self.members.flush(&mut self.output);
        self.pending.announce(time, &mut self.output.rows.syscalls);
        for reason in self.locations.take_problems() {
            self.output.gap(time, GapKind::UnreadableFiles, 1, &reason);
        }
        self.gate.apply(&mut self.output.rows);
        for sample in &self.output.rows.samples {
            let tally = &mut self.metrics[sample.metric.index()];
            tally.sampled = tally.sampled.saturating_add(sample.weight);
        }
        self.metrics.iter_mut().for_each(|tally| tally.scaled_up_to = 0);
        let (modules, frames) = self.locations.take_new();
        let (processes, threads) = self.tasks.take_changed();
        let (texts, rows) = self.output.take();
        Batch {
            time,
            monotonic_origin: self.monotonic_origin,
            modules,
            frames,
            stacks: self.stacks.take_new_nodes(),
            texts,
            processes,
            threads,
            rows,
        }
    }

    /// Closes what is still open at `now`. `usage` is the kernel's account of the same tasks, if there is one.
    pub fn finish(&mut self, now: u64, usage: Option<&Usage>) {
        let time = self.since_origin(now);
        self.tasks.close_all(time, &mut self.output);
        self.members.missed.end_all(time, &mut self.output);
        // perf stops watching a task before it frees its memory, which is much of a short process's cost.
        let seen = self.output.cpu_time;
        let unseen = usage.map_or(0, |usage| (usage.user_ns + usage.system_ns).saturating_sub(seen));
        if seen > 0 && unseen > seen / 50 && unseen > 5_000_000 {
            let thread = self.tasks.placeholder("[exit]", time);
            self.output.slice(Slice { start: time, thread, cpu: UNKNOWN_CPU, duration: unseen });
        }
    }
}
