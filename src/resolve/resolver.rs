//! Hands each event to the parts that follow it, and gathers what they find into batches.

mod code;
mod jvm_waits;
mod memory;
mod reports;
mod scripts;
mod spans;
mod vms;

use super::clock::Clock;
use super::counters::Counters;
use super::gate::{Gate, Progress, Split};
use super::heap::{Expected, Reporters};
use super::host::{CodeMappings, CommandLine, Host};
use super::intervals::{self, Cause, GoroutineWaits, LockNames, PendingSyscalls, WaitReasons, Waiter};
use super::jvm_waits::JvmWaits;
use super::mappings::{Epochs, GoPrograms, Mapper, unwatched};
use super::memory::Memory;
use super::names::{KernelRole, KernelSymbols, Locations};
use super::output::{Batch, Output};
use super::scripts::Scripts;
use super::spans::Spans;
use super::stacks::Stacks;
use super::tasks::Tasks;
use crate::arch::Processor;
use crate::events::{
    Event, EventKind, InterpreterChange, Leave, Mapping, RawSyscall, StackCopy, Threads, Unwound, UpcomingCopy, Waited,
    Wake,
};
use crate::profile::{
    Exit, LossKind, Mark, Marker, MetricId, Sample, Signal, Slice, UNKNOWN_CPU, Usage, WaitReason, Waker,
};

/// What a resolver must know of its source before the first event.
pub struct Settings {
    /// The event time that becomes time zero.
    pub origin: u64,
    /// How many metrics the source declared.
    pub metrics: usize,
    /// The source reports every context switch, so a thread's time can be told from them.
    pub switches: bool,
    /// `None` if the events are from a processor that this build does not know.
    pub processor: Option<&'static Processor>,
    pub page_size: u64,
    pub kernel_symbols: KernelSymbols,
}

/// Takes events through `handle` and reports through [`ReportSink`](crate::events::ReportSink), and gives their rows through `take_batch`.
pub struct Resolver<H> {
    host: H,
    clock: Clock,
    /// Time zero on `CLOCK_MONOTONIC`, which jitdump files use. It is the origin unless events come on another clock.
    pub monotonic_origin: Option<u64>,
    locations: Locations,
    stacks: Stacks,
    scripts: Scripts,
    /// What the sources have yet to be told. `None` if script frames are not wanted.
    interpreter_changes: Option<Vec<InterpreterChange>>,
    /// The processes that have a virtual machine, each with the event time at which it got that.
    vm_processes: Vec<(u32, u64)>,
    wait_reasons: WaitReasons,
    lock_names: LockNames,
    jvm_waits: JvmWaits,
    pending_syscalls: PendingSyscalls,
    goroutine_waits: GoroutineWaits,
    spans: Spans,
    tasks: Tasks,
    reporters: Reporters,
    memory: Memory,
    epochs: Epochs,
    go_programs: GoPrograms,
    counters: Counters,
    gate: Gate,
    output: Output,
}

// Following events.
impl<H: Host> Resolver<H> {
    pub fn new(host: H, settings: Settings) -> Self {
        let clock = Clock { origin: settings.origin };
        Self {
            host,
            clock,
            monotonic_origin: Some(settings.origin),
            locations: Locations::new(settings.kernel_symbols, settings.processor),
            stacks: Stacks::new(settings.page_size),
            scripts: Scripts::default(),
            interpreter_changes: None,
            vm_processes: Vec::new(),
            wait_reasons: WaitReasons::default(),
            lock_names: LockNames::default(),
            jvm_waits: JvmWaits::default(),
            pending_syscalls: PendingSyscalls::default(),
            goroutine_waits: GoroutineWaits::default(),
            spans: Spans::default(),
            tasks: Tasks::new(settings.switches),
            reporters: Reporters::default(),
            memory: Memory::default(),
            epochs: Epochs::new(clock),
            go_programs: GoPrograms::default(),
            counters: Counters::new(settings.metrics),
            gate: Gate::default(),
            output: Output::default(),
        }
    }

