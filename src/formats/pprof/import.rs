//! Reads a pprof profile. Its messages are decoded one at a time, since together they take many times its size.

use super::proto::{Function, Label, Location, Mapping, Sample, ValueType};
use super::sample_count_key;
use crate::binary::demangle;
use crate::formats::import::{Builder, Progress, SAMPLES, Source, excerpt};
use crate::profile::{Frame, FrameId, Metric, MetricId, Profile, Shape, StackId, ThreadId, Unit};
use crate::query::Measure;
use anyhow::{Context, Result, bail};
use prost::Message;
use prost::encoding::decode_varint;
use rustc_hash::FxHashMap;
use std::borrow::Cow;

const MAX_MESSAGE_MIB: usize = 4;
const ENTRY_BYTES: usize = 80;

mod tag {
    pub const SAMPLE_TYPE: u64 = 1;
    pub const SAMPLE: u64 = 2;
    pub const MAPPING: u64 = 3;
    pub const LOCATION: u64 = 4;
    pub const FUNCTION: u64 = 5;
    pub const STRING: u64 = 6;
    pub const TIME: u64 = 9;
    pub const DURATION: u64 = 10;
    pub const PERIOD_TYPE: u64 = 11;
    pub const PERIOD: u64 = 12;
    pub const DEFAULT_TYPE: u64 = 14;
    pub const LAST: u64 = 15;
}

/// The next field of the outer message: its tag, and its number or its bytes.
fn field<'a>(rest: &mut &'a [u8]) -> Option<(u64, u64, &'a [u8])> {
    let (key, number) = (decode_varint(rest).ok()?, decode_varint(rest).ok()?);
    match key & 7 {
        0 if key >> 3 > tag::STRING => Some((key >> 3, number, &[])),
        2 if key >> 3 > 0 => Some((key >> 3, 0, rest.split_off(..usize::try_from(number).ok()?)?)),
        _ => None,
    }
}

/// There is no magic number, so the first fields must be a profile's, and unlike text.
pub fn recognises(head: &[u8]) -> bool {
    let mut rest = head;
    let fields = std::iter::from_fn(|| field(&mut rest)).take(4).take_while(|field| field.0 <= tag::LAST).count();
    (fields == 4 || fields >= 2 && rest.is_empty()) && head.iter().take(64).any(|&byte| (1..9).contains(&byte))
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    if bytes.len() > MAX_MESSAGE_MIB << 20 {
        bail!("one of its messages is over {MAX_MESSAGE_MIB} MiB, the limit");
    }
    M::decode(bytes).context("it is a damaged pprof profile")
}

#[derive(Default)]
struct Tables<'a> {
    strings: Vec<&'a [u8]>,
    types: Vec<ValueType>,
    mappings: FxHashMap<u64, Mapping>,
    functions: FxHashMap<u64, Function>,
    locations: FxHashMap<u64, &'a [u8]>,
    frames: FxHashMap<u64, FrameId>,
    period: (u64, ValueType),
    default_type: i64,
    /// By the key of a label that counts samples: the name of the metric whose samples they are.
    sample_counts: FxHashMap<Vec<u8>, String>,
}

pub fn import(source: Source, progress: &Progress) -> Result<Profile> {
    let bytes = source.into_bytes()?;
    let mut builder = Builder::new("pprof", Some(Shape::Stacks))?;
    let mut tables = Tables::read(&bytes, &mut builder)?;
    let metrics = tables.metrics(&mut builder)?;
    let names = builder.catalog.metrics.iter().map(|metric| &metric.name);
    tables.sample_counts = names.map(|name| (sample_count_key(name).into(), name.clone())).collect();
    let calls = column_of_calls(&bytes, &metrics, &builder);
    progress.begin(bytes.len() as u64);
    for (body, end) in samples(&bytes) {
        progress.set_done(end as u64);
        let sample: Sample = decode(body)?;
        if sample.value.len() != metrics.len() {
            bail!("a sample has {} values for {} sample types", sample.value.len(), metrics.len());
        }
        let frames = sample.location_id.iter().rev().map(|&id| tables.frame(id, &mut builder));
        let frames = frames.collect::<Result<Vec<_>>>()?;
        let (stack, thread) = (builder.stack(frames.into_iter())?, tables.thread(&sample, &mut builder)?);
        tables.add_sample_counts(&sample.label, thread, stack, &mut builder)?;
        for (column, (&(metric, scale), value)) in metrics.iter().zip(sample.value).enumerate() {
            let value = u64::try_from(value).ok();
            let value = value.context("it has negative values; give the two runs to `wallprof diff` instead")?;
            let value = value.checked_mul(scale).context("a value is too large")?;
            match calls == Some(column) {
                true => builder.calls(thread, stack, value)?,
                false => builder.total(thread, stack, metric, value)?,
            }
        }
    }
    let invalid = tables.strings.iter().find(|bytes| str::from_utf8(bytes).is_err());
    let first = invalid.map(|bytes| excerpt(&String::from_utf8_lossy(bytes)));
    builder.note(first.map(|text| format!("invalid bytes were replaced by �, first in {text}")));
    builder.finish()
}

