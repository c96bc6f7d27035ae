//! The Firefox Profiler's processed format. It upgrades old versions as it loads them, so we write a fixed one.

mod tables;

use super::Timeline;
use crate::profile::{Catalog, Metric, Unit};
use crate::query::{Activity, Measure, Query, Track, Tracks, escape};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use std::io::{self, Write};
use tables::Tables;

const PROCESSED_VERSION: u32 = 47;
const GECKO_VERSION: u32 = 27;
const CATEGORIES: [(&str, &str); 7] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Kernel", "orange"),
    ("wait", "blue"),
    ("runqueue", "red"),
    ("syscall", "green"),
    ("signal", "purple"),
];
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
    let libs = Value::from_iter(libs);
    write!(out, r#"{{"meta":{},"libs":{libs},"pages":[],"counters":[],"threads":["#, meta(catalog, timeline))?;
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
        out.write_all(if index == 0 { b"{" } else { b",{" })?;
        write_fields(&identity, out)?;
        write_thread(query, timeline.tracks, track, index == 0, out)?;
    }
    writeln!(out, "]}}")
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

/// Each field of an object, followed by a comma.
fn write_fields(object: &Value, out: &mut dyn Write) -> io::Result<()> {
    object.as_object().into_iter().flatten().try_for_each(|(key, value)| write!(out, r#""{key}":{value},"#))
}

/// Streams one, since a tree of JSON values would take many times the size of the file.
fn write_column(key: &str, values: impl Iterator<Item = impl Into<Value>>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#""{key}":["#)?;
    for (index, value) in values.enumerate() {
        write!(out, "{}{}", if index == 0 { "" } else { "," }, value.into())?;
    }
    out.write_all(b"],")
}

fn write_thread(query: &Query, tracks: &Tracks, track: &Track, has_marks: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::default();
    let (points, unit) = (&track.points, tracks.measure.unit());
    out.write_all(br#""samples":{"#)?;
    write_column("time", points.iter().map(|point| milliseconds(point.time)), out)?;
    write_column("stack", points.iter().map(|point| tables.stack(query, point.stack)), out)?;
    let weight = |weight| if unit == Unit::Nanoseconds { json!(milliseconds(weight)) } else { json!(weight) };
    write_column("weight", points.iter().map(|point| weight(point.weight)), out)?;
    if tracks.measure == Measure::Wall || tracks.measure.name() == Metric::CPU {
        // Without it, the activity graph paints the time between two samples as busy.
        write_column("threadCPUDelta", points.iter().map(|point| point.weight * u64::from(point.is_on_cpu)), out)?;
    }
    let weight_type = match unit {
        Unit::Nanoseconds => "tracing-ms",
        Unit::Bytes => "bytes",
        Unit::Count => "samples",
    };
    write!(out, r#""weightType":"{weight_type}","length":{}}},"markers":{{"#, points.len())?;

    let spans = || track.spans.iter().filter(|span| !matches!(span.activity, Activity::Running { .. }));
    let marks = || tracks.marks.iter().filter(|_| has_marks);
    let names = spans().map(|span| span.activity.name()).chain(marks().map(|mark| escape(&query.catalog[mark.name])));
    write_column("name", names.map(|name| tables.string(&name)), out)?;
    let starts = spans().map(|span| span.start).chain(marks().map(|mark| mark.time));
    write_column("startTime", starts.map(milliseconds), out)?;
    let ends = || spans().map(|span| (span.end > span.start).then_some(span.end)).chain(marks().map(|_| None));
    write_column("endTime", ends().map(|end| end.map(milliseconds)), out)?;
    write_column("phase", ends().map(|end| if end.is_some() { INTERVAL } else { INSTANT }), out)?;
    let categories = spans().map(|span| category(span.activity.category()));
    write_column("category", categories.chain(marks().map(|_| 0)), out)?;
    let data = spans().map(|span| {
        let mut data = json!({"type": "wallprof"});
        query.details_of(span.activity).into_iter().for_each(|(key, text)| data[key] = escape(&text).into());
        if let Some(stack) = tables.stack(query, span.stack) {
            data["cause"] = json!({"time": milliseconds(span.start), "stack": stack});
        }
        data
    });
    write_column("data", data.chain(marks().map(|_| Value::Null)), out)?;
    write!(out, r#""length":{}}},"#, ends().count())?;
    write_fields(&tables.describe(query.catalog), out)?;
    write!(out, r#""stringArray":{}}}"#, json!(tables.strings()))
}

fn category(name: &str) -> usize {
    CATEGORIES.iter().position(|category| category.0 == name).unwrap_or(0)
}
