//! Takes the allocations and calls that threads report themselves.

use super::Resolver;
use crate::events::{
    FilePlace, FrameRule, GoroutineEvent, Greeting, HeapEvent, Origin, ReportSink, Reporter, SpanEvent, StackCopy,
};
use crate::profile::{LossKind, Marker, StackId};
use crate::resolve::host::Host;
use crate::resolve::intervals::Park;
use crate::runtimes::python::{Chain, Layout};
use std::ops::Range;

impl<H: Host> ReportSink for Resolver<H> {
    fn process_of(&self, tid: u32) -> Option<u32> {
        self.tasks.live_thread(tid).map(|thread| thread.pid)
    }

    fn live_threads(&self) -> Vec<(u32, u32)> {
        self.tasks.newest_threads_first()
    }

    fn join(&mut self, event_time: u64, pid: u32, tid: u32, greeting: &Greeting) -> Reporter {
        let (time, own_code) = (self.clock.since_origin(event_time), &greeting.own_code);
        if !own_code.is_empty() && self.tasks.get(pid, tid, time).1.space.find(own_code.start).is_none() {
            self.add_unknown_mappings(pid, tid, time);
        }
        let (thread, process) = self.tasks.get(pid, tid, time);
        self.reporters.join(thread, &mut process.space, greeting)
    }

    fn join_late(&mut self, tid: u32, origin: Origin, greeting: &Greeting) -> Option<Reporter> {
        self.reporters.join_late(tid, origin, greeting, &self.tasks)
    }

    fn expect_late_joins(&mut self) {
        self.reporters.forget_departed(&mut self.output);
    }

    fn has_program_ended(&self, reporter: Reporter) -> bool {
        self.reporters.has_ended(reporter.program)
    }

    fn file_at(&self, reporter: Reporter, code: Range<u64>) -> Option<FilePlace> {
        let space = self.reporters.space(reporter);
        let first = space.find(code.start).filter(|region| !self.locations.modules.is_anonymous(region.module))?;
        let mut end = first.end;
        while end < code.end {
            end = space.find(end).filter(|next| (next.module, next.bias) == (first.module, first.bias))?.end;
        }
        Some(FilePlace { file: first.module.0, address: code.start.wrapping_sub(first.bias) })
    }

    fn is_gone(&self, reporter: Reporter) -> bool {
        self.reporters.is_gone(reporter, &self.tasks)
    }

    fn leave(&mut self, reporter: Reporter) {
        self.reporters.leave(reporter, &mut self.output);
    }

    fn generation(&self, reporter: Reporter) -> u64 {
        self.reporters.space(reporter).generation()
    }

    #[inline]
    fn extend_stack(&mut self, reporter: Reporter, same: usize, inner: &[u64], is_whole: bool) -> Option<u32> {
        self.reporters.extend_stack(reporter, same, inner, is_whole, &mut self.stacks, &mut self.locations)
    }

    fn unwind(
        &mut self,
        event_time: u64,
        reporter: Reporter,
        copy: &StackCopy,
        rules: &mut Vec<(u64, FrameRule)>,
    ) -> u32 {
        let stack = self.reporters.unwind(reporter, copy, &mut self.stacks, &mut self.locations, &mut self.host);
        let (pid, tid) = self.reporters.pid_and_tid(reporter);
        if !stack.is_whole
            && self.reporters.ends_in_new_unmapped_code(reporter, self.stacks.walked())
            && !self.is_gone(reporter)
            && self.add_unknown_mappings(pid, tid, self.clock.since_origin(event_time))
        {
            return ReportSink::unwind(self, event_time, reporter, copy, rules);
        }
        let space = self.reporters.space(reporter);
        self.stacks.add_simple_rules(copy.registers.processor, space, &mut self.locations, rules);
        stack.id
    }

    fn python_layout(&self, reporter: Reporter) -> Option<Layout> {
        self.reporters.space(reporter).python.as_deref().copied()
    }

    fn runs_bytecode(&mut self, stack: u32) -> bool {
        self.scripts.runs_bytecode(StackId(stack), &mut self.stacks, &self.locations)
    }

    fn describe_reported_code(&mut self, reporter: Reporter, description: &[u8]) {
        self.scripts.describe_code(self.reporters.pid_and_tid(reporter).0, description);
    }

    fn splice_reported(&mut self, reporter: Reporter, native: u32, chain: &[u8]) -> Option<u32> {
        let (pid, chain) = (self.reporters.pid_and_tid(reporter).0, Chain::parse(chain)?);
        Some(self.scripts.splice(pid, StackId(native), chain, &mut self.stacks, &mut self.locations).0.0)
    }

    fn dropped_stack(&mut self, event_time: u64) -> u32 {
        self.output.count_if_dropped(self.clock.since_origin(event_time), Marker::Dropped.stack(), 1);
        Marker::Dropped.stack().0
    }

    fn cover_heap(&mut self, pid: u32) {
        self.reporters.cover_heap(pid);
    }

    fn cover_go_heap(&mut self, pid: u32) {
        self.reporters.missed.cover_go_heap(pid);
    }

    fn goroutine(&mut self, event_time: u64, pid: u32, tid: u32, goroutine: u64, event: GoroutineEvent) {
        let time = self.clock.since_origin(event_time);
        match event {
            GoroutineEvent::Parked { reason, stack } => {
                let park = Park { thread: self.tasks.get(pid, tid, time).0.id, stack: StackId(stack), reason };
                self.goroutine_waits.begin(pid, goroutine, time, park, &mut self.output);
            }
            GoroutineEvent::Resumed => self.goroutine_waits.end(pid, goroutine, time, &mut self.output),
        }
    }

    fn span(&mut self, event_time: u64, pid: u32, tid: u32, event: &SpanEvent) -> bool {
        self.add_span_event(event_time, pid, tid, event)
    }

    fn miss(&mut self, event_time: u64, reason: &str) {
        self.output.loss(self.clock.since_origin(event_time), LossKind::MissedProcesses, 1, reason);
    }

    #[inline]
    fn heap(&mut self, event_time: u64, reporter: Reporter, event: HeapEvent) {
        self.reporters.change_heap(reporter, self.clock.since_origin(event_time), event, &mut self.output.rows.heap);
    }

    fn calls(&mut self, event_time: u64, reporter: Reporter, caller: u64, callee: u64, calls: u64) {
        let space = self.reporters.space(reporter);
        let stack = self.stacks.intern_edge(caller, callee, space, &mut self.locations);
        let time = self.clock.since_origin(event_time);
        self.reporters.count_calls(reporter, time, stack, calls, &mut self.output.rows.calls);
    }
}
