//! `record --memory`, and the resident sizes that every recording has.

use crate::support::{Folded, Lab, Recorder, assert_near, wait_until};

const MIB: f64 = (1 << 20) as f64;

#[track_caller]
fn assert_mebibytes(stacks: &Folded, pattern: &str, expected: f64) {
    let actual = stacks.sum(pattern) as f64 / MIB;
    assert!((actual - expected).abs() <= 0.6, "{pattern} has {actual:.2} MiB, not {expected}, in\n{stacks}");
}

fn at_end_and_peak(lab: &Lab, arguments: &[&str]) -> [Folded; 2] {
    ["resident-bytes", "peak-resident-bytes"].map(|metric| lab.folded(&[&["--metric", metric], arguments].concat()))
}

#[track_caller]
fn assert_answers_of_resident(lab: &Lab) {
    let [end, peak] = at_end_and_peak(lab, &[]);
    for stacks in [&end, &peak] {
        assert_mebibytes(stacks, "fill_arena", 64.0);
        assert_mebibytes(stacks, "fill_heap", 16.0);
        // Its call may be the first to run some page of the C library.
        assert!(stacks.sum("reserve") <= 128 << 10, "{stacks}");
    }
    assert_mebibytes(&peak, "scratch", 32.0);
    assert_eq!(end.sum("scratch;touch"), 0, "{end}");
}

#[test]
fn pages_belong_to_the_stack_that_touched_them() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    let summary = lab.record(&["--memory", "--", &lab.workload("resident")]).succeeds().stderr;
    assert_answers_of_resident(&lab);
    assert!(summary.lines().any(|line| line.contains("scratch") && line.contains("(given back)")), "{summary}");
    let history = lab.json(&["report", "--memory-over-time"]);
    assert_eq!(history["peak_bytes"], lab.info()["metrics"]["peak-resident-bytes"]);
    lab.wallprof(&["script", "--metric", "resident-bytes"]).succeeds().prints("fill_arena");
    lab.wallprof(&["export", "-o", "all.pb.gz"]).succeeds();
    assert_mebibytes(&lab.folded(&["all.pb.gz", "--metric", "peak-resident-bytes"]), "scratch", 32.0);
}

/// Each step waits for a line from a pipe, and then makes the file of its name.
const IN_STEPS: &str = r#"
#include "common.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
static inline __attribute__((always_inline)) char *touched(size_t mebibytes) {
    volatile char *memory = mmap(0, mebibytes << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t at = 0; at < mebibytes << 20; at += 4096) memory[at] = 1;
    return (char *)memory;
}
KEEP char *first(void) { return touched(24); }
KEEP char *second(void) { return touched(8); }
KEEP char *third(void) { return touched(4); }
static void pause_at(const char *name) { char byte; creat(name, 0600); sink += read(open("go", O_RDWR), &byte, 1); }
int main(void) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    char *early = first();
    pause_at("1");
    char *middle = second();
    munmap(early, 12 << 20);
    pause_at("2");
    munmap(middle, 8 << 20);
    third();
    pause_at("3");
}
"#;

fn await_step(lab: &Lab, step: &str) {
    wait_until("it has taken a step", || lab.path(step).exists());
}

fn go_on(lab: &Lab) {
    lab.shell("printf x > go").succeeds();
}

#[test]
fn earlier_memory_has_its_own_name_after_attaching() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    lab.shell("mkfifo go").succeeds();
    let program = lab.start(&[&lab.compile("steps", IN_STEPS, &[])]);
    await_step(&lab, "1");
    let recording = lab.start(&lab.record_words(&["--memory", "--socket", "s", "-p", &program.pid().to_string()]));
    wait_until("it records", || lab.wallprof(&["ctl", "--socket", "s", "status"]).stdout.contains("running"));
    for step in ["2", "3"] {
        go_on(&lab);
        await_step(&lab, step);
    }
    go_on(&lab);
    program.finish().succeeds();
    recording.finish().succeeds();
    let [end, peak] = at_end_and_peak(&lab, &[]);
    assert_mebibytes(&peak, "second", 8.0);
    assert_mebibytes(&end, "second", 0.0);
    assert_mebibytes(&end, "third", 4.0);
    let before = |stacks: &Folded| stacks.sum(r"\[resident before\]") as f64 / MIB;
    assert_near("what was there", before(&peak), 25.5, 1.5);
    assert_near("what was given back", before(&peak) - before(&end), 12.0, 0.6);
}

