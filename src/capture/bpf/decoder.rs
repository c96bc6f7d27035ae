//! Turns the probes' records into events.

use super::files::Files;
use super::layout::{self, Head, NO_CALL, kind, phase, shared, take};
use super::maps::SharedArray;
use super::plans::Plans;
use super::stacks::Stacks;
use super::uprobes::Reports;
use crate::capture::{Sink, Target, procfs};
use crate::events::{Call, Event, EventKind, Leave, RawStack, UNKNOWN_CPU, UserStack, WaitKind, Waited, Wake, WokenBy};
use crate::syscalls::{self, data};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering;

/// What was read when a thread entered its last call.
#[derive(Default)]
struct Entered {
    pid: u32,
    /// `None` once the call has returned.
    call: Option<u32>,
    time: u64,
    arguments: [u64; 6],
    data: Vec<u8>,
}

pub struct Decoder {
    pub shared: SharedArray<u64>,
    pub stacks: Stacks,
    plans: Plans,
    target: Target,
    files: Files,
    entered: FxHashMap<u32, Entered>,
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
    let wakers = [WokenBy::Unknown, WokenBy::Timer, WokenBy::Interrupt, WokenBy::Outsider, WokenBy::Target];
    let by = wakers.get(arrive.waker as usize).copied().unwrap_or(WokenBy::Unknown);
    Waited { since: arrive.since, woken: arrive.woken, kind, by, switched: has(layout::ARRIVE_SWITCHED) }
}

