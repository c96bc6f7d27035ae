//! Counts events without sampling them.

use super::attach;
use super::each_cpu::{CAME_ONLINE, EachCpu};
use super::event::{self, PerfEvent, Reading, Scope, Wanted};
use super::{refusal, sampled};
use crate::capture::event_names::EventSpec;
use crate::capture::{Target, system};
use anyhow::Result;
use perf_event_open_sys::bindings as sys;

/// The result for one event.
pub struct Count {
    pub name: String,
    pub is_time: bool,
    /// The count, scaled up if `coverage` is below one. The error says why nothing was counted.
    pub value: Result<u64, String>,
    /// The share of the target's CPU time in which the event had a counter.
    pub coverage: f64,
    /// What happened in the kernel is missing, against the user's wish.
    pub user_only: bool,
}

/// The events of one run of `stat`.
pub struct Counters {
    counts: Vec<Count>,
    /// Each event comes with the index of its count, or with `None` for a clock that runs whenever a target does.
    events: Vec<(Option<usize>, PerfEvent)>,
    /// The same index for each wanted event, for those that are opened later on a new CPU.
    owners: Vec<Option<usize>>,
    each_cpu: Option<EachCpu>,
    shares_hardware: Vec<bool>,
    pub notes: Vec<String>,
}

impl Counters {
    /// Where perf events are forbidden, every count says so.
    pub fn open(target: &Target, specs: &[EventSpec]) -> Result<Self> {
        let kernel = event::may_watch_kernel().map_err(|error| refusal::forbidden(&error));
        let clock = event::attributes(&event::software(sys::PERF_COUNT_SW_TASK_CLOCK));
        let (mut wanted, mut owners) = (vec![Wanted { attributes: clock, cpu: None }], vec![None]);
        let mut counts = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let value = kernel.clone().and_then(|kernel| usable_events(spec, kernel)).map(|events| {
                owners.extend(events.iter().map(|_| Some(index)));
                wanted.extend(events);
                0
            });
            let user_only = kernel == Ok(false) && spec.kernel && !spec.is_clock;
            counts.push(Count { name: spec.name.clone(), is_time: spec.is_clock, value, coverage: 1.0, user_only });
        }
        let attached = if kernel.is_ok() { attach::attach(target, &wanted)? } else { Default::default() };
        let events: Vec<_> = attached.events.into_iter().map(|(index, event)| (owners[index], event)).collect();
        if !matches!(target, Target::Launched(_)) {
            events.iter().for_each(|(_, event)| event.set_enabled(true));
        }
        let shares_hardware = specs.iter().map(|spec| spec.needs_hardware).collect();
        Ok(Self { counts, events, owners, each_cpu: attached.each_cpu, shares_hardware, notes: attached.notes })
    }

    /// Starts counting on CPUs that have come online, and returns a note if there were any. Call it several times a
    /// second.
    pub fn follow_cpus(&mut self) -> Option<&'static str> {
        let newcomers = self.each_cpu.as_mut()?.newcomers(system::now());
        let note = (!newcomers.is_empty()).then_some(CAME_ONLINE);
        for (index, event) in newcomers.into_iter().flatten() {
            event.set_enabled(true);
            self.events.push((self.owners[index], event));
        }
        note
    }

    pub fn finish(mut self) -> Vec<Count> {
        self.events.iter().for_each(|(_, event)| event.set_enabled(false));
        let sum = |owner: Option<usize>| {
            let readings = self.events.iter().filter(|event| event.0 == owner).filter_map(|event| event.1.read().ok());
            readings.fold((0, 0), |sum, Reading { count, running, .. }| (sum.0 + count, sum.1 + running))
        };
        let (_, clock) = sum(None);
        for (index, count) in self.counts.iter_mut().enumerate().filter(|(_, count)| count.value.is_ok()) {
            let (value, running) = sum(Some(index));
            if self.shares_hardware[index] && running < clock {
                count.coverage = running as f64 / clock as f64;
            }
            count.value = if count.coverage > 0.0 {
                Ok((value as f64 / count.coverage) as u64)
            } else {
                Err("it never got a hardware counter; ask for fewer events".into())
            };
        }
        self.counts
    }
}

fn usable_events(spec: &EventSpec, kernel: bool) -> Result<Vec<Wanted>, String> {
    if !kernel && sampled::happens_in_kernel(spec) {
        return Err(refusal::KERNEL_ONLY.into());
    }
    let try_out = |counter| {
        let attributes = sampled::counting_attributes(spec, counter, kernel);
        PerfEvent::open(&attributes, Scope::Ourselves, None).map_err(|error| refusal::unavailable(spec, &error))?;
        Ok(Wanted { attributes, cpu: None })
    };
    spec.counters.iter().map(try_out).collect()
}