    /// Events must come in time order.
    pub fn handle(&mut self, event: &Event) {
        let &Event { pid, tid, cpu, .. } = event;
        let (clock, time) = (self.clock, self.clock.since_origin(event.time));
        self.end_epochs(time);
        self.locations.vms.event_time = event.time;
        let waits_before = self.output.rows.waits.len();
        let (tasks, output) = (&mut self.tasks, &mut self.output);
        match event.kind {
            EventKind::Sample { metric, weight, ref stack } => {
                let (thread, process) = tasks.get(pid, tid, time);
                thread.schedule.seen_running(cpu);
                if thread.is_sampled_by_stops && metric == 0 {
                    return;
                }
                self.stacks.ahead.turn = (event.time, tid);
                let stack =
                    self.stacks.resolve(stack, thread.stack_owner(process), &mut self.locations, &mut self.host);
                output.count_if_dropped(time, stack, 1);
                output.rows.samples.push(Sample { time, thread: thread.id, cpu, stack, metric: metric.into(), weight });
            }
            EventKind::StoppedSample { weight, ref stack } => {
                let (thread, process) = tasks.get(pid, tid, time);
                // A tick can be on its way when the thread calls `exec`.
                if process.space.python.is_some() {
                    thread.is_sampled_by_stops = true;
                    let (owner, metric) = (thread.stack_owner(process), MetricId::default());
                    let stack = self.stacks.resolve(stack, owner, &mut self.locations, &mut self.host);
                    let cpu = thread.schedule.progress().1;
                    output.rows.samples.push(Sample { time, thread: thread.id, cpu, stack, metric, weight });
                }
            }
            EventKind::Found { parent_pid, name } => {
                self.reporters.missed.begin(pid, name, true);
                tasks.found(pid, tid, parent_pid, name, time);
                self.memory.found(pid, tasks);
                tasks.read_command(pid, &mut self.host);
                if pid == tid {
                    tasks.read_cgroup(pid, &mut self.host);
                }
            }
            EventKind::Fork { parent_pid, parent_tid } => {
                tasks.fork(pid, tid, parent_pid, parent_tid, time, output);
                if pid != parent_pid {
                    self.memory.fork(pid, time, tasks, &mut output.rows);
                }
                self.epochs.fork(pid, parent_pid, time, tasks, &mut self.reporters, &mut self.host);
                if pid != parent_pid {
                    self.pass_on_interpreter(pid, true);
                    self.pass_on_vm(pid);
                }
            }
            EventKind::Exec { name } => {
                self.pass_on_interpreter(pid, false);
                let (tasks, output) = (&mut self.tasks, &mut self.output);
                self.pending_syscalls.end_process(pid);
                self.goroutine_waits.end_program(pid, time, output);
                self.spans.end_program(pid, time, output);
                self.reporters.exec(pid, name, time, tasks, output);
                tasks.distrust_command_read_after(pid, event.time);
                tasks.exec(pid, name, time, cpu, output);
                self.memory.exec(pid, time, tasks, &mut output.rows);
                tasks.read_command_unless_reported(pid, &mut self.host);
                tasks.read_cgroup(pid, &mut self.host);
                self.host.note_exec(pid);
            }
            EventKind::Rename { name } => tasks.rename(pid, tid, name, time),
            EventKind::Exit => {
                self.spans.end_thread(tid, time, output);
                self.reporters.note_departure(tid, tasks);
                tasks.exit(tid, time, output);
                if !tasks.is_live(pid) {
                    self.goroutine_waits.end_program(pid, time, output);
                    self.reporters.end_program(pid, time, output);
                    self.memory.exit(pid, time, &mut output.rows);
                    self.pass_on_interpreter(pid, false);
                }
            }
            EventKind::Map(ref mapping) => self.map(pid, tid, mapping, time),
            EventKind::KernelMap(ref mapping) => self.locations.map_kernel(mapping),
            EventKind::KernelCode(code) => self.locations.load_kernel_code(code),
            EventKind::SwitchOut { preempted } => {
                tasks.get(pid, tid, time).0.schedule.switch_out(time, cpu, preempted, output);
            }
            EventKind::SwitchIn => tasks.get(pid, tid, time).0.schedule.switch_in(time, cpu, output),
            EventKind::Ran { since } => {
                let start = clock.since_origin(since);
                let (thread, _) = tasks.get(pid, tid, start);
                let (born, predecessor) = (thread.start(), thread.predecessor);
                let before_exec = predecessor.map(|predecessor| (predecessor, born));
                intervals::add_run(start..time, cpu, before_exec, &mut thread.schedule, output);
                if predecessor.is_none() && start < born {
                    tasks.backdate(pid, tid, start);
                }
            }
            EventKind::Leave(leave) => {
                let cause = self.cause(event, leave);
                let (thread, _) = self.tasks.get(pid, tid, time);
                thread.open_wait.begin(event.time, cause);
                thread.schedule.describe_wait(cause);
            }
            EventKind::Held(next) => {
                let cause = next.map(|leave| self.cause(event, leave));
                self.tasks.get(pid, tid, time).0.schedule.hold(cause);
            }
            EventKind::Spent(spent) => {
                let start = clock.since_origin(spent.since);
                let (thread, _) = tasks.get(pid, tid, start);
                intervals::add_totals(spent, start..time, cpu, thread.open_wait.cause(), &mut thread.schedule, output);
            }
            EventKind::Wake(wake) => self.wake(event, wake),
            EventKind::Waited(ref waited) => {
                let (thread, _) = tasks.get(pid, tid, clock.since_origin(waited.since));
                let entry = thread.id_at(clock.since_origin(waited.since));
                // Where waits are left out no switch describes one, so none can have lost its stack.
                let waited = &Waited { switched: waited.switched && !self.gate.drops_waits, ..*waited };
                thread.open_wait.end(waited, entry, time, clock, &mut thread.schedule, output);
                if let Some(wait) = output.rows.waits.last_mut()
                    && (wait.reason, wait.waker) == (WaitReason::Gil, Waker::Timer)
                {
                    wait.waker = self.scripts.gil_holder(pid).unwrap_or(Waker::Unknown);
                }
            }
            EventKind::Syscall(syscall) => self.end_syscall(event, syscall),
            EventKind::Pending(syscall) => self.block_in_syscall(event, syscall),
            EventKind::Overflow(ref total) => {
                let thread = tasks.get(pid, tid, time).0.id;
                intervals::add_overflow_total(total, time, thread, tid, &mut self.pending_syscalls, output);
            }
            EventKind::Signal { number, code } => {
                output.rows.signals.push(Signal { time, thread: tasks.get(pid, tid, time).0.id, number, code });
            }
            EventKind::Command(bytes) => {
                let was_announced = tasks.get(pid, pid, time).1.in_exec;
                unwatched::finish_exec(pid, CommandLine::parse(bytes, event.time), time, cpu, tasks, output);
                if !was_announced {
                    self.memory.exec(pid, time, tasks, &mut output.rows);
                }
            }
            EventKind::Status(status) => tasks.note_status(pid, status),
            EventKind::Pages(change) => self.change_pages(event, change),
            EventKind::PeakOfFinishedPrograms(bytes) => self.memory.note_finished_peak(pid, bytes),
            EventKind::Lost { count, reason } => output.loss(time, LossKind::LostEvents, count, reason),
            EventKind::Scale { metric, cpus, factor } => {
                self.counters.scale(metric, cpus, factor, &mut output.rows.samples);
            }
            EventKind::Coverage { metric, wanted, counted } => self.counters.set_coverage(metric, wanted, counted),
            EventKind::Total { .. } if self.gate.has_left_out_time() => {}
            EventKind::Total { metric, count } => self.add_unsampled(metric, count, time),
        }
        if self.locations.jvm.has_any() {
            self.follow_jvm_waits(event, waits_before);
        }
    }

