//! Turns the probes' records into events.

use super::files::Files;
use super::layout::{self, Head, NO_SYSCALL, kind, phase, shared, take};
use super::maps::SharedArray;
use super::pages;
use super::plans::{Plans, replaces_program};
use super::stacks::Stacks;
use super::uprobes::Reports;
use crate::capture::{Sink, Target, announce};
use crate::events::{
    Event, EventKind, Leave, LockArguments, RawStack, RawSyscall, UNKNOWN_CPU, UserStack, WaitKind, Waited, Wake,
    WokenBy,
};
use crate::syscalls::{self, data};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering;

/// What was read when a thread entered its last system call, if that came in a record of its own.
#[derive(Default)]
struct Entered {
    pid: u32,
    /// `None` once the system call has returned.
    syscall: Option<u32>,
    time: u64,
    arguments: [u64; 6],
    data: Vec<u8>,
}

/// Holds what records refer to: earlier stacks, files, and the entries of system calls.
pub struct Decoder {
    pub shared: SharedArray<u64>,
    pub stacks: Stacks,
    plans: Plans,
    target: Target,
    files: Files,
    entered: FxHashMap<u32, Entered>,
    held: SharedArray<layout::HeldSyscall>,
    /// A buffer for what the arguments of the current system call pointed to.
    data: Vec<u8>,
    /// A buffer for the kernel's return addresses in the current record.
    chain: Vec<u64>,
    /// Threads that have ended since the caller last looked.
    pub dead: Vec<u32>,
    pub reports_pending: bool,
    pub uprobes: Option<Reports>,
}

fn emit(head: &Head, kind: EventKind, sink: &mut dyn Sink) {
    let cpu = if head.cpu == u16::MAX { UNKNOWN_CPU } else { head.cpu.into() };
    sink.event(&Event { time: head.time, pid: head.pid, tid: head.tid, cpu, kind });
}

fn waited(arrive: &layout::Arrive) -> Waited {
    let has = |flag| arrive.flags & flag != 0;
    let kind = match (has(layout::ARRIVE_NEW), has(layout::ARRIVE_PREEMPTED)) {
        (true, _) => WaitKind::NewThread,
        (_, true) => WaitKind::Preempted,
        _ => WaitKind::Blocked,
    };
    let by = match arrive.waker {
        layout::BY_TIMER => WokenBy::Timer,
        layout::BY_INTERRUPT => WokenBy::Interrupt,
        layout::BY_OUTSIDER => WokenBy::Outsider,
        layout::BY_TARGET => WokenBy::Target,
        _ => WokenBy::Unknown,
    };
    Waited { since: arrive.since, woken: arrive.woken, kind, by, switched: has(layout::ARRIVE_SWITCHED) }
}