#[test]
fn changes_in_a_pause_hold_after_it() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    lab.shell("mkfifo go").succeeds();
    let program = lab.compile("steps", IN_STEPS, &[]);
    let recording = lab.start(&lab.record_words(&["--memory", "--socket", "s", "--", &program]));
    await_step(&lab, "1");
    go_on(&lab);
    await_step(&lab, "2");
    lab.wallprof(&["ctl", "--socket", "s", "stop"]).succeeds();
    go_on(&lab);
    await_step(&lab, "3");
    lab.wallprof(&["ctl", "--socket", "s", "start"]).succeeds();
    go_on(&lab);
    recording.finish().succeeds();
    // The last segment is a recording of its own.
    let file = std::fs::read(lab.path("wallprof.data")).unwrap();
    lab.write("last.data", &file[file.windows(8).rposition(|bytes| bytes == b"WALLPROF").unwrap()..]);
    for name in ["wallprof.data", "last.data"] {
        let [end, _] = at_end_and_peak(&lab, &[name]);
        assert_mebibytes(&end, "first", 12.0);
        assert_mebibytes(&end, "second", 0.0);
        assert_mebibytes(&end, "third", 4.0);
    }
}

#[track_caller]
pub fn assert_answers_of_paging(lab: &Lab, printed: &str) {
    let numbers = Vec::from_iter(printed.split_whitespace());
    let [parent, child, resident, highest] = numbers[..] else { panic!("{printed}") };
    let [end, peak] = at_end_and_peak(lab, &["--pid", parent]);
    for (function, expected) in [
        ("by_populating", 8.0),
        ("by_reading", 6.0),
        ("by_huge_pages", 8.0),
        ("by_mapping_a_file", 5.0),
        ("only_reading", 0.0),
        ("then_moved", 3.0),
        ("then_shrunk", 2.0),
        ("then_mapped_over", 1.0),
        ("by_the_break", 4.0),
        ("in_a_thread", 12.0),
        ("briefly", 0.0),
        (r"\[other resident\]", 0.0),
    ] {
        assert_mebibytes(&end, function, expected);
    }
    assert_mebibytes(&peak, "briefly", 20.0);
    // Before Linux 6.16, /proc leaves out what threads or CPUs have not yet added to the count.
    for (what, stacks, kibibytes) in [("VmRSS", &end, resident), ("VmHWM", &peak, highest)] {
        assert_near(what, stacks.total() as f64 / MIB, kibibytes.parse::<f64>().unwrap() / 1024.0, 2.0);
    }
    let [of_child, _] = at_end_and_peak(lab, &["--pid", child]);
    assert_mebibytes(&of_child, "by_copying", 3.0);
    assert_near("the inherited", of_child.sum(r"\[inherited at fork\]") as f64 / MIB, 41.0, 1.5);
    let of_programs = at_end_and_peak(lab, &[])[1].matching("^true");
    assert!((1..6 << 20).contains(&of_programs.total()), "{of_programs}");
}

#[test]
fn every_way_to_gain_and_lose_pages_is_followed() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    let outcome = lab.record(&["--memory", "--", &lab.workload("paging")]).succeeds();
    assert_answers_of_paging(&lab, &outcome.stdout);
}

/// Two functions take turns too quickly for each fault to get a stack.
const IN_TURNS: &str = r#"
#include "common.h"
#include <sys/mman.h>
KEEP void one(volatile char *page) { page[0] = 1; }
KEEP void three(volatile char *page) { for (int at = 1; at < 4; at++) page[at * 4096] = 1; }
int main(void) {
    char *memory = mmap(0, 256 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, 256 << 20, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < 256 << 20; at += 4 * 4096) one(memory + at), three(memory + at);
}
"#;

