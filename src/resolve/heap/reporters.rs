//! The threads that report allocations and calls, and the programs that they run.

use super::blocks::Heap;
use super::departed::{Departed, Member};
use super::live_blocks::Block;
use super::missed::{Awaited, Missed};
use super::places::Places;
use super::recent_calls::{CallKeys, RecentCalls};
use crate::binary::FrameAddress;
use crate::events::{Greeting, HeapEvent, KnownStack, Origin, Reporter, StackCopy};
use crate::profile::{CallCount, HeapChange, Marker, StackId, ThreadId};
use crate::resolve::host::Host;
use crate::resolve::names::{AddressSpace, Locations};
use crate::resolve::output::Output;
use crate::resolve::stacks::{Stacks, ThreadStacks};
use crate::resolve::tasks::{LiveThread, Tasks};
use rustc_hash::{FxHashMap, FxHashSet};

/// A process between two `exec`s. It has its own view of the mappings, since its last reports are read after it ends.
#[derive(Default)]
struct Program {
    /// A number that no other program gets, unlike its pid or its place in the table.
    serial: u64,
    space: AddressSpace,
    heap: Heap,
    /// How many of its threads have joined and not yet left, or are among the departed.
    members: usize,
    /// It was started by `exec`, and is not a forked copy.
    is_executed: bool,
    /// The thread that was the first to greet has joined late.
    has_founder: bool,
    /// What it had not yet reported when it ended.
    awaited: Option<Awaited>,
    /// Uprobes see its heap. The runtime library's reports are then ignored, since an executable's own `malloc` may
    /// pass its calls on to the library, and they would count twice.
    has_heap_probes: bool,
    end: Option<u64>,
    /// Return addresses outside all known mappings, for which we have already looked for new mappings.
    strays: FxHashSet<u64>,
}

impl Program {
    /// A report is dated when it is read, which may be after the program has ended.
    #[inline]
    fn within_life(&self, time: u64) -> u64 {
        time.min(self.end.unwrap_or(u64::MAX))
    }
}

/// One reporter.
#[derive(Default)]
struct Thread {
    id: ThreadId,
    pid: u32,
    tid: u32,
    /// It reports through uprobes, and not through the runtime library.
    is_probed: bool,
    /// Its program's place in the table.
    program: usize,
    stacks: ThreadStacks,
    /// The last stack that it walked itself: the root, and then the id of the stack up to each frame.
    chain: Vec<StackId>,
    call_keys: CallKeys,
    /// The address and block that a `realloc` under way has taken out of the heap.
    moving: Option<(u64, Block)>,
}

/// All reporters and their programs. A [`Reporter`]'s id is its place in `threads`.
#[derive(Default)]
pub struct Reporters {
    programs: Places<Program>,
    threads: Places<Thread>,
    /// The programs that have not ended, by pid.
    current: FxHashMap<u32, usize>,
    /// The serials of those.
    running: FxHashSet<u64>,
    /// The live processes that have called `exec`.
    executed: FxHashSet<u32>,
    /// `None` unless a source expects late joins.
    departed: Option<Departed>,
    last_serial: u64,
    recent_calls: RecentCalls,
    /// The pids of the programs whose heap uprobes see.
    probed_heaps: FxHashSet<u32>,
    pub missed: Missed,
    /// New blocks are ignored, and so are their frees later. Earlier blocks are still followed.
    pub is_paused: bool,
}

impl Reporters {
    /// Brings the program's view of the mappings up to date with its process's.
    pub fn remap(&mut self, pid: u32, space: &AddressSpace) {
        if let Some(&index) = self.current.get(&pid) {
            self.programs.items[index].space = space.clone();
        }
    }

    /// The place of the program that the process runs now.
    fn program_of(&mut self, pid: u32, space: &AddressSpace) -> usize {
        *self.current.entry(pid).or_insert_with(|| {
            self.last_serial += 1;
            self.running.insert(self.last_serial);
            self.programs.add(Program {
                serial: self.last_serial,
                space: space.clone(),
                is_executed: self.executed.contains(&pid),
                has_heap_probes: self.probed_heaps.contains(&pid),
                ..Program::default()
            })
        })
    }

    fn live_member(&mut self, tid: u32, tasks: &Tasks) -> Option<Member> {
        let &LiveThread { id, pid, .. } = tasks.live_thread(tid)?;
        Some(Member { id, pid, tid, program: self.program_of(pid, &tasks.process(pid)?.space) })
    }

    /// Call it before `tasks` hears that the thread has ended.
    #[inline]
    pub fn note_departure(&mut self, tid: u32, tasks: &Tasks) {
        if self.departed.is_some()
            && let Some(member) = self.live_member(tid, tasks)
        {
            self.programs.items[member.program].members += 1;
            self.departed.get_or_insert_default().add(member);
        }
    }

    /// See [`crate::events::ReportSink::expect_late_joins`].
    pub fn forget_departed(&mut self, output: &mut Output) {
        for member in self.departed.get_or_insert_default().take_older() {
            self.programs.items[member.program].members -= 1;
            self.drop_if_done(member.program, output);
        }
    }

