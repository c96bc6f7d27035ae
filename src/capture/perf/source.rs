//! The perf source: samples with stack copies, context switches, and news of tasks and mappings.

use super::attach;
use super::buffers::{Buffers, CpuRings};
use super::each_cpu::{CAME_ONLINE, EachCpu};
use super::event::{self, Attributes, PerfEvent, Wanted};
use super::refusal;
use super::ring::{COMMON_FIELDS, Ring};
use super::roster::Roster;
use super::sampled::{self, Limits, Sampled};
use super::sleepers::Sleepers;
use super::tally::Tally;
use crate::capture::HOST;
use crate::capture::procfs::{self, Task};
use crate::capture::{Description, Request, Sink, Source, Stream, Target, Timing, announce};
use crate::events::perf::Layout;
use crate::events::{Event, EventKind};
use anyhow::{Context, Result, anyhow};
use perf_event_open_sys::bindings as sys;
use std::cell::RefCell;
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;
use std::time::Duration;

/// One page fault in this many is sampled, since sampling all would overrun the rings. It is a prime, so that it cannot
/// keep step with a loop.
const FAULT_PERIOD: u64 = 61;

/// The rest of a stack that its copy does not hold is read from the live thread, which must not have gone far. So for
/// this many nanoseconds after such a copy, the rings are drained every few samples.
const DEEP_STACKS_EXPECTED_FOR: u64 = 10_000_000_000;
const SAMPLES_PER_PROMPT_DRAIN: u64 = 4;

/// The part of a [`Sampled`] that is the same on each CPU.
#[derive(Clone, Copy)]
struct Sampling {
    metric: usize,
    attributes: Attributes,
    period: u64,
    is_hardware: bool,
}

/// What an event is opened for, which decides its attributes and its ring.
#[derive(Clone, Copy)]
enum Role {
    Tasks,
    Switches,
    Samples(Sampling),
}

impl Role {
    fn ring(self, rings: &mut CpuRings) -> Option<&mut Ring> {
        match self {
            Self::Tasks => Some(&mut rings.tasks),
            Self::Switches => rings.switches.as_mut(),
            Self::Samples(_) => rings.samples.as_mut(),
        }
    }

    fn attributes(self, stack_copy: usize, kernel: bool) -> Attributes {
        let mut attributes = event::attributes(&event::software(sys::PERF_COUNT_SW_DUMMY));
        match self {
            Self::Tasks => {
                attributes.set_mmap(1);
                attributes.set_mmap2(1);
                attributes.set_comm(1);
                attributes.set_comm_exec(1);
                attributes.set_task(1);
                attributes.set_ksymbol(1);
            }
            Self::Switches => attributes.set_context_switch(1),
            Self::Samples(sampled) => {
                attributes = sampled.attributes;
                let mut fields = sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
                fields |= if kernel { sys::PERF_SAMPLE_CALLCHAIN } else { 0 };
                // With this field, a software event of fixed period gives a sample every time.
                fields |= if sampled.period == 0 { sys::PERF_SAMPLE_PERIOD } else { 0 };
                attributes.sample_type = fields.into();
                attributes.sample_regs_user = HOST.perf_register_mask();
                attributes.sample_stack_user = stack_copy as u32;
                attributes.set_exclude_callchain_kernel((!kernel).into());
                attributes.set_exclude_callchain_user(1);
            }
        }
        attributes.sample_type |= COMMON_FIELDS;
        attributes.set_sample_id_all(1);
        attributes
    }
}

/// The events of one target, and the rings that they write to.
pub struct PerfSource {
    buffers: Buffers,
    task_events: Vec<PerfEvent>,
    switch_events: Vec<PerfEvent>,
    tally: Tally,
    is_paused: bool,
    patience_with_deep_stacks: Duration,
    /// `None` unless waits are recorded.
    sleepers: Option<Sleepers>,
    /// The threads that were running when we attached. Empty for a launched target.
    found: Vec<Task>,
    target: Target,
    /// For each wanted event: its attributes, the index of its CPU, and that of its role.
    routes: Vec<(Attributes, usize, usize)>,
    /// Each comes with its CPUs, unless it has all.
    roles: Vec<(Role, Option<Vec<u32>>)>,
    each_cpu: Option<EachCpu>,
    roster: Option<Rc<RefCell<Roster>>>,
}

/// A CPU that is offline gets rings too if its events can be opened later.
fn cpus_for(target: &Target) -> Vec<u32> {
    if target.is_wide() { event::present_cpus() } else { event::online_cpus() }
}

