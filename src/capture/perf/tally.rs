//! Reads the counters behind sampled events, to scale for multiplexing and to count what no sample stands for.

use super::event::{PerfEvent, Reading};
use crate::capture::Sink;
use crate::events::{Event, EventKind};

/// The sampled events of a recording, grouped by metric.
#[derive(Default)]
pub struct Tally {
    /// Indexed by metric. The first is a clock, which runs whenever a target does.
    metrics: Vec<MetricEvents>,
}

#[derive(Default)]
struct MetricEvents {
    events: Vec<PerfEvent>,
    is_hardware: bool,
    /// The clock's and this metric's running times at the last scaling.
    scaled_at: (u64, u64),
}

impl MetricEvents {
    fn read(&self) -> Reading {
        let readings = self.events.iter().filter_map(|event| event.read().ok());
        readings.fold(Reading::default(), |sum, one| Reading {
            count: sum.count + one.count,
            enabled: sum.enabled + one.enabled,
            running: sum.running + one.running,
            lost: sum.lost + one.lost,
        })
    }
}

/// How much more would have been counted if the counter had run for all of `wanted`.
/// The two times are read one after the other, so a small difference means nothing.
fn multiplex_factor(wanted: u64, running: u64) -> Option<f64> {
    (running > 0 && wanted > running + running / 100).then(|| wanted as f64 / running as f64)
}

impl Tally {
    pub fn add(&mut self, metric: usize, is_hardware: bool, event: PerfEvent) {
        self.metrics.resize_with(self.metrics.len().max(metric + 1), MetricEvents::default);
        self.metrics[metric].is_hardware = is_hardware;
        self.metrics[metric].events.push(event);
    }

    pub fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.metrics.iter().flat_map(|metric| &metric.events)
    }

    /// Tells `sink` by how much to scale the samples of each event that had to share a hardware counter. The measure is
    /// the clock's running time: an event's own `enabled` time also counts the time that its task spends on other CPUs.
    pub fn scale(&mut self, now: u64, sink: &mut dyn Sink) {
        if !self.metrics.iter().any(|metric| metric.is_hardware) {
            return;
        }
        let clock = self.metrics[0].read().running;
        for (metric, events) in self.metrics.iter_mut().enumerate().filter(|(_, events)| events.is_hardware) {
            let running = events.read().running;
            let (wanted, got) = (clock.saturating_sub(events.scaled_at.0), running.saturating_sub(events.scaled_at.1));
            if got > 0 {
                events.scaled_at = (clock, running);
            }
            if let Some(factor) = multiplex_factor(wanted, got) {
                sink.event(&Event::global(now, EventKind::Scale { metric, factor }));
            }
        }
    }

    /// Reports each event's exact count. CPU time is left out, since context switches give it for each thread.
    pub fn report_totals(&mut self, now: u64, sink: &mut dyn Sink) {
        let clock = self.metrics.first().map_or(0, |clock| clock.read().running);
        for (metric, events) in self.metrics.iter().enumerate().skip(1) {
            let Reading { count, running, .. } = events.read();
            let factor = multiplex_factor(clock, running).filter(|_| events.is_hardware).unwrap_or(1.0);
            sink.event(&Event::global(now, EventKind::Total { metric, count: (count as f64 * factor) as u64 }));
            if events.is_hardware && running == 0 && clock > 0 {
                let reason = "an event never got a hardware counter, so its total is unknown; ask for fewer events";
                sink.event(&Event::global(now, EventKind::Lost { count: 1, reason }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::multiplex_factor;

    #[test]
    fn only_a_counter_that_missed_time_is_scaled() {
        assert_eq!(multiplex_factor(1_000_000, 250_000), Some(4.0));
        assert_eq!(multiplex_factor(1_000_000, 999_000), None);
        assert_eq!(multiplex_factor(1_000_000, 0), None);
    }
}
