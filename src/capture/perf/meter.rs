//! Estimates what a counter would have counted if it had run all the time.
//!
//! With more events than hardware counters, the kernel lets them take turns. Each kind of core, and each instance of a
//! unit outside the cores, has its own counters and its own rates, so each gets a [`Meter`] and is scaled by itself.

use super::event::{self, Attributes, PerfEvent, Wanted};
use crate::capture::Target;
use perf_event_open_sys::bindings as sys;
use std::collections::BTreeSet;

/// What to open for a counter that belongs to `cpus`, or to all for `None`. The kernel refuses it on any other CPU.
pub fn wanted_on(attributes: Attributes, cpus: Option<&[u32]>) -> Vec<Wanted> {
    match cpus {
        Some(cpus) => cpus.iter().map(|&cpu| Wanted { attributes, cpu: Some(cpu) }).collect(),
        None => vec![Wanted { attributes, cpu: None }],
    }
}

/// The clocks that the meters of `counters` need.
pub fn wanted_clocks(target: &Target, counters: &[Wanted]) -> Vec<Wanted> {
    let cpus: BTreeSet<u32> = counters.iter().filter_map(|wanted| wanted.cpu).filter(|_| !target.is_wide()).collect();
    wanted_on(event::attributes(&event::software(sys::PERF_COUNT_SW_TASK_CLOCK)), Some(&Vec::from_iter(cpus)))
}

/// For how long the target has run on each CPU, as software events there tell.
pub struct Clocks(Vec<(u32, u64)>);

impl Clocks {
    pub fn read<'a>(clocks: impl IntoIterator<Item = &'a PerfEvent>) -> Self {
        Self(clocks.into_iter().filter_map(|clock| Some((clock.cpu?, clock.read().ok()?.running))).collect())
    }

    fn time_on(&self, cpus: Option<&[u32]>) -> u64 {
        self.0.iter().filter(|(cpu, _)| cpus.is_none_or(|cpus| cpus.contains(cpu))).map(|(_, time)| time).sum()
    }
}

/// A count, with the nanoseconds for which it was wanted and for which it had a counter.
#[derive(Clone, Copy, Default)]
struct Progress {
    count: u64,
    wanted: u64,
    running: u64,
}

/// The open events of one event on one PMU.
#[derive(Default)]
pub struct Meter {
    /// The CPUs that it belongs to, if not all.
    pub cpus: Option<Vec<u32>>,
    /// Whether it may have to take turns with other events.
    pub is_hardware: bool,
    pub events: Vec<PerfEvent>,
    /// How far `estimate` goes. Time since then has had no counter yet.
    settled: Progress,
    estimate: f64,
    /// How much of the settled time had no counter.
    missed: u64,
    wanted: u64,
}

impl Meter {
    pub fn new(cpus: Option<Vec<u32>>, is_hardware: bool) -> Self {
        Self { cpus, is_hardware, ..Self::default() }
    }

    /// Reads the events. Returns by how much to multiply what was counted since the last call, if it missed time.
    pub fn advance(&mut self, clocks: &Clocks) -> Option<f64> {
        let mut now = Progress::default();
        for reading in self.events.iter().filter_map(|event| event.read().ok()) {
            now.count += reading.count;
            now.wanted += reading.enabled;
            now.running += reading.running;
        }
        if !self.is_hardware {
            now.wanted = now.running;
        } else if self.events.iter().any(|event| event.follows_task && event.cpu.is_some()) {
            // Such an event is also `enabled` while its task runs on another CPU, or on another kind of core.
            now.wanted = clocks.time_on(self.cpus.as_deref());
        }
        self.advance_to(now)
    }