impl PerfSource {
    pub fn open(target: &Target, request: &Request) -> Result<(Self, Description)> {
        let kernel = event::may_watch_kernel().map_err(|error| anyhow!(refusal::forbidden(&error)))?;
        let mut description =
            Description { source: "perf events".into(), timing: Timing::Switches, ..Description::default() };
        let buffers = Buffers::map(&cpus_for(target), request.buffer_size, true)?;
        let frequency = if buffers.is_short { buffers.bearable_frequency() } else { u64::MAX };
        if frequency < request.frequency {
            description.notes.push(format!(
                "Sampling at {frequency} Hz with {} KiB stack copies, since little memory may be locked; \
                 raise `ulimit -l` for more.",
                buffers.stack_copy().div_ceil(1 << 10)
            ));
        }
        let sampled =
            sampled::choose(request, &Limits { kernel, frequency, fault_period: FAULT_PERIOD }, &mut description);
        let samples = sampled.into_iter().map(|Sampled { metric, attributes, period, cpus, is_hardware }| {
            (Role::Samples(Sampling { metric, attributes, period, is_hardware }), cpus)
        });
        let roles: Vec<_> = [(Role::Tasks, None), (Role::Switches, None)].into_iter().chain(samples).collect();
        let mut source = Self::connect(target, buffers, &roles, kernel, &mut description.notes)?;
        source.patience_with_deep_stacks = Duration::from_nanos(SAMPLES_PER_PROMPT_DRAIN * description.cpu_period);
        source.roster = target.is_wide().then(|| Rc::new(Roster::new(target).into()));
        source.sleepers = (!request.without_waits).then(|| Sleepers::new(target));
        for ring in source.buffers.cpus.iter_mut().flat_map(CpuRings::all) {
            ring.asleep = source.sleepers.as_ref().map(|sleepers| sleepers.asleep.clone());
            ring.roster = source.roster.clone();
        }
        Ok((source, description))
    }

    /// Reports only forks, names and mappings, beside a source that gives the rest. That source also says when threads
    /// end.
    pub fn for_tasks(target: &Target, notes: &mut Vec<String>) -> Result<Self> {
        let mut buffers = Buffers::map(&cpus_for(target), None, false)?;
        buffers.cpus.iter_mut().for_each(|rings| rings.tasks.reports_exits = false);
        Self::connect(target, buffers, &[(Role::Tasks, None)], false, notes)
    }

    /// Opens an event for each role on each of the role's CPUs (`None` for all), and routes it to its ring.
    fn connect(
        target: &Target,
        buffers: Buffers,
        roles: &[(Role, Option<Vec<u32>>)],
        kernel: bool,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let (mut wanted, mut routes) = (Vec::new(), Vec::new());
        for (index, rings) in buffers.cpus.iter().enumerate() {
            let cpu = rings.tasks.cpu;
            let is_here = |cpus: &Option<Vec<u32>>| cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
            for (role_index, (role, _)) in roles.iter().enumerate().filter(|(_, (_, cpus))| is_here(cpus)) {
                let attributes = role.attributes(buffers.stack_copy(), kernel);
                wanted.push(Wanted { attributes, cpu: Some(cpu) });
                routes.push((attributes, index, role_index));
            }
        }
        let attached = attach::attach(target, &wanted)?;
        notes.extend(attached.notes);
        let (task_events, switch_events, tally) = Default::default();
        let mut source = Self {
            buffers,
            task_events,
            switch_events,
            tally,
            is_paused: false,
            patience_with_deep_stacks: Duration::MAX,
            sleepers: None,
            found: attached.tasks,
            target: target.clone(),
            routes,
            roles: roles.into(),
            each_cpu: attached.each_cpu,
            roster: None,
        };
        for (index, event) in attached.events {
            source.route(event, index).context("cannot connect a perf buffer")?;
        }
        Ok(source)
    }

    /// Sends the event's records to the ring of `routes[index]`, and tells that ring how to decode them.
    fn route(&mut self, event: PerfEvent, index: usize) -> Result<()> {
        let (attributes, cpu_index, role_index) = self.routes[index];
        let (role, ref cpus) = self.roles[role_index];
        let ring = role.ring(&mut self.buffers.cpus[cpu_index]).context("it is not mapped")?;
        event.redirect(&ring.owner)?;
        let (sample_type, user_registers) = (attributes.sample_type, attributes.sample_regs_user);
        let layout =
            Layout { sample_type, user_registers, processor: Some(HOST), sample_id_all: true, ..Layout::default() };
        let layout = ring.layouts.entry(event.id()?).or_insert(layout);
        match role {
            Role::Tasks => self.task_events.push(event),
            Role::Switches => self.switch_events.push(event),
            Role::Samples(sampled) => {
                (layout.metric, layout.period) = (sampled.metric, sampled.period);
                match sampled.metric {
                    0 => self.tally.add_clock(event),
                    metric => self.tally.add(metric, cpus.as_deref(), sampled.is_hardware, event),
                }
            }
        }
        Ok(())
    }

    fn enable(&self) {
        self.task_events.iter().chain(&self.switch_events).for_each(|event| event.set_enabled(true));
        self.tally.events().for_each(|event| event.set_enabled(!self.is_paused));
    }