    /// Unwinds a stack ahead of the events that will refer to it.
    pub fn unwind(&mut self, event_time: u64, pid: u32, tid: u32, copy: &StackCopy) -> Unwound<'_> {
        let time = self.clock.since_origin(event_time);
        self.end_epochs(time);
        self.stacks.ahead.turn = (event_time, tid);
        self.locations.vms.note_copy(event_time, copy.is_still);
        self.look_for_unannounced_code(event_time, pid, tid, copy);
        let (thread, process) = self.tasks.get(pid, tid, time);
        self.stacks.unwind(copy, &mut thread.stack_owner(process), &mut self.locations, &mut self.host)
    }

    /// Shares out the work for copies that `handle` or `unwind` will soon get.
    pub fn unwind_ahead(&mut self, copies: &[UpcomingCopy], threads: &dyn Threads) {
        let space_of = |pid| self.tasks.process(pid).map(|process| &process.space);
        self.stacks.walk_ahead(copies, threads, space_of, &self.locations);
    }

    /// How many copies that has served so far.
    pub fn stacks_unwound_ahead(&self) -> u64 {
        self.stacks.ahead.taken
    }

    #[inline]
    fn end_epochs(&mut self, time: u64) {
        self.epochs.advance(time, &mut self.tasks, &mut self.reporters);
    }

    /// Where and why the event's thread waits.
    fn cause(&mut self, event: &Event, leave: &Leave) -> Cause {
        let (thread, process) = self.tasks.get(event.pid, event.tid, self.clock.since_origin(event.time));
        let stack = self.stacks.resolve(&leave.stack, thread.stack_owner(process), &mut self.locations, &mut self.host);
        let waits_for_recorder = || self.locations.waiting.has_stack(self.stacks.last_user_stack());
        let reason = match self.wait_reasons.of(leave, self.stacks.kernel_roles(), waits_for_recorder) {
            WaitReason::Lock if self.scripts.awaits_gil(self.stacks.last_user_stack()) => WaitReason::Gil,
            reason => reason,
        };
        let faults_in_file =
            reason == WaitReason::PageFault && self.stacks.kernel_roles().any(|role| role == KernelRole::FileFault);
        let mut cause = Cause::new(leave, stack, reason, faults_in_file, &mut self.output);
        if let (WaitReason::Lock, Some(syscall), None) = (reason, leave.syscall, leave.file)
            && let Some(process) = self.tasks.process(event.pid)
        {
            let (space, modules) = (&process.space, &self.locations.modules);
            let parent = &|| self.tasks.parent_of(event.pid);
            let (&Event { pid, tid, time, .. }, host, output) = (event, &mut self.host, &mut self.output);
            let waiter = Waiter { pid, tid, time, parent, space, modules, host, output };
            (cause.lock, cause.object) = self.lock_names.of(syscall, leave.lock, waiter);
        }
        if self.locations.jvm.has_any() {
            self.refine_jvm_cause(event, &mut cause);
        }
        cause
    }

    fn wake(&mut self, event: &Event, wake: &Wake) {
        let time = self.clock.since_origin(event.time);
        let waker = if wake.entry.is_some_and(|entry| self.locations.is_interrupt_entry(entry)) {
            Waker::Interrupt
        } else {
            let (thread, process) = self.tasks.get(event.pid, event.tid, time);
            let stack =
                self.stacks.resolve(&wake.stack, thread.stack_owner(process), &mut self.locations, &mut self.host);
            Waker::Thread(thread.id, stack)
        };
        self.tasks.get(wake.woken_pid, wake.woken_tid, time).0.open_wait.wake(event.time, waker);
    }

    #[inline]
    fn end_syscall(&mut self, event: &Event, syscall: &RawSyscall) {
        let (start, end) = (self.clock.since_origin(syscall.start), self.clock.since_origin(event.time));
        let (thread, process) = self.tasks.get(event.pid, event.tid, start);
        let stack =
            self.stacks.resolve(&syscall.stack, thread.stack_owner(process), &mut self.locations, &mut self.host);
        self.output.count_if_dropped(end, stack, 1);
        self.pending_syscalls.end(event.tid);
        // The system call is our runtime library's, not the program's.
        if self.locations.waiting.has_stack(self.stacks.last_user_stack()) {
            return;
        }
        let row = intervals::syscall_row(syscall, start..end, thread.id_at(start), stack, &thread.schedule);
        self.output.rows.syscalls.push(row);
    }

    fn block_in_syscall(&mut self, event: &Event, syscall: &RawSyscall) {
        let start = self.clock.since_origin(syscall.start);
        if self.pending_syscalls.has(event.tid, start) {
            return;
        }
        let (thread, process) = self.tasks.get(event.pid, event.tid, start);
        let stack =
            self.stacks.resolve(&syscall.stack, thread.stack_owner(process), &mut self.locations, &mut self.host);
        self.pending_syscalls.begin(event, syscall, start, thread.id, stack);
    }

    fn map(&mut self, pid: u32, tid: u32, mapping: &Mapping, time: u64) {
        let Self { tasks, locations, host, reporters, .. } = self;
        // Just after `exec` the command line is not there yet, so each mapping is another chance to read it.
        tasks.read_command_unless_reported(pid, host);
        let module = Mapper { pid, tid, time, tasks, locations, host }.map(mapping);
        if Epochs::are_needed_for(mapping, module, &locations.modules) {
            self.epochs.follow(pid, time, tasks, reporters, host);
            Epochs::open_if_jitdump(pid, tid, mapping, tasks, host);
        }
        reporters.missed.mapped(pid, mapping, time);
        if self.go_programs.is_go(module, &locations.modules) {
            reporters.missed.found_go(pid, mapping);
        }
        self.look_for_interpreter(pid, module, mapping.start, time);
        self.look_for_vm(pid, module, mapping.start);
        self.reporters.remap(pid, &self.tasks.get(pid, tid, time).1.space);
    }

    fn map_all(&mut self, pid: u32, tid: u32, code: &CodeMappings, time: u64) {
        for (mapping, path) in &code.mappings {
            self.map(pid, tid, &Mapping { path, ..*mapping }, time);
        }
    }

    /// Reads an unwatched process's mappings again if the stack is newer than they are, and cannot be unwound with
    /// them.
    fn look_for_unannounced_code(&mut self, event_time: u64, pid: u32, tid: u32, copy: &StackCopy) {
        let Self { tasks, stacks, locations, host, output, clock, .. } = self;
        let time = clock.since_origin(event_time);
        let (thread, process) = tasks.get(pid, tid, time);
        if unwatched::may_have_new_code(process, event_time)
            && !stacks.unwind(copy, &mut thread.stack_owner(process), locations, host).stack.is_whole
            && let Some(code) = unwatched::read_mappings(process, tid, event_time, *clock, host, output)
        {
            self.map_all(pid, tid, &code, time);
        }
    }

    /// Adds the live process's mappings that no event has announced yet, and returns whether there were any. The ptrace
    /// sampler announces mappings only when it takes a sample, and a reporter may need them sooner.
    fn add_unknown_mappings(&mut self, pid: u32, tid: u32, time: u64) -> bool {
        let Some(mut code) = self.host.code_mappings(tid) else { return false };
        let space = &self.tasks.get(pid, tid, time).1.space;
        code.mappings.retain(|(mapping, _)| space.find(mapping.start).is_none());
        self.map_all(pid, tid, &code, time);
        !code.mappings.is_empty()
    }

    /// Adds one `[unsampled]` sample for the part of a counter's `total` that no other stands for.
    fn add_unsampled(&mut self, metric: usize, total: u64, time: u64) {
        let weight = self.counters.unsampled(metric, total, &self.output.rows.samples);
        if weight > 0 {
            let thread = self.tasks.only_thread().unwrap_or_else(|| self.tasks.placeholder("[any process]", time));
            let (stack, metric) = (Marker::Unsampled.stack(), MetricId::from(metric));
            self.output.rows.samples.push(Sample { time, thread, cpu: UNKNOWN_CPU, stack, metric, weight });
        }
    }
}