    /// Call it before `tasks` hears of the `exec`.
    pub fn exec(&mut self, pid: u32, name: &[u8], time: u64, tasks: &Tasks, output: &mut Output) {
        if tasks.live_thread(pid).is_some() {
            self.note_departure(pid, tasks);
        } else if self.departed.is_some() {
            // Another thread than the main one has made the call, and takes over its id.
            let callers = tasks.live_threads().filter(|thread| thread.pid == pid);
            callers.for_each(|thread| self.note_departure(thread.tid, tasks));
        }
        self.end_program(pid, time, output);
        self.executed.extend(self.departed.is_some().then_some(pid));
        self.missed.begin(pid, name, false);
    }

    /// The process has ended, or called `exec`.
    pub fn end_program(&mut self, pid: u32, time: u64, output: &mut Output) {
        self.missed.end_go(pid, time, output);
        let awaited = self.missed.take(pid);
        self.probed_heaps.remove(&pid);
        self.executed.remove(&pid);
        if let Some(index) = self.current.remove(&pid) {
            let program = &mut self.programs.items[index];
            (program.end, program.awaited) = (Some(time), awaited);
            self.running.remove(&program.serial);
            self.drop_if_done(index, output);
        } else if let Some(awaited) = awaited {
            self.missed.report(&awaited, time, output);
        }
    }

    pub fn has_ended(&self, serial: u64) -> bool {
        !self.running.contains(&serial)
    }

    fn drop_if_done(&mut self, index: usize, output: &mut Output) {
        if let Program { members: 0, end: Some(end), .. } = self.programs.items[index] {
            let mut program = self.programs.remove(index);
            program.heap.flush(&mut output.rows.heap);
            program.awaited.iter().for_each(|awaited| self.missed.report(awaited, end, output));
        }
    }

    /// Adds the rows for all changes to the heaps so far.
    pub fn flush(&mut self, output: &mut Output) {
        self.programs.items.iter_mut().for_each(|program| program.heap.flush(&mut output.rows.heap));
    }

    #[inline]
    fn get(&mut self, reporter: Reporter) -> (&mut Thread, &mut Program) {
        let thread = &mut self.threads.items[reporter.id];
        let program = &mut self.programs.items[thread.program];
        (thread, program)
    }

    /// The mappings of the reporter's program.
    #[inline]
    pub fn space(&self, reporter: Reporter) -> &AddressSpace {
        &self.programs.items[self.threads.items[reporter.id].program].space
    }

    pub fn pid_and_tid(&self, reporter: Reporter) -> (u32, u32) {
        let thread = &self.threads.items[reporter.id];
        (thread.pid, thread.tid)
    }

    /// Makes a reporter of a live thread. `space` is that of its process.
    pub fn join(&mut self, thread: &LiveThread, space: &mut AddressSpace, greeting: &Greeting) -> Reporter {
        let &LiveThread { id, pid, tid, .. } = thread;
        space.set_own_code(greeting.own_code.clone());
        let program = self.program_of(pid, space);
        self.admit(Member { id, pid, tid, program }, greeting)
    }

    /// Of the threads that have had this id of late, takes the first that can have sent the greeting.
    pub fn join_late(&mut self, tid: u32, origin: Origin, greeting: &Greeting, tasks: &Tasks) -> Option<Reporter> {
        let live = self.live_member(tid, tasks);
        let member = self.departed.as_ref()?.with_id(tid).chain(live).find(|member| {
            let program = &self.programs.items[member.program];
            let has_library = program.space.is_own_code(greeting.own_code.start);
            match origin {
                Origin::Exec => has_library && !program.has_founder && program.is_executed,
                Origin::Fork => has_library && !program.has_founder && !program.is_executed,
                Origin::Beside(reporter) => program.serial == reporter.program,
            }
        })?;
        self.programs.items[member.program].has_founder = true;
        Some(self.admit(member, greeting))
    }

    fn admit(&mut self, Member { id, pid, tid, program: index }: Member, greeting: &Greeting) -> Reporter {
        let (program, is_probed) = (&mut self.programs.items[index], greeting.own_code.is_empty());
        program.members += 1;
        program.space.set_own_code(greeting.own_code.clone());
        if program.end.is_none() {
            program.has_heap_probes = self.probed_heaps.contains(&pid);
        }
        if !is_probed && program.end.is_none() {
            self.missed.greeted(pid, greeting.sees_heap);
        } else if !is_probed {
            let awaited = program.awaited.take();
            program.awaited = awaited.and_then(|awaited| self.missed.after_greeting(awaited, greeting.sees_heap));
        }
        let stacks = ThreadStacks::holding_still();
        let thread = Thread { id, pid, tid, is_probed, program: index, stacks, ..Thread::default() };
        Reporter { id: self.threads.add(thread), program: program.serial }
    }

