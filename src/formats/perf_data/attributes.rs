//! The events that a file was recorded with: which one a record belongs to, and the metric that each becomes.

use super::fields::Fields;
use crate::arch::{self, Processor};
use crate::events::perf::{Header, Layout};
use crate::profile::{Metric, Unit};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

const EVENT_LIMIT: usize = 1 << 13;
const ID_LIMIT: usize = 1 << 22;
const FIRST_ATTRIBUTE_LEN: usize = 64;

/// Bits of `perf_event_attr`'s flags.
const EXCLUDE_KERNEL: u64 = 1 << 5;
const FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const CONTEXT_SWITCH: u64 = 1 << 26;
const DEFER_CALL_CHAIN: u64 = 1 << 38;

const HARDWARE_NAMES: &str = "cycles instructions cache-references cache-misses branches branch-misses bus-cycles \
    stalled-cycles-frontend stalled-cycles-backend ref-cycles";
const SOFTWARE_NAMES: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults \
    major-faults alignment-faults emulation-faults dummy bpf-output cgroup-switches";

/// One event, as its `perf_event_attr` describes it.
pub struct Attribute {
    pub layout: Layout,
    /// Whether the event has a metric. If so, that metric's index is in `layout`.
    pub is_sampled: bool,
    kind: u32,
    config: u64,
    /// A period, or a frequency if the flags say so. Zero for an event that is only counted.
    rate: u64,
    flags: u64,
    name: Option<String>,
}

impl Attribute {
    fn is_software(&self, config: sys::perf_sw_ids) -> bool {
        self.kind == sys::PERF_TYPE_SOFTWARE && self.config == u64::from(config)
    }

    fn is_clock(&self) -> bool {
        self.is_software(sys::PERF_COUNT_SW_CPU_CLOCK) || self.is_software(sys::PERF_COUNT_SW_TASK_CLOCK)
    }

    fn has(&self, field: sys::perf_event_sample_format) -> bool {
        self.layout.sample_type & u64::from(field) != 0
    }

    fn count(&self, fields: sys::perf_event_sample_format) -> usize {
        (self.layout.sample_type & u64::from(fields)).count_ones() as usize
    }

    fn name(&self) -> String {
        // On hybrid CPUs, the upper half says which kind of core counts.
        let known = |names: &str| names.split(' ').nth(self.config as u32 as usize).map(String::from);
        let name = self.name.clone().filter(|name| !name.is_empty()).or_else(|| match self.kind {
            sys::PERF_TYPE_HARDWARE => known(HARDWARE_NAMES),
            sys::PERF_TYPE_SOFTWARE => known(SOFTWARE_NAMES),
            sys::PERF_TYPE_RAW => Some(format!("r{:x}", self.config)),
            _ => None,
        });
        name.unwrap_or_else(|| format!("event-{}-{:#x}", self.kind, self.config))
    }

    fn what_stacks_lack(&self, can_unwind: bool) -> Option<String> {
        let branches = self.layout.branch_sample_type & u64::from(sys::PERF_SAMPLE_BRANCH_CALL_STACK) != 0;
        if self.has(sys::PERF_SAMPLE_STACK_USER) {
            (!can_unwind).then(|| {
                format!("Stack copies are unwound only for {}, so user code has no callers.", arch::known_titles())
            })
        } else if branches || self.flags & DEFER_CALL_CHAIN != 0 {
            Some(
                "LBR and deferred call chains are not read, so user code has no callers; use --call-graph dwarf or fp."
                    .into(),
            )
        } else {
            let bare = "perf recorded no call chains, so samples have no callers; add --call-graph dwarf.";
            (!self.has(sys::PERF_SAMPLE_CALLCHAIN)).then(|| bare.into())
        }
    }
}

/// What the attributes say about the whole recording.
#[derive(Default)]
pub struct Summary {
    pub metrics: Vec<Metric>,
    pub cpu_period: u64,
    pub kernel: bool,
    pub switches: bool,
    pub notes: Vec<String>,
}

/// All events of a file, and the ids by which records refer to them.
#[derive(Default)]
pub struct Attributes {
    pub list: Vec<Attribute>,
    by_id: FxHashMap<u64, usize>,
}

impl Attributes {
    /// Adds an event from the bytes of its `perf_event_attr` and its ids. Fields that an old perf did not have are
    /// zero.
    pub fn add(&mut self, attribute: &[u8], ids: &[u8]) -> Option<()> {
        let ids = ids.as_chunks().0;
        if attribute.len() < FIRST_ATTRIBUTE_LEN || self.list.len() == EVENT_LIMIT || ids.len() > ID_LIMIT {
            return None;
        }
        let [kind, config, rate, sample_type, read_format, flags, branch_sample_type, user_registers] =
            [0, 8, 16, 24, 32, 40, 72, 80].map(|offset| Fields::at(attribute, offset).u64().unwrap_or(0));
        let sample_id_all = flags & SAMPLE_ID_ALL != 0;
        let layout =
            Layout { sample_type, read_format, branch_sample_type, user_registers, sample_id_all, ..Layout::default() };
        self.by_id.extend(ids.iter().map(|&id| (u64::from_le_bytes(id), self.list.len())));
        self.list.push(Attribute { layout, is_sampled: false, kind: kind as u32, config, rate, flags, name: None });
        (self.by_id.len() <= ID_LIMIT).then_some(())
    }