// What the recorder tells and asks beside events.
impl<H: Host> Resolver<H> {
    /// Gives the command line that the process will have after its next `exec`.
    pub fn expect_command(&mut self, pid: u32, command: Vec<String>) {
        self.tasks.expect_command(pid, command);
    }

    /// A `Command` event will follow each `Exec`, so the host is asked only for those that fail to come.
    pub fn expect_command_events(&mut self) {
        self.tasks.expects_command_events = true;
    }

    /// Call it when all events so far have been handled.
    pub fn caught_up(&mut self) {
        self.tasks.read_unreported_commands(&mut self.host);
        self.follow_vms();
    }

    /// Call it often. Every event up to `now` must have been handled.
    pub fn follow_titles(&mut self, now: u64) {
        self.tasks.follow_titles(self.clock.since_origin(now), &mut self.host);
    }

    pub fn host(&self) -> &H {
        &self.host
    }

    /// From now on, each program that the runtime library does not reach is named in a loss.
    pub fn expect_runtime(&mut self, expected: Expected) {
        self.reporters.missed.expected = expected;
    }

    pub fn set_exit(&mut self, pid: u32, exit: Exit) {
        self.tasks.set_exit(pid, exit);
    }

    /// Keeps waits out of every batch.
    pub fn leave_out_waits(&mut self) {
        self.gate.drops_waits = true;
    }