/// The bytes of each sample, and where in the file they end.
fn samples(bytes: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    let mut rest = bytes;
    let fields = std::iter::from_fn(move || Some((field(&mut rest)?, bytes.len() - rest.len())));
    fields.filter(|(field, _)| field.0 == tag::SAMPLE).map(|(field, end)| (field.2, end))
}

/// The sample type `calls`, if it is as wallprof exports it: each count belongs to a caller and a callee, not to a stack.
fn column_of_calls(bytes: &[u8], metrics: &[(MetricId, u64)], builder: &Builder) -> Option<usize> {
    let is_calls = |metric: &Metric| metric.name == Measure::Calls.name() && metric.unit == Unit::Count;
    let column = metrics.iter().position(|&(metric, _)| is_calls(&builder.catalog[metric]))?;
    let is_edge = |sample: Sample| sample.location_id.len() <= 2 || sample.value.get(column) == Some(&0);
    samples(bytes).all(|(body, _)| decode(body).is_ok_and(is_edge)).then_some(column)
}

impl<'a> Tables<'a> {
    fn read(mut rest: &'a [u8], builder: &mut Builder) -> Result<Self> {
        let mut tables = Self::default();
        while !rest.is_empty() {
            let (tag, number, body) = field(&mut rest).context("it is a pprof profile that is cut short or damaged")?;
            builder.spend(if tag == tag::SAMPLE { 0 } else { ENTRY_BYTES * if tag == tag::STRING { 1 } else { 2 } })?;
            match tag {
                tag::SAMPLE_TYPE => tables.types.push(decode(body)?),
                tag::MAPPING => drop(decode(body).map(|it: Mapping| tables.mappings.insert(it.id, it))?),
                tag::LOCATION => drop(tables.locations.insert(decode::<Location>(body)?.id, body)),
                tag::FUNCTION => drop(decode(body).map(|it: Function| tables.functions.insert(it.id, it))?),
                tag::STRING => tables.strings.push(body),
                tag::TIME => builder.run.started_at = number,
                tag::DURATION => builder.run.duration = number,
                tag::PERIOD_TYPE => tables.period.1 = decode(body)?,
                tag::PERIOD => tables.period.0 = number,
                tag::DEFAULT_TYPE => tables.default_type = number as i64,
                _ => {}
            }
        }
        if tables.types.is_empty() {
            bail!("it is a protocol buffer, but no pprof profile: it has no sample type");
        }
        Ok(tables)
    }

