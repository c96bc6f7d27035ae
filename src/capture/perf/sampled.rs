//! Chooses the events to sample and their periods. The eBPF source samples the same ones.

use super::event::{self, Attributes, PerfEvent, Scope};
use super::event_names::{Counter, EventSpec};
use super::refusal;
use crate::capture::{Description, Request, SampledMetric, procfs};
use perf_event_open_sys::bindings as sys;

/// The kernel's timer for clock events goes no faster.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

/// One event to open on each of its CPUs.
pub struct Sampled {
    pub metric: usize,
    pub attributes: Attributes,
    /// Zero where the kernel adapts it, and each sample says what it was.
    pub period: u64,
    pub cpus: Option<Vec<u32>>,
    /// It shares the CPU's counters with other events, and may run for only part of the time.
    pub is_hardware: bool,
}

pub struct Limits {
    pub kernel: bool,
    /// Samples a second that the buffers can bear.
    pub frequency: u64,
    /// The default for page faults, which come in bursts.
    pub fault_period: u64,
}

/// Without privilege such an event reads a false zero.
pub fn happens_in_kernel(spec: &EventSpec) -> bool {
    let kernel_events = [sys::PERF_COUNT_SW_CONTEXT_SWITCHES, sys::PERF_COUNT_SW_CPU_MIGRATIONS];
    let is_kernel_event = |counter: &Counter| {
        counter.kind == sys::PERF_TYPE_TRACEPOINT || kernel_events.iter().any(|&event| is_software(counter, event))
    };
    !spec.user || spec.counters.iter().any(is_kernel_event)
}

fn is_software(counter: &Counter, event: sys::perf_sw_ids) -> bool {
    (counter.kind, counter.config) == (sys::PERF_TYPE_SOFTWARE, event.into())
}

pub fn counting_attributes(spec: &EventSpec, counter: &Counter, may_watch_kernel: bool) -> Attributes {
    let mut attributes = event::attributes(counter);
    attributes.set_exclude_user((!spec.user).into());
    attributes.set_exclude_kernel((!spec.kernel || !may_watch_kernel).into());
    attributes
}

/// CPU time first, then each requested event that this machine can sample. The rest become notes.
pub fn choose(request: &Request, limits: &Limits, description: &mut Description) -> Vec<Sampled> {
    description.kernel_stacks = limits.kernel;
    if request.frequency == 0 {
        return Vec::new();
    }
    let mut frequency = request.frequency.min(limits.frequency);
    let allowed = procfs::kernel_number("perf_event_max_sample_rate").map_or(u64::MAX, |rate| rate.max(1) as u64);
    if frequency > allowed {
        frequency = allowed;
        description.notes.push(format!("Sampling at {allowed} Hz, which is kernel.perf_event_max_sample_rate."));
    }
    description.cpu_period = (1_000_000_000 / frequency).max(SHORTEST_CLOCK_PERIOD);
    let clock = event::software(sys::PERF_COUNT_SW_CPU_CLOCK);
    let cpu = EventSpec {
        name: "cpu".into(),
        counters: vec![clock],
        user: true,
        kernel: true,
        is_clock: true,
        needs_hardware: false,
    };
    let mut chosen = Vec::new();
    for (spec, period) in [(&cpu, None)].into_iter().chain(request.events.iter().map(|spec| (spec, request.period))) {
        let metric = description.metrics.len();
        let sample = |counter: &Counter| {
            let is_fault = [sys::PERF_COUNT_SW_PAGE_FAULTS, sys::PERF_COUNT_SW_PAGE_FAULTS_MIN];
            let period = match period {
                _ if spec.is_clock => period.unwrap_or(description.cpu_period).max(SHORTEST_CLOCK_PERIOD),
                Some(period) => period,
                None if spec.needs_hardware => 0,
                None if is_fault.iter().any(|&event| is_software(counter, event)) => limits.fault_period,
                None => 1,
            };
            let mut attributes = counting_attributes(spec, counter, limits.kernel);
            attributes.set_freq((period == 0).into());
            attributes.__bindgen_anon_1.sample_period = if period == 0 { frequency } else { period };
            Sampled { metric, attributes, period, cpus: counter.cpus.clone(), is_hardware: spec.needs_hardware }
        };
        let events: Vec<_> = spec.counters.iter().map(sample).collect();
        let problem = if description.metrics.iter().any(|metric| metric.name == spec.name) {
            Some("an event of that name is in the recording already".into())
        } else if !limits.kernel && happens_in_kernel(spec) {
            Some(refusal::KERNEL_ONLY.into())
        } else {
            let try_out = |event: &Sampled| PerfEvent::open(&event.attributes, Scope::Ourselves, None).err();
            events.iter().filter(|_| metric > 0).find_map(try_out).map(|error| refusal::unavailable(spec, &error))
        };
        match problem {
            Some(problem) => description.notes.push(format!("`{}` is not recorded: {problem}.", spec.name)),
            None => {
                description.metrics.push(SampledMetric { name: spec.name.clone(), is_time: spec.is_clock });
                chosen.extend(events);
            }
        }
    }
    chosen
}