    /// Whether the reporter's thread has ended or called `exec`.
    pub fn is_gone(&self, reporter: Reporter, tasks: &Tasks) -> bool {
        let thread = &self.threads.items[reporter.id];
        self.programs.items[thread.program].end.is_some()
            || tasks.live_thread(thread.tid).is_none_or(|live| live.id != thread.id)
    }

    /// The last of the reporter's reports has been read.
    pub fn leave(&mut self, reporter: Reporter, output: &mut Output) {
        let program = self.threads.remove(reporter.id).program;
        self.programs.items[program].members -= 1;
        self.drop_if_done(program, output);
    }

    /// Uprobes see the heap of the program that the process runs now.
    pub fn cover_heap(&mut self, pid: u32) {
        self.probed_heaps.insert(pid);
        self.missed.cover_heap(pid);
    }

    /// Interns a stack that the reporter has walked itself. See [`crate::events::Reporters::extend_stack`].
    #[inline]
    pub fn extend_stack(
        &mut self,
        reporter: Reporter,
        same: usize,
        inner: &[u64],
        is_whole: bool,
        stacks: &mut Stacks,
        locations: &mut Locations,
    ) -> Option<u32> {
        let thread = &mut self.threads.items[reporter.id];
        let Program { space, serial, .. } = &self.programs.items[thread.program];
        thread.call_keys.set_context(serial << 32 | space.generation());
        if same == 0 {
            thread.chain.clear();
            thread.chain.push(if is_whole { StackId::EMPTY } else { Marker::Truncated.stack() });
        }
        let mut stack = *thread.chain.get(same)?;
        thread.chain.truncate(same + 1);
        for &address in inner {
            // Zero is the return address of some root frames.
            if address != 0 {
                let key = thread.call_keys.of(address - 1, space, &locations.modules);
                let push = || stacks.push_user(stack, address - 1, space, locations);
                stack = self.recent_calls.get(stack, key, push);
            }
            thread.chain.push(stack);
        }
        Some(stack.0)
    }

    /// Unwinds a stack that the reporter could not walk itself.
    pub fn unwind(
        &mut self,
        reporter: Reporter,
        copy: &StackCopy,
        stacks: &mut Stacks,
        locations: &mut Locations,
        host: &mut impl Host,
    ) -> KnownStack {
        let (thread, program) = self.get(reporter);
        stacks.unwind_in(&program.space, thread.tid, &mut thread.stacks, copy, locations, host).stack
    }

    /// Whether a walk ended at an address outside all known mappings, and is the first to end there. It is then worth
    /// looking for mappings that have not been announced yet.
    pub fn ends_in_new_unmapped_code(&mut self, reporter: Reporter, walked: &[FrameAddress]) -> bool {
        let (_, Program { space, strays, .. }) = self.get(reporter);
        let outermost = walked.last().map(|frame| frame.lookup());
        outermost.is_some_and(|address| space.find(address).is_none() && strays.insert(address))
    }

    #[inline]
    pub fn change_heap(&mut self, reporter: Reporter, time: u64, event: HeapEvent, rows: &mut Vec<HeapChange>) {
        if self.is_paused && matches!(event, HeapEvent::Allocated { .. } | HeapEvent::Collectable { .. }) {
            return;
        }
        let (thread, program) = self.get(reporter);
        if program.has_heap_probes && !thread.is_probed {
            return;
        }
        let time = program.within_life(time);
        let heap = &mut program.heap;
        heap.advance(time, rows);
        match event {
            HeapEvent::Allocated { address, bytes, count, stack } => {
                let stack = Some(StackId(stack)).filter(|&stack| stack != StackId::EMPTY);
                heap.allocate(address, bytes, count, thread.id, stack.unwrap_or(Marker::NoStack.stack()));
            }
            HeapEvent::Collectable { bytes, count, stack } => {
                heap.allocate_collectable(bytes, count, thread.id, StackId(stack))
            }
            HeapEvent::Freed { address, temporary } => {
                heap.take(address).into_iter().for_each(|block| heap.free(block, temporary))
            }
            HeapEvent::Moving { address } => thread.moving = heap.take(address).map(|block| (address, block)),
            HeapEvent::Moved | HeapEvent::MovedTemporary => {
                let temporary = matches!(event, HeapEvent::MovedTemporary);
                thread.moving.take().into_iter().for_each(|(_, block)| heap.free(block, temporary))
            }
            HeapEvent::Kept => {
                thread.moving.take().into_iter().for_each(|(address, block)| heap.put_back(address, block))
            }
        }
    }

    /// Counts calls along the edge that `stack` stands for.
    #[inline]
    pub fn count_calls(
        &mut self,
        reporter: Reporter,
        time: u64,
        stack: StackId,
        calls: u64,
        rows: &mut Vec<CallCount>,
    ) {
        let (thread, program) = self.get(reporter);
        let time = program.within_life(time);
        match rows.last_mut() {
            Some(last) if (last.thread, last.stack, last.time) == (thread.id, stack, time) => {
                last.calls = last.calls.saturating_add(calls)
            }
            _ => rows.push(CallCount { time, thread: thread.id, stack, calls }),
        }
    }
}
