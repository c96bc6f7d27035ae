//! Joins the sources to the resolver.

use super::live_host::LiveHost;
use crate::capture::Sink;
use crate::events::{Event, MappedCode, ReportSink, ScriptSink, StackCopy, Threads, Unwound, UpcomingCopy};
use crate::resolve::Resolver;

impl Sink for Resolver<LiveHost> {
    #[inline]
    fn event(&mut self, event: &Event) {
        self.handle(event);
    }

    fn unwind(&mut self, time: u64, pid: u32, tid: u32, copy: &StackCopy) -> Unwound<'_> {
        Resolver::unwind(self, time, pid, tid, copy)
    }

    fn mappings_stamp(&self, pid: u32) -> u64 {
        Resolver::mappings_stamp(self, pid)
    }

    fn code_at(&self, pid: u32, address: u64) -> Option<MappedCode> {
        Resolver::code_at(self, pid, address)
    }

    fn unwind_ahead(&mut self, copies: &[UpcomingCopy], threads: &dyn Threads) {
        Resolver::unwind_ahead(self, copies, threads);
    }

    fn scripts(&mut self) -> &mut dyn ScriptSink {
        self
    }

    fn reporters(&mut self) -> &mut dyn ReportSink {
        self
    }
}
