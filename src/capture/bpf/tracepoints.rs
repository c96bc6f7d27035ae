//! Samples of tracepoints, such as `-e sched:sched_switch`.
//!
//! A program is attached to a tracepoint itself, and not to one task's event. So it picks out the targets, keeps the
//! period and counts the hits, all of which the kernel does for other events.

use super::command::link_to_event;
use super::loader::{Probes, TRACEPOINT_SAMPLER};
use super::maps::SharedArray;
use crate::capture::perf::Sampled;
use crate::capture::perf::event::{PerfEvent, Scope};
use crate::capture::{Description, Sink};
use crate::events::{Event, EventKind};
use anyhow::{Context, Result};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;

/// The sampled tracepoints. Each stays attached for as long as its link is open.
pub struct Tracepoints {
    /// Each link comes with the index of its metric.
    links: Vec<(usize, OwnedFd)>,
    /// How often targets have hit each tracepoint, by metric.
    hits: SharedArray<u64>,
}

impl Tracepoints {
    /// Returns `None` if no tracepoint was chosen.
    pub fn attach(chosen: &[Sampled], probes: &mut Probes, description: &Description) -> Result<Option<Self>> {
        if chosen.is_empty() {
            return Ok(None);
        }
        let program = probes.load_program(TRACEPOINT_SAMPLER)?;
        let attach = |sampled: &Sampled| {
            // The event is never enabled. It only names the tracepoint, and the link keeps it open.
            let event = PerfEvent::open(&sampled.attributes, Scope::Ourselves, None);
            let link = event.and_then(|event| link_to_event(program, &event, sampled.label()));
            let name = &description.metrics[sampled.metric].name;
            Ok((sampled.metric, link.with_context(|| format!("a probe cannot sample `{name}`; use --source perf"))?))
        };
        let links = chosen.iter().map(attach).collect::<Result<_>>()?;
        Ok(Some(Self { links, hits: probes.array("tracepoint_hits", description.metrics.len())? }))
    }

    /// Reports the exact counts, so that the hits after the last sample can be shown as unsampled.
    pub fn report_totals(&self, now: u64, sink: &mut dyn Sink) {
        for &(metric, _) in &self.links {
            let count = self.hits.word(metric).load(Ordering::Relaxed);
            sink.event(&Event::global(now, EventKind::Total { metric, count }));
        }
    }
}
