//! Turns the event names that perf users type into the numbers that `perf_event_open` takes.
//!
//! A name is one of: a generic event (`cycles`, `page-faults`, `LLC-load-misses`), a raw code (`r01c2`), an event
//! that a PMU lists in sysfs (`mem-loads`), a PMU with terms (`cpu/event=0x3c,umask=1/`) or a tracepoint
//! (`sched:sched_switch`). A hybrid CPU has one PMU for each kind of core, and a server one for each memory controller,
//! so one name can need several counters.

mod generic;
mod pmu;
mod spec;
#[cfg(test)]
mod tests;
mod text;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use generic::Generic;
use pmu::Pmu;
pub use spec::{Counter, EventSpec};
pub use text::{cpu_list, parse_cpu_list, split_list};
use text::{file_names, raw_code, suggestion};

const TRACEPOINT: u32 = 2;
const RAW: u32 = 4;

/// The performance monitoring units of one machine.
pub struct Pmus {
    all: Vec<Pmu>,
    tracefs: Vec<PathBuf>,
}

impl Pmus {
    pub fn system() -> Self {
        let tracefs = vec!["/sys/kernel/tracing".into(), "/sys/kernel/debug/tracing".into()];
        Self { tracefs, ..Self::at("/sys/bus/event_source/devices") }
    }

    /// Reads a folder laid out like `/sys/bus/event_source/devices`. Without one, generic names still parse.
    pub fn at(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let all = file_names(path).iter().filter_map(|name| Pmu::read(path, name)).collect();
        Self { all, tracefs: Vec::new() }
    }

    pub fn has_hardware_counters(&self) -> bool {
        self.cores().next().is_some()
    }

    pub fn parse(&self, text: &str) -> Result<EventSpec> {
        ensure!(!text.is_empty(), "an event name is empty; try -e cycles or -e page-faults");
        let (mut spec, modifiers) = if let Some((pmu, rest)) = text.split_once('/') {
            let (terms, modifiers) =
                rest.split_once('/').with_context(|| format!("event {text:?} lacks its closing '/'"))?;
            let spec = self.with_terms(pmu, terms).with_context(|| format!("event {text:?}"))?;
            (spec, modifiers.strip_prefix(':').unwrap_or(modifiers))
        } else {
            let (name, rest) = text.split_once(':').unwrap_or((text, ""));
            match self.named(name)? {
                Some(spec) => (spec, rest),
                None if rest.chars().all(|letter| "ukhpPGH".contains(letter)) => return Err(self.unknown(name)),
                None => {
                    let (event, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
                    (self.tracepoint(name, event)?, modifiers)
                }
            }
        };
        if let Some(letter) = modifiers.chars().find(|letter| !"uk".contains(*letter)) {
            bail!("event {text:?}: the modifier {letter:?} is not supported; there are :u (user) and :k (kernel)");
        }
        if !modifiers.is_empty() {
            (spec.user, spec.kernel) = (modifiers.contains('u'), modifiers.contains('k'));
        }
        ensure!(
            spec.user && spec.kernel || !spec.is_machine_wide,
            "event {text:?} counts outside the cores, where there is no user or kernel mode; leave out :{modifiers}"
        );
        Ok(EventSpec { text: text.into(), ..spec })
    }

    /// Events that differ only in their modifiers, as `cycles:u` and `cycles:k` do, keep those in their names.
    pub fn parse_all<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Result<Vec<EventSpec>> {
        let specs: Vec<EventSpec> = texts.map(|text| self.parse(text)).collect::<Result<_>>()?;
        let named = |spec: &EventSpec| {
            let is_twin = |other: &EventSpec| other.name == spec.name && other.text != spec.text;
            let name = if specs.iter().any(is_twin) { &spec.text } else { &spec.name };
            EventSpec { name: name.clone(), ..spec.clone() }
        };
        Ok(specs.iter().map(named).collect())
    }

    fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.all.iter().filter(|pmu| pmu.is_core())
    }

    fn is_hybrid(&self) -> bool {
        self.cores().count() > 1
    }

    fn named(&self, name: &str) -> Result<Option<EventSpec>> {
        if let Some(event) = generic::find(name) {
            let counters = if event.needs_hardware() && self.is_hybrid() {
                self.cores().map(|pmu| self.generic_on(pmu, event)).collect()
            } else {
                vec![Counter::new(event.kind, event.config)]
            };
            return Ok(Some(EventSpec::new(name, counters, event.needs_hardware())));
        }
        if let Some(code) = raw_code(name) {
            let counters = if self.is_hybrid() {
                self.cores().map(|pmu| pmu.counter(code)).collect()
            } else {
                vec![Counter::new(RAW, code)]
            };
            return Ok(Some(EventSpec::new(name, counters, true)));
        }
        let mut owners: Vec<&Pmu> = self.all.iter().filter(|pmu| pmu.event_terms(name).is_some()).collect();
        let on_core = owners.iter().any(|pmu| pmu.is_core());
        owners.retain(|pmu| pmu.is_core() == on_core);
        let mut families = Vec::from_iter(owners.iter().map(|pmu| format!("{}/{name}/", pmu.family())));
        families.sort();
        families.dedup();
        ensure!(
            on_core || families.len() <= 1,
            "unlike units have an event {name:?}, and their sum would mean nothing; choose among {}",
            families.join(", ")
        );
        (!owners.is_empty()).then(|| spec_on(&owners, name, name)).transpose()
    }

