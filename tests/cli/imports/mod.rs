//! Files of other tools: small ones that are made here, and real ones where they are at hand.

mod binary;
pub mod inputs;
mod jvm_memory;
mod limits;
mod mutation;
mod real_files;
mod round_trip;
mod text;
mod v8_memory;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::Lab;

/// `arguments` are the file and any flags, between spaces.
fn report(lab: &Lab, arguments: &str) -> Value {
    lab.wallprof(&Vec::from_iter(["report", "--json"].into_iter().chain(arguments.split(' ')))).succeeds().json()
}

/// The rows for which `field` is above zero.
fn column(report: &Value, field: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for row in report["rows"].as_array().unwrap().iter().filter(|row| row[field].as_u64() > Some(0)) {
        *sums.entry(row["name"].as_str().unwrap().into()).or_default() += row[field].as_u64().unwrap();
    }
    sums
}

#[track_caller]
fn assert_column(lab: &Lab, arguments: &str, field: &str, expected: &[(&str, u64)]) {
    let expected: BTreeMap<_, _> = expected.iter().map(|&(name, value)| (name.to_owned(), value)).collect();
    assert_eq!(column(&report(lab, arguments), field), expected, "{arguments}");
}

fn folded(lab: &Lab, file: &str) -> String {
    lab.wallprof(&["export", "-f", "folded", file]).succeeds().stdout
}

#[track_caller]
fn refuses(lab: &Lab, content: impl AsRef<[u8]>, cause: &str) {
    lab.write("bad", content);
    lab.wallprof(&["report", "bad"]).exits(1).says(cause);
}