fn read_chain(chain: &mut Vec<u64>, bytes: &[u8]) {
    chain.clear();
    chain.extend(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
}

fn read_items(mut bytes: &[u8], plan: &syscalls::Plan, files: &Files, data: &mut Vec<u8>) -> Option<()> {
    loop {
        let item: layout::Item = take(&mut bytes)?;
        let mut content = bytes.split_off(..usize::from(item.length).next_multiple_of(4))?.get(..item.length.into())?;
        let read = plan.reads.get(usize::from(item.read))?;
        if item.kind != layout::READ_DESCRIPTOR {
            data::push(data, read, content);
        } else if let Some(file) = files.get(take(&mut content)?) {
            data::push(data, read, &file.name);
        }
    }
}

impl Decoder {
    pub fn new(shared: SharedArray<u64>, stacks: Stacks, plans: Plans, target: &Target) -> Self {
        let (files, entered, chain, dead) = Default::default();
        Self {
            shared,
            stacks,
            plans,
            target: target.clone(),
            files,
            entered,
            chain,
            dead,
            reports_pending: false,
            uprobes: None,
        }
    }

    /// `None` if the record is shorter than its kind, which our probes never send.
    #[inline]
    pub fn decode(&mut self, mut body: &[u8], sink: &mut dyn Sink) -> Option<()> {
        let head: Head = take(&mut body)?;
        match head.kind {
            kind::RETURN => self.returned(&head, &take(&mut body)?, body, sink),
            kind::ENTER => self.enter(&head, take(&mut body)?, body),
            kind::PIECE => self.stacks.add_piece(&head, &take(&mut body)?, body, sink),
            kind::LEAVE => self.leave(&head, &take(&mut body)?, body, sink),
            kind::ARRIVE => emit(&head, EventKind::Waited(waited(&take(&mut body)?)), sink),
            kind::RAN => emit(&head, EventKind::Ran { since: take(&mut body)? }, sink),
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
            kind::FILE if self.files.add(&take(&mut body)?, body) => {
                shared::ANNOUNCED_FILES.for_each(|index| self.shared.word(index).store(0, Ordering::Relaxed));
            }
            kind::SIGNAL => {
                let layout::Signal { number, code } = take(&mut body)?;
                emit(&head, EventKind::Signal { number, code }, sink);
            }
            kind::REPORT => {
                let stack = self.stacks.user_stack(&head, sink);
                self.uprobes.as_mut()?.add(&head, &take(&mut body)?, stack, sink);
            }
            kind::COMMAND => self.exec(&head, body, sink),
            kind::DEATH => {
                emit(&head, EventKind::Status(take::<i64>(&mut body)? as i32), sink);
                self.end_thread(&head, sink);
            }
            kind::ENTERED_SCOPE => {
                let name = body.split(|&byte| byte == 0).next();
                procfs::announce_newcomer(&self.target, (head.pid, head.tid), name, head.time, sink);
            }
            kind::LEFT_SCOPE => {
                self.close(&take(&mut body)?, head.time, sink);
                self.end_thread(&head, sink);
            }
            _ => {}
        }
        Some(())
    }

    fn end_thread(&mut self, head: &Head, sink: &mut dyn Sink) {
        emit(head, EventKind::Exit, sink);
        self.entered.remove(&head.tid);
        self.stacks.forget_thread(head.tid);
        self.dead.push(head.tid);
    }

    fn enter(&mut self, head: &Head, mut arguments: [u64; 6], items: &[u8]) {
        let call = head.stack;
        let plan = self.plans.of(call);
        arguments.iter_mut().skip(plan.arguments.into()).for_each(|unused| *unused = 0);
        let entered = self.entered.entry(head.tid).or_default();
        (entered.pid, entered.call, entered.time, entered.arguments) = (head.pid, Some(call), head.time, arguments);
        entered.data.clear();
        read_items(items, plan, &self.files, &mut entered.data);
    }

    #[inline]
    fn returned(&mut self, head: &Head, returned: &layout::Returned, items: &[u8], sink: &mut dyn Sink) {
        let plan = self.plans.of(returned.call);
        let mut call = Call {
            start: returned.start,
            number: returned.call,
            result: (returned.switches & layout::NEVER_RETURNED == 0).then_some(returned.result),
            switches: returned.switches & !layout::NEVER_RETURNED,
            stack: RawStack { kernel: &[], user: self.stacks.user_stack(head, sink) },
            ..Call::default()
        };
        if plan.arguments > 0 {
            match self.entered.get_mut(&head.tid).filter(|entered| entered.time == returned.entered) {
                Some(entered) => {
                    entered.call = None;
                    read_items(items, plan, &self.files, &mut entered.data);
                    (call.arguments, call.data) = (entered.arguments, &entered.data);
                }
                // Its arguments found no room. That marks it, so that nobody takes the zeroes for them.
                None => call.stack.user = UserStack::Dropped,
            }
        }
        emit(head, EventKind::Call(&call), sink);
    }

    fn leave(&mut self, head: &Head, leave: &layout::Leave, body: &[u8], sink: &mut dyn Sink) {
        emit(head, EventKind::Ran { since: leave.since }, sink);
        let user = self.stacks.user_stack(head, sink);
        if leave.call_start != 0 {
            self.stacks.keep_for_return(head, user);
            if self.reports_pending && leave.flags & layout::LEAVE_PREEMPTED == 0 {
                self.pending(head, leave, user, sink);
            }
        }
        let (chain, kernel_stack) = body.split_at(body.len().min(leave.chain_bytes as usize));
        read_chain(&mut self.chain, chain);
        if !kernel_stack.is_empty() {
            let place = u64::from(leave.flags) << 32 | u64::from(leave.call);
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
            call: (leave.call != NO_CALL).then_some(leave.call),
            file: self.files.get(leave.file),
        };
        emit(head, EventKind::Leave(&leave), sink);
    }

    fn pending(&self, head: &Head, leave: &layout::Leave, user: UserStack, sink: &mut dyn Sink) {
        let stack = RawStack { kernel: &[], user };
        let mut call = Call { start: leave.call_start, number: leave.call, stack, ..Call::default() };
        match self.entered.get(&head.tid).filter(|entered| entered.call == Some(leave.call)) {
            Some(entered) => (call.arguments, call.data) = (entered.arguments, &entered.data),
            None if leave.call == NO_CALL || self.plans.of(leave.call).arguments > 0 => return,
            None => {}
        }
        emit(head, EventKind::Pending(&call), sink);
    }

    /// A thread that calls `exec` takes the main thread's id, and is the only one left.
    fn exec(&mut self, head: &Head, command: &[u8], sink: &mut dyn Sink) {
        let is_caller = |(&tid, entered): (&u32, &Entered)| {
            let is_in_exec = || entered.call.is_some_and(|call| syscalls::name(call).starts_with("execve"));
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
            stack: task.call_stack,
        };
        if task.phase == phase::RUNNING {
            emit(&head, EventKind::Ran { since: task.since }, sink);
        } else if task.phase != phase::DORMANT {
            let (woken, waker, kind) = match task.phase {
                phase::BLOCKED if task.waker == 0 => (head.time, 0, 0),
                phase::BLOCKED => (task.woken.clamp(task.since, head.time), task.waker.into(), 0),
                phase::STARTING => (task.since, 0, layout::ARRIVE_NEW),
                _ => (task.since, 0, layout::ARRIVE_PREEMPTED),
            };
            let arrive = layout::Arrive { since: task.since, woken, waker, flags: kind | u32::from(task.switched) };
            emit(&head, EventKind::Waited(waited(&arrive)), sink);
        }
        head
    }

    /// Ends its call too.
    pub fn close(&mut self, task: &layout::Task, now: u64, sink: &mut dyn Sink) {
        let head = Self::close_interval(task, now, sink);
        if task.in_call != 0 {
            let (start, entered, switches) =
                (task.call_start, task.call_entered, task.call_switches | layout::NEVER_RETURNED);
            self.returned(&head, &layout::Returned { start, entered, result: 0, call: task.call, switches }, &[], sink);
        }
    }
}
