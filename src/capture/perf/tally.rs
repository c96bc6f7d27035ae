//! Reads the counters behind sampled events, to scale for multiplexing and to count what no sample stands for.

use super::event::PerfEvent;
use super::meter::{Clocks, Estimate, Meter};
use crate::capture::Sink;
use crate::events::{Event, EventKind};

/// The sampled events of a recording.
#[derive(Default)]
pub struct Tally {
    /// Software events that run whenever a target does. They may be those that sample CPU time.
    clocks: Vec<PerfEvent>,
    /// Each comes with its metric.
    meters: Vec<(usize, Meter)>,
}

impl Tally {
    pub fn add_clock(&mut self, event: PerfEvent) {
        self.clocks.push(event);
    }

    /// `cpus` are those of the event's kind of core, on a machine that has several.
    pub fn add(&mut self, metric: usize, cpus: Option<&[u32]>, is_hardware: bool, event: PerfEvent) {
        let known = self.meters.iter().position(|(own, meter)| *own == metric && meter.cpus.as_deref() == cpus);
        let index = known.unwrap_or_else(|| {
            self.meters.push((metric, Meter::new(cpus.map(Vec::from), is_hardware)));
            self.meters.len() - 1
        });
        self.meters[index].1.events.push(event);
    }

    pub fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.clocks.iter().chain(self.meters.iter().flat_map(|(_, meter)| &meter.events))
    }

    /// Tells `sink` by how much to scale the samples of each event that had to share a hardware counter, and for how
    /// long each has had one.
    pub fn scale(&mut self, now: u64, sink: &mut dyn Sink) {
        if !self.meters.iter().any(|(_, meter)| meter.is_hardware) {
            return;
        }
        let clocks = Clocks::read(&self.clocks);
        for (metric, meter) in self.meters.iter_mut().filter(|(_, meter)| meter.is_hardware) {
            if let Some(factor) = meter.advance(&clocks) {
                let (metric, cpus) = (*metric, meter.cpus.as_deref());
                sink.event(&Event::global(now, EventKind::Scale { metric, cpus, factor }));
            }
        }
        for (metric, Estimate { wanted, counted, .. }) in self.estimates() {
            if self.meters.iter().any(|(own, meter)| *own == metric && meter.is_hardware) {
                sink.event(&Event::global(now, EventKind::Coverage { metric, wanted, counted }));
            }
        }
    }

    /// Reports each event's count. It must follow a `scale`. CPU time is left out, since context switches give it for
    /// each thread.
    pub fn report_totals(&mut self, now: u64, sink: &mut dyn Sink) {
        let clocks = Clocks::read([]);
        for (_, meter) in self.meters.iter_mut().filter(|(_, meter)| !meter.is_hardware) {
            meter.advance(&clocks);
        }
        for (metric, estimate) in self.estimates() {
            let reason = "an event never got a hardware counter, so its total is unknown; ask for fewer events";
            let kind = estimate.count.map(|count| EventKind::Total { metric, count });
            sink.event(&Event::global(now, kind.unwrap_or(EventKind::Lost { count: 1, reason })));
        }
    }

    fn estimates(&self) -> impl Iterator<Item = (usize, Estimate)> {
        let metrics = std::collections::BTreeSet::from_iter(self.meters.iter().map(|(metric, _)| *metric));
        let meters_of = move |metric| self.meters.iter().filter(move |own| own.0 == metric).map(|(_, meter)| meter);
        metrics.into_iter().map(move |metric| (metric, Estimate::of(meters_of(metric))))
    }
}
