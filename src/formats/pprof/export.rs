//! Weights as a pprof profile.

use super::proto::{Label, Profile, Sample, ValueType};
use super::rows::{Key, Rows};
use super::sample_count_key;
use super::tables::Tables;
use crate::formats::executables;
use crate::formats::import::SAMPLES;
use crate::profile::{Catalog, Metric, ProcessId, ThreadId, Unit, Waker};
use crate::query::{Amount, Detail, Measure, Query, Weights};
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use std::io::{self, BufWriter, Write};

/// What to put into a profile.
pub struct Content<'a> {
    /// Each becomes a sample type. The first is the one that viewers open with.
    pub weights: &'a [&'a Weights],
    /// If set, all other processes are left out.
    pub process: Option<ProcessId>,
    /// A name for each process of the catalog. Without them, samples have no labels of tasks, and threads are summed.
    pub labels: Option<&'a [String]>,
    pub comments: &'a [String],
}

impl Content<'_> {
    fn rows(&self, catalog: &Catalog) -> Rows<'_> {
        let is_kept = |thread: ThreadId| self.process.is_none_or(|process| process == catalog[thread].process);
        Rows::new(self.weights, self.labels.is_some(), is_kept)
    }
}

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

/// The whole profile in memory, for those who change it before they write it.
pub fn build(query: &Query, content: &Content) -> Profile {
    let (catalog, mut samples) = (query.catalog, Vec::new());
    let rows = content.rows(catalog);
    let tables = describe(query, content, &rows, |sample| samples.push(sample));
    Profile { sample: samples, ..tables.profile }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut packer = GzEncoder::new(out, Compression::default());
    packer.write_all(&profile.encode_to_vec())?;
    packer.finish().map(drop)
}

/// As [`build`] and [`write`], with one sample in memory at a time. Messages that follow each other read as one, so the
/// profile goes out in parts, in the order of its fields.
pub fn stream(query: &Query, content: &Content, out: &mut dyn Write) -> io::Result<()> {
    let rows = content.rows(query.catalog);
    // The first field refers to strings that are numbered after those of the samples, so these are made twice.
    let mut tables = describe(query, content, &rows, drop);
    let mut packer = BufWriter::new(GzEncoder::new(out, Compression::default()));
    let mut put = |part: &Profile| packer.write_all(&part.encode_to_vec());
    put(&Profile { sample_type: std::mem::take(&mut tables.profile.sample_type), ..Profile::default() })?;
    for row in rows.iter() {
        put(&Profile { sample: vec![sample(&mut tables, query.catalog, content, row)], ..Profile::default() })?;
    }
    put(&tables.profile)?;
    packer.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
}

/// Hands each sample to `take`, and returns tables whose profile has all else.
fn describe<'c>(query: &Query<'c>, content: &Content, rows: &Rows, mut take: impl FnMut(Sample)) -> Tables<'c> {
    let catalog = query.catalog;
    let mut tables = Tables::new(catalog);
    // pprof takes the first mapping for the program.
    let first = rows.iter().filter_map(|((thread, ..), _)| Some(catalog[thread?].process)).min();
    let program =
        first.map(|process| executables::module_paths(catalog)[process.index()]).filter(|path| !path.is_empty());
    if let Some(module) = catalog.modules.iter().position(|module| Some(&*module.path) == program) {
        tables.mapping(module.into());
    }
    rows.iter().for_each(|row| take(sample(&mut tables, catalog, content, row)));
    let measures = content.weights.iter().map(|weights| &weights.measure);
    let sample_type: Vec<_> = measures.map(|measure| value_type(&mut tables, measure.name(), measure.unit())).collect();
    let period_type = Some(value_type(&mut tables, Metric::CPU, Unit::Nanoseconds));
    let comment = content.comments.iter().map(|text| tables.string(text)).collect();
    tables.profile = Profile {
        default_sample_type: sample_type.first().map_or(0, |first| first.name),
        sample_type,
        period_type,
        period: signed(catalog.runs.iter().map(|run| run.cpu_period).max().unwrap_or(0)),
        time_nanos: signed(query.started_at()),
        duration_nanos: signed(query.duration()),
        comment,
        ..tables.profile
    };
    tables
}

fn sample(tables: &mut Tables, catalog: &Catalog, content: &Content, (key, amounts): (Key, Vec<Amount>)) -> Sample {
    let mut sample = sample_without_values(tables, catalog, content.labels, key);
    for (Weights { measure, .. }, amount) in content.weights.iter().zip(amounts) {
        sample.value.push(signed(amount.weight));
        if amount.samples > 0 && matches!(measure, Measure::Cpu | Measure::Event(_)) && measure.name() != SAMPLES {
            let key = tables.string(&sample_count_key(measure.name()));
            sample.label.push(Label { key, text: 0, number: signed(amount.samples) });
        }
    }
    sample
}

fn sample_without_values(
    tables: &mut Tables,
    catalog: &Catalog,
    labels: Option<&[String]>,
    (thread, stack, detail): Key,
) -> Sample {
    let mut label = Vec::new();
    if let Some((thread, labels)) = thread.zip(labels) {
        label.extend(task_labels(tables, catalog, labels, thread).into_iter().flatten());
    }
    let mut location_id = Vec::new();
    match detail {
        Detail::None | Detail::Cpu(_) | Detail::Waker(Waker::Unknown) => {}
        Detail::Syscall(number) => label.extend(tables.text_label("syscall", &crate::syscalls::name(number))),
        Detail::State(state) => label.extend(tables.text_label("state", state.name())),
        Detail::Parked(reason) => label.extend(tables.text_label("state", &catalog[reason])),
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
