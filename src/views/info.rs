//! `info`: what a file holds and lacks.

use super::events::scaled_from;
use super::grid::{Align, Grid};
use super::text::{self, Ink, Style, bytes, count, counted, duration, quantity};
use super::{caveats, json};
use crate::profile::{Interference, LossKind, Mark, ModuleKind, ProcessId, Run, ThreadId};
use crate::query::{self, Amount, Measure, Quality, Query, Result, command_line, process_label};
use serde_json::{Map, Value, json};
use std::io::{self, Write};

const MAX_PROCESSES: usize = 40;

/// The figures that the text and the JSON share.
pub struct Info<'q> {
    query: &'q Query<'q>,
    totals: Vec<(Measure, Amount)>,
    quality: Quality,
    processes: Vec<(ProcessId, Vec<ThreadId>)>,
    /// The number of samples for each process of the catalog.
    samples: Vec<u64>,
    marks: Vec<Mark>,
}

impl<'q> Info<'q> {
    pub fn new(query: &'q Query, measures: Vec<Measure>) -> Result<Self> {
        let quality = Quality::new(query, &measures)?;
        let mut totals = Vec::new();
        for measure in measures {
            let total = query.weights(&measure)?.total;
            totals.push((measure, total));
        }
        let (processes, samples) = (query.processes(), query::samples_by_process(query)?);
        let mut marks = Vec::new();
        query.profile.for_each(|mark: &Mark| marks.push(*mark))?;
        Ok(Self { query, totals, quality, processes, samples, marks })
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { query, quality, .. } = self;
        let catalog = query.catalog;
        let by_metric = |value: fn(&(Measure, Amount)) -> Value| -> Map<String, Value> {
            self.totals.iter().map(|total| (total.0.name().into(), value(total))).collect()
        };
        let losses = quality.losses.iter().map(
            |(&(kind, reason), count)| json!({"kind": loss_kind_name(kind), "count": count, "reason": catalog[reason]}),
        );
        let marks = self.marks.iter().map(|mark| json!({"name": catalog[mark.name], "time": mark.time}));
        let modules = catalog.modules.iter().filter(|module| module.kind != ModuleKind::Marker);
        let info = json!({
            "complete": query.profile.is_complete(),
            "bytes": query.profile.bytes,
            "damaged_bytes": query.profile.damaged_bytes,
            "duration": query.duration(),
            "metrics": by_metric(|(_, total)| total.weight.into()),
            "units": by_metric(|(measure, _)| json!(measure.unit())),
            "coverage": Map::from_iter(self.totals.iter().filter_map(|(measure, _)| {
                Some((measure.name().into(), query::coverage(catalog, measure.name())?.into()))
            })),
            "samples": quality.samples,
            "stacks": quality.stacks,
            "lost_events": quality.loss_count(LossKind::LostEvents),
            "dropped_stacks": quality.dropped_stacks.max(quality.loss_count(LossKind::DroppedStacks)),
            "truncated_stacks": quality.truncated_stacks,
            "unreadable_files": quality.loss_count(LossKind::UnreadableFiles),
            "missed_processes": quality.loss_count(LossKind::MissedProcesses),
            "gaps": losses.collect::<Value>(),
            "warnings": caveats::caveats(query, quality),
            "marks": marks.collect::<Value>(),
            "runs": catalog.runs.iter().map(run_json).collect::<Value>(),
            "processes": self.processes.iter().map(|(id, threads)| self.process_json(*id, threads)).collect::<Value>(),
            "modules": modules.collect::<Vec<_>>(),
        });
        json::write_line(&info, out)
    }

    fn process_json(&self, id: ProcessId, threads: &[ThreadId]) -> Value {
        let catalog = self.query.catalog;
        let process = &catalog[id];
        let threads = threads.iter().map(|&thread| json!({"tid": catalog[thread].tid, "name": catalog[thread].name}));
        json!({
            "pid": process.pid,
            "name": process.name,
            "command": process.command,
            "executable": process.executable,
            "cgroup": process.cgroup,
            "parent_pid": process.parent.map(|parent| catalog[parent].pid),
            "start": process.start,
            "end": process.end,
            "exit": process.exit,
            "replaced": process.replaced,
            "samples": self.samples[id.index()],
            "threads": threads.collect::<Value>(),
        })
    }

