//! The body of a call to Pyroscope's `push.v1.PusherService/Push`: pprof profiles, each under a set of labels.

use super::pprof::{self, Content};
use crate::query::{Measure, Query, Weights};
use prost::Message;
use std::collections::BTreeMap;
use std::io;

/// Pyroscope's default limit.
const MAX_VALUE_BYTES: usize = 2048;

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

/// Empty if nothing was measured. `extra` labels replace ours of the same name.
pub fn encode(query: &Query, all: &[Weights], extra: &[(String, String)]) -> io::Result<Vec<u8>> {
    let mut request = PushRequest::default();
    for ([name, host, process, cgroup], weights) in split(query, all) {
        let content = Content { weights: &Vec::from_iter(&weights), process: None, labels: None, comments: &[] };
        let mut profile = pprof::build(query, &content);
        // Pyroscope refuses a sample type with a dash, and cuts the names of profile types at colons.
        for index in 0..profile.sample_type.len() {
            let name = &profile.string_table[profile.sample_type[index].name as usize];
            let name = name.iter().map(|&byte| if byte.is_ascii_alphanumeric() { byte } else { b'_' }).collect();
            profile.sample_type[index].name = profile.string_table.len() as i64;
            profile.string_table.push(name);
        }
        profile.default_sample_type = 0;
        // It would make a series of each sample's label.
        profile.sample.iter_mut().for_each(|sample| sample.label.clear());
        let mut raw_profile = Vec::new();
        pprof::write(&profile, &mut raw_profile)?;

        let mut labels = BTreeMap::from([
            ("__name__", name),
            ("__delta__", "false"),
            ("service_name", process),
            ("host", host),
            ("process", process),
            ("cgroup", cgroup),
        ]);
        labels.extend(extra.iter().map(|(name, value)| (&**name, &**value)));
        let labels = labels.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| LabelPair {
            name: name.into(),
            value: value[..value.floor_char_boundary(MAX_VALUE_BYTES)].into(),
        });
        request.series.push(Series { labels: labels.collect(), samples: vec![RawSample { raw_profile }] });
    }
    Ok(request.encode_to_vec())
}

fn split<'a>(query: &Query<'a>, all: &[Weights]) -> BTreeMap<Key<'a>, Vec<Weights>> {
    let mut series: BTreeMap<Key, Vec<Weights>> = BTreeMap::new();
    // The backend adds periods up, which makes no sense for these.
    for weights in all.iter().filter(|weights| !matches!(weights.measure, Measure::LeakedBytes | Measure::PeakBytes)) {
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
