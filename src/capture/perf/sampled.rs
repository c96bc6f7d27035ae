//! Chooses the events to sample and their periods. The eBPF source samples the same ones.

use super::event::{self, Attributes};
use super::refusal;
use super::trial::{self, Usable, counting_attributes, is_software};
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
    /// Those of its kind of core, on a machine that has several.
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
    let cpu = EventSpec::new("cpu", vec![event::software(sys::PERF_COUNT_SW_CPU_CLOCK)], false);
    let mut chosen = Vec::new();
    for (spec, period) in [(&cpu, None)].into_iter().chain(request.events.iter().map(|spec| (spec, request.period))) {
        let (metric, cpu_period) = (description.metrics.len(), description.cpu_period);
        let sample = |counter: &Counter| {
            let is_fault = [sys::PERF_COUNT_SW_PAGE_FAULTS, sys::PERF_COUNT_SW_PAGE_FAULTS_MIN];
            let period = match period {
                _ if spec.is_clock => period.unwrap_or(cpu_period).max(SHORTEST_CLOCK_PERIOD),
                Some(period) => period,
                None if spec.needs_hardware => 0,
                None if is_fault.iter().any(|&event| is_software(counter, event)) => limits.fault_period,
                None => 1,
            };
            let mut attributes = counting_attributes(spec, counter, limits.kernel);
            attributes.set_freq((period == 0).into());
            attributes.__bindgen_anon_1.sample_period = if period == 0 { frequency } else { period };
            Sampled { metric, attributes, period, cpus: None, is_hardware: spec.needs_hardware }
        };
        let can_count =
            || trial::usable(spec, limits.kernel, |one| counting_attributes(spec, one, limits.kernel)).is_ok();
        let usable = if metric == 0 {
            Ok(vec![Usable { counter: &spec.counters[0], cpus: None }])
        } else if description.metrics.iter().any(|metric| metric.name == spec.name) {
            Err("an event of that name is in the recording already".into())
        } else if spec.is_machine_wide {
            Err(refusal::only_counted(spec))
        } else {
            trial::usable(spec, limits.kernel, |counter| sample(counter).attributes)
                .map_err(|problem| if can_count() { refusal::only_counted(spec) } else { problem })
        };
        match usable {
            Err(problem) => description.notes.push(format!("`{}` is not recorded: {problem}.", spec.name)),
            Ok(usable) => {
                description.metrics.push(SampledMetric { name: spec.name.clone(), is_time: spec.is_clock });
                description.events.extend((metric > 0).then(|| (spec.clone(), trial::only_on(spec, &usable))));
                description.notes.extend(peculiarities(spec, &usable, &request.events));
                chosen.extend(usable.into_iter().map(|Usable { counter, cpus }| Sampled { cpus, ..sample(counter) }));
            }
        }
    }
    chosen
}

/// Notes on what the metric's name does not tell, and what would mislead in a comparison with the other `events`.
fn peculiarities(spec: &EventSpec, usable: &[Usable], events: &[EventSpec]) -> impl Iterator<Item = String> {
    let name = &spec.name;
    let cpus = trial::only_on(spec, usable).map(|cpus| format!("`{name}` counts only on these CPUs: {cpus}."));
    let is_odd = spec.user != spec.kernel
        && spec.name != spec.text
        && events.iter().any(|other| (other.user, other.kernel) != (spec.user, spec.kernel));
    let mode = if spec.user { "user" } else { "kernel" };
    let mode = is_odd.then(|| format!("`{name}` counts only in {mode} mode, unlike other events here."));
    let scale = spec.scale.as_ref().filter(|scale| scale.factor != 1.0);
    let scale = scale.map(|scale| format!("`{name}` is the raw count, which `stat` multiplies by {}.", scale.factor));
    [cpus, mode, scale].into_iter().flatten()
}
