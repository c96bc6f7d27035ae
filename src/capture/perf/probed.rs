//! Timers and counters whose samples an eBPF program takes.

use super::attach::{self, Wanted};
use super::each_cpu::EachCpu;
use super::event::{self, PerfEvent};
use super::sampled::{self, Limits, Sampled};
use super::tally::Tally;
use crate::capture::{Description, Request, Sink, Target};
use anyhow::{Context, Result};
use perf_event_open_sys::bindings as sys;
use std::os::fd::RawFd;

#[derive(Default)]
pub struct ProbedEvents {
    /// One for each CPU. A timer for each task would start afresh in every child, and miss the short ones.
    clocks: Vec<PerfEvent>,
    tally: Tally,
    starts_at_exec: bool,
    is_paused: bool,
    program: RawFd,
    /// For a cgroup or the machine.
    clocks_on_each_cpu: Option<EachCpu>,
    counters_on_each_cpu: Option<EachCpu>,
    chosen: Vec<Sampled>,
}

/// The program finds the metric and the period in a field that the kernel leaves alone.
fn labelled(sampled: &Sampled) -> event::Attributes {
    event::Attributes { sig_data: sampled.period << 16 | sampled.metric as u64, ..sampled.attributes }
}

impl ProbedEvents {
    pub fn open(target: &Target, request: &Request, program: RawFd, description: &mut Description) -> Result<Self> {
        let chosen =
            sampled::choose(request, &Limits { kernel: true, frequency: u64::MAX, fault_period: 1 }, description);
        let Some((clock, counters)) = chosen.split_first() else { return Ok(Self::default()) };
        let mut this = Self { program, starts_at_exec: matches!(target, Target::Launched(_)), ..Self::default() };
        let clock = Wanted { attributes: labelled(clock), cpu: None };
        let (each_cpu, clocks) =
            EachCpu::open(&Target::Machine, &[clock]).context("cannot start a timer on each CPU")?;
        this.clocks_on_each_cpu = target.is_wide().then_some(each_cpu);
        clocks.into_iter().try_for_each(|(_, clock)| this.add_clock(clock))?;
        let running_time = event::attributes(&event::software(sys::PERF_COUNT_SW_TASK_CLOCK));
        let all = [running_time].into_iter().chain(counters.iter().map(labelled));
        let wanted: Vec<_> = all.map(|attributes| Wanted { attributes, cpu: None }).collect();
        this.chosen = chosen;
        if wanted.len() > 1 {
            let attached = attach::attach(target, &wanted)?;
            this.counters_on_each_cpu = attached.each_cpu;
            attached.events.into_iter().try_for_each(|(index, event)| this.add_counter(index, event))?;
        }
        Ok(this)
    }

    fn add_clock(&mut self, clock: PerfEvent) -> Result<()> {
        clock.run_on_sample(self.program).context("cannot attach a probe to a timer")?;
        self.clocks.push(clock);
        Ok(())
    }

    fn add_counter(&mut self, index: usize, event: PerfEvent) -> Result<()> {
        if index > 0 {
            event.run_on_sample(self.program).context("cannot attach a probe to a counter")?;
        }
        self.tally.add(self.chosen[index].metric, self.chosen[index].is_hardware, event);
        Ok(())
    }

    /// Samples CPUs that have come online too. Until then their time shows as `[unsampled]`.
    pub fn follow_cpus(&mut self, now: u64) {
        let newcomers = |events: &mut Option<EachCpu>| {
            Vec::from_iter(events.iter_mut().flat_map(|events| events.newcomers(now)).flatten())
        };
        let (clocks, counters) = (newcomers(&mut self.clocks_on_each_cpu), newcomers(&mut self.counters_on_each_cpu));
        if !clocks.is_empty() || !counters.is_empty() {
            let _ = clocks.into_iter().try_for_each(|(_, clock)| self.add_clock(clock));
            let _ = counters.into_iter().try_for_each(|(index, event)| self.add_counter(index, event));
            self.start();
        }
    }

    pub fn start(&self) {
        let counters = self.tally.events().filter(|_| !self.starts_at_exec);
        self.clocks.iter().chain(counters).for_each(|event| event.set_enabled(!self.is_paused));
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tally.scale(now, sink);
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.tally.events().chain(&self.clocks).for_each(|event| event.set_enabled(!is_paused));
    }

    pub fn stop(&mut self) {
        (self.clocks_on_each_cpu, self.counters_on_each_cpu) = (None, None);
        self.tally.events().chain(&self.clocks).for_each(|event| event.set_enabled(false));
    }

    pub fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tally.report_totals(now, sink);
    }
}