    pub fn render(&self, style: Style) -> String {
        let caveats = caveats::render(&caveats::caveats(self.query, &self.quality), style);
        let sections = [self.facts().render(style) + &caveats, self.metrics().render(style), self.process_list(style)];
        sections.join("\n")
    }

    fn facts(&self) -> Grid {
        let Self { query, quality, .. } = self;
        let mut grid = Grid::new([Align::Left, Align::Left]);
        let mut add = |name: &str, parts: &[String]| {
            let parts: Vec<&str> = parts.iter().map(String::as_str).filter(|part| !part.is_empty()).collect();
            if !parts.is_empty() {
                grid.push(Ink::Plain, [name, &parts.join(", ")]);
            }
        };
        let state = if query.profile.is_complete() { "complete" } else { "incomplete" };
        add("file", &[bytes(query.profile.bytes), state.into()]);
        for run in &query.catalog.runs {
            add("command", &[command_line(&run.command), run.exit.map(text::exit).unwrap_or_default()]);
            let measured = |name, time: Option<u64>| format!("{name} {}", time.map_or_else(|| "-".into(), duration));
            let Interference { steal_ns, throttled_ns, recorder_cpu_ns, .. } = run.interference;
            let costs = [("steal", steal_ns), ("throttled", throttled_ns), ("recorder's cpu", recorder_cpu_ns)];
            add("slowed by", &costs.map(|(name, time)| measured(name, time)));
            add("source", &[run.source.clone(), run.host.clone(), run.kernel.clone()]);
        }
        add("duration", &[duration(query.duration())]);
        add("samples", &[count(quality.samples)]);
        let dropped = quality.dropped_stacks.max(quality.loss_count(LossKind::DroppedStacks));
        let (truncated, dropped) = (count(quality.truncated_stacks) + " truncated", count(dropped) + " dropped");
        add("stacks", &[count(quality.stacks), truncated, dropped]);
        add("lost", &[counted(quality.loss_count(LossKind::LostEvents), "event")]);
        for mark in &self.marks {
            add("mark", &[format!("{} at {}", query.catalog[mark.name], duration(mark.time))]);
        }
        grid
    }

    fn metrics(&self) -> Grid {
        let mut grid = Grid::with_headings([("metric", Align::Left), ("total", Align::Right), ("", Align::Left)]);
        for (measure, total) in &self.totals {
            let (total, remark) = match query::coverage(self.query.catalog, measure.name()) {
                Some(0.0) => ("-".into(), "it never had a counter".into()),
                coverage => {
                    (quantity(total.weight, measure.unit()), coverage.and_then(scaled_from).unwrap_or_default())
                }
            };
            grid.push(Ink::Plain, [measure.name(), &total, &remark]);
        }
        grid
    }

    fn process_list(&self, style: Style) -> String {
        let numbers = ["pid", "threads", "samples"].map(|heading| (heading, Align::Right));
        let mut grid = Grid::with_headings(numbers.into_iter().chain([("process", Align::Name)]));
        for (id, threads) in self.processes.iter().take(MAX_PROCESSES) {
            let process = &self.query.catalog[*id];
            let (threads, samples) = (count(threads.len() as u64), count(self.samples[id.index()]));
            grid.push(Ink::Plain, [process.pid.to_string(), threads, samples, process_label(process)]);
        }
        if let more @ 1.. = self.processes.len().saturating_sub(MAX_PROCESSES) {
            grid.push(Ink::Dim, ["", "", "", &format!("[{} more, which --json lists]", count(more as u64))]);
        }
        grid.render(style)
    }
}

fn run_json(run: &Run) -> Value {
    json!({
        "command": run.command,
        "source": run.source,
        "host": run.host,
        "kernel": run.kernel,
        "recorder_version": run.recorder_version,
        "started_at": run.started_at,
        "duration": run.duration,
        "exit": run.exit,
        "usage": run.usage,
        "interference": run.interference,
        "kernel_sampled": run.recorded.kernel,
        "cpu_period": run.cpu_period,
        "notes": run.notes,
    })
}

/// The name that a kind of loss has in JSON.
pub(super) fn loss_kind_name(kind: LossKind) -> &'static str {
    match kind {
        LossKind::LostEvents => "lost_events",
        LossKind::DroppedStacks => "dropped_stacks",
        LossKind::UnreadableFiles => "unreadable_files",
        LossKind::MissedProcesses => "missed_processes",
        LossKind::Other => "other",
    }
}
