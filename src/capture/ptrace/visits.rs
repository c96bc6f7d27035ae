//! The source of samples with script frames beside perf events. It starts its tracer only once there is an interpreter.

use super::PtraceSource;
use crate::capture::{Sink, Source, Stream, Target};
use crate::events::InterpreterChange;
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::os::fd::RawFd;
use std::time::Duration;

/// The recorder took its descriptors before the tracer had a bell, so it must come by itself.
const LONGEST_PAUSE: Duration = Duration::from_millis(4);
const COST: &str = "Without eBPF, ptrace stops a Python thread for each sample. That slows it, and counts as run \
    queue time (`traced`); it cannot be debugged or become a set-id program. --no-scripts avoids that.";

pub struct VisitSource {
    target: Target,
    frequency: u64,
    /// The processes that have an interpreter, by pid.
    processes: FxHashMap<u32, InterpreterChange>,
    tracer: Option<PtraceSource>,
    is_idle: bool,
    note: Option<String>,
}

impl VisitSource {
    pub fn new(target: &Target, frequency: u64) -> Self {
        let (processes, tracer, is_idle, note) = Default::default();
        Self { target: target.clone(), frequency, processes, tracer, is_idle, note }
    }

    /// Hands a change on, unless the recording is paused or over.
    fn tell(&mut self, change: &InterpreterChange) {
        if self.note.is_none() && change.layout.is_some() {
            let opened = PtraceSource::for_visits(&self.target, self.frequency);
            self.note = Some(match &opened {
                Ok(_) => COST.into(),
                Err(error) => format!("Samples of Python have native frames only: {error:#}."),
            });
            self.tracer = opened.ok();
        }
        self.tracer.iter_mut().for_each(|tracer| tracer.follow_interpreter(change));
    }
}

impl Source for VisitSource {
    fn start(&mut self, _origin: u64, _sink: &mut dyn Sink) -> Result<()> {
        Ok(())
    }

    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream> {
        self.tracer.iter_mut().map(|tracer| tracer as &mut dyn Stream).collect()
    }

    fn longest_pause(&self) -> Option<Duration> {
        (!self.is_idle && !self.processes.is_empty()).then_some(LONGEST_PAUSE)
    }

    fn follow_interpreter(&mut self, change: &InterpreterChange) {
        self.processes.remove(&change.pid);
        self.processes.extend(change.layout.map(|_| (change.pid, *change)));
        if !self.is_idle {
            self.tell(change);
        }
    }

    fn checkpoint(&mut self, _now: u64, _sink: &mut dyn Sink) {}

    fn closing_notes(&self) -> Vec<String> {
        self.note.iter().cloned().collect()
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_idle = is_paused;
        for change in Vec::from_iter(self.processes.values().copied()) {
            self.tell(&InterpreterChange { layout: change.layout.filter(|_| !is_paused), ..change });
        }
    }

    fn stop(&mut self) {
        self.is_idle = true;
        self.tracer.iter_mut().for_each(Source::stop);
    }

    fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tracer.iter_mut().for_each(|tracer| tracer.finish(now, sink));
    }
}
