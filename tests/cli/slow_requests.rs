//! Reading the tail of a server: `--by span`, `--slowest`, `--slower-than`, and the critical path of one request.

use crate::support::{Lab, Need, Recorder, assert_time};
use serde_json::Value;

for_each_recorder!([bpf: BPF] the_slow_requests_of_a_server_are_explained);
for_each_recorder!(the_slowest_waits_and_system_calls_need_no_spans);

fn number(row: &Value, field: &str) -> u64 {
    row[field].as_u64().unwrap_or_else(|| panic!("no {field} in {row}"))
}

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

fn holds(stack: &Value, function: &str) -> bool {
    stack.as_array().is_some_and(|frames| frames.iter().any(|frame| frame["function"] == function))
}

fn the_slow_requests_of_a_server_are_explained(lab: &Lab) {
    let server = lab.workload("request_server");
    lab.measures_time_alone();
    lab.record(&["--spans", "^handle_request$", "--", &server]).succeeds();

    let table = lab.json(&["report", "--by", "span"]);
    let [row] = rows(&table) else { panic!("{table}") };
    assert_eq!((&row["name"], number(row, "calls")), (&"handle_request".into(), 2000));
    assert!(number(row, "p50") <= number(row, "p99") && number(row, "p99") < number(row, "max"), "{row}");

    let slowest = lab.json(&["report", "--slowest", "10", "-m", "span-time"]);
    assert_eq!((rows(&slowest).len(), &rows(&slowest)[0]["duration"]), (10, &row["max"]));
    for row in rows(&slowest) {
        let is_lock_wait = holds(&row["stack"], "lookup") && holds(&row["waker"]["stack"], "compact_store");
        assert_time(is_lock_wait && row["state"] == "lock", format!("{row}"));
        let parts = number(row, "cpu") + number(row, "runqueue") + number(row, "wait");
        assert!(parts.abs_diff(number(row, "duration")) < parts / 50, "{row}");
    }
    lab.wallprof(&["report", "--slowest", "3"]).succeeds().prints("< lookup < handle_request").prints("compact_store");

    let tail = ["--slower-than", "28ms"];
    let wall = lab.folded(&[&tail[..], &["-m", "wall"]].concat());
    wall.assert_time_share("lookup", 0.8..=1.0);
    let spans = lab.folded(&[&tail[..], &["-m", "span-time"]].concat()).total();
    assert!(wall.total().abs_diff(spans) < spans / 50, "{spans}\n{wall}");
    lab.wallprof(&[&["report"], &tail[..]].concat()).succeeds().prints("slower than 28.0 ms").prints("lookup");
    lab.wallprof(&[&["report"], &tail[..]].concat()).succeeds().prints("held by request_server/");
    lab.wallprof(&[&["export", "-f", "gmon", "-o", "gmon.out"], &tail[..]].concat()).succeeds();
    lab.wallprof(&["report", "--slower-than", "1m"]).succeeds().prints("the longest of 2,000 spans is handle_request");

    let first = &rows(&slowest)[0];
    let (start, duration) = (number(first, "start"), number(first, "duration"));
    let (tid, time) = (first["tid"].to_string(), format!("{start}ns..{}ns", start + duration));
    let path = lab.folded(&["--critical-path", "--tid", &tid, "--time", &time]);
    assert_eq!(path.total(), duration);
    path.assert_time_share("compact_store", 0.8..=1.0);
    assert_eq!(lab.json(&["report", "--critical-path", "--slowest", "1"])["total"], duration);
    assert_eq!(lab.folded(&[&tail[..], &["--critical-path"]].concat()).total(), spans);

    lab.wallprof(&[&["export", "--critical-path", "-o", "path.html"], &tail[..]].concat()).succeeds().says("holds all");
    let diff = lab.json(&[&["diff", "wallprof.data", "wallprof.data", "-m", "wall"], &tail[..]].concat());
    assert_eq!(diff["total"]["after"], wall.total());

    assert_eq!(lab.events("interval").len(), 2000);
    lab.wallprof(&["export", "-o", "timeline.json"]).succeeds();
    let timeline: Value = serde_json::from_str(&lab.read("timeline.json")).unwrap();
    let categories = timeline["meta"]["categories"].as_array().unwrap();
    let span = categories.iter().position(|category| category["name"] == "span").unwrap();
    let threads = timeline["threads"].as_array().unwrap().iter();
    let markers = threads.flat_map(|thread| thread["markers"]["category"].as_array().unwrap());
    assert_eq!(markers.filter(|&category| category == span).count(), 2000);
}

fn the_slowest_waits_and_system_calls_need_no_spans(lab: &Lab) {
    let source = r#"#include "common.h"
        KEEP void brief(void) { usleep(1000); }
        KEEP void stall(void) { usleep(400000); }
        int main() { for (int i = 0; i < 10; i++) i == 5 ? stall() : brief(); }"#;
    lab.record(&["--syscalls", "--", &lab.compile("naps", source, &[])]).succeeds();
    for metric in ["wait", "syscall-time"] {
        let report = lab.json(&["report", "--slowest", "2", "-m", metric]);
        let [first, second] = rows(&report) else { panic!("{report}") };
        assert!(holds(&first["stack"], "stall") && number(first, "wait") > 390_000_000, "{first}");
        assert!(number(first, "duration") > number(second, "duration"), "{report}");
    }
    let brief = lab.json(&["report", "--slowest", "0", "-m", "syscall-time", "--focus", "^brief$"]);
    assert_eq!(rows(&brief).iter().filter(|row| row["name"] == "clock_nanosleep").count(), 9, "{brief}");

    lab.wallprof(&["report", "--slower-than", "5ms"]).exits(1).says("record with `--spans");
    lab.wallprof(&["report", "--by", "span"]).exits(1).says("record with `--spans`");
    lab.wallprof(&["report", "--slowest", "3", "-m", "cpu"]).exits(1).says("span-time, syscall-time or wait");
}

#[test]
fn the_path_of_a_build_lists_its_processes_in_time_order() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("make"));
    lab.write("Makefile", "all: a b\n\tsleep 0.3\na:\n\tsleep 0.01\nb: c\n\tsleep 0.4\nc:\n\tsleep 0.2\n");
    lab.record(&["--", "make", "-j2"]).succeeds();
    let report = lab.json(&["report", "--critical-path"]);
    let processes = report["processes"].as_array().unwrap();
    let long = processes.iter().filter(|process| process["name"] == "sleep" && number(process, "wait") > 150_000_000);
    assert_eq!(Vec::from_iter(long.map(|process| &process["command"][1])), ["0.2", "0.4", "0.3"], "{processes:?}");
    assert_eq!(report["total"], processes.iter().map(|process| number(process, "time")).sum::<u64>());
    let text = lab.wallprof(&["report", "--critical-path"]).succeeds().stdout;
    let (_, chain) = text.split_once("in time order").unwrap();
    assert!(["0.2", "0.4", "0.3"].map(|time| chain.find(&format!("sleep {time}")).unwrap()).is_sorted(), "{text}");
}
