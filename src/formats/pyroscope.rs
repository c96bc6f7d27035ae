//! The bodies of requests to Pyroscope's `push.v1.PusherService/Push`: pprof profiles, each under a set of labels.
//!
//! Pyroscope takes or refuses each series of a request by itself, yet gives one answer. So a request holds one series,
//! and repeating it cannot repeat what was taken.

use super::pprof::{self, Content, proto};
use crate::profile::StackId;
use crate::query::{Measure, Query, Weights};
use prost::Message;
use std::collections::BTreeMap;
use std::io;

/// Pyroscope's default limits for a label's value and for a profile.
const MAX_VALUE_BYTES: usize = 2048;
const MAX_SAMPLES: usize = 16_000;
/// The largest profile, before gzip. It is half of the default burst of Pyroscope's rate limit; a profile over the
/// burst never passes.
pub const MAX_PROFILE_BYTES: usize = 1 << 20;
/// Pyroscope takes profiles with the same labels and the same millisecond for copies of one.
const NANOSECONDS_BETWEEN_PARTS: i64 = 1_000_000;

/// One request, ready to be sent.
pub struct Request {
    /// The name of the process, for messages.
    pub process: String,
    pub body: Vec<u8>,
    /// The profile's size before gzip, which is what the rate limit counts.
    pub profile_bytes: usize,
}

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
}

/// The name of the profile type, then host, process and cgroup. Each key is a series in the backend for ever, so
/// pids, threads and command lines stay out.
type Key<'a> = [&'a str; 4];

/// The requests for one period, or none if nothing was measured. `extra` labels replace ours of the same name.
pub fn encode(query: &Query, all: &[Weights], extra: &[(String, String)]) -> io::Result<Vec<Request>> {
    let mut requests = Vec::new();
    for ([name, host, process, cgroup], weights) in split(query, all) {
        let mut labels = BTreeMap::from([
            ("__name__", name),
            ("__delta__", "false"),
            ("service_name", process),
            ("host", host),
            ("process", process),
            ("cgroup", cgroup),
        ]);
        labels.extend(extra.iter().map(|(name, value)| (&**name, &**value)));
        labels.retain(|_, value| !value.is_empty());
        for (index, mut profile) in parts_within_limits(query, weights).into_iter().enumerate() {
            profile.time_nanos = profile.time_nanos.saturating_add(index as i64 * NANOSECONDS_BETWEEN_PARTS);
            let mut raw_profile = Vec::new();
            pprof::write(&profile, &mut raw_profile)?;
            let labels = labels.iter().map(|(&name, value)| LabelPair {
                name: name.into(),
                value: value[..value.floor_char_boundary(MAX_VALUE_BYTES)].into(),
            });
            let series = vec![Series { labels: labels.collect(), samples: vec![RawSample { raw_profile }] }];
            let body = PushRequest { series }.encode_to_vec();
            requests.push(Request { process: process.into(), body, profile_bytes: profile.encoded_len() });
        }
    }
    Ok(requests)
}

/// Halves the stacks until each profile is small enough, or is one stack.
fn parts_within_limits(query: &Query, all: Vec<Weights>) -> Vec<proto::Profile> {
    let whole = profile_of(query, &all);
    if whole.sample.len() <= MAX_SAMPLES && whole.encoded_len() <= MAX_PROFILE_BYTES {
        return vec![whole];
    }
    let mut stacks: Vec<StackId> = all.iter().flat_map(|weights| &weights.entries).map(|entry| entry.stack).collect();
    stacks.sort_unstable();
    stacks.dedup();
    if stacks.len() < 2 {
        return vec![whole];
    }
    drop(whole);
    let middle = stacks[stacks.len() / 2];
    let halve = |Weights { measure, entries, .. }| {
        let (low, high) = entries.into_iter().partition(|entry| entry.stack < middle);
        (Weights::new(measure.clone(), low), Weights::new(measure, high))
    };
    let (low, high) = all.into_iter().map(halve).unzip();
    [low, high].into_iter().flat_map(|half| parts_within_limits(query, half)).collect()
}

fn profile_of(query: &Query, all: &[Weights]) -> proto::Profile {
    let content = Content { weights: &Vec::from_iter(all), process: None, labels: None, comments: &[] };
    let mut profile = pprof::build(query, &content);
    // Pyroscope refuses a sample type with a dash, and cuts the names of profile types at colons.
    for index in 0..profile.sample_type.len() {
        let name = &profile.string_table[profile.sample_type[index].name as usize];
        let name = name.iter().map(|&byte| if byte.is_ascii_alphanumeric() { byte } else { b'_' }).collect();
        profile.sample_type[index].name = profile.string_table.len() as i64;
        profile.string_table.push(name);
    }
    profile.default_sample_type = 0;
    // Pyroscope would make a series of each distinct label of a sample.
    profile.sample.iter_mut().for_each(|sample| sample.label.clear());
    profile
}

fn split<'a>(query: &Query<'a>, all: &[Weights]) -> BTreeMap<Key<'a>, Vec<Weights>> {
    let mut series: BTreeMap<Key, Vec<Weights>> = BTreeMap::new();
    // The backend adds periods up, which makes no sense for these.
    for weights in all.iter().filter(|weights| {
        !matches!(weights.measure, Measure::LeakedBytes | Measure::PeakBytes)
            && !weights.measure.is_of_resident_memory()
    }) {
        let kind = if weights.measure == Measure::Cpu { "process_cpu" } else { "wallprof" };
        for (id, part) in weights.by_process(query.catalog) {
            let process = &query.catalog[id];
            let name = if process.name.is_empty() { "[unknown]" } else { &process.name };
            let held = series.entry([kind, &query.catalog[process.run].host, name, &process.cgroup]).or_default();
            match held.last_mut().filter(|last| last.measure == part.measure) {
                Some(last) => {
                    last.total += part.total;
                    last.entries.extend(part.entries);
                }
                None => held.push(part),
            }
        }
    }
    series
}