    fn generic_on(&self, pmu: &Pmu, event: Generic) -> Counter {
        // Only kernels that know hybrid CPUs accept a PMU in the high half, so leave it out elsewhere.
        let extended_type = if self.is_hybrid() { u64::from(pmu.kind) << 32 } else { 0 };
        Counter { kind: event.kind, ..pmu.counter(extended_type | event.config) }
    }

    fn with_terms(&self, pmu_name: &str, terms: &str) -> Result<EventSpec> {
        let pmus = self.instances(pmu_name);
        let Some(&pmu) = pmus.first() else {
            ensure!(pmu_name != "cpu" || self.has_hardware_counters(), "this machine has no hardware counters");
            let mut names: Vec<&str> = self.all.iter().map(Pmu::family).collect();
            names.dedup();
            bail!("there is no PMU named {pmu_name:?}; this machine has: {}", names.join(", "));
        };
        let (labels, fields): (Vec<&str>, Vec<&str>) = terms.split(',').partition(|term| term.starts_with("name="));
        let name = match labels.last().map(|label| label["name=".len()..].trim_matches('\'')) {
            Some("") => bail!("name= needs a value"),
            Some(label) => label.to_owned(),
            None => format!("{pmu_name}/{terms}/"),
        };
        let fields = fields.join(",");
        match generic::find(&fields) {
            Some(event) if event.needs_hardware() && pmu.is_core() => {
                Ok(EventSpec::new(&name, vec![self.generic_on(pmu, event)], true))
            }
            _ => spec_on(&pmus, &name, &fields),
        }
    }

    /// The PMU of that name, or else all instances of that unit. As in perf, `uncore_` may be left out.
    fn instances(&self, name: &str) -> Vec<&Pmu> {
        let is_called = |own: &str| own == name || own.strip_prefix("uncore_") == Some(name);
        let tests: [&dyn Fn(&Pmu) -> bool; 2] =
            [&|pmu| pmu.name == name, &|pmu| is_called(&pmu.name) || is_called(pmu.family())];
        let mut found = tests.iter().map(|test| Vec::from_iter(self.all.iter().filter(|pmu| test(pmu))));
        found.find(|pmus| !pmus.is_empty()).unwrap_or_default()
    }

    fn tracepoint(&self, group: &str, event: &str) -> Result<EventSpec> {
        let name = format!("{group}:{event}");
        let mut denied = false;
        for events in self.tracefs.iter().map(|root| root.join("events")) {
            match fs::read_to_string(events.join(group).join(event).join("id")) {
                Ok(id) => {
                    let id = id.trim().parse().with_context(|| format!("tracepoint {name:?} has a malformed id"))?;
                    return Ok(EventSpec::new(&name, vec![Counter::new(TRACEPOINT, id)], false));
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied => denied = true,
                Err(_) if events.is_dir() => {
                    let known = file_names(&events).into_iter().flat_map(|group| {
                        file_names(&events.join(&group)).into_iter().map(move |event| format!("{group}:{event}"))
                    });
                    bail!("unknown tracepoint {name:?}{}", suggestion(&name, known));
                }
                Err(_) => {}
            }
        }
        ensure!(!denied, "tracepoint {name:?}: only root may read /sys/kernel/tracing; run with sudo");
        bail!("tracepoint {name:?}: tracefs is not mounted; run: sudo mount -t tracefs tracefs /sys/kernel/tracing")
    }

    fn unknown(&self, name: &str) -> anyhow::Error {
        let known = generic::names().chain(self.all.iter().flat_map(Pmu::event_names));
        let hint = match suggestion(name, known) {
            hint if hint.is_empty() => {
                "; events are named as in perf: cycles, page-faults, r01c2, cpu/event=0x3c/".into()
            }
            hint => hint,
        };
        anyhow!("unknown event {name:?}{hint}")
    }
}

/// The sum of an event over PMUs that are all kinds of core, or all instances of one unit.
fn spec_on(pmus: &[&Pmu], name: &str, terms: &str) -> Result<EventSpec> {
    let counters = pmus.iter().map(|pmu| pmu.encode(terms)).collect::<Result<_>>()?;
    let scale = pmus[0].scale(terms)?;
    for pmu in &pmus[1..] {
        let (first, other) = (&pmus[0].name, &pmu.name);
        ensure!(
            pmu.scale(terms)? == scale,
            "{first} and {other} count {terms:?} in unlike units; write {first}/{terms}/"
        );
    }
    let spec = EventSpec::new(name, counters, pmus[0].is_core());
    Ok(EventSpec { is_machine_wide: pmus[0].is_machine_wide(), scale, ..spec })
}
