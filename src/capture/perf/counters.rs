//! Counts events without sampling them.

use super::each_cpu::{CAME_ONLINE, EachCpu};
use super::event::{self, PerfEvent, Scope, Wanted};
use super::meter::{self, Clocks, Estimate, Meter};
use super::{attach, refusal, trial};
use crate::capture::event_names::EventSpec;
use crate::capture::{Target, system};
use anyhow::Result;

/// The result for one event.
pub struct Count {
    pub spec: EventSpec,
    /// The count, scaled up if `coverage` is below one. The error says why nothing was counted.
    pub value: Result<u64, String>,
    /// The share of the time in which the event had a counter.
    pub coverage: f64,
    /// What happened in the kernel is missing, against the user's wish.
    pub user_only: bool,
    /// The CPUs that have the event, if others lack it.
    pub only_on: Option<String>,
}

/// The events of one run of `stat`.
#[derive(Default)]
pub struct Counters {
    counts: Vec<Count>,
    /// Each comes with the index of its count.
    meters: Vec<(usize, Meter)>,
    clocks: Vec<PerfEvent>,
    /// The index of the meter of each wanted event. The clocks come after these.
    owners: Vec<usize>,
    starts_at_exec: bool,
    each_cpu: Option<EachCpu>,
    pub notes: Vec<String>,
}

impl Counters {
    /// Where perf events are forbidden, every count says so.
    pub fn open(target: &Target, specs: &[EventSpec]) -> Result<Self> {
        let kernel = event::may_watch_kernel().map_err(|error| refusal::forbidden(&error));
        let mut this = Self { starts_at_exec: matches!(target, Target::Launched(_)), ..Self::default() };
        let mut wanted = Vec::new();
        for spec in specs {
            let prepared = kernel.clone().and_then(|kernel| this.prepare(spec, kernel, &mut wanted));
            let user_only = kernel == Ok(false) && spec.kernel && !spec.is_clock && !spec.is_machine_wide;
            let (value, only_on) = (prepared.clone().map(|_| 0), prepared.ok().flatten());
            this.counts.push(Count { spec: spec.clone(), value, coverage: 1.0, user_only, only_on });
        }
        wanted.extend(meter::wanted_clocks(target, &wanted));
        let attached = if kernel.is_ok() { attach::attach(target, &wanted)? } else { Default::default() };
        attached.events.into_iter().for_each(|(index, event)| this.add(index, event));
        Ok(Self { each_cpu: attached.each_cpu, notes: attached.notes, ..this })
    }

    /// Makes the meters of the next count. An event of the whole machine is opened at once, since it takes no target,
    /// and others are added to `wanted`. Returns the count's `only_on`.
    fn prepare(&mut self, spec: &EventSpec, kernel: bool, wanted: &mut Vec<Wanted>) -> Result<Option<String>, String> {
        let usable = trial::usable(spec, kernel, |counter| trial::counting_attributes(spec, counter, kernel))?;
        for trial::Usable { counter, cpus } in &usable {
            let events = meter::wanted_on(trial::counting_attributes(spec, counter, kernel), cpus.as_deref());
            if spec.is_machine_wide {
                // Each CPU of the list stands for one package or die, which has counters of its own.
                for Wanted { attributes, cpu } in events {
                    let event = PerfEvent::open(&attributes, Scope::Anyone, cpu);
                    let mut meter = Meter::new(None, true);
                    meter.events.push(event.map_err(|error| refusal::unavailable(spec, &error))?);
                    self.meters.push((self.counts.len(), meter));
                }
            } else {
                self.owners.extend(events.iter().map(|_| self.meters.len()));
                self.meters.push((self.counts.len(), Meter::new(cpus.clone(), spec.needs_hardware)));
                wanted.extend(events);
            }
        }
        Ok(trial::only_on(spec, &usable))
    }

    fn add(&mut self, wanted: usize, event: PerfEvent) {
        match self.owners.get(wanted) {
            Some(&owner) => self.meters[owner].1.events.push(event),
            None => self.clocks.push(event),
        }
    }

    fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.clocks.iter().chain(self.meters.iter().flat_map(|(_, meter)| &meter.events))
    }

    /// Call it just before a launched target is released.
    pub fn start(&self) {
        let waits_for_exec = |event: &PerfEvent| self.starts_at_exec && event.follows_task;
        self.events().filter(|event| !waits_for_exec(event)).for_each(|event| event.set_enabled(true));
    }

    /// Starts counting on CPUs that have come online, and returns a note if there were any. Call it several times a
    /// second.
    pub fn follow_cpus(&mut self) -> Option<&'static str> {
        let newcomers = self.each_cpu.as_mut()?.newcomers(system::now());
        let note = (!newcomers.is_empty()).then_some(CAME_ONLINE);
        for (index, event) in newcomers.into_iter().flatten() {
            event.set_enabled(true);
            self.add(index, event);
        }
        note
    }

    pub fn finish(mut self) -> Vec<Count> {
        self.events().for_each(|event| event.set_enabled(false));
        let clocks = Clocks::read(&self.clocks);
        for (_, meter) in &mut self.meters {
            meter.advance(&clocks);
        }
        for (index, count) in self.counts.iter_mut().enumerate().filter(|(_, count)| count.value.is_ok()) {
            let estimate = Estimate::of(self.meters.iter().filter(|own| own.0 == index).map(|(_, meter)| meter));
            if estimate.counted < estimate.wanted {
                count.coverage = estimate.counted as f64 / estimate.wanted as f64;
            }
            count.value = estimate.count.ok_or_else(|| "it never got a hardware counter; ask for fewer events".into());
        }
        self.counts
    }
}