    fn string(&self, index: i64) -> Result<Cow<'a, str>> {
        let bytes = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        Ok(String::from_utf8_lossy(bytes.with_context(|| format!("it is cut short or damaged: no string {index}"))?))
    }

    /// The unit, and how many of it one of the file's is.
    fn unit(&self, of: ValueType) -> Result<(Unit, u64)> {
        Ok(match &*self.string(of.unit)? {
            "nanoseconds" | "ns" => (Unit::Nanoseconds, 1),
            "microseconds" | "us" => (Unit::Nanoseconds, 1000),
            "milliseconds" | "ms" => (Unit::Nanoseconds, 1_000_000),
            "seconds" | "s" => (Unit::Nanoseconds, 1_000_000_000),
            "bytes" => (Unit::Bytes, 1),
            "kilobytes" | "kb" => (Unit::Bytes, 1 << 10),
            _ => (Unit::Count, 1),
        })
    }

    /// For each sample type, its metric and scale.
    fn metrics(&self, builder: &mut Builder) -> Result<Vec<(MetricId, u64)>> {
        let mut metric = |of: &ValueType| {
            let (unit, scale) = self.unit(*of)?;
            anyhow::Ok((builder.metric(&self.string(of.name)?, unit)?, scale))
        };
        // The first to be made is the default, which in pprof is the last unless one is named.
        let default = self.types.iter().find(|of| of.name == self.default_type).or(self.types.last());
        default.map(&mut metric).transpose()?;
        let metrics = self.types.iter().map(metric).collect::<Result<Vec<_>>>()?;
        for (index, (metric, _)) in metrics.iter().enumerate() {
            if metrics[..index].iter().any(|earlier| earlier.0 == *metric) {
                bail!("two of its sample types are called {}", excerpt(&builder.catalog[*metric].name));
            }
        }
        let run = &mut builder.run;
        if let (Unit::Nanoseconds, scale) = self.unit(self.period.1)?
            && run.recorded.metrics.iter().any(|name| name == Metric::CPU)
        {
            run.cpu_period = self.period.0.saturating_mul(scale);
        }
        // `cpu` and `samples` are the same samples, which count once.
        if let Some(totals) = run.totals.as_mut().filter(|_| run.cpu_period > 0) {
            totals.sample_counts.retain(|name| name != SAMPLES);
        }
        Ok(metrics)
    }

    fn frame(&mut self, id: u64, builder: &mut Builder) -> Result<FrameId> {
        if let Some(&frame) = self.frames.get(&id) {
            return Ok(frame);
        }
        let location: Location = decode(self.locations.get(&id).with_context(|| format!("it has no location {id}"))?)?;
        let mapping = self.mappings.get(&location.mapping_id).copied().unwrap_or_default();
        let module = builder.module(&self.string(mapping.filename)?)?;
        let build_id = &mut builder.catalog.modules[module.index()].build_id;
        if build_id.is_empty() {
            *build_id = self.string(mapping.build_id)?.chars().take(128).collect();
        }
        let address = location.address.wrapping_sub(mapping.memory_start).wrapping_add(mapping.file_offset);
        let mut symbols = Vec::new();
        for line in location.line.iter().rev() {
            let id = line.function_id;
            let function = self.functions.get(&id).with_context(|| format!("it has no function {id}"))?;
            let (name, system_name) = (self.string(function.name)?, self.string(function.system_name)?);
            let is_raw = name.is_empty() || name == system_name && name.starts_with('_');
            let name = if is_raw { demangle(&system_name) } else { name };
            symbols.push(builder.symbol(&name, &self.string(function.filename)?, line.line.try_into().unwrap_or(0))?);
        }
        if symbols.is_empty() {
            let name = format!("{}+{address:#x}", builder.catalog[module].name());
            symbols.push(builder.symbol(&name, "", 0)?);
        }
        let frame = builder.frame(Frame { module, address, function_start: address, symbols })?;
        self.frames.insert(id, frame);
        Ok(frame)
    }

    fn add_sample_counts(
        &self,
        labels: &[Label],
        thread: ThreadId,
        stack: StackId,
        builder: &mut Builder,
    ) -> Result<()> {
        for label in labels.iter().filter(|label| label.number > 0) {
            let sampled = self.strings.get(label.key as usize).and_then(|&key| self.sample_counts.get(key));
            let Some(sampled) = sampled else { continue };
            let name = format!("{}{sampled}", Metric::SAMPLES_PREFIX);
            let metric = builder.metric(&name, Unit::Count)?;
            builder.total(thread, stack, metric, label.number as u64)?;
            if let Some(totals) = builder.run.totals.as_mut().filter(|totals| !totals.sample_counts.contains(&name)) {
                totals.sample_counts.push(name);
            }
        }
        Ok(())
    }

    fn thread(&self, sample: &Sample, builder: &mut Builder) -> Result<ThreadId> {
        let label = |key: &str| {
            let is_wanted = |index: i64| self.strings.get(index as usize) == Some(&key.as_bytes());
            sample.label.iter().find(|label| is_wanted(label.key)).copied().unwrap_or_default()
        };
        let id = |key| label(key).number.try_into().unwrap_or(0);
        let process = builder.process(id("pid"), &self.string(label("process").text)?)?;
        builder.thread(process, id("tid"), &self.string(label("thread").text)?)
    }
}
