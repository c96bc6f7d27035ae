//! `export -f pprof`, read by Google's protobuf library.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::support::{Lab, Need, Recorder};

pub const PROTOBUF: Need = Need::Works("/usr/bin/python3 -c 'import google.protobuf'");

pub fn install_consumer(lab: &Lab, name: &str) -> String {
    lab.install(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/consumers").join(name))
}

/// One profile for each file that the shell pattern matches.
pub fn decode(lab: &Lab, pattern: &str) -> Vec<Value> {
    lab.shell(&format!("{} {pattern}", install_consumer(lab, "pprof.py"))).succeeds().json_lines()
}

fn export(lab: &Lab, arguments: &[&str]) -> Value {
    lab.wallprof(&[&["export", "-o", "out.pb.gz"], arguments].concat()).succeeds();
    decode(lab, "out.pb.gz").remove(0)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn sums<'a>(pairs: impl Iterator<Item = (&'a Value, &'a Value)>) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    pairs.for_each(|(key, value)| *sums.entry(key.to_string()).or_default() += value.as_u64().unwrap());
    sums.retain(|_, sum| *sum > 0);
    sums
}

const PROGRAM: &str = r#"#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
volatile long sink;
void *volatile kept;
static inline __attribute__((always_inline)) void inner(void) { for (long i = 0; i < 100000000; i++) sink += i; }
__attribute__((noinline)) void outer(void) { inner(); }
int main(void) {
    if (!fork()) prctl(PR_SET_NAME, "a;\"b\"\n\xff");
    kept = malloc(1000);
    outer();
    usleep(1000);
    wait(0);
}
"#;

#[test]
fn every_metric_label_and_frame_matches_the_report() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, PROTOBUF);
    let program = lab.compile("program", PROGRAM, &["-Wl,--build-id=0x0123456789abcdef"]);
    lab.record(&["--syscalls", "--heap", "--", &program]).succeeds();
    let profile = export(&lab, &[]);
    let samples = list(&profile["samples"]);
    assert_eq!(profile["default"], "cpu");
    assert_eq!(profile["totals"], lab.info()["metrics"]);
    assert_eq!(profile["units"]["alloc-bytes"], "bytes");

    let reported = |metric: &str, by: &str, key: &str| {
        let report = lab.json(&["report", "-m", metric, "--by", by, "--keep-wrappers"]);
        sums(list(&report["rows"]).iter().map(|row| (&row[key], &row["self"])))
    };
    for metric in ["cpu", "wait", "syscalls", "leaked-bytes"] {
        let exported =
            |key: &str| sums(samples.iter().map(|sample| (sample.pointer(key).unwrap(), &sample["values"][metric])));
        assert_eq!(exported("/stack/0/name"), reported(metric, "function", "name"), "{metric}");
        assert_eq!(exported("/labels/pid"), reported(metric, "process", "pid"), "{metric}");
        assert_eq!(exported("/labels/process"), reported(metric, "process", "name"), "{metric}");
        assert_eq!(exported("/labels/thread"), reported(metric, "thread", "name"), "{metric}");
    }
    let by_call = sums(samples.iter().map(|sample| (&sample["labels"]["syscall"], &sample["values"]["syscalls"])));
    assert_eq!(by_call, reported("syscalls", "syscall", "name"));

    let hot = samples.iter().find(|sample| sample["stack"][0]["name"] == "inner").unwrap();
    let [inner, outer, main, ..] = list(&hot["stack"]) else { panic!("{hot}") };
    assert_eq!([&inner["line"], &outer["line"], &main["line"]], [7, 8, 12]);
    assert!(inner["location"] == outer["location"] && inner["file"].as_str().unwrap().ends_with("program.c"));
    let cgroup = format!(":{}\n", hot["labels"]["cgroup"].as_str().unwrap());
    assert!(std::fs::read_to_string("/proc/self/cgroup").unwrap().contains(&cgroup));
    assert_eq!(profile["mappings"][0]["build_id"], "0123456789abcdef");

    let focused = export(&lab, &["--focus", "^outer$", "-m", "wall"]);
    assert_eq!(focused["default"], "wall");
    assert_eq!(focused["totals"]["cpu"], lab.json(&["report", "--focus", "^outer$"])["total"]);
    assert_eq!(focused["totals"]["alloc-count"], 0);

    let part = export(&lab, &["--time", "1ms..3ms"]);
    assert_eq!(part["time"], profile["time"].as_u64().unwrap() + 1_000_000);
    assert_eq!(part["duration"], 2_000_000);

    let woken = export(&lab, &["--wakers"]);
    assert_eq!(woken["totals"], profile["totals"]);
    assert!(woken["samples"].to_string().contains("[woken by]"));

    lab.wallprof(&["export", "-f", "pprof", "--per-process", "-o", "each"]).succeeds();
    let each = decode(&lab, "each/*.pb.gz");
    let by_file = sums(each.iter().map(|file| (&file["samples"][0]["labels"]["pid"], &file["totals"]["syscalls"])));
    assert_eq!(by_file, reported("syscalls", "process", "pid"));
}