    fn advance_to(&mut self, now: Progress) -> Option<f64> {
        self.wanted = now.wanted.max(self.settled.wanted);
        let (wanted, got) = (self.wanted - self.settled.wanted, now.running.saturating_sub(self.settled.running));
        if got == 0 && wanted > 0 {
            return None;
        }
        let factor = is_clearly_less(got, wanted).then(|| wanted as f64 / got as f64);
        self.estimate += now.count.saturating_sub(self.settled.count) as f64 * factor.unwrap_or(1.0);
        self.missed += if factor.is_some() { wanted - got } else { 0 };
        // A counter that was read after its clock is ahead of it, and must not seem to fall behind in the next step.
        let running = self.settled.running + got.min(wanted);
        self.settled = Progress { count: now.count.max(self.settled.count), wanted: self.wanted, running };
        factor
    }
}

/// A clock and a counter are switched and read one after the other, so a small difference means nothing.
fn is_clearly_less(time: u64, wanted: u64) -> bool {
    wanted > time + time / 100
}

/// One event, summed over its meters.
#[derive(Debug, PartialEq)]
pub struct Estimate {
    /// `None` if it never had a counter.
    pub count: Option<u64>,
    /// In nanoseconds, summed over threads or CPUs.
    pub wanted: u64,
    /// The part of `wanted` in which it had a counter.
    pub counted: u64,
}

impl Estimate {
    /// As of each meter's last `advance`.
    pub fn of<'a>(meters: impl Iterator<Item = &'a Meter> + Clone) -> Self {
        let sum = |part: fn(&Meter) -> u64| meters.clone().map(part).sum::<u64>();
        let (wanted, settled) = (sum(|meter| meter.wanted), sum(|meter| meter.settled.wanted));
        let wanted = if is_clearly_less(settled, wanted) { wanted } else { settled };
        // Time for which a meter has no rate of its own gets the average.
        let factor = if settled > 0 { wanted as f64 / settled as f64 } else { 1.0 };
        let count = meters.clone().map(|meter| meter.estimate).sum::<f64>() * factor;
        let count = (settled > 0 || wanted == 0).then_some(count.round() as u64);
        Self { count, wanted, counted: settled - sum(|meter| meter.missed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a count, the time wanted and the time running, all since the start.
    fn meter(steps: &[(u64, u64, u64)]) -> (Meter, Vec<Option<f64>>) {
        let mut meter = Meter::new(None, true);
        let factors =
            steps.iter().map(|&(count, wanted, running)| meter.advance_to(Progress { count, wanted, running }));
        let factors = factors.collect();
        (meter, factors)
    }

    #[test]
    fn only_a_counter_that_missed_time_is_scaled() {
        let (meter, factors) = meter(&[(10, 1000, 999), (15, 2000, 1249), (15, 3000, 1249), (25, 4000, 2249)]);
        assert_eq!(factors, [None, Some(4.0), None, Some(2.0)]);
        assert_eq!(Estimate::of([&meter].into_iter()), Estimate { count: Some(50), wanted: 4000, counted: 2250 });
    }

    #[test]
    fn a_late_reading_is_no_multiplexing() {
        assert_eq!(meter(&[(12, 1000, 1200), (20, 2000, 2000)]).1, [None, None]);
    }

    #[test]
    fn each_kind_of_core_is_scaled_by_its_own_time() {
        let clocks = Clocks(vec![(0, 700), (1, 300), (4, 1000)]);
        assert_eq!([clocks.time_on(Some(&[0, 1])), clocks.time_on(None)], [1000, 2000]);
        let meters = [meter(&[(4000, 1000, 1000)]).0, meter(&[(500, 1000, 500)]).0, meter(&[(0, 0, 0)]).0];
        assert_eq!(Estimate::of(meters.iter()), Estimate { count: Some(5000), wanted: 2000, counted: 1500 });
    }

    #[test]
    fn no_counter_is_no_zero() {
        let (starved, unused, fed) = (meter(&[(0, 1000, 0)]).0, meter(&[(0, 0, 0)]).0, meter(&[(7, 1000, 1000)]).0);
        assert_eq!(Estimate::of([&starved].into_iter()).count, None);
        assert_eq!(Estimate::of([&unused].into_iter()).count, Some(0));
        assert_eq!(Estimate::of([&starved, &fed].into_iter()).count, Some(14));
    }
}
