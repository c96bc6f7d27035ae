//! Weights as a pprof profile.

use super::proto::{Label, Profile, Sample, ValueType};
use super::tables::Tables;
use crate::profile::{Catalog, Metric, ProcessId, StackId, ThreadId, Unit, Waker};
use crate::query::{Detail, Query, Weights};
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

pub struct Content<'a> {
    /// Each becomes a sample type. The first is the one that viewers open with.
    pub weights: &'a [&'a Weights],
    /// Leaves the other processes out.
    pub process: Option<ProcessId>,
    /// One for each process of the catalog. Without them, samples have no labels of tasks, and threads are summed.
    pub labels: Option<&'a [String]>,
    pub comments: &'a [String],
}

type Key = (Option<ThreadId>, StackId, Detail);

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn value_type(tables: &mut Tables, name: &str, unit: Unit) -> ValueType {
    let unit = match unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Count => "count",
    };
    ValueType { name: tables.string(name), unit: tables.string(unit) }
}

pub fn build(query: &Query, content: &Content) -> Profile {
    let catalog = query.catalog;
    let mut tables = Tables::new(catalog);
    let rows = rows(catalog, content);
    // pprof takes the first mapping for the program.
    let first = rows.iter().filter_map(|((thread, ..), _)| Some(catalog[(*thread)?].process)).min();
    let program = first.map(|process| &catalog[process].executable).filter(|path| !path.is_empty());
    if let Some(module) = catalog.modules.iter().position(|module| Some(&module.path) == program) {
        tables.mapping(module.into());
    }
    for (key, value) in rows {
        let sample = sample(&mut tables, catalog, content.labels, key);
        tables.profile.sample.push(Sample { value, ..sample });
    }
    let measures = content.weights.iter().map(|weights| &weights.measure);
    let sample_type: Vec<_> = measures.map(|measure| value_type(&mut tables, measure.name(), measure.unit())).collect();
    let period_type = Some(value_type(&mut tables, Metric::CPU, Unit::Nanoseconds));
    let comment = content.comments.iter().map(|text| tables.string(text)).collect();
    Profile {
        default_sample_type: sample_type.first().map_or(0, |first| first.name),
        sample_type,
        period_type,
        period: signed(catalog.runs.iter().map(|run| run.cpu_period).max().unwrap_or(0)),
        time_nanos: signed(query.started_at()),
        duration_nanos: signed(query.duration()),
        comment,
        ..tables.profile
    }
}

/// In the order of first use, so that the same recording gives the same bytes.
fn rows(catalog: &Catalog, content: &Content) -> Vec<(Key, Vec<i64>)> {
    let (mut rows, mut indexes) = (Vec::new(), FxHashMap::default());
    for (column, weights) in content.weights.iter().enumerate() {
        for entry in &weights.entries {
            if content.process.is_some_and(|process| process != catalog[entry.thread].process) {
                continue;
            }
            let key = (content.labels.map(|_| entry.thread), entry.stack, entry.detail);
            let index = *indexes.entry(key).or_insert_with(|| {
                rows.push((key, vec![0_i64; content.weights.len()]));
                rows.len() - 1
            });
            let value = &mut rows[index].1[column];
            *value = value.saturating_add(signed(entry.amount.weight));
        }
    }
    rows
}

fn sample(tables: &mut Tables, catalog: &Catalog, labels: Option<&[String]>, (thread, stack, detail): Key) -> Sample {
    let mut label = Vec::new();
    if let Some((thread, labels)) = thread.zip(labels) {
        label.extend(task_labels(tables, catalog, labels, thread).into_iter().flatten());
    }
    let mut location_id = Vec::new();
    match detail {
        Detail::None | Detail::Cpu(_) | Detail::Waker(Waker::Unknown) => {}
        Detail::Syscall(number) => label.extend(tables.text_label("syscall", &crate::syscalls::name(number))),
        Detail::State(state) => label.extend(tables.text_label("state", state.name())),
        Detail::Waker(waker) => {
            let name = match waker {
                Waker::Thread(thread, stack) => {
                    location_id = tables.stack(stack);
                    let process = catalog[thread].process;
                    labels.map_or(&catalog[process].name, |labels| &labels[process.index()])
                }
                Waker::Outside => "[outside]",
                _ => "[interrupt]",
            };
            location_id.extend([tables.marker(name), tables.marker("[woken by]")]);
        }
    }
    location_id.extend(tables.stack(stack));
    Sample { location_id, value: Vec::new(), label }
}

fn task_labels(tables: &mut Tables, catalog: &Catalog, labels: &[String], thread: ThreadId) -> [Option<Label>; 6] {
    let thread = &catalog[thread];
    let process = &catalog[thread.process];
    [
        tables.text_label("process", &labels[thread.process.index()]),
        tables.number_label("pid", process.pid),
        tables.text_label("thread", &thread.name),
        tables.number_label("tid", thread.tid),
        tables.text_label("host", &catalog[process.run].host),
        tables.text_label("cgroup", &process.cgroup),
    ]
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut packer = GzEncoder::new(out, Compression::default());
    packer.write_all(&profile.encode_to_vec())?;
    packer.finish().map(drop)
}
