//! Finds out which counters of an event this machine can open, before any is opened on a target.

use super::event::{self, Attributes, PerfEvent, Scope};
use super::refusal;
use crate::capture::event_names::{Counter, EventSpec, cpu_list};
use perf_event_open_sys::bindings as sys;

/// A counter that opens.
pub struct Usable<'a> {
    pub counter: &'a Counter,
    /// The CPUs on which it must be opened one by one. `None` if it works on all, and can follow a thread anywhere.
    pub cpus: Option<Vec<u32>>,
}

/// Whether the event occurs only in the kernel. Without privilege such an event would read a false zero.
fn happens_in_kernel(spec: &EventSpec) -> bool {
    let kernel_events = [sys::PERF_COUNT_SW_CONTEXT_SWITCHES, sys::PERF_COUNT_SW_CPU_MIGRATIONS];
    let is_kernel_event = |counter: &Counter| {
        counter.kind == sys::PERF_TYPE_TRACEPOINT || kernel_events.iter().any(|&event| is_software(counter, event))
    };
    !spec.user || spec.counters.iter().any(is_kernel_event)
}

pub fn is_software(counter: &Counter, event: sys::perf_sw_ids) -> bool {
    (counter.kind, counter.config) == (sys::PERF_TYPE_SOFTWARE, event.into())
}

pub fn counting_attributes(spec: &EventSpec, counter: &Counter, may_watch_kernel: bool) -> Attributes {
    let mut attributes = event::attributes(counter);
    attributes.set_exclude_user((!spec.user).into());
    // A unit outside the cores knows no modes, and refuses an event that leaves one out.
    attributes.set_exclude_kernel((!spec.is_machine_wide && (!spec.kernel || !may_watch_kernel)).into());
    attributes.set_exclude_hv((!spec.is_machine_wide).into());
    attributes
}

/// The counters that open with these attributes, or why none does. A kind of core may lack an event that another has,
/// but a sum over only some instances of a unit would be a wrong number.
pub fn usable<'a>(
    spec: &'a EventSpec,
    may_watch_kernel: bool,
    attributes: impl Fn(&Counter) -> Attributes,
) -> Result<Vec<Usable<'a>>, String> {
    if !may_watch_kernel && happens_in_kernel(spec) {
        return Err(refusal::KERNEL_ONLY.into());
    }
    let (present, online) = (event::present_cpus(), event::online_cpus());
    let scope = if spec.is_machine_wide { Scope::Anyone } else { Scope::Ourselves };
    let (mut found, mut lack) = (Vec::new(), None);
    for counter in &spec.counters {
        let is_on_all = |cpus: &Vec<u32>| !spec.is_machine_wide && present.iter().all(|cpu| cpus.contains(cpu));
        let cpus = counter.cpus.clone().filter(|cpus| !is_on_all(cpus));
        let cpu = cpus.iter().flatten().copied().find(|cpu| online.contains(cpu));
        if cpus.is_some() && cpu.is_none() {
            continue;
        }
        match PerfEvent::open(&attributes(counter), scope, cpu) {
            Ok(_) => found.push(Usable { counter, cpus }),
            Err(error) if !spec.is_machine_wide && refusal::is_unsupported(&error) => lack = Some(error),
            Err(error) => return Err(refusal::unavailable(spec, &error)),
        }
    }
    match lack {
        _ if !found.is_empty() => Ok(found),
        Some(error) => Err(refusal::unavailable(spec, &error)),
        None => Err("the CPUs that count it are offline".into()),
    }
}

/// The CPUs on which an event of the cores counts, as in `0-3,8`, if that leaves out some that are online.
pub fn only_on(spec: &EventSpec, usable: &[Usable]) -> Option<String> {
    let counts_on = |cpu: &u32| usable.iter().any(|usable| usable.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu)));
    let (counted, others): (Vec<u32>, Vec<u32>) = event::online_cpus().into_iter().partition(counts_on);
    (!spec.is_machine_wide && !others.is_empty()).then(|| cpu_list(&counted))
}
