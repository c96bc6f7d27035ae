//! `record --paused --socket`.

use crate::support::{Lab, Source, assert_near, wait_until};

/// `spent` is the middle phase's CPU time, by the program's own clock.
pub fn assert_only_middle_phase(lab: &Lab, spent: f64) {
    let info = lab.info();
    assert_eq!(info["complete"], true);
    assert_eq!(info["processes"].as_array().unwrap().len(), 1, "{info}");
    for metric in ["cpu", "wait"] {
        let stacks = lab.folded(&["--metric", metric]);
        assert!(stacks.sum("middle_phase") > 0, "{stacks}");
        assert_eq!(stacks.sum(r"first_phase|last_phase|\[exit\]"), 0, "{stacks}");
    }
    // Switch records count time that a hypervisor took; another phase would double the total.
    assert_near("cpu", info["metrics"]["cpu"].as_f64().unwrap(), spent * 1.2, spent * 0.3);
    let duration = info["runs"][0]["duration"].as_f64().unwrap();
    assert_near(
        "the wall time of two threads",
        info["metrics"]["wall"].as_f64().unwrap(),
        2.0 * duration,
        0.02 * duration,
    );
    let waits = lab.folded(&["--metric", "wait"]);
    assert_near("the sleeper's wait", waits.sum("bystander") as f64, duration, 0.01 * duration);
    assert!(lab.folded(&["--time", "..late"]).sum("middle_phase") > 0);
    assert_eq!(lab.folded(&["--metric", "wall", "--time", "late"]).sum("middle_phase"), 0);
}

fn only_the_phase_that_is_switched_on_appears(lab: &Lab) {
    let outcome = lab.record(&["--paused", "--socket", "s", "--", &lab.workload("three_phases"), "s"]).succeeds();
    assert_only_middle_phase(lab, outcome.stdout.trim().parse().unwrap());
    assert!(!lab.path("s").exists());
}

fn calls_are_counted_only_while_it_is_on(lab: &Lab) {
    lab.record(&["--syscalls", "--paused", "--socket", "s", "--", &lab.workload("three_phases"), "s"]).succeeds();
    let calls = lab.folded(&["--metric", "syscalls"]);
    assert_eq!(calls.sum("getppid"), 1000, "{calls}");
    if lab.recorder.source == Source::Bpf {
        assert_eq!(calls.sum("first_phase|last_phase"), 0);
    }
}

/// It enters one system call while recording is on, and another while it is off. Then it computes.
const ACROSS_A_PAUSE: &str = r#"
#include "common.h"
#include <fcntl.h>
KEEP void first(void) { char byte; sink += read(open("first", O_RDWR), &byte, 1); }
KEEP void second(void) { char byte; sink += read(open("second", O_RDWR), &byte, 1); }
KEEP void compute(void) { for (double end = now() + 0.2; now() < end;) for (int i = 0; i < 10000; i++) sink++; }
int main(void) { first(); creat("between", 0600); second(); compute(); }
"#;

fn a_system_call_that_ends_in_a_pause_leaves_nothing_behind(lab: &Lab) {
    let program = lab.compile("across", ACROSS_A_PAUSE, &[]);
    lab.shell("mkfifo first second").succeeds();
    let recording = lab.start(&lab.record_words(&["--syscalls", "--socket", "s", "--", &program]));
    let ctl = |order: &str| lab.wallprof(&["ctl", "--socket", "s", order]);
    wait_until("it runs", || ctl("status").stdout.contains("running"));
    // Opening the pipe waits until the program has opened it too.
    let release = |pipe: &str| drop(lab.shell(&format!("echo > {pipe}")).succeeds());
    std::thread::sleep(std::time::Duration::from_millis(100));
    ctl("stop").succeeds();
    release("first");
    wait_until("it is past the first", || lab.path("between").exists());
    std::thread::sleep(std::time::Duration::from_millis(100));
    ctl("start").succeeds();
    release("second");
    recording.finish().succeeds();
    let calls = lab.folded(&["--metric", "syscalls"]);
    assert_eq!((calls.sum(";main;(first|second);.*read"), calls.sum("exit_group")), (0, 1), "{calls}");
    lab.folded(&[]).matching(";main;").assert_share(";main;compute", 0.9..=1.0);
}

for_each_recorder!([bpf: BPF] a_system_call_that_ends_in_a_pause_leaves_nothing_behind);

fn a_recording_that_is_never_started_is_empty_and_says_so(lab: &Lab) {
    let words = ["-e", "page-faults", "--paused", "--socket", "s", "--", &lab.workload("cpu_split"), "1"];
    lab.record(&words).succeeds().says("never started");
    let info = lab.info();
    assert!(info["complete"] == true && info["metrics"]["cpu"] == 0 && info["metrics"]["page-faults"] == 0, "{info}");
}

for_each_recorder!(only_the_phase_that_is_switched_on_appears);
for_each_recorder!([bpf: BPF, perf: PERF] calls_are_counted_only_while_it_is_on, a_recording_that_is_never_started_is_empty_and_says_so);

fn dump_with_reset_moves_data_out_of_the_file(lab: &Lab) {
    let recording = lab.start(&lab.record_words(&["--socket", "s", "--", "sleep", "100"]));
    let ctl = |words: &[&str]| lab.wallprof(&[&["ctl", "--socket", "s"], words].concat());
    wait_until("it runs", || ctl(&["status"]).stdout.contains("running"));
    ctl(&["mark", "early"]).succeeds();
    ctl(&["dump", "--reset", "-o", "first"]).succeeds();
    ctl(&["mark", "late"]).succeeds();
    recording.signal("TERM");
    recording.finish().exits(143);
    for (file, present, absent) in [("first", "early", "late"), ("wallprof.data", "late", "early")] {
        assert_eq!(lab.json(&["info", file])["complete"], true);
        let script = lab.wallprof(&["script", file]).succeeds().prints(&format!("\"{present}\""));
        assert!(!script.stdout.contains(&format!("\"{absent}\"")));
    }
}

for_each_recorder!([perf: PERF] dump_with_reset_moves_data_out_of_the_file);
