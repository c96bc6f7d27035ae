//! The source that places the uprobes, and says which programs they cover. Their records come through `BpfSource`.

use super::super::loader::Probes;
use super::go::ReasonTables;
use super::links::Linker;
use super::programs::{Finding, Findings, Programs};
use super::span_sites::SiteTable;
use super::tracer::{self, SharedPrograms};
use crate::capture::uprobe_request::UprobeRequest;
use crate::capture::{Escort, Sink, Source, Stream, Target};
use anyhow::{Context, Result};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

const HOLD_COST: &str = "ptrace held programs until their uprobes were in place, and debuggers fail in those.";

/// A source whose stream holds only findings: which processes have their probes, and which were missed and why.
pub struct UprobeSource {
    target: Target,
    pub(super) programs: SharedPrograms,
    findings: Findings,
    pub(super) reason_tables: ReasonTables,
    /// The pattern of the functions to count, unless one is known to match.
    unmatched: Option<String>,
    /// The same for the patterns of spans.
    unmatched_spans: Vec<String>,
    pub(super) span_sites: SiteTable,
    has_traced: bool,
}

impl UprobeSource {
    pub(in super::super) fn open(target: &Target, request: &UprobeRequest, probes: &mut Probes) -> Result<Self> {
        let linker = Linker::load(probes, request)?;
        probes.uprobe_code = linker.code();
        let (serials, held_threads) = (probes.hash("probed_programs")?, probes.hash("held_threads")?);
        let programs = Programs::new(request.clone(), linker, serials, held_threads);
        let (findings, unmatched) = (programs.findings.clone(), request.calls.clone());
        Ok(Self {
            target: target.clone(),
            reason_tables: programs.reason_tables.clone(),
            span_sites: programs.span_sites.clone(),
            unmatched_spans: request.spans.clone(),
            programs: Arc::new(Mutex::new(Some(programs))),
            findings,
            unmatched,
            has_traced: request.traces_all,
        })
    }

    /// A function that has one thread traced, so that the program which it is about to start gets its probes in time.
    pub fn escort(&self) -> Escort {
        let (target, programs) = (self.target.clone(), self.programs.clone());
        // If no thread starts, the program is named as missed.
        Rc::new(move |pid, tid| drop(tracer::start(target.clone(), Some((pid, tid)), programs.clone())))
    }
}

impl Stream for UprobeSource {
    fn refresh(&mut self) {}

    fn next_time(&mut self) -> Option<u64> {
        self.findings.lock().ok()?.front().map(|finding| finding.0)
    }

    fn emit_until(&mut self, limit: u64, sink: &mut dyn Sink) {
        let Ok(mut findings) = self.findings.lock() else { return };
        while let Some((time, finding)) = findings.pop_front_if(|finding| finding.0 <= limit) {
            match finding {
                Finding::Covered(pid) => sink.reporters().cover_heap(pid),
                Finding::CoveredGo(pid) => sink.reporters().cover_go_heap(pid),
                Finding::Missed(reason) => sink.reporters().miss(time, &reason),
            }
        }
    }
}

impl Source for UprobeSource {
    fn start(&mut self, _origin: u64, _sink: &mut dyn Sink) -> Result<()> {
        tracer::start(self.target.clone(), None, self.programs.clone())
            .context("cannot start a thread; check `ulimit -u`")
    }

    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream> {
        vec![self]
    }

    fn checkpoint(&mut self, _now: u64, _sink: &mut dyn Sink) {}

    fn closing_notes(&self) -> Vec<String> {
        Vec::from_iter(self.has_traced.then(|| HOLD_COST.into()))
    }

    fn stop(&mut self) {
        if let Some(mut programs) = self.programs.lock().ok().and_then(|mut programs| programs.take()) {
            programs.end_all();
            self.has_traced |= programs.has_probed();
            self.unmatched.take_if(|_| programs.has_matched);
            let mut indexes = 0..;
            self.unmatched_spans
                .retain(|_| indexes.next().is_some_and(|index| !programs.matched_spans.contains(&index)));
        }
    }

    fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        for pattern in &self.unmatched_spans {
            sink.reporters().miss(now, &format!("nothing that can be timed matched --spans '{pattern}'"));
        }
        if let Some(pattern) = &self.unmatched {
            let reason =
                format!("no function matches --calls={pattern}; it may be inlined or stripped, so check with `nm -C`");
            sink.reporters().miss(now, &reason);
        }
    }
}