    pub fn name_by_position(&mut self, index: usize, name: String) {
        if let Some(attribute) = self.list.get_mut(index) {
            attribute.name = Some(name);
        }
    }

    pub fn name_by_id(&mut self, id: u64, name: String) {
        if let Some(&index) = self.by_id.get(&id) {
            self.name_by_position(index, name);
        }
    }

    /// Whether every record has a time. Without times on the records that map code, file order is the best there is.
    pub fn has_times(&self) -> bool {
        self.list.first().is_some_and(|first| first.layout.sample_id_all && first.has(sys::PERF_SAMPLE_TIME))
    }

    /// The index of the event that a record belongs to. perf keeps the id at the same place for all events.
    pub fn owner(&self, header: Header, body: &[u8]) -> Option<usize> {
        let first = self.list.first()?;
        if self.list.len() == 1 {
            return Some(0);
        }
        let words = body.as_chunks().0;
        let (before, after) = if first.has(sys::PERF_SAMPLE_IDENTIFIER) {
            (0, 0)
        } else if first.has(sys::PERF_SAMPLE_ID) {
            let before = sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ADDR;
            (first.count(before), first.count(sys::PERF_SAMPLE_STREAM_ID | sys::PERF_SAMPLE_CPU))
        } else {
            return (!header.is_sample()).then_some(0);
        };
        let find = |word: Option<&[u8; 8]>| self.by_id.get(&u64::from_le_bytes(*word?)).copied();
        if header.is_sample() {
            find(words.get(before))
        } else {
            // The records that perf makes up have no id.
            find(words.iter().nth_back(after).filter(|_| first.layout.sample_id_all)).or(Some(0))
        }
    }

    /// Gives each sampled event its metric.
    pub fn settle(&mut self, processor: Option<&'static Processor>) -> Summary {
        let mut summary = Summary::default();
        // The cores that feed each metric. The same event on the same cores again must not double it.
        let mut sources: Vec<Vec<String>> = Vec::new();
        for attribute in &mut self.list {
            summary.switches |= attribute.flags & CONTEXT_SWITCH != 0;
            let full_name = attribute.name();
            if attribute.is_software(sys::PERF_COUNT_SW_DUMMY) {
                continue;
            } else if attribute.rate == 0 {
                summary.notes.push(format!("{full_name} was read but not sampled, so it is left out."));
                continue;
            }
            attribute.layout.period = match (attribute.flags & FREQUENCY != 0, attribute.is_clock()) {
                (false, _) => attribute.rate,
                (true, true) => 1_000_000_000 / attribute.rate,
                (true, false) => 1,
            };
            let (cores, mut name) = split_hybrid(&full_name);
            let has = |name: &str| summary.metrics.iter().position(|metric| metric.name == name);
            if attribute.is_clock() && has(Metric::CPU).is_none() {
                (name, summary.cpu_period) = (Metric::CPU.into(), attribute.layout.period);
            }
            let known = has(&name);
            let shared = known.filter(|&index| !cores.is_empty() && !sources[index].contains(&cores));
            if known.is_some() && shared.is_none() {
                name = format!("{name}#{}", summary.metrics.len() + 1);
            }
            attribute.layout.metric = shared.unwrap_or_else(|| {
                let unit = if attribute.is_clock() { Unit::Nanoseconds } else { Unit::Count };
                summary.metrics.push(Metric { name, unit });
                sources.push(Vec::new());
                sources.len() - 1
            });
            sources[attribute.layout.metric].push(cores);
            attribute.is_sampled = true;
            summary.kernel |= attribute.flags & EXCLUDE_KERNEL == 0;
            summary.notes.extend(attribute.what_stacks_lack(processor.is_some()));
            attribute.layout.processor = processor;
            if processor.is_none() {
                attribute.layout.sample_type &= !u64::from(sys::PERF_SAMPLE_STACK_USER);
            }
        }
        summary
    }
}

/// `cpu_atom/cycles/u` is `cycles:u` on the cores called `cpu_atom`.
fn split_hybrid(name: &str) -> (String, String) {
    match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [cores @ ("cpu_core" | "cpu_atom" | "cpu_lowpower"), event, modifiers] if !event.contains('=') => {
            let separator = if modifiers.is_empty() || modifiers.starts_with(':') { "" } else { ":" };
            (cores.into(), format!("{event}{separator}{modifiers}"))
        }
        _ => (String::new(), name.into()),
    }
}
