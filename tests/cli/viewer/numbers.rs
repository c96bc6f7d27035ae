//! The page's own queries give the numbers of `report` and `diff`.

use super::{EVERYTHING, FIXTURES, SCRIPTS, record_server, record_with_losses};
use crate::imports::inputs::{CALLGRIND, FOLDED, PERF_SCRIPT, PMCSTAT, gnu_gmon};
use crate::support::{Lab, Need, Outcome, Recorder};

const PROGRAMS: &str =
    "./alloc_storm 500 3 & ./ping_pong 50 & ./syscall_storm 200 2 3 & ./cpu_split 3; sleep 0.02; wait";

#[track_caller]
fn compare(lab: &Lab, files: &[&str]) -> Outcome {
    lab.run(&[&["node", &format!("{SCRIPTS}/numbers.mjs")], files].concat()).succeeds()
}

fn record_programs(lab: &Lab, flags: &[&str], script: &str) {
    for name in ["alloc_storm", "ping_pong", "syscall_storm", "cpu_split"] {
        lab.workload(name);
    }
    lab.record(&[flags, &["--syscalls", "--heap", "--", "sh", "-c", script]].concat()).succeeds();
}

#[test]
fn of_several_processes_and_of_their_diff() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("node"));
    record_programs(&lab, &["-o", "a.data"], PROGRAMS);
    record_programs(&lab, &["-o", "b.data"], &PROGRAMS.replace("0.02", "0.2").replace("500", "900"));
    compare(&lab, &["a.data"]).prints("syscall-time").prints("peak-bytes").prints("critical-path");
    compare(&lab, &["a.data", "b.data"]);
}

#[test]
fn of_nested_spans() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("node"));
    let source = r#"#include "common.h"
        KEEP void walk(int depth) { usleep(1000); if (depth > 0) walk(depth - 1); usleep(1000); }
        int main() { for (int depth = 0; depth < 5; depth++) walk(depth); }"#;
    lab.record(&["--spans", "^walk$", "--", &lab.compile("nested", source, &[])]).succeeds();
    compare(&lab, &["wallprof.data"]).prints("span-time");
}

#[test]
fn of_idle_waits_locks_and_slow_spans() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("node"));
    record_server(&lab, "wallprof.data");
    compare(&lab, &["wallprof.data"]).prints("span-time");
}

#[test]
fn of_lost_events() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("node"));
    record_with_losses(&lab, "wallprof.data");
    compare(&lab, &["wallprof.data"]).prints("syscall-time");
}

#[test]
fn of_a_recording_without_the_kernel() {
    let Some(lab) = Lab::recording(Recorder::PERF_AS_NOBODY) else { return };
    let reader = Lab::new();
    require!(reader, Need::Tool("node"));
    lab.record(&["--", &lab.workload("short_processes"), "30"]).succeeds();
    compare(&reader, &[lab.path("wallprof.data").to_str().unwrap()]).prints("wall");
}

#[test]
fn of_call_counts_and_sampled_events() {
    let lab = Lab::new();
    require!(lab, Need::Tool("node"));
    compare(&lab, &[EVERYTHING]).prints("calls").prints("page-faults");
}

#[test]
fn of_ratios() {
    let lab = Lab::new();
    require!(lab, Need::Tool("node"));
    lab.write("script", crate::counters::cycles_and_instructions());
    compare(&lab, &["script"]).prints("instructions");
}

#[test]
fn of_imported_files() {
    let lab = Lab::new();
    require!(lab, Need::Tool("node"));
    for (name, text) in [("folded", FOLDED), ("script", PERF_SCRIPT), ("pmcstat", PMCSTAT), ("callgrind", CALLGRIND)] {
        lab.write(name, text);
        compare(&lab, &[name]);
    }
    let marked = format!("{FIXTURES}/v1/marked.data");
    lab.wallprof(&["export", &marked, "-o", "cpu.pb.gz"]).succeeds();
    lab.wallprof(&["merge", "callgrind", "callgrind", "-o", "twice"]).succeeds();
    lab.write("gmon.out", gnu_gmon(false, 8));
    compare(&lab, &["gmon.out"]).prints("calls");
    compare(&lab, &["gmon.out", "gmon.out"]);
    compare(&lab, &["cpu.pb.gz"]);
    lab.wallprof(&["export", EVERYTHING, "-o", "all.pb.gz"]).succeeds();
    compare(&lab, &["all.pb.gz"]);
    lab.write("edges", CALLGRIND.replace("Ir Dr", "samples Dr"));
    lab.write("stacks", "start;work;copy 7\nstart;other;work 3\n");
    lab.shell("for file in edges stacks; do ./wallprof merge $file -o -; done >joined").succeeds();
    compare(&lab, &["joined"]);
    compare(&lab, &["callgrind", "twice"]);
}

#[test]
fn of_resident_memory() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("node"));
    lab.record(&["--memory", "--no-waits", "--", &lab.workload("paging")]).succeeds();
    compare(&lab, &["wallprof.data"]).prints("peak-resident-bytes");
}
