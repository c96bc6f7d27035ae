//! Sees page faults on a processor that has no tracepoints for them.
//!
//! The kernel's software count of faults gives each one's address, at about the cost of a tracepoint. It does not say
//! which faults copy an inherited page, so a kprobe sees those alone. One on every fault would trap twice for each.

use super::command::link_to_event;
use super::loader::{FAULT_COUNTER, Probes, WRITE_FAULT_PROBE};
use crate::capture::perf::event::{self, Attributes, PerfEvent, Scope};
use crate::capture::perf::{EachCpu, Wanted};
use crate::capture::{Description, Target};
use anyhow::{Context, Result};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::os::fd::{OwnedFd, RawFd};

const KPROBE_TYPE_PATH: &str = "/sys/bus/event_source/devices/kprobe/type";
/// The kernel's handler of a write to a page that is present.
const WRITE_FAULT_HANDLER: &CStr = c"do_wp_page";

pub struct FaultHooks {
    program: RawFd,
    each_cpu: EachCpu,
    /// By CPU.
    counters: FxHashMap<Option<u32>, PerfEvent>,
    _write_link: Option<OwnedFd>,
}

fn link_to_write_faults(probes: &mut Probes) -> Result<OwnedFd> {
    let kind = std::fs::read_to_string(KPROBE_TYPE_PATH).ok().and_then(|text| text.trim().parse().ok());
    let type_ = kind.context("this kernel lacks CONFIG_KPROBE_EVENTS")?;
    let mut attributes = Attributes { type_, size: size_of::<Attributes>() as u32, ..Attributes::default() };
    attributes.__bindgen_anon_3.config1 = WRITE_FAULT_HANDLER.as_ptr() as u64;
    // The program runs for all tasks, whichever one the event is for.
    let event = PerfEvent::open(&attributes, Scope::Ourselves, None)
        .with_context(|| format!("the kernel allows no kprobe on {WRITE_FAULT_HANDLER:?}"))?;
    Ok(link_to_event(probes.load_program(WRITE_FAULT_PROBE)?, &event, 0)?)
}

impl FaultHooks {
    pub fn attach(probes: &mut Probes, description: &mut Description) -> Result<Self> {
        let mut attributes = event::attributes(&event::software(sys::PERF_COUNT_SW_PAGE_FAULTS));
        // The kernel touches the target's memory too, as in `read`.
        attributes.set_exclude_kernel(0);
        attributes.__bindgen_anon_1.sample_period = 1;
        let (each_cpu, events) = EachCpu::open(&Target::Machine, &[Wanted { attributes, cpu: None }])
            .context("--memory cannot follow page faults on each CPU")?;
        let note = |error| format!("The inherited pages that a forked child copies have no stacks: {error:#}.");
        let _write_link = link_to_write_faults(probes).map_err(|error| description.notes.push(note(error))).ok();
        let program = probes.load_program(FAULT_COUNTER)?;
        let mut this = Self { program, each_cpu, counters: FxHashMap::default(), _write_link };
        events.into_iter().try_for_each(|(_, event)| this.add(event))?;
        Ok(this)
    }

    fn add(&mut self, event: PerfEvent) -> Result<()> {
        event.run_on_sample(self.program).context("cannot attach a probe to the count of page faults")?;
        event.set_enabled(true);
        self.counters.insert(event.cpu, event);
        Ok(())
    }

    /// Covers CPUs that have come online too. Until then their pages count as resident, but have no stacks.
    pub fn follow_cpus(&mut self, now: u64) {
        let _ = self.each_cpu.newcomers(now).into_iter().flatten().try_for_each(|(_, event)| self.add(event));
    }
}
