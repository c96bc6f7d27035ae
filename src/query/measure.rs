//! The metrics that can be asked for, and which of them a recording holds.

use super::{QueryError, Result, escape, nearest};
use crate::profile::{Catalog, Marker, Metric, Recorded, Unit};

/// What `--metric` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    Cpu,
    Wait,
    Runqueue,
    Wall,
    Switches,
    /// The involuntary switches.
    Preemptions,
    /// Wall time along the critical path.
    CriticalPath,
    Syscalls,
    SyscallTime,
    SyscallErrors,
    AllocCount,
    AllocBytes,
    LeakedBytes,
    PeakBytes,
    /// Allocations that their thread freed before its next one.
    Temporary,
    Calls,
    /// A sampled event, or a metric of an imported file.
    Event(Metric),
}

use Measure::*;

fn listed(measures: &[Measure]) -> String {
    let names = Vec::from_iter(measures.iter().map(|measure| escape(measure.name())));
    if names.is_empty() { "no metric".into() } else { names.join(", ") }
}

impl Measure {
    #[rustfmt::skip]
    const BUILT_IN: [Self; 14] = [
        Cpu, Wait, Runqueue, Wall, Switches, Syscalls, SyscallTime, SyscallErrors,
        AllocCount, AllocBytes, LeakedBytes, PeakBytes, Temporary, Calls,
    ];

    /// Parts of other measures, which lists of what a file holds leave out.
    const DERIVED: [Self; 2] = [Preemptions, CriticalPath];

    pub fn name(&self) -> &str {
        match self {
            Cpu => Metric::CPU,
            Wait => "wait",
            Runqueue => "runqueue",
            Wall => "wall",
            Switches => "switches",
            Preemptions => "preemptions",
            CriticalPath => "critical-path",
            Syscalls => "syscalls",
            SyscallTime => "syscall-time",
            SyscallErrors => "syscall-errors",
            AllocCount => "alloc-count",
            AllocBytes => "alloc-bytes",
            LeakedBytes => "leaked-bytes",
            PeakBytes => "peak-bytes",
            Temporary => "temporary",
            Calls => "calls",
            Event(metric) => &metric.name,
        }
    }

    pub fn unit(&self) -> Unit {
        match self {
            Cpu | Wait | Runqueue | Wall | CriticalPath | SyscallTime => Unit::Nanoseconds,
            Switches | Preemptions | Syscalls | SyscallErrors | AllocCount | Temporary | Calls => Unit::Count,
            AllocBytes | LeakedBytes | PeakBytes => Unit::Bytes,
            Event(metric) => metric.unit,
        }
    }

    /// Its entries say which system call they belong to.
    pub fn is_of_syscalls(&self) -> bool {
        matches!(self, Syscalls | SyscallTime | SyscallErrors)
    }

    pub fn is_of_heap(&self) -> bool {
        matches!(self, AllocCount | AllocBytes | LeakedBytes | PeakBytes | Temporary)
    }

    /// All that the recording holds, the default first.
    pub fn available(catalog: &Catalog) -> Vec<Self> {
        let is_held = |measure: &Self| {
            let is_sampled = *measure == Cpu && catalog.metrics.iter().any(|metric| metric.name == Metric::CPU);
            is_sampled || catalog.runs.iter().any(|run| measure.is_in(&run.recorded))
        };
        let mut measures: Vec<Self> = Self::BUILT_IN.into_iter().filter(is_held).collect();
        let listed = catalog.runs.iter().flat_map(|run| &run.recorded.metrics);
        for name in listed.chain(catalog.metrics.iter().map(|metric| &metric.name)) {
            let is_hidden = name == Marker::Damaged.name() || name.starts_with(Metric::EDGE_PREFIX);
            if !is_hidden && measures.iter().all(|measure| measure.name() != name) {
                let metric = catalog.metrics.iter().find(|metric| metric.name == *name).cloned();
                measures.push(Event(metric.unwrap_or_else(|| Metric { name: name.clone(), unit: Unit::Count })));
            }
        }
        // An imported file lists its default first.
        let default =
            catalog.runs.first().filter(|run| run.totals.is_some()).and_then(|run| run.recorded.metrics.first());
        measures.sort_by_key(|measure| default.is_none_or(|name| name != measure.name()));
        measures
    }

    /// The first of one file's measures that the others hold too. `None` if there is only a file without any.
    pub fn first_shared(catalogs: &[&Catalog]) -> Result<Option<Self>> {
        let held = Vec::from_iter(catalogs.iter().map(|catalog| Self::available(catalog)));
        let is_shared = |wanted: &&Self| held.iter().all(|all| all.iter().any(|one| one.name() == wanted.name()));
        match held.iter().flatten().find(is_shared) {
            None if held.len() > 1 => {
                let lists = Vec::from_iter(held.iter().map(|measures| listed(measures)));
                let problem = format!("the files share no metric: one holds {}", lists.join("; the other "));
                Err(QueryError::Unanswerable(problem))
            }
            found => Ok(found.cloned()),
        }
    }

    /// The measure of that name, or the recording's default.
    pub fn find(catalog: &Catalog, name: Option<&str>) -> Result<Self> {
        let available = Self::available(catalog);
        if let Some(found) = available.iter().find(|measure| name.is_none_or(|name| measure.name() == name)) {
            return Ok(found.clone());
        }
        let name = name.unwrap_or(Metric::CPU);
        let derived = Self::DERIVED.into_iter().find(|measure| measure.name() == name);
        if let Some(found) = derived.filter(|_| available.contains(&Switches)) {
            return Ok(found);
        }
        let built_in = [&Self::BUILT_IN[..], &Self::DERIVED].concat();
        let problem = match built_in.iter().find(|measure| measure.name() == name) {
            Some(measure) => format!("`{name}` was not recorded; {}", measure.how_to_record()),
            None => match nearest(name, available.iter().chain(&built_in).map(Self::name)) {
                Some(near) => format!("there is no metric `{name}`; did you mean `{}`?", escape(near)),
                None => format!("there is no metric `{name}`; if it is an event, record with `-e {name}`"),
            },
        };
        Err(QueryError::Unanswerable(format!("{problem} (this file holds {})", listed(&available))))
    }

    fn is_in(&self, recorded: &Recorded) -> bool {
        match self {
            Cpu => recorded.switches || recorded.metrics.iter().any(|name| name == Metric::CPU),
            Wait | Runqueue | Wall | Switches | Preemptions | CriticalPath => recorded.switches,
            Syscalls | SyscallTime | SyscallErrors => recorded.syscalls,
            AllocCount | AllocBytes | LeakedBytes | PeakBytes | Temporary => recorded.heap,
            Calls => recorded.calls,
            Event(metric) => recorded.metrics.contains(&metric.name),
        }
    }

    fn how_to_record(&self) -> &'static str {
        match self {
            Cpu | Wait | Runqueue | Wall | Switches | Preemptions | CriticalPath => {
                "`wallprof record` takes it by default"
            }
            Syscalls | SyscallTime | SyscallErrors => "record with `--syscalls`",
            AllocCount | AllocBytes | LeakedBytes | PeakBytes | Temporary => "record with `--heap`",
            Calls => "record with `--calls`",
            Event(_) => "record with `-e`",
        }
    }
}
