//! The call graphs and timelines of `export`, each read by its consumer and compared with `report`.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use regex::Regex;
use serde_json::Value;

use crate::pprof::{install_consumer, list};
use crate::support::{Lab, Need, Recorder, assert_near, wait_until};

/// The Python that has gprof2dot has Perfetto's schema too.
pub const PERFETTO: Need = Need::Works(r#""$(dirname "$(command -v gprof2dot)")/python" -c 'import perfetto'"#);

const PROGRAM: &str = r#"#include "common.h"
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
void *volatile kept;
KEEP void odd(void); KEEP void lengthy(void);
KEEP void leaf(void) { for (long i = 0; i < 20000000; i++) sink += i; }
KEEP void recurse(int depth) { if (depth) recurse(depth - 1); else leaf(); }
int main(void) {
    if (!fork()) prctl(PR_SET_NAME, "a;\"b\"\n<i>\xff");
    kept = malloc(1000);
    recurse(3);
    odd();
    lengthy();
    usleep(20000);
    access("/nonexistent", 0);
    wait(0);
}
"#;
const ODD: &str = "(1) a;\"b\"\\N\n<script>&amp;";
const ODD_SHOWN: &str = "(1) a;\"b\"\\N\\n<script>&amp;";

fn lengthy() -> String {
    "long".repeat(2500)
}

/// A lab with the source and one recording of it, which the tests share.
fn recorded() -> Option<Lab> {
    static RECORDING: OnceLock<Vec<u8>> = OnceLock::new();
    let lab = Lab::recording(Recorder::BPF)?;
    lab.write("wallprof.data", RECORDING.get_or_init(|| record(&lab)));
    lab.write("program.c", PROGRAM);
    Some(lab)
}

fn record(lab: &Lab) -> Vec<u8> {
    let body = "(void) { for (volatile long i = 0; i < 20000000; i++); }\n";
    lab.compile("names.o", &format!("void odd{body}void lengthy{body}"), &["-c", "-g0", "-fno-ipa-icf"]);
    let relative = format!("-fdebug-prefix-map={}=.", lab.path("").canonicalize().unwrap().display());
    let program = lab.compile("program", PROGRAM, &["names.o", &relative]);
    let names = [format!("--redefine-sym=odd={ODD}"), format!("--redefine-sym=lengthy={}", lengthy())];
    lab.run(&["objcopy", &names[0], &names[1], &program]).succeeds();
    lab.record(&["--syscalls", "--heap", "--", &program]).succeeds();
    std::fs::read(lab.path("wallprof.data")).unwrap()
}

fn export(lab: &Lab, arguments: &[&str]) {
    lab.wallprof(&[&["export"], arguments].concat()).succeeds();
}

fn total(lab: &Lab, arguments: &[&str]) -> u64 {
    lab.json(&[&["report", "--by", "function"], arguments].concat())["total"].as_u64().unwrap()
}

fn sums<'a>(pairs: impl Iterator<Item = (&'a str, u64)>) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    pairs
        .filter(|pair| pair.1 > 0)
        .for_each(|(name, value)| *sums.entry(name.replace('\n', "\\n")).or_default() += value);
    sums
}

/// The `self` or `total` of each function.
fn reported(lab: &Lab, field: &str, arguments: &[&str]) -> BTreeMap<String, u64> {
    let report = lab.json(&[&["report", "--by", "function", "--keep-wrappers"], arguments].concat());
    sums(list(&report["rows"]).iter().map(|row| (row["name"].as_str().unwrap(), row[field].as_u64().unwrap())))
}

fn annotated(lab: &Lab, event: &str, inclusive: &str, file: &str) -> BTreeMap<String, u64> {
    let flags = format!("--auto=no --threshold=100 --show-percs=no --show={event} --sort={event}");
    let outcome = lab.shell(&format!("cd / && callgrind_annotate {flags} --inclusive={inclusive} $OLDPWD/{file}"));
    let outcome = outcome.succeeds();
    assert_eq!(outcome.stderr, "");
    let row = Regex::new(r"(?m)^ *([\d,]+) +[^: ]+:(.*?)( \[[^ ]*\])?$").unwrap();
    let rows = row.captures_iter(&outcome.stdout);
    sums(rows.map(|row| (row.get(2).unwrap().as_str(), row[1].replace(',', "").parse().unwrap())))
}