fn read_chain(chain: &mut Vec<u64>, bytes: &[u8]) {
    chain.clear();
    chain.extend(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
}

/// Zeroes the argument registers that the system call does not use.
fn meaningful(arguments: [u64; 6], plan: &syscalls::Plan) -> [u64; 6] {
    std::array::from_fn(|index| if index < plan.arguments.into() { arguments[index] } else { 0 })
}

/// Each item of a record, with its content.
fn split_items(mut bytes: &[u8]) -> impl Iterator<Item = (layout::Item, &[u8])> {
    std::iter::from_fn(move || {
        let item: layout::Item = take(&mut bytes)?;
        Some((item, bytes.split_off(..usize::from(item.length).next_multiple_of(4))?.get(..item.length.into())?))
    })
}

/// Appends the arguments that a probe has read to `data`, with a file's name in place of its key.
fn read_items(bytes: &[u8], plan: &syscalls::Plan, files: &Files, data: &mut Vec<u8>) -> Option<()> {
    for (item, mut content) in split_items(bytes) {
        let read = plan.reads.get(usize::from(item.read))?;
        if item.kind != layout::READ_DESCRIPTOR {
            data::push(data, read, content);
        } else if let Some(file) = files.get(take(&mut content)?) {
            data::push(data, read, &file.name);
        }
    }
    Some(())
}

impl Decoder {
    pub fn new(
        shared: SharedArray<u64>,
        held: SharedArray<layout::HeldSyscall>,
        stacks: Stacks,
        plans: Plans,
        target: &Target,
    ) -> Self {
        let (files, entered, data, chain, dead) = Default::default();
        Self {
            shared,
            stacks,
            plans,
            target: target.clone(),
            files,
            entered,
            held,
            data,
            chain,
            dead,
            reports_pending: false,
            uprobes: None,
        }
    }

    /// Hands on the events of one record. `None` if the record is shorter than its kind, which our probes never send.
    #[inline]
    pub fn decode(&mut self, mut body: &[u8], sink: &mut dyn Sink) -> Option<()> {
        let head: Head = take(&mut body)?;
        match head.kind {
            kind::WHOLE_SYSCALL => {
                let (returned, enter): (_, layout::Enter) = (take(&mut body)?, take(&mut body)?);
                self.returned(&head, &returned, Some(enter.arguments), body, sink);
            }
            kind::RETURN => self.returned(&head, &take(&mut body)?, None, body, sink),
            kind::MOVED_STACK => self.stacks.add_moved(&head, &take(&mut body)?, sink),
            kind::ENTER => self.enter(&head, take::<layout::Enter>(&mut body)?.arguments, body),
            kind::PIECE => self.stacks.add_piece(&head, &take(&mut body)?, body, sink),
            kind::SCRIPT => self.stacks.add_script(&head, take::<u64>(&mut body)? as u32, body, sink),
            kind::SCRIPT_CODE => sink.scripts().describe_code(head.pid, body),
            kind::LEAVE => self.leave(&head, &take(&mut body)?, body, sink),
            kind::ARRIVE => emit(&head, EventKind::Waited(waited(&take(&mut body)?)), sink),
            kind::RAN => {
                emit(&head, EventKind::Ran { since: take::<layout::Ran>(&mut body)?.since }, sink);
                let user = self.stacks.user_stack(&head, sink);
                self.stacks.keep_for_return(&head, user);
            }
            kind::SAMPLE => {
                let layout::Sample { weight, metric } = take(&mut body)?;
                read_chain(&mut self.chain, body);
                let stack = RawStack { kernel: &self.chain, user: self.stacks.user_stack(&head, sink) };
                emit(&head, EventKind::Sample { metric: metric as usize, weight, stack }, sink);
            }
            kind::WAKE => {
                let layout::Wake { woken_pid, woken_tid, entry } = take(&mut body)?;
                let stack = RawStack { kernel: &[], user: self.stacks.user_stack(&head, sink) };
                let wake = Wake { woken_pid, woken_tid, stack, entry: (entry != 0).then_some(entry) };
                emit(&head, EventKind::Wake(&wake), sink);
            }
            kind::FILE if self.files.add(&take(&mut body)?, body) => self.forget_old_files(),
            kind::SIGNAL => {
                let layout::Signal { number, code } = take(&mut body)?;
                emit(&head, EventKind::Signal { number, code }, sink);
            }
            kind::REPORT => {
                let stack = self.stacks.user_stack(&head, sink);
                self.uprobes.as_mut()?.add(&head, &take(&mut body)?, stack, sink);
            }
            kind::SPAN_EVENT => {
                let stack = self.stacks.user_stack(&head, sink);
                self.uprobes.as_mut()?.spans.add(&head, &take(&mut body)?, stack, sink);
            }
            kind::PAGES => {
                let change = pages::change(&take(&mut body)?, self.stacks.user_stack(&head, sink));
                emit(&head, EventKind::Pages(&change), sink);
            }
            kind::POOLED_FAULTS => {
                let changes = pages::pooled_changes(&take(&mut body)?, body);
                changes.for_each(|change| emit(&head, EventKind::Pages(&change), sink));
            }
            kind::COMMAND => {
                self.exec(&head, body, sink);
                emit(&head, pages::peak_of_finished_programs(&head), sink);
            }
            kind::DEATH => {
                emit(&head, pages::peak_of_finished_programs(&head), sink);
                emit(&head, EventKind::Status(take::<layout::Death>(&mut body)?.status as i32), sink);
                self.end_thread(&head, sink);
            }
            kind::ENTERED_SCOPE => {
                let joined: layout::Joined = take(&mut body)?;
                let name = joined.name.split(|&byte| byte == 0).next();
                announce::newcomer(&self.target, (head.pid, head.tid), name, head.time, sink);
            }
            kind::LEFT_SCOPE => {
                self.close(&take::<layout::Departed>(&mut body)?.task, head.time, sink);
                self.end_thread(&head, sink);
            }
            _ => {}
        }
        Some(())
    }

    /// Keeps the files of system calls that are still held, which may block for any time.
    fn forget_old_files(&mut self) {
        let mut in_use = Vec::new();
        for held in (0..layout::HELD_SYSCALLS).map(|index| self.held.get(index)).filter(|held| held.holder != 0) {
            let descriptors = split_items(held.filled_items()).filter(|(item, _)| item.kind == layout::READ_DESCRIPTOR);
            in_use.extend(descriptors.filter_map(|(_, mut content)| take::<u64>(&mut content)));
        }
        self.files.end_generation(&in_use);
        // The probes must describe each file anew.
        shared::ANNOUNCED_FILES.for_each(|index| self.shared.word(index).store(0, Ordering::Relaxed));
    }

    fn end_thread(&mut self, head: &Head, sink: &mut dyn Sink) {
        self.uprobes.iter().for_each(|uprobes| uprobes.spans.report_losses(head.time, head.pid, head.tid, sink));
        emit(head, EventKind::Exit, sink);
        self.entered.remove(&head.tid);
        self.stacks.forget_thread(head.tid);
        self.dead.push(head.tid);
    }

    fn enter(&mut self, head: &Head, arguments: [u64; 6], items: &[u8]) {
        let syscall = head.stack;
        let plan = self.plans.of(syscall);
        let entered = self.entered.entry(head.tid).or_default();
        (entered.pid, entered.syscall, entered.time, entered.arguments) =
            (head.pid, Some(syscall), head.time, meaningful(arguments, plan));
        entered.data.clear();
        read_items(items, plan, &self.files, &mut entered.data);
    }

    /// `arguments` is `None` if they came in an earlier record, or there are none.
    #[inline]
    fn returned(
        &mut self,
        head: &Head,
        returned: &layout::Returned,
        arguments: Option<[u64; 6]>,
        items: &[u8],
        sink: &mut dyn Sink,
    ) {
        let plan = self.plans.of(returned.syscall);
        let mut syscall = RawSyscall {
            start: returned.start,
            number: returned.syscall,
            result: (returned.switches & layout::NEVER_RETURNED == 0).then_some(returned.result),
            switches: returned.switches & !layout::NEVER_RETURNED,
            stack: RawStack { kernel: &[], user: self.stacks.user_stack(head, sink) },
            ..RawSyscall::default()
        };
        if let Some(arguments) = arguments {
            self.data.clear();
            read_items(items, plan, &self.files, &mut self.data);
            (syscall.arguments, syscall.data) = (meaningful(arguments, plan), &self.data);
        } else if plan.arguments > 0 {
            match self.entered.get_mut(&head.tid).filter(|entered| entered.time == returned.start) {
                Some(entered) => {
                    entered.syscall = None;
                    read_items(items, plan, &self.files, &mut entered.data);
                    (syscall.arguments, syscall.data) = (entered.arguments, &entered.data);
                }
                // The record with its arguments found no room. A dropped stack marks the system call as incomplete, so
                // that nobody takes the zeroes for its arguments.
                None => syscall.stack.user = UserStack::Dropped,
            }
        }
        emit(head, EventKind::Syscall(&syscall), sink);
    }

    /// A thread has left its CPU. The record ends its time slice, and says where its wait begins.
    fn leave(&mut self, head: &Head, leave: &layout::Leave, body: &[u8], sink: &mut dyn Sink) {
        emit(head, EventKind::Ran { since: leave.since }, sink);
        let user = self.stacks.user_stack(head, sink);
        if leave.syscall_start != 0 {
            self.stacks.keep_for_return(head, user);
            if self.reports_pending && leave.flags & layout::LEAVE_PREEMPTED == 0 {
                self.pending(head, leave, user, sink);
            }
        }
        let (chain, kernel_stack) = body.split_at(body.len().min(leave.chain_bytes as usize));
        read_chain(&mut self.chain, chain);
        if !kernel_stack.is_empty() {
            let place = u64::from(leave.flags) << 32 | u64::from(leave.syscall);
            self.stacks.known.learn_kernel_stack(place, &self.chain, kernel_stack);
        }
        let kernel =
            if leave.known_chain == 0 { &self.chain } else { self.stacks.known.kernel_chain(leave.known_chain) };
        let leave = Leave {
            stack: RawStack {
                kernel,
                user: if leave.flags & layout::LEAVE_NO_ROOM == 0 { user } else { UserStack::Dropped },
            },
            stopped: leave.flags & layout::LEAVE_STOPPED != 0,
            syscall: (leave.syscall != NO_SYSCALL).then_some(leave.syscall),
            file: self.files.get(leave.file),
            lock: LockArguments { lock: leave.lock, operation: leave.lock_operation, value: leave.lock_value },
        };
        emit(head, EventKind::Leave(&leave), sink);
    }

    /// Tells of a system call that has blocked, so that it can be shown before it returns.
    fn pending(&self, head: &Head, leave: &layout::Leave, user: UserStack, sink: &mut dyn Sink) {
        let stack = RawStack { kernel: &[], user };
        let mut syscall =
            RawSyscall { start: leave.syscall_start, number: leave.syscall, stack, ..RawSyscall::default() };
        match self.entered.get(&head.tid).filter(|entered| entered.syscall == Some(leave.syscall)) {
            Some(entered) => (syscall.arguments, syscall.data) = (entered.arguments, &entered.data),
            None if leave.syscall == NO_SYSCALL || self.plans.of(leave.syscall).arguments > 0 => return,
            None => {}
        }
        emit(head, EventKind::Pending(&syscall), sink);
    }

    /// A thread that calls `exec` takes the main thread's id, and is the only one left.
    fn exec(&mut self, head: &Head, command: &[u8], sink: &mut dyn Sink) {
        let is_caller = |(&tid, entered): (&u32, &Entered)| {
            let is_in_exec = || entered.syscall.is_some_and(replaces_program);
            (entered.pid == head.pid && tid != head.tid && is_in_exec()).then_some(tid)
        };
        if let Some(tid) = self.entered.iter().find_map(is_caller) {
            let entered = self.entered.remove(&tid);
            self.entered.extend(entered.map(|entered| (head.tid, entered)));
            self.stacks.change_thread_id(tid, head.tid);
        }
        emit(head, EventKind::Command(command), sink);
    }

    /// Ends at `now` the interval that a thread is in.
    pub fn close_interval(task: &layout::Task, now: u64, sink: &mut dyn Sink) -> Head {
        let head = Head {
            time: now.max(task.since),
            pid: task.pid,
            tid: task.tid,
            kind: 0,
            cpu: u16::MAX,
            stack: task.syscall_stack,
        };
        if task.phase == phase::RUNNING {
            emit(&head, EventKind::Ran { since: task.since }, sink);
        } else if task.phase != phase::DORMANT {
            let (woken, waker, kind) = match task.phase {
                phase::BLOCKED if u32::from(task.waker) == layout::BY_NOBODY => (head.time, layout::BY_NOBODY, 0),
                phase::BLOCKED => (task.woken.clamp(task.since, head.time), task.waker.into(), 0),
                phase::STARTING => (task.since, layout::BY_NOBODY, layout::ARRIVE_NEW),
                _ => (task.since, layout::BY_NOBODY, layout::ARRIVE_PREEMPTED),
            };
            let flags = kind | if task.switched != 0 { layout::ARRIVE_SWITCHED } else { 0 };
            let arrive = layout::Arrive { since: task.since, woken, waker, flags };
            emit(&head, EventKind::Waited(waited(&arrive)), sink);
        }
        head
    }

    /// Ends at `now` the interval that a thread is in, and its system call too.
    pub fn close(&mut self, task: &layout::Task, now: u64, sink: &mut dyn Sink) {
        let head = Self::close_interval(task, now, sink);
        if task.in_syscall == 0 {
            return;
        }
        let switches = task.syscall_switches | layout::NEVER_RETURNED;
        let returned = layout::Returned { start: task.syscall_start, result: 0, syscall: task.syscall, switches };
        let index = task.kernel_tid as usize % layout::HELD_SYSCALLS;
        let held = self.held.get(index);
        if task.in_syscall == layout::IN_HELD_SYSCALL && held.holder == task.kernel_tid {
            self.returned(&head, &returned, Some(held.arguments), held.filled_items(), sink);
            self.held.withdraw(index);
        } else {
            self.returned(&head, &returned, None, &[], sink);
        }
    }
}