    /// Switches the recording off or on. The change holds from the last split on.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.gate.is_closed = is_paused;
        self.reporters.is_paused = is_paused;
    }

    /// Adds a named mark to the timeline.
    pub fn mark(&mut self, now: u64, name: &str) {
        let mark = Mark { time: self.clock.since_origin(now), name: self.output.text(name) };
        self.output.rows.marks.push(mark);
    }

    /// Adds a loss that the recorder itself has noticed.
    pub fn note_loss(&mut self, now: u64, reason: &str) {
        self.output.loss(self.clock.since_origin(now), LossKind::Other, 1, reason);
    }

    /// Whether the recording was never paused or split, so that totals for the whole run describe it.
    pub fn is_whole_run(&self) -> bool {
        !self.gate.has_left_out_time()
    }

    pub fn is_live(&self, pid: u32) -> bool {
        self.tasks.is_live(pid)
    }

    /// The pid and tid of each thread that had started by `event_time`, and has not ended.
    pub fn threads_live_since(&self, event_time: u64) -> Vec<(u32, u32)> {
        self.tasks.threads_live_since(self.clock.since_origin(event_time))
    }

    /// The pids of the processes that have not ended.
    pub fn live_processes(&self) -> impl Iterator<Item = u32> {
        self.tasks.live_processes()
    }

    /// How many rows wait for the next batch.
    pub fn pending_rows(&self) -> usize {
        self.output.rows.count()
    }

    /// The sum of all slices so far.
    pub fn cpu_time(&self) -> u64 {
        self.output.cpu_time
    }
}

