//! Turns the event names that perf users type into the numbers that `perf_event_open` takes.
//!
//! A name is one of: a generic event (`cycles`, `page-faults`, `LLC-load-misses`), a raw code (`r01c2`), an event
//! that a PMU lists in sysfs (`mem-loads`), a PMU with terms (`cpu/event=0x3c,umask=1/`) or a tracepoint
//! (`sched:sched_switch`). A hybrid CPU has one PMU for each kind of core, so one name can need several counters.

mod generic;
mod pmu;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use generic::Generic;
use pmu::Pmu;

const TRACEPOINT: u32 = 2;
const RAW: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSpec {
    /// The metric's name: as typed, without modifiers.
    pub name: String,
    /// One for each PMU that counts the event.
    pub counters: Vec<Counter>,
    pub user: bool,
    pub kernel: bool,
    /// The event counts nanoseconds.
    pub is_clock: bool,
    pub needs_hardware: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    /// `perf_event_attr.type`.
    pub kind: u32,
    pub config: u64,
    pub config1: u64,
    pub config2: u64,
    /// The CPUs on which it can be opened, if not all.
    pub cpus: Option<Vec<u32>>,
}

impl Counter {
    fn new(kind: u32, config: u64) -> Self {
        Self { kind, config, config1: 0, config2: 0, cpus: None }
    }
}

impl EventSpec {
    fn new(name: &str, counters: Vec<Counter>, needs_hardware: bool) -> Self {
        let is_clock = counters.iter().all(|counter| generic::is_clock(counter.kind, counter.config));
        Self { name: name.to_owned(), counters, user: true, kernel: true, is_clock, needs_hardware }
    }
}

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
        Ok(spec)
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
        let counters: Vec<Counter> = owners.iter().map(|pmu| pmu.encode(name)).collect::<Result<_>>()?;
        Ok((!counters.is_empty()).then(|| EventSpec::new(name, counters, on_core)))
    }

    fn generic_on(&self, pmu: &Pmu, event: Generic) -> Counter {
        // Only kernels that know hybrid CPUs accept a PMU in the high half, so leave it out elsewhere.
        let extended_type = if self.is_hybrid() { u64::from(pmu.kind) << 32 } else { 0 };
        Counter { kind: event.kind, ..pmu.counter(extended_type | event.config) }
    }

    fn with_terms(&self, pmu_name: &str, terms: &str) -> Result<EventSpec> {
        let Some(pmu) = self.all.iter().find(|pmu| pmu.name == pmu_name) else {
            ensure!(pmu_name != "cpu" || self.has_hardware_counters(), "this machine has no hardware counters");
            let names: Vec<&str> = self.all.iter().map(|pmu| pmu.name.as_str()).collect();
            bail!("there is no PMU named {pmu_name:?}; this machine has: {}", names.join(", "));
        };
        let (labels, fields): (Vec<&str>, Vec<&str>) = terms.split(',').partition(|term| term.starts_with("name="));
        let name = match labels.last().map(|label| label["name=".len()..].trim_matches('\'')) {
            Some("") => bail!("name= needs a value"),
            Some(label) => label.to_owned(),
            None => format!("{pmu_name}/{terms}/"),
        };
        let fields = fields.join(",");
        let counter = match generic::find(&fields) {
            Some(event) if event.needs_hardware() && pmu.is_core() => self.generic_on(pmu, event),
            _ => pmu.encode(&fields)?,
        };
        Ok(EventSpec::new(&name, vec![counter], pmu.is_core()))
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

/// Splits `a,cpu/x=1,y=2/,b` at the commas outside slashes.
pub fn split_list(text: &str) -> Vec<&str> {
    let mut inside_slashes = false;
    let is_separator = move |letter: char| {
        inside_slashes ^= letter == '/';
        letter == ',' && !inside_slashes
    };
    text.split(is_separator).map(str::trim).collect()
}

/// Reads the kernel's `0-3,8` form, skipping what is malformed.
pub fn parse_cpu_list(text: &str) -> Vec<u32> {
    text.trim().split(',').filter_map(parse_range).flat_map(|(first, last)| first..=last).collect()
}

/// `3` or `0-7`. Both CPU numbers and bit positions fit 16 bits, which bounds what a bad file can make us allocate.
fn parse_range(text: &str) -> Option<(u32, u32)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some((first.parse::<u16>().ok()?.into(), last.parse::<u16>().ok()?.into()))
}

fn raw_code(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    let digits = digits.strip_prefix("0x").unwrap_or(digits);
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// `; did you mean "x"?`, or nothing when no name is close.
fn suggestion(typed: &str, known: impl Iterator<Item = String>) -> String {
    let typed = typed.to_lowercase();
    known
        .map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, name)| *distance <= name.len().max(typed.len()) / 2)
        .map_or_else(String::new, |(_, name)| format!("; did you mean {name:?}?"))
}
