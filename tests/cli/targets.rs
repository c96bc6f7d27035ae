//! What can be recorded, and for how long: commands, running processes, `-d`. The target must not notice.

use serde_json::Value;

use crate::support::{Lab, Need, Running, assert_near, assert_time_near, process_state, wait_until};

for_each_recorder!(
    the_target_keeps_its_streams_and_status,
    the_target_keeps_its_environment,
    a_running_process_is_recorded_with_all_threads,
    several_processes_are_recorded_and_no_other,
    an_attached_recording_ends_with_its_target,
    a_duration_ends_a_command,
);
for_each_recorder!([perf: PERF, perf_as_nobody: PERF_AS_NOBODY] stat_agrees_with_rusage);

fn the_target_keeps_its_streams_and_status(lab: &Lab) {
    let record = lab.record_words(&[]).join(" ");
    let outcome = lab.shell(&format!("echo in | {record} -- sh -c 'cat; echo on-stderr >&2; exit 7'")).exits(7);
    assert_eq!(outcome.stdout, "in\n");
    assert!(!outcome.says("on-stderr\n").stderr.contains('\x1b'), "colour is for terminals");
}

fn the_target_keeps_its_environment(lab: &Lab) {
    let script = "env | sort; ls /proc/self/fd; cat /proc/self/limits; grep -E '^(Sig[BIC]|Seccomp|TracerPid)' /proc/self/status";
    assert_eq!(lab.record(&["--", "sh", "-c", script]).succeeds().stdout, lab.shell(script).stdout);
}

const TWO_THREADS: &str = r#"
#include "common.h"
#include <pthread.h>
KEEP void *in_worker(void *unused) { for (;;) burn(1); }
KEEP void in_main(void) { for (;;) burn(1); }
int main(int argc, char **argv) {
    pthread_t worker;
    alarm(300);
    pthread_create(&worker, 0, in_worker, 0);
    fclose(fopen(argv[1], "w"));
    in_main();
}
"#;

fn start_two_threads(lab: &Lab, ready: &str) -> Running {
    let running = lab.start(&["./two_threads", ready]);
    wait_until("the threads have started", || lab.path(ready).exists());
    running
}

fn a_running_process_is_recorded_with_all_threads(lab: &Lab) {
    lab.compile("two_threads", TWO_THREADS, &[]);
    lab.measures_time_alone();
    let target = start_two_threads(lab, "ready");
    lab.record(&["-p", &target.pid().to_string(), "-d", "0.7"]).succeeds();
    assert_eq!(process_state(target.pid()), Some('R'));
    let stacks = lab.folded(&[]);
    stacks.assert_time_share("^two_threads[^;]*;_start;.*;main;in_main", 0.2..=0.8);
    stacks.assert_time_share("^two_threads[^;]*;.*;in_worker", 0.2..=0.8);
    assert_eq!(lab.json(&["report", "--by", "thread"])["rows"].as_array().unwrap().len(), 2);
}

fn several_processes_are_recorded_and_no_other(lab: &Lab) {
    lab.compile("two_threads", TWO_THREADS, &[]);
    lab.measures_time_alone();
    let [first, second, _bystander] = ["first", "second", "bystander"].map(|name| start_two_threads(lab, name));
    lab.record(&["-p", &format!("{},{}", first.pid(), second.pid()), "-d", "0.5"]).succeeds();
    let info = lab.info();
    let mut seen: Vec<_> =
        info["processes"].as_array().unwrap().iter().map(|process| process["command"][1].as_str()).collect();
    seen.sort();
    assert_eq!(seen, [Some("first"), Some("second")]);
}

fn an_attached_recording_ends_with_its_target(lab: &Lab) {
    let rounds = lab.rounds_for_seconds("cpu_split", 0.3);
    // Children come and go while the recorder attaches.
    let target =
        lab.start(&["sh", "-c", &format!("until [ -e go ]; do sleep 0.001; done; ./cpu_split {rounds}; true")]);
    let recorder = lab.start(&lab.record_words(&["-p", &target.pid().to_string()]));
    wait_until("the recording has started", || lab.path("wallprof.data").exists());
    lab.write("go", "");
    recorder.finish().succeeds();
    target.finish().succeeds();
    assert!(lab.folded(&[]).sum("^cpu_split[^;]*;.*;main;seventy") > 0, "a child started after attaching is missing");
}

fn a_duration_ends_a_command(lab: &Lab) {
    lab.record(&["-d", "0.5", "--", &lab.workload("cpu_split"), "1000000"]);
    let info = lab.info();
    assert_eq!(info["complete"], true);
    assert_eq!(process_state(info["processes"][0]["pid"].as_u64().unwrap() as u32), None);
    assert!(lab.folded(&[]).sum(";main;seventy") > 0);
}

fn stat_agrees_with_rusage(lab: &Lab) {
    lab.measures_time_alone();
    let (with_rusage, program) = (lab.workload("with_rusage"), lab.workload("cpu_split"));
    lab.wallprof(&["stat", "--json", "-o", "stat.json", "--", &with_rusage, &program, "30"]).succeeds();
    let stat: Value = serde_json::from_str(&lab.read("stat.json")).unwrap();
    let counters = stat["counters"].as_array().unwrap();
    let count = |name| &counters.iter().find(|counter| counter["name"] == name).unwrap()["value"];
    let usage = |name| stat["usage"][name].as_f64().unwrap();
    assert_time_near("user + system", (usage("user_ns") + usage("system_ns")) / lab.rusage("cpu"), 1.0, 0.05);
    assert_time_near("task-clock", count("task-clock").as_f64().unwrap() / lab.rusage("cpu"), 1.0, 0.1);
    assert_near("page-faults", count("page-faults").as_f64().unwrap() / lab.rusage("faults"), 1.0, 0.25);
    // What cannot be counted is never a zero.
    let has_counters = Need::Works("./may_use_perf instructions").is_met(lab);
    assert_eq!(count("instructions").is_null(), !has_counters, "{stat:#}");

    let outcome = lab.wallprof(&["stat", "--", "sh", "-c", "echo out; exit 3"]).exits(3).says("peak RSS");
    assert_eq!(outcome.stdout, "out\n");
    assert!(!lab.path("wallprof.data").exists());
}