#[test]
fn sampled_stacks_keep_shares_and_the_exact_total() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    lab.record(&["--memory", "--", &lab.compile("turns", IN_TURNS, &[])]).succeeds();
    let [end, _] = at_end_and_peak(&lab, &[]);
    assert_near("both", end.sum(";one|;three") as f64 / MIB, 256.0, 5.0);
    assert_near("the total", end.total() as f64 / MIB, 257.0, 1.0);
    end.assert_share(";three", 0.65..=0.85);
}

/// Both functions fault at one instruction and depth, and a fifth of the pages stay.
const LEAK_IN_CHURN: &str = r#"
#include "common.h"
#include <sys/mman.h>
#include <sys/prctl.h>
KEEP char *touched(size_t pages) {
    volatile char *memory = mmap(0, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t page = 0; page < pages; page++) memory[page * 4096] = 1;
    return (char *)memory;
}
KEEP void churn(void) { munmap(touched(12), 12 * 4096); }
KEEP void leak(void) { sink += *touched(3); }
int main(void) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    for (int round = 0; round < 4096; round++) churn(), leak();
}
"#;

#[test]
fn a_leak_is_not_blamed_on_the_memory_around_it() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    lab.record(&["--memory", "--", &lab.compile("mixed", LEAK_IN_CHURN, &[])]).succeeds();
    let [end, _] = at_end_and_peak(&lab, &[]);
    assert_mebibytes(&end, ";churn", 0.0);
    assert_near("the leak", end.sum(";leak") as f64 / MIB, 48.0, 1.5);
}

#[test]
fn without_ebpf_the_command_does_not_start() {
    let Some(lab) = Lab::recording(Recorder::PERF_AS_NOBODY) else { return };
    for (flags, remedy) in [(&[][..], "sudo"), (&["--source", "perf"], "leave out --source")] {
        let outcome = lab.wallprof(&[&["record", "--memory"], flags, &["--", "touch", "ran"]].concat());
        assert!(outcome.status != 0 && outcome.stderr.contains("--memory needs eBPF"), "{}", outcome.stderr);
        assert!(outcome.stderr.contains(remedy) && !lab.path("ran").exists(), "{}", outcome.stderr);
    }
}

const RISES_AND_FALLS: &str = r#"
#include "common.h"
#include <sys/mman.h>
int main(int argc, char **argv) {
    char *memory = mmap(0, 48 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    munmap(memory, 32 << 20);
    usleep(arg(argc, argv, 1, 0) * 1000);
}
"#;

fn every_recording_has_sizes(lab: &Lab) {
    let outcome = lab.record(&["--", &lab.compile("sizes", RISES_AND_FALLS, &[]), "1500"]).succeeds();
    assert!(outcome.stderr.contains(" resident, highest at "), "{}", outcome.stderr);
    let process = &lab.json(&["report", "--memory-over-time"])["processes"][0];
    assert_near("the peak", process["peak_bytes"].as_f64().unwrap() / MIB, 49.0, 2.0);
    assert_near("the last size", process["final_bytes"].as_f64().unwrap() / MIB, 17.0, 2.0);
}

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY, ptrace: PTRACE] every_recording_has_sizes);

#[test]
fn short_processes_have_their_peaks_with_ebpf() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    lab.compile("sizes", RISES_AND_FALLS, &[]);
    lab.record(&["--", "sh", "-c", "./sizes; ./sizes; ./sizes; true"]).succeeds();
    let history = lab.json(&["report", "--memory-over-time", "--comm", "sizes"]);
    let peaks = history["processes"].as_array().unwrap().iter().map(|it| it["peak_bytes"].as_f64().unwrap() / MIB);
    assert_eq!(peaks.filter(|peak| (47.0..51.0).contains(peak)).count(), 3, "{history}");

    require!(lab, crate::exports::PERFETTO);
    lab.wallprof(&["export", "-o", "trace.pftrace"]).succeeds();
    let reader = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/consumers/perfetto_trace.py");
    let events = lab
        .shell(&format!(r#""$(dirname "$(command -v gprof2dot)")/python" {reader} trace.pftrace"#))
        .succeeds()
        .json();
    let sizes = events.as_array().unwrap().iter().filter(|event| event["name"] == "resident size");
    assert_eq!(
        sizes.filter_map(|event| event["weight"].as_u64()).max(),
        history["processes"][0]["peak_bytes"].as_u64()
    );
}
