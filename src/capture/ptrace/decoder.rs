//! Turns the tracer's records into events.

use super::link::{ABSENT, Kind, Record, Who};
use crate::arch::Registers;
use crate::capture::{HOST, Sink, blocked, scripts};
use crate::events::{
    Event, EventKind, FileIdentity, FileKind, Leave, LockArguments, Mapping, OpenFile, RawStack, RawSyscall, Segment,
    Spent, StackCopy, UNKNOWN_CPU, UserStack,
};
use crate::syscalls::data;
use rustc_hash::FxHashMap;

const SUSPENDED: &str = "wallprof was suspended, and the tracer had no room for more calls and samples";

const RELEASED: &str = "it was stopped at each system call, and let go when its leak checker or crash handler needed \
    ptrace for itself";

/// A system call that has not returned yet.
struct Entered {
    pid: u32,
    syscall: RawSyscall<'static>,
    data: Vec<u8>,
    /// The file that a wait in this system call would be for.
    file: Option<OpenFile>,
    was_announced: bool,
}

/// Joins entries to returns, and stacks to the records that they are for.
#[derive(Default)]
pub struct Decoder {
    /// The tracer is the only source. Otherwise perf events tell of tasks and switches.
    is_alone: bool,
    stack: UserStack<'static>,
    entered: FxHashMap<u32, Entered>,
    /// Threads that were last seen in a wait, and since when.
    asleep: FxHashMap<u32, (Who, u64)>,
}

fn file_kind(word: u64) -> Option<FileKind> {
    use FileKind::{Device, Other, Pipe, Socket, Stored};
    [Pipe, Socket, Stored, Device, Other].into_iter().find(|&kind| kind as u64 == word)
}

fn emit(time: u64, Who { pid, tid }: Who, kind: EventKind, sink: &mut dyn Sink) {
    sink.event(&Event { time, pid, tid, cpu: UNKNOWN_CPU, kind });
}

impl Decoder {
    pub fn new(is_alone: bool) -> Self {
        Self { is_alone, ..Self::default() }
    }

