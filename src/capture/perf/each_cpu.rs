//! Events of a cgroup or of the machine, one set on each CPU. The kernel ends those of a CPU that goes offline, and
//! does not bring them back with it.

use super::event::{self, PerfEvent, Scope, Wanted};
use super::refusal;
use crate::capture::Target;
use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as sys;
use std::collections::BTreeMap;
use std::io;

/// How often to look for CPUs that have come or gone, in nanoseconds.
const CHECK_INTERVAL: u64 = 200_000_000;
pub const CAME_ONLINE: &str = "a CPU came online, and up to half a second of its events are missing";

/// An event that only keeps time, which stands still once its CPU has been offline.
struct Sentinel {
    event: PerfEvent,
    last_time: Option<u64>,
}

impl Sentinel {
    fn still_runs(&mut self) -> bool {
        self.event.read().is_ok_and(|reading| self.last_time.replace(reading.enabled) != Some(reading.enabled))
    }
}

/// Keeps the wanted events open on every CPU that is online.
pub struct EachCpu {
    target: Target,
    /// An event that names no CPU is opened on each.
    wanted: Vec<Wanted>,
    sentinels: BTreeMap<u32, Sentinel>,
    checked_at: u64,
    /// The CPUs that the last call of `newcomers` found gone or new.
    pub changed: Vec<u32>,
}

/// Open events, each with the index of the `Wanted` that it was opened for.
type Events = Vec<(usize, PerfEvent)>;

impl EachCpu {
    /// The events are not enabled yet.
    pub fn open(target: &Target, wanted: &[Wanted]) -> Result<(Self, Events)> {
        let mut this = Self {
            target: target.clone(),
            wanted: wanted.into(),
            sentinels: BTreeMap::new(),
            checked_at: 0,
            changed: Vec::new(),
        };
        let mut events = Vec::new();
        for cpu in event::online_cpus() {
            match this.open_on(cpu) {
                Ok(more) => events.extend(more),
                // The CPU has just gone offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => return Err(anyhow!(refusal::on_cpu(&error, target, cpu))),
            }
        }
        Ok((this, events))
    }

    fn open_on(&mut self, cpu: u32) -> io::Result<Events> {
        let dummy = event::attributes(&event::software(sys::PERF_COUNT_SW_DUMMY));
        let event = PerfEvent::open(&dummy, Scope::Anyone, Some(cpu))?;
        let scope = match &self.target {
            Target::Cgroup(cgroup) => Scope::Cgroup(cgroup.descriptor()),
            _ => Scope::Anyone,
        };
        let here = self.wanted.iter().enumerate().filter(|(_, wanted)| wanted.cpu.is_none_or(|own| own == cpu));
        let events = here.map(|(index, wanted)| Ok((index, PerfEvent::open(&wanted.attributes, scope, Some(cpu))?)));
        let events = events.collect::<io::Result<_>>()?;
        event.set_enabled(true);
        self.sentinels.insert(cpu, Sentinel { event, last_time: None });
        Ok(events)
    }

    /// The events, not yet enabled, of each CPU that has come online. Call it often; it paces itself.
    pub fn newcomers(&mut self, now: u64) -> Vec<Events> {
        self.changed.clear();
        if now.saturating_sub(self.checked_at) < CHECK_INTERVAL {
            return Vec::new();
        }
        self.checked_at = now;
        let mut online = event::online_cpus();
        let gone = self.sentinels.extract_if(.., |cpu, sentinel| !online.contains(cpu) || !sentinel.still_runs());
        self.changed.extend(gone.map(|(cpu, _)| cpu));
        online.retain(|cpu| !self.sentinels.contains_key(cpu));
        self.changed.extend(&online);
        online.into_iter().filter_map(|cpu| self.open_on(cpu).ok()).collect()
    }
}
