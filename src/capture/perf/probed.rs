//! Counters whose samples an eBPF program takes.

use super::attach;
use super::each_cpu::EachCpu;
use super::event::PerfEvent;
use super::meter;
use super::sampled::Sampled;
use super::tally::Tally;
use crate::capture::{Sink, Target};
use anyhow::{Context, Result};
use std::os::fd::RawFd;

/// The counters of `-e` under the eBPF source. They have no ring, since `program` takes their samples.
#[derive(Default)]
pub struct ProbedCounters {
    tally: Tally,
    starts_at_exec: bool,
    is_paused: bool,
    program: RawFd,
    /// For a cgroup or the machine.
    each_cpu: Option<EachCpu>,
    counters: Vec<Sampled>,
    /// The index of the counter of each wanted event. The clocks come after these, and take no samples.
    owners: Vec<usize>,
}

impl ProbedCounters {
    pub fn open(target: &Target, counters: Vec<Sampled>, program: RawFd) -> Result<Self> {
        let (mut wanted, mut owners) = (Vec::new(), Vec::new());
        for (index, counter) in counters.iter().enumerate() {
            wanted.extend(meter::wanted_on(counter.labelled(), counter.cpus.as_deref()));
            owners.resize(wanted.len(), index);
        }
        wanted.extend(meter::wanted_clocks(target, &wanted));
        let attached = attach::attach(target, &wanted)?;
        let (starts_at_exec, each_cpu) = (matches!(target, Target::Launched(_)), attached.each_cpu);
        let mut this = Self { program, starts_at_exec, each_cpu, counters, owners, ..Self::default() };
        attached.events.into_iter().try_for_each(|(index, event)| this.add(index, event))?;
        Ok(this)
    }

    fn add(&mut self, index: usize, event: PerfEvent) -> Result<()> {
        match self.owners.get(index).map(|&owner| &self.counters[owner]) {
            Some(counter) => {
                event.run_on_sample(self.program).context("cannot attach a probe to a counter")?;
                self.tally.add(counter.metric, counter.cpus.as_deref(), counter.is_hardware, event);
            }
            None => self.tally.add_clock(event),
        }
        Ok(())
    }

    /// Counts on CPUs that have come online too.
    pub fn follow_cpus(&mut self, now: u64) {
        for events in self.each_cpu.as_mut().map(|each_cpu| each_cpu.newcomers(now)).unwrap_or_default() {
            let _ = events.into_iter().try_for_each(|(index, event)| self.add(index, event));
            self.start();
        }
    }

    pub fn start(&self) {
        self.tally.events().filter(|_| !self.starts_at_exec).for_each(|event| event.set_enabled(!self.is_paused));
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tally.scale(now, sink);
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.tally.events().for_each(|event| event.set_enabled(!is_paused));
    }

    pub fn stop(&mut self) {
        self.each_cpu = None;
        self.tally.events().for_each(|event| event.set_enabled(false));
    }

    pub fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tally.report_totals(now, sink);
    }
}
