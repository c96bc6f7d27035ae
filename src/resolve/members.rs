//! Resolves the allocations and calls that threads report from inside their process.

use super::heap::{Block, Heap};
use super::missed::Missed;
use super::output::Output;
use super::recent_calls::RecentCalls;
use super::space::AddressSpace;
use super::stacks::ThreadStacks;
use super::{Host, Resolver};
use crate::binary::{Code, CodeMap, FrameAddress, SimpleRule};
use crate::events::{FrameRule, Greeting, HeapEvent, Member, Members, StackCopy};
use crate::profile::{CallCount, GapKind, Marker, StackId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

/// A process between two `exec`s. It has its own view of the mappings, since its last reports are read after it ends.
#[derive(Default)]
struct Program {
    serial: u64,
    space: AddressSpace,
    heap: Heap,
    members: usize,
    /// The runtime library then yields, since an executable's own `malloc` may pass its calls on to it.
    has_heap_probes: bool,
    end: Option<u64>,
}

#[derive(Default)]
struct Thread {
    id: ThreadId,
    tid: u32,
    is_probed: bool,
    program: usize,
    stacks: ThreadStacks,
    /// The root, and then the stack up to each frame of the last one that came as addresses.
    chain: Vec<StackId>,
    moving: Option<(u64, Block)>,
}

/// A vector whose freed places are used again.
#[derive(Default)]
struct Places<T> {
    items: Vec<T>,
    free: Vec<usize>,
}

impl<T: Default> Places<T> {
    fn add(&mut self, item: T) -> usize {
        let index = self.free.pop().unwrap_or(self.items.len());
        self.items.resize_with(self.items.len().max(index + 1), T::default);
        self.items[index] = item;
        index
    }

    fn remove(&mut self, index: usize) -> T {
        self.free.push(index);
        std::mem::take(&mut self.items[index])
    }
}

#[derive(Default)]
pub struct Membership {
    programs: Places<Program>,
    threads: Places<Thread>,
    /// The programs that have not ended, by pid.
    current: FxHashMap<u32, usize>,
    last_serial: u64,
    recent_calls: RecentCalls,
    /// The pids of the programs whose heap uprobes see.
    probed_heaps: FxHashSet<u32>,
    pub missed: Missed,
}

impl Membership {
    pub fn remap(&mut self, pid: u32, space: &AddressSpace) {
        if let Some(&index) = self.current.get(&pid) {
            self.programs.items[index].space = space.clone();
        }
    }

    /// The process has ended, or called `exec`.
    pub fn end_program(&mut self, pid: u32, time: u64, output: &mut Output) {
        self.missed.end(pid, time, output);
        self.probed_heaps.remove(&pid);
        if let Some(index) = self.current.remove(&pid) {
            self.programs.items[index].end = Some(time);
            self.drop_if_done(index, output);
        }
    }

    fn drop_if_done(&mut self, index: usize, output: &mut Output) {
        if matches!(self.programs.items[index], Program { members: 0, end: Some(_), .. }) {
            self.programs.remove(index).heap.flush(&mut output.rows.heap);
        }
    }

    pub fn flush(&mut self, output: &mut Output) {
        self.programs.items.iter_mut().for_each(|program| program.heap.flush(&mut output.rows.heap));
    }

    #[inline]
    fn get(&mut self, member: Member) -> (&mut Thread, &mut Program) {
        let thread = &mut self.threads.items[member.id];
        let program = &mut self.programs.items[thread.program];
        (thread, program)
    }
}

fn frame_rule(code: Code) -> Option<FrameRule> {
    let rule = match code {
        Code::Table { table, address } => table.simple_rule(address)?,
        Code::NoTable => SimpleRule::FRAME_POINTER,
        Code::Unmapped => return None,
    };
    Some(match rule {
        SimpleRule::Root => FrameRule::Root,
        SimpleRule::Missing => FrameRule::DeadEnd,
        SimpleRule::Step { from_frame_pointer, is_guess, size, frame_pointer_below_top } => {
            FrameRule::Step { from_frame_pointer, is_guess, size, frame_pointer_below_top }
        }
    })
}

impl<H: Host> Members for Resolver<H> {
    fn process_of(&self, tid: u32) -> Option<u32> {
        self.tasks.live_thread(tid).map(|thread| thread.pid)
    }

    fn live_threads(&self) -> Vec<(u32, u32)> {
        let mut threads: Vec<_> = self.tasks.live_threads().collect();
        threads.sort_unstable_by_key(|thread| std::cmp::Reverse(thread.id));
        threads.into_iter().map(|thread| (thread.tid, thread.pid)).collect()
    }

    fn join(&mut self, time: u64, pid: u32, tid: u32, greeting: &Greeting) -> Member {
        let (thread, process) = self.tasks.get(pid, tid, time.saturating_sub(self.origin));
        process.space.set_own_code(greeting.own_code.clone());
        let Membership { programs, threads, current, last_serial, missed, probed_heaps, .. } = &mut self.members;
        let is_probed = greeting.own_code.is_empty();
        if !is_probed {
            missed.greeted(pid, greeting.sees_heap);
        }
        let program = *current.entry(pid).or_insert_with(|| {
            *last_serial += 1;
            programs.add(Program { serial: *last_serial, space: process.space.clone(), ..Program::default() })
        });
        programs.items[program].members += 1;
        programs.items[program].space.set_own_code(greeting.own_code.clone());
        programs.items[program].has_heap_probes = probed_heaps.contains(&pid);
        let stacks = ThreadStacks::holding_still();
        let id = threads.add(Thread { id: thread.id, tid, is_probed, program, stacks, ..Thread::default() });
        Member { id, program: programs.items[program].serial }
    }

    fn is_gone(&self, member: Member) -> bool {
        let thread = &self.members.threads.items[member.id];
        self.members.programs.items[thread.program].end.is_some()
            || self.tasks.live_thread(thread.tid).is_none_or(|live| live.id != thread.id)
    }

    fn leave(&mut self, member: Member) {
        let program = self.members.threads.remove(member.id).program;
        self.members.programs.items[program].members -= 1;
        self.members.drop_if_done(program, &mut self.output);
    }

    fn generation(&self, member: Member) -> u64 {
        self.members.programs.items[self.members.threads.items[member.id].program].space.generation()
    }

    #[inline]
    fn extend_stack(&mut self, member: Member, same: usize, inner: &[u64], is_whole: bool) -> Option<u32> {
        let thread = &mut self.members.threads.items[member.id];
        let Program { space, serial, .. } = &self.members.programs.items[thread.program];
        let context = serial << 32 | space.generation();
        if same == 0 {
            thread.chain.clear();
            thread.chain.push(if is_whole { StackId::EMPTY } else { Marker::Truncated.stack() });
        }
        let mut stack = *thread.chain.get(same)?;
        thread.chain.truncate(same + 1);
        for &address in inner {
            // Zero is the return address of some root frames.
            if address != 0 {
                let push = || self.stacks.push_user(stack, address - 1, space, &mut self.locations);
                stack = self.members.recent_calls.get(context, stack, address, push);
            }
            thread.chain.push(stack);
        }
        Some(stack.0)
    }

    fn unwind(&mut self, member: Member, copy: &StackCopy, rules: &mut Vec<(u64, FrameRule)>) -> u32 {
        let (thread, Program { space, .. }) = self.members.get(member);
        let unwound =
            self.stacks.unwind_in(space, thread.tid, &mut thread.stacks, copy, &mut self.locations, &mut self.host);
        let (stack, mut code) = (unwound.stack.id, self.locations.code_map(space));
        // The first frame stands inside its call, as the others do.
        let frames = self.stacks.walked().iter().enumerate();
        let calls = frames.filter(|(depth, frame)| *depth == 0 || matches!(frame, FrameAddress::Return(_)));
        rules.extend(
            calls.filter_map(|(_, frame)| {
                Some((frame.lookup().wrapping_add(1), frame_rule(code.locate(frame.lookup()))?))
            }),
        );
        stack
    }

    fn dropped_stack(&mut self, time: u64) -> u32 {
        self.output.count_if_dropped(self.since_origin(time), Marker::Dropped.stack(), 1);
        Marker::Dropped.stack().0
    }

    fn cover_heap(&mut self, pid: u32) {
        self.members.probed_heaps.insert(pid);
        self.members.missed.cover_heap(pid);
    }

    fn miss(&mut self, time: u64, reason: &str) {
        self.output.gap(self.since_origin(time), GapKind::MissedProcesses, 1, reason);
    }

    #[inline]
    fn heap(&mut self, time: u64, member: Member, event: HeapEvent) {
        let (thread, Program { heap, end, has_heap_probes, .. }) = self.members.get(member);
        if *has_heap_probes && !thread.is_probed {
            return;
        }
        heap.advance(time.saturating_sub(self.origin).min(end.unwrap_or(u64::MAX)), &mut self.output.rows.heap);
        match event {
            HeapEvent::Allocated { address, bytes, count, stack } => {
                let stack = Some(StackId(stack)).filter(|&stack| stack != StackId::EMPTY);
                heap.allocate(address, bytes, count, thread.id, stack.unwrap_or(Marker::NoStack.stack()));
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

    fn calls(&mut self, time: u64, member: Member, caller: u64, callee: u64, calls: u64) {
        let (thread, Program { space, end, .. }) = self.members.get(member);
        let time = time.saturating_sub(self.origin).min(end.unwrap_or(u64::MAX));
        let push =
            |stack, address: u64| self.stacks.push_user(stack, address.wrapping_sub(1), space, &mut self.locations);
        let stack = [caller, callee].into_iter().fold(StackId::EMPTY, push);
        match self.output.rows.calls.last_mut() {
            Some(last) if (last.thread, last.stack, last.time) == (thread.id, stack, time) => {
                last.calls = last.calls.saturating_add(calls)
            }
            _ => self.output.rows.calls.push(CallCount { time, thread: thread.id, stack, calls }),
        }
    }
}
