//! Everything that takes samples: the timers for CPU time, and the counters and tracepoints of `-e`.

use super::loader::{COUNTER_SAMPLER, Probes, Settings};
use super::timers::Timers;
use super::tracepoints::Tracepoints;
use crate::capture::perf::{self, ProbedCounters, Sampled};
use crate::capture::{Description, Request, Sink};
use anyhow::Result;
use std::time::Duration;

/// The timers' delay is mentioned from this much on. Less is within the error of sampling.
const NOTICEABLE_DELAY: Duration = Duration::from_millis(20);

/// Starts, pauses and stops all of them together.
#[derive(Default)]
pub struct Samplers {
    timers: Option<Timers>,
    counters: ProbedCounters,
    tracepoints: Option<Tracepoints>,
    is_paused: bool,
}

impl Samplers {
    pub fn open(
        settings: &Settings,
        request: &Request,
        probes: &mut Probes,
        description: &mut Description,
    ) -> Result<Self> {
        let mut chosen = perf::choose_for_probes(request, description).into_iter();
        let Some(clock) = chosen.next() else { return Ok(Self::default()) };
        let (tracepoints, counters): (Vec<_>, Vec<_>) = chosen.partition(Sampled::is_tracepoint);
        Ok(Self {
            timers: Some(Timers::open(&settings.target, &clock, settings.switched_timers, probes)?),
            counters: match counters.is_empty() {
                true => ProbedCounters::default(),
                false => ProbedCounters::open(&settings.target, counters, probes.load_program(COUNTER_SAMPLER)?)?,
            },
            tracepoints: Tracepoints::attach(&tracepoints, probes, description)?,
            is_paused: false,
        })
    }

    pub fn start(&self) {
        self.timers.iter().for_each(|timers| timers.set_sampling(!self.is_paused));
        self.counters.start();
    }

    pub fn follow_cpus(&mut self, now: u64) {
        self.timers.iter_mut().for_each(|timers| timers.follow_cpus(now));
        self.counters.follow_cpus(now);
    }

    /// Returns how soon to call it again, at the latest.
    pub fn stop_unused_timers(&self, now: u64) -> Duration {
        self.timers.as_ref().map_or(Duration::MAX, |timers| timers.stop_unused(now))
    }

    pub fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        self.counters.checkpoint(now, sink);
    }

    /// Tracepoints need no pausing here, since their probe checks the probes' mode.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.timers.iter().for_each(|timers| timers.set_sampling(!is_paused));
        self.counters.set_paused(is_paused);
    }

    pub fn closing_note(&self) -> Option<String> {
        let delay = self.timers.as_ref().map(Timers::delay).filter(|delay| *delay >= NOTICEABLE_DELAY)?;
        Some(format!(
            "Timers started {} ms late in all on CPUs that the target had not used for a while. \
             Its CPU time meanwhile is [unsampled]; --keep-timers avoids that.",
            delay.as_millis()
        ))
    }

    pub fn stop(&mut self) {
        self.timers.iter_mut().for_each(Timers::stop);
        self.counters.stop();
    }

    pub fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.counters.finish(now, sink);
        self.tracepoints.iter().for_each(|tracepoints| tracepoints.report_totals(now, sink));
    }
}