    fn take_stack(&mut self) -> RawStack<'static> {
        RawStack { kernel: &[], user: std::mem::take(&mut self.stack) }
    }

    pub fn decode(&mut self, record: &Record, sink: &mut dyn Sink) {
        let &Record { time, who, bytes, words: ref words @ [first, second, third, ..], .. } = record;
        match record.kind {
            Kind::Leave => drop(self.asleep.insert(who.tid, (who, time))),
            Kind::Spent | Kind::Status | Kind::Exit | Kind::Released => drop(self.asleep.remove(&who.tid)),
            _ => {}
        }
        let kind = match record.kind {
            Kind::Found => EventKind::Found { parent_pid: first as u32, name: bytes },
            Kind::Fork => EventKind::Fork { parent_pid: first as u32, parent_tid: second as u32 },
            Kind::Rename => EventKind::Rename { name: bytes },
            Kind::Command => EventKind::Command(bytes),
            Kind::Signal => EventKind::Signal { number: first as u32, code: second as i32 },
            Kind::Exit => EventKind::Exit,
            Kind::Held if first != 0 => return self.held_in_syscall(time, who, sink),
            Kind::Held => EventKind::Held(None),
            Kind::Sample if !self.is_alone => EventKind::StoppedSample { weight: first, stack: self.take_stack() },
            Kind::Sample => EventKind::Sample { metric: 0, weight: first, stack: self.take_stack() },
            Kind::Map => {
                let identity = FileIdentity::Inode { major: words[3] as u32, minor: words[4] as u32, inode: words[5] };
                EventKind::Map(Mapping { start: first, len: second, offset: third, path: bytes, identity })
            }
            Kind::Exec => {
                // A thread that calls `exec` takes the main thread's id.
                let entered = self.entered.remove(&(first as u32));
                self.entered.extend(entered.map(|entered| (who.tid, entered)));
                if !self.is_alone {
                    return;
                }
                EventKind::Exec { name: bytes }
            }
            Kind::Status => {
                self.end_syscall(time, who.tid, None, &[], sink);
                EventKind::Status(first as i32)
            }
            Kind::Released => {
                self.end_syscall(time, who.tid, None, &[], sink);
                if !bytes.is_empty() {
                    sink.reporters().miss(time, &format!("{}: {RELEASED}", String::from_utf8_lossy(bytes)));
                }
                if !self.is_alone {
                    return;
                }
                EventKind::Exit
            }
            Kind::Spent => {
                let [since, known_wait, other_waits, runqueue, held, cpu, a, b, c, ..] = *words;
                let spent = Spent { since, known_wait, other_waits, runqueue, held, cpu, switches: [a, b, c] };
                return emit(time, who, EventKind::Spent(&spent), sink);
            }
            Kind::Leave => {
                let file = file_kind(third).map(|kind| OpenFile { kind, name: bytes.into() });
                let number = (first != ABSENT).then_some(first as u32);
                let lock = LockArguments { lock: words[3], operation: words[4] as u32, value: words[5] as u32 };
                let stack = self.take_stack();
                let leave = Leave { stack, stopped: second != 0, syscall: number, file: file.as_ref(), lock };
                return emit(time, who, EventKind::Leave(&leave), sink);
            }
            Kind::Stack => {
                let [values @ .., known, is_still] = *words;
                let registers = Registers { processor: HOST, values, known };
                let segments = [Segment { address: registers.sp(), offset: 0, len: bytes.len() }];
                let copy = StackCopy { registers: &registers, segments: &segments, bytes, is_still: is_still != 0 };
                return self.stack = UserStack::Known(sink.unwind(time, who.pid, who.tid, &copy).stack);
            }
            Kind::ScriptCode => return sink.scripts().describe_code(who.pid, bytes),
            Kind::Script => {
                let UserStack::Known(native) = &mut self.stack else { return };
                return *native = match first {
                    0 => scripts::splice_if_whole(time, who.pid, who.tid, *native, bytes, sink),
                    _ => sink.scripts().splice(time, who.pid, who.tid, *native, bytes),
                };
            }
            Kind::Unstoppable => {
                return sink.scripts().note_unstoppable(time, &String::from_utf8_lossy(bytes));
            }
            Kind::Enter => return self.enter(record, sink),
            Kind::Return => return self.end_syscall(time, who.tid, Some(first as i64), bytes, sink),
            Kind::Lost => EventKind::Lost { count: first, reason: SUSPENDED },
            Kind::Question | Kind::End => return,
        };
        emit(time, who, kind, sink);
    }

    fn enter(&mut self, &Record { time, who, words, bytes, .. }: &Record, sink: &mut dyn Sink) {
        let (number, stack, arguments) =
            (words[0] as u32, self.take_stack(), std::array::from_fn(|index| words[2 + index]));
        let name = || data::items(bytes).find(|item| item.argument == 0).map(|item| item.bytes.into());
        let file = file_kind(words[1]).and_then(|kind| Some(OpenFile { kind, name: name()? }));
        let syscall = RawSyscall { start: time, number, stack, arguments, ..RawSyscall::default() };
        self.entered.insert(who.tid, Entered { pid: who.pid, syscall, data: bytes.into(), file, was_announced: false });
        let is_watched_by_perf = words[8] != 0;
        if is_watched_by_perf {
            self.held_in_syscall(time, who, sink);
        }
    }

    fn held_in_syscall(&self, time: u64, who: Who, sink: &mut dyn Sink) {
        let leave = self.entered.get(&who.tid).map(|Entered { syscall, file, .. }| Leave {
            stack: syscall.stack,
            stopped: false,
            syscall: Some(syscall.number),
            file: file.as_ref(),
            // The thread has gone on since the tracer saw it, so its memory is not read.
            lock: blocked::lock_arguments(syscall.number, &syscall.arguments, |_, _| 0),
        });
        emit(time, who, EventKind::Held(leave.as_ref()), sink);
    }

    fn end_syscall(&mut self, time: u64, tid: u32, result: Option<i64>, items: &[u8], sink: &mut dyn Sink) {
        if let Some(Entered { pid, syscall, mut data, .. }) = self.entered.remove(&tid) {
            data.extend(items);
            emit(time, Who { pid, tid }, EventKind::Syscall(&RawSyscall { result, data: &data, ..syscall }), sink);
        }
    }

    /// Tells of the system calls that are under way. That costs nothing for the many that end before the next batch.
    pub fn announce_pending(&mut self, now: u64, sink: &mut dyn Sink) {
        for (&tid, entered) in self.entered.iter_mut().filter(|(_, entered)| !entered.was_announced) {
            entered.was_announced = true;
            let syscall = RawSyscall { data: &entered.data, ..entered.syscall };
            emit(now, Who { pid: entered.pid, tid }, EventKind::Pending(&syscall), sink);
        }
    }

    /// Reports each wait so far. The tracer tells of a wait only when it ends, which may be many splits later.
    pub fn report_sleepers(&self, now: u64, sink: &mut dyn Sink) {
        for &(who, since) in self.asleep.values().filter(|(_, since)| *since < now) {
            let (known_wait, switches) = (now - since, [0; 3]);
            let spent = Spent { since, known_wait, other_waits: 0, runqueue: 0, held: 0, cpu: 0, switches };
            emit(now, who, EventKind::Spent(&spent), sink);
        }
    }

    pub fn end_all_syscalls(&mut self, now: u64, sink: &mut dyn Sink) {
        Vec::from_iter(self.entered.keys().copied())
            .into_iter()
            .for_each(|tid| self.end_syscall(now, tid, None, &[], sink));
    }
}