#[test]
fn callgrind_has_every_metric_of_the_report() {
    let Some(lab) = recorded() else { return };
    require!(lab, Need::Tool("callgrind_annotate"), Need::Tool("gprof2dot"));
    export(&lab, &["-o", "callgrind.out.1"]);
    for (event, metric) in [("cpu", "cpu"), ("wait", "wait"), ("syscalls", "syscalls"), ("allocBytes", "alloc-bytes")] {
        assert_eq!(
            annotated(&lab, event, "no", "callgrind.out.1"),
            reported(&lab, "self", &["-m", metric]),
            "{metric}"
        );
    }
    let (inclusive, totals) = (annotated(&lab, "cpu", "yes", "callgrind.out.1"), reported(&lab, "total", &[]));
    for name in ["main", "recurse", "leaf", ODD_SHOWN, &lengthy()] {
        assert_eq!(inclusive[name], totals[name], "{name}");
    }
    let source = lab.run(&["callgrind_annotate", "--show=cpu", "--auto=yes", "callgrind.out.1"]).succeeds().stdout;
    assert!(Regex::new(r"(?m)^ *[1-9][\d,]+ .*KEEP void leaf").unwrap().is_match(&source), "{source}");

    let graph = lab.run(&["gprof2dot", "-f", "callgrind", "callgrind.out.1"]).succeeds().stdout;
    let share: f64 = Regex::new(r"\\nleaf\\n([\d.]+)%").unwrap().captures(&graph).unwrap()[1].parse().unwrap();
    assert_near("gprof2dot's share", share, 100.0 * totals["leaf"] as f64 / total(&lab, &[]) as f64, 0.011);

    export(&lab, &["-f", "callgrind", "--per-process", "--focus", "recurse", "-o", "each"]);
    let files = lab.shell("ls each/*.callgrind").succeeds().stdout;
    let each = Vec::from_iter(files.lines().map(|file| annotated(&lab, "cpu", "no", file).values().sum::<u64>()));
    assert_eq!((each.len(), each.iter().sum()), (2, total(&lab, &["--focus", "recurse"])));
}

#[test]
fn counted_calls_are_exact_in_call_graphs() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::Tool("callgrind_annotate"));
    let source = "#include \"common.h\"\nKEEP void step(void) { burn(1); }
        int main(void) { for (int i = 0; i < 37; i++) step(); }";
    lab.record(&["--calls", "--", &lab.compile("counted", source, &["-pg", "-fno-omit-frame-pointer"])]).succeeds();
    export(&lab, &["-o", "callgrind.out"]);
    assert_eq!(annotated(&lab, "calls", "no", "callgrind.out"), reported(&lab, "self", &["-m", "calls"]));
    lab.run(&["callgrind_annotate", "--tree=calling", "--sort=calls", "--threshold=100", "callgrind.out"])
        .succeeds()
        .prints(":step (37x)");
    lab.wallprof(&["export", "-f", "dot", "-m", "calls"]).succeeds().prints("37×");
}