// Handing on what was found.
impl<H: Host> Resolver<H> {
    /// All that was found since the last batch. Every event up to `now` must have been handled.
    pub fn take_batch(&mut self, now: u64) -> Batch {
        let time = self.clock.since_origin(now);
        self.end_epochs(time);
        self.tasks.checkpoint(time, &mut self.output);
        self.scripts.retain_processes(|pid| self.tasks.process(pid).is_some());
        self.reporters.flush(&mut self.output);
        self.memory.checkpoint(time, &mut self.output.rows);
        self.pending_syscalls.announce(time, &mut self.output.rows.syscalls);
        for reason in self.locations.frames.take_problems() {
            self.output.loss(time, LossKind::UnreadableFiles, 1, &reason);
        }
        for reason in self.locations.vms.take_problems() {
            self.output.loss(time, LossKind::Other, 1, &reason);
        }
        self.jvm_waits.retain_processes(|pid| self.tasks.is_live(pid));
        let unsettled = self.jvm_waits.time_outs.hold_back(&mut self.output.rows.waits, time);
        self.gate.apply(&mut self.output.rows);
        self.counters.end_batch(&self.output.rows.samples);
        let (processes, threads) = self.tasks.take_changed();
        let (texts, rows) = self.output.take();
        self.output.rows.waits.extend(unsettled);
        Batch {
            time,
            monotonic_origin: self.monotonic_origin,
            modules: self.locations.modules.take_new(),
            frames: self.locations.frames.take_new(),
            stacks: self.stacks.take_new_nodes(),
            texts,
            variables: std::mem::take(&mut self.output.new_variables),
            processes,
            threads,
            coverage: self.counters.coverage(),
            rows,
        }
    }

    /// The first step of a split at `now`, up to which every event must have been handled. `report_open` makes the
    /// sources report their open intervals as if they ended now.
    pub fn split(&mut self, now: u64, report_open: impl FnOnce(&mut Self)) -> Split {
        self.memory.flush_all(&mut self.output.rows);
        let progress = Progress::save(&self.tasks, &self.output);
        report_open(self);
        progress.split(self.clock.since_origin(now), now, &mut self.tasks, &mut self.output)
    }

    /// The second step of a split, after one more drain: all that came before it. Later rows stay for the next batch.
    pub fn take_batch_before(&mut self, split: Split) -> Batch {
        let (now, time) = (split.now, self.clock.since_origin(split.now));
        self.reporters.flush(&mut self.output);
        let after = split.keep_rows_before(time, &mut self.output.rows);
        self.jvm_waits.time_outs.let_go();
        let batch = self.take_batch(now);
        (self.output.rows, self.gate.floor) = (after, time);
        self.memory.restate(time, self.gate.is_closed);
        batch
    }

    /// Closes what is still open at `now`. `usage` is the kernel's account of the same tasks, if there is one.
    pub fn finish(&mut self, now: u64, usage: Option<&Usage>) {
        let time = self.clock.since_origin(now);
        self.tasks.close_all(time, &mut self.output);
        self.jvm_waits.time_outs.let_go();
        self.spans.cut_all(time, &mut self.output);
        self.memory.flush_all(&mut self.output.rows);
        self.goroutine_waits.end_all(time, &mut self.output);
        self.reporters.missed.end_all(time, &mut self.output);
        // perf stops watching a task before it frees its memory, which is much of a short process's cost. That time
        // gets a thread of its own if it is over 2% and over 5 ms.
        let seen = self.output.cpu_time;
        let unseen = usage.map_or(0, |usage| (usage.user_ns + usage.system_ns).saturating_sub(seen));
        if seen > 0 && unseen > seen / 50 && unseen > 5_000_000 {
            let thread = self.tasks.placeholder("[exit]", time);
            self.output.slice(Slice { start: time, thread, cpu: UNKNOWN_CPU, duration: unseen });
        }
    }
}
