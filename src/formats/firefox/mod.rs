//! The Firefox Profiler's processed format. It upgrades old versions as it loads them, so we write a fixed one.
//!
//! The file is JSON, with columns of samples and markers for each thread of a [`Timeline`]. Waits, system calls and
//! signals become markers. `json` streams the columns, while `tables` gathers the stacks and strings that they
//! refer to, which are written after them.

mod json;
mod tables;

use super::Timeline;
use crate::profile::{Catalog, Mark, Metric, Unit};
use crate::query::{Activity, Measure, Query, Track, escape};
use json::Json;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use std::io::{self, Write};
use tables::{CATEGORIES, Tables, category};

const PROCESSED_VERSION: u32 = 47;
const GECKO_VERSION: u32 = 27;
const INSTANT: u8 = 0;
const INTERVAL: u8 = 1;

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

pub fn write(query: &Query, timeline: &Timeline, out: &mut dyn Write) -> io::Result<()> {
    let catalog = query.catalog;
    let libs = catalog.modules.iter().map(|module| {
        let (name, path) = (module.name(), &module.path);
        json!({"name": name, "path": path, "debugName": name, "debugPath": path, "breakpadId": "",
            "codeId": module.build_id, "arch": ""})
    });
    Json::document(out, |json| {
        json.field("meta", meta(catalog, timeline))?;
        json.column("libs", libs)?;
        json.column("pages", [(); 0])?;
        json.column("counters", [(); 0])?;
        json.key("threads").array(|json| write_threads(query, timeline, json))
    })
}

fn write_threads(query: &Query, timeline: &Timeline, json: &mut Json) -> io::Result<()> {
    let catalog = query.catalog;
    let (mut processes, mut pids, mut tids) = (FxHashMap::default(), FxHashSet::default(), FxHashSet::default());
    for (index, (id, track)) in timeline.threads(catalog).enumerate() {
        let (thread, process) = (&catalog[id], &catalog[catalog[id].process]);
        let is_main = !processes.contains_key(&thread.process);
        // An exec or a merge gives several entries one number.
        let unique = |is_new, number: u32| if is_new { number.to_string() } else { format!("{number}.{index}") };
        let pid = processes.entry(thread.process).or_insert_with(|| unique(pids.insert(process.pid), process.pid));
        let label = &timeline.labels[thread.process.index()];
        let identity = json!({
            "name": escape(if thread.name.is_empty() { label } else { &thread.name }), "processName": escape(label),
            "pid": pid, "tid": unique(tids.insert(thread.tid), thread.tid), "isMainThread": is_main,
            "processType": "default", "pausedRanges": [],
            "processStartupTime": milliseconds(process.start), "processShutdownTime": process.end.map(milliseconds),
            "registerTime": milliseconds(thread.start), "unregisterTime": thread.end.map(milliseconds),
        });
        json.object(|json| {
            let mut tables = Tables::default();
            let marks = if index == 0 { &timeline.tracks.marks[..] } else { &[] };
            json.fields(&identity)?;
            json.key("samples")
                .object(|json| write_samples(query, &timeline.tracks.measure, track, &mut tables, json))?;
            json.key("markers").object(|json| write_markers(query, track, marks, &mut tables, json))?;
            tables.write(catalog, json)
        })?;
    }
    Ok(())
}

fn meta(catalog: &Catalog, timeline: &Timeline) -> Value {
    let period = catalog.runs.iter().map(|run| run.cpu_period).max().filter(|&period| period > 0);
    let categories =
        CATEGORIES.map(|(name, colour)| json!({"name": name, "color": colour, "subcategories": ["Other"]}));
    let fields = ["object", "waker", "result", "calls"]
        .map(|key| json!({"key": key, "label": key, "format": "string", "searchable": true}));
    let metric = ("Metric", timeline.tracks.measure.name());
    let facts = std::iter::once(metric).chain(timeline.notes.iter().map(|note| ("Note", note.as_str())));
    let facts =
        Value::from_iter(facts.map(|(label, value)| json!({"label": label, "format": "string", "value": value})));
    json!({
        "version": GECKO_VERSION, "preprocessedProfileVersion": PROCESSED_VERSION,
        "product": escape(timeline.title), "importedFrom": "wallprof", "processType": 0, "stackwalk": 1,
        "startTime": milliseconds(catalog.runs.iter().map(|run| run.started_at).min().unwrap_or(0)),
        "interval": period.map_or(1.0, milliseconds),
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns"},
        // This keeps the viewer from asking a symbol server.
        "symbolicated": true, "symbolicationNotSupported": true,
        "usesOnlyOneStackType": true, "sourceCodeIsNotOnSearchfox": true, "categories": categories,
        "markerSchema": [{"name": "wallprof", "display": ["marker-chart", "marker-table"], "data": fields,
            "chartLabel": "{marker.name}",
            "tableLabel": "{marker.data.object} {marker.data.waker} {marker.data.result}"}],
        "extra": [{"label": "wallprof", "entries": facts}],
    })
}

fn write_samples(
    query: &Query,
    measure: &Measure,
    track: &Track,
    tables: &mut Tables,
    json: &mut Json,
) -> io::Result<()> {
    let (points, unit) = (&track.points, measure.unit());
    json.column("time", points.iter().map(|point| milliseconds(point.time)))?;
    json.column("stack", points.iter().map(|point| tables.stack(query, point.stack)))?;
    let weight = |weight| if unit == Unit::Nanoseconds { json!(milliseconds(weight)) } else { json!(weight) };
    json.column("weight", points.iter().map(|point| weight(point.weight)))?;
    if *measure == Measure::Wall || measure.name() == Metric::CPU {
        // Without this column, the activity graph paints the time between two samples as busy.
        json.column("threadCPUDelta", points.iter().map(|point| point.weight * u64::from(point.is_on_cpu)))?;
    }
    let weight_type = match unit {
        Unit::Nanoseconds => "tracing-ms",
        Unit::Bytes => "bytes",
        Unit::Count => "samples",
    };
    json.field("weightType", weight_type)?;
    json.field("length", points.len())
}

fn write_markers(query: &Query, track: &Track, marks: &[Mark], tables: &mut Tables, json: &mut Json) -> io::Result<()> {
    let spans = || track.spans.iter().filter(|span| !matches!(span.activity, Activity::Running { .. }));
    let marks = || marks.iter();
    let names = spans().map(|span| span.activity.name(query.catalog));
    let names = names.chain(marks().map(|mark| escape(&query.catalog[mark.name])));
    json.column("name", names.map(|name| tables.string(&name)))?;
    let starts = spans().map(|span| span.start).chain(marks().map(|mark| mark.time));
    json.column("startTime", starts.map(milliseconds))?;
    let ends = || spans().map(|span| (span.end > span.start).then_some(span.end)).chain(marks().map(|_| None));
    json.column("endTime", ends().map(|end| end.map(milliseconds)))?;
    json.column("phase", ends().map(|end| if end.is_some() { INTERVAL } else { INSTANT }))?;
    let categories = spans().map(|span| category(span.activity.category()));
    json.column("category", categories.chain(marks().map(|_| 0)))?;
    let data = spans().map(|span| {
        let mut data = json!({"type": "wallprof"});
        span.activity.details(query.catalog).into_iter().for_each(|(key, text)| data[key] = escape(&text).into());
        if let Some(stack) = tables.stack(query, span.stack) {
            data["cause"] = json!({"time": milliseconds(span.start), "stack": stack});
        }
        data
    });
    json.column("data", data.chain(marks().map(|_| Value::Null)))?;
    json.field("length", ends().count())
}
