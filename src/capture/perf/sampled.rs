//! Chooses the events to sample and their periods. The eBPF source samples the same ones.

use super::event::{self, Attributes, PerfEvent, Scope};
use super::refusal;
use crate::capture::event_names::{Counter, EventSpec};
use crate::capture::{Description, Request, SampledMetric, procfs};
use perf_event_open_sys::bindings as sys;

/// The kernel's timer for clock events goes no faster.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;

/// One event to open on each of its CPUs.
pub struct Sampled {
    pub metric: usize,
    pub attributes: Attributes,
    /// Occurrences between two samples. Zero where the kernel adapts the period, and each sample says what it was.
    pub period: u64,
    pub cpus: Option<Vec<u32>>,
    /// It shares the CPU's counters with other events, and may run for only part of the time.
    pub is_hardware: bool,
}

impl Sampled {
    /// Tells an eBPF program the metric, and the period, which a software event does not report.
    pub fn label(&self) -> u64 {
        self.period << 16 | self.metric as u64
    }

    /// The attributes, with the label in a field that the kernel leaves alone.
    pub fn labelled(&self) -> Attributes {
        Attributes { sig_data: self.label(), ..self.attributes }
    }

    pub fn is_tracepoint(&self) -> bool {
        self.attributes.type_ == sys::PERF_TYPE_TRACEPOINT
    }
}

/// What a source can afford to sample.
pub struct Limits {
    /// Whether we may see what happens in the kernel.
    pub kernel: bool,
    /// Samples a second that the buffers can bear.
    pub frequency: u64,
    /// The default period for page faults, which come in bursts.
    pub fault_period: u64,
}

/// Whether the event occurs only in the kernel. Without privilege such an event would read a false zero.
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

/// eBPF programs send little for each sample, so no rate needs lowering for them.
pub fn choose_for_probes(request: &Request, description: &mut Description) -> Vec<Sampled> {
    choose(request, &Limits { kernel: true, frequency: u64::MAX, fault_period: 1 }, description)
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
