//! Timers and counters whose samples an eBPF program takes.

use super::attach::{self, Wanted};
use super::event::{self, PerfEvent, Scope};
use super::sampled::{self, Limits, Sampled};
use super::tally::Tally;
use crate::capture::{Description, Request, Sink, Target};
use anyhow::{Context, Result};
use perf_event_open_sys::bindings as sys;
use std::os::fd::RawFd;

pub struct ProbedEvents {
    /// One for each CPU. A timer for each task would start afresh in every child, and miss the short ones.
    clocks: Vec<PerfEvent>,
    tally: Tally,
    starts_at_exec: bool,
}

/// The program finds the metric and the period in a field that the kernel leaves alone.
fn labelled(sampled: &Sampled) -> event::Attributes {
    event::Attributes { sig_data: sampled.period << 16 | sampled.metric as u64, ..sampled.attributes }
}

impl ProbedEvents {
    pub fn open(target: &Target, request: &Request, program: RawFd, description: &mut Description) -> Result<Self> {
        let chosen =
            sampled::choose(request, &Limits { kernel: true, frequency: u64::MAX, fault_period: 1 }, description);
        let Some((clock, counters)) = chosen.split_first() else {
            return Ok(Self { clocks: Vec::new(), tally: Tally::default(), starts_at_exec: false });
        };
        let open_clock = |cpu| {
            let event = PerfEvent::open(&labelled(clock), Scope::Anyone, Some(cpu))?;
            event.run_on_sample(program).map(|()| event)
        };
        let clocks: std::io::Result<_> = event::online_cpus().into_iter().map(open_clock).collect();
        let clocks = clocks.context("cannot start a timer on each CPU")?;
        let mut tally = Tally::default();
        if !counters.is_empty() {
            let running_time = event::attributes(&event::software(sys::PERF_COUNT_SW_TASK_CLOCK));
            let all = [running_time].into_iter().chain(counters.iter().map(labelled));
            let wanted: Vec<_> = all.map(|attributes| Wanted { attributes, cpu: None }).collect();
            for (index, event) in attach::attach(target, &wanted)?.events {
                if index > 0 {
                    event.run_on_sample(program).context("cannot attach a probe to a counter")?;
                }
                tally.add(chosen[index].metric, chosen[index].is_hardware, event);
            }
        }
        Ok(Self { clocks, tally, starts_at_exec: matches!(target, Target::Launched(_)) })
    }

    pub fn start(&self) {
        let counters = self.tally.events().filter(|_| !self.starts_at_exec);
        self.clocks.iter().chain(counters).for_each(|event| event.set_enabled(true));
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tally.scale(now, sink);
    }

    pub fn stop(&self) {
        self.tally.events().chain(&self.clocks).for_each(|event| event.set_enabled(false));
    }

    pub fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tally.report_totals(now, sink);
    }
}