#[test]
fn graphviz_reads_the_call_graph() {
    let Some(lab) = recorded() else { return };
    require!(lab, Need::Tool("dot"), Need::Tool("python3"));
    let nodes = |arguments: &[&str]| {
        export(&lab, &[&["-o", "out.dot", "--no-kernel"], arguments].concat());
        list(&lab.run(&["dot", "-Tdot_json", "out.dot"]).succeeds().json()["objects"]).to_vec()
    };
    let figure = |node: &Value, field: &str| node[field].as_str().unwrap().parse::<u64>().unwrap();
    let all = nodes(&["--min-percent", "0"]);
    assert_eq!(all.iter().map(|node| figure(node, "self")).sum::<u64>(), total(&lab, &[]));
    let recurse = all.iter().find(|node| node["tooltip"] == "recurse").unwrap();
    assert_eq!(figure(recurse, "total"), reported(&lab, "total", &[])["recurse"]);
    assert!(nodes(&["--min-percent", "60"]).len() < all.len() && lab.read("out.dot").contains("not shown"));

    export(&lab, &["-f", "dot", "-o", "graph.svg"]);
    let texts = "import xml.etree.ElementTree as x; print(*x.parse('graph.svg').getroot().itertext())";
    lab.run(&["python3", "-c", texts]).succeeds().prints(ODD_SHOWN);
    assert!(lab.read("graph.svg").contains("graphviz") && !lab.read("graph.svg").contains("<script"));
    export(&lab, &["-o", "graph.png"]);
    assert!(lab.read("graph.png").contains("PNG\r\n"));
    export(&lab, &["-o", "flames.svg"]);
    assert!(lab.read("flames.svg").contains(r#"id="frames""#));
    lab.shell("PATH=/nonexistent ./wallprof export -o none.png").exits(1).says("needs Graphviz");
    assert!(!lab.path("none.png").exists());
}

#[test]
fn perfetto_traces_follow_the_schema_and_the_report() {
    let Some(lab) = recorded() else { return };
    require!(lab, PERFETTO);
    let script = install_consumer(&lab, "perfetto_trace.py");
    let read = |files: &str| {
        let command = format!(r#""$(dirname "$(command -v gprof2dot)")/python" {script} {files}"#);
        list(&lab.shell(&command).succeeds().json()).to_vec()
    };
    let by_name = |events: &[Value], category: &str, field: &str| {
        let events = events.iter().filter(|event| event["category"] == category);
        sums(events.map(|event| (event["name"].as_str().unwrap(), event[field].as_u64().unwrap())))
    };
    for arguments in [&["-m", "cpu"][..], &["-m", "wall", "--time", "20ms..90ms", "--no-kernel"], &["-m", "syscalls"]] {
        export(&lab, &[&["-o", "out.pftrace"], arguments].concat());
        let events = read("out.pftrace");
        assert_eq!(by_name(&events, "sample", "weight"), reported(&lab, "self", arguments));
        for (category, metric) in [("wait", "wait"), ("runqueue", "runqueue"), ("cpu", "cpu")] {
            let expected = total(&lab, &[&["-m", metric], &arguments[2..]].concat());
            assert_eq!(by_name(&events, category, "duration").values().sum::<u64>(), expected, "{metric}");
        }
    }
    export(&lab, &["-f", "perfetto", "--per-process", "-o", "each"]);
    let events = read("each/*.pftrace");
    let samples = by_name(&events, "sample", "weight");
    assert_eq!(samples, reported(&lab, "self", &[]));
    assert!(samples.contains_key(ODD_SHOWN) && samples.contains_key(&lengthy()));
    let calls = Vec::from_iter(events.iter().filter(|event| event["category"] == "syscall"));
    assert_eq!(calls.len() as u64, total(&lab, &["-m", "syscalls"]));
    let failed = calls.iter().rfind(|call| call["name"] == "access").unwrap();
    assert!(failed["details"]["result"] == "ENOENT" && list(&failed["stack"]).contains(&"main".into()), "{failed}");
    lab.wallprof(&["export", "-o", "out.pftrace", "-m", "peak-bytes"]).exits(1).says("timeline");
}

#[test]
fn the_firefox_profiler_loads_the_timeline() {
    let Some(lab) = recorded() else { return };
    require!(lab, Need::Tool("profiler-cli"));
    export(&lab, &["-o", "out.json.gz", "-m", "wall"]);
    // `load` gives its daemon half a second to start, which a busy machine can miss.
    let client = "PROFILER_CLI_SESSION_DIR=$PWD/s PROFILER_CLI_NO_SYMBOLICATE=1 profiler-cli";
    let _daemon = lab.start(&["sh", "-c", &format!("{client} --daemon $PWD/out.json.gz --session test")]);
    let run = |arguments: &str| lab.shell(&format!("{client} {arguments} --session test"));
    let log = || std::fs::read_to_string(lab.path("s/test.log")).unwrap_or_default();
    wait_until("the profile is loaded", || log().contains("loaded successfully") || log().contains("Failed"));
    let threads = run("thread list --json").succeeds().json();
    assert_eq!(threads["totalThreadCount"], 2);
    let thread = &threads["threads"][0];
    let (handle, tid) = (thread["threadHandle"].as_str().unwrap(), thread["tid"].as_str().unwrap());
    let ask = |what: &str| run(&format!("thread {what} --thread {handle} --json")).succeeds().json();

    let functions = ask("functions --limit 0 --include-idle");
    for (theirs, ours) in [("selfSamples", "self"), ("totalSamples", "total")] {
        let nanoseconds = |row: &Value| (row[theirs].as_f64().unwrap() * 1e6).round() as u64;
        let loaded =
            sums(list(&functions["functions"]).iter().map(|row| (row["name"].as_str().unwrap(), nanoseconds(row))));
        let expected = reported(&lab, ours, &["-m", "wall", "--tid", tid]);
        assert!(loaded.keys().eq(expected.keys()) && loaded.contains_key(ODD_SHOWN), "{loaded:?}\n{expected:?}");
        // It sums in single precision.
        loaded.iter().for_each(|(name, &sum)| assert_near(name, sum as f64 / expected[name] as f64, 1.0, 1e-4));
    }
    let markers = ask("markers");
    let count =
        |name: &str| &list(&markers["byCategory"]).iter().find(|row| row["categoryName"] == name).unwrap()["count"];
    assert_eq!(*count("syscall"), total(&lab, &["-m", "syscalls", "--tid", tid]));
    let sleep = list(&markers["byType"]).iter().find(|row| row["markerName"] == "timer").unwrap();
    let reasons = lab.json(&["report", "-m", "wait", "--by", "reason", "--tid", tid]);
    let slept = list(&reasons["rows"]).iter().find(|row| row["name"] == "timer").unwrap()["self"].as_f64().unwrap();
    assert_near("the sleep", sleep["durationStats"]["max"].as_f64().unwrap() * 1e6, slept, 1.0);
    assert_eq!(sleep["topMarkers"][0]["hasStack"], true);
}