    /// The kernel tells of a loss only in front of the next record that fits, and there may be none.
    fn report_untold_losses(&mut self, now: u64, sink: &mut dyn Sink) {
        let lost = |events: &mut dyn Iterator<Item = &PerfEvent>| {
            events.filter_map(|event| event.read().ok()).map(|reading| reading.lost).sum::<u64>()
        };
        let mut counts =
            [lost(&mut self.task_events.iter()), lost(&mut self.switch_events.iter()), lost(&mut self.tally.events())];
        let mut reasons = [""; 3];
        for (index, ring) in self.buffers.cpus.iter_mut().flat_map(|rings| rings.all().enumerate()) {
            (counts[index], reasons[index]) = (counts[index].saturating_sub(ring.lost), ring.loss_reason);
        }
        for (count, reason) in counts.into_iter().zip(reasons).filter(|(count, _)| *count > 0) {
            sink.event(&Event::global(now, EventKind::Lost { count, reason }));
        }
    }
}

impl Source for PerfSource {
    fn start(&mut self, origin: u64, sink: &mut dyn Sink) -> Result<()> {
        if !matches!(self.target, Target::Launched(_)) {
            // Events are enabled before /proc is read. A mapping made in between is then seen twice, which is harmless,
            // where the other order would miss it.
            self.enable();
            let is_wide = self.target.is_wide();
            let tasks = if is_wide { procfs::threads_in(&self.target) } else { procfs::family_now(&self.found) };
            self.roster.iter().for_each(|roster| roster.borrow_mut().add(&tasks, origin));
            announce::existing_tasks(&tasks, origin, sink);
            if let Some(sleepers) = &self.sleepers {
                tasks.iter().for_each(|task| sleepers.asleep.borrow_mut().add(task.pid, task.tid, origin));
            }
        }
        Ok(())
    }

    fn descriptors(&self) -> Vec<RawFd> {
        let rings = self.buffers.cpus.iter().flat_map(|cpu| cpu.switches.iter().chain(&cpu.samples));
        rings.map(|ring| ring.owner.as_raw_fd()).collect()
    }

    fn task_descriptors(&self) -> Vec<RawFd> {
        self.buffers.cpus.iter().map(|cpu| cpu.tasks.owner.as_raw_fd()).collect()
    }

    fn follow_interpreter(&mut self, change: &crate::events::InterpreterChange) {
        self.sleepers.iter_mut().for_each(|sleepers| sleepers.scripts.follow(change));
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream> {
        let rings = self.buffers.cpus.iter_mut().flat_map(CpuRings::all).map(|ring| ring as &mut dyn Stream);
        rings.chain(self.sleepers.iter_mut().map(|sleepers| sleepers as &mut dyn Stream)).collect()
    }

    fn before_drain(&mut self) {
        self.roster.iter().for_each(|roster| roster.borrow_mut().before_drain());
    }

    fn after_drain(&mut self, now: u64, sink: &mut dyn Sink) {
        self.roster.iter().for_each(|roster| roster.borrow_mut().after_drain(sink));
        for events in self.each_cpu.as_mut().map(|each_cpu| each_cpu.newcomers(now)).unwrap_or_default() {
            let _ = events.into_iter().try_for_each(|(index, event)| self.route(event, index));
            self.enable();
            sink.event(&Event::global(now, EventKind::Lost { count: 1, reason: CAME_ONLINE }));
        }
        if let (Some(each_cpu), Some(roster)) = (&self.each_cpu, &self.roster) {
            each_cpu.changed.iter().for_each(|&cpu| roster.borrow_mut().lose_track_of(cpu, sink));
        }
    }

    fn drained(&mut self, now: u64) -> Duration {
        let mut rings = self.buffers.cpus.iter().filter_map(|cpu| cpu.samples.as_ref());
        let has_deep_stacks = rings.any(|ring| now < ring.last_full_copy + DEEP_STACKS_EXPECTED_FOR);
        let for_stacks = if has_deep_stacks { self.patience_with_deep_stacks } else { Duration::MAX };
        self.sleepers.as_mut().map_or(Duration::MAX, |sleepers| sleepers.look(now)).min(for_stacks)
    }

    fn checkpoint(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tally.scale(now, sink);
    }

    /// Only sampling pauses. Switches are cheap, and without them nobody would know what each thread is doing when the
    /// pause ends.
    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.tally.events().for_each(|event| event.set_enabled(!is_paused));
    }

    fn stop(&mut self) {
        self.each_cpu = None;
        self.tally
            .events()
            .chain(&self.switch_events)
            .chain(&self.task_events)
            .for_each(|event| event.set_enabled(false));
    }

    fn finish(&mut self, now: u64, sink: &mut dyn Sink) {
        self.tally.scale(now, sink);
        self.tally.report_totals(now, sink);
        self.report_untold_losses(now, sink);
    }
}
