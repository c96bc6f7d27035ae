//! Recording without privilege: wait stacks from /proc, and ptrace, which must leave the target as it is.

use crate::support::{Lab, Need, assert_time_near, process_state, send_signal, wait_until};

for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY, ptrace_as_nobody: PTRACE_AS_NOBODY]
    three_waits_have_their_stacks,
    a_sleeper_found_at_attach_has_its_stack,
    our_stops_are_not_the_programs_switches,
    exec_from_a_thread_keeps_signals_and_status,
    job_control_works,
    a_suspended_recorder_holds_nobody_up,
    a_filtered_target_outlives_a_killed_recorder,
    a_traced_target_is_refused,
);
for_each_recorder!([ptrace_as_nobody: PTRACE_AS_NOBODY] samples_need_no_perf_events);

fn three_waits_have_their_stacks(lab: &Lab) {
    lab.measures_time_alone();
    let with_frame_pointers =
        lab.compile("framed", include_str!("../workloads/waits.c"), &["-O0", "-fno-omit-frame-pointer"]);
    for program in [lab.workload("waits"), with_frame_pointers] {
        lab.record(&["--", &program]).succeeds();
        let waits = lab.folded(&["--metric", "wait"]);
        for (function, expected) in [("nap", 300e6), ("await_lock", 200e6), ("await_reply", 100e6)] {
            assert_time_near(function, waits.sum(&format!(";main;{function};")) as f64, expected, 50e6);
        }
    }
}

fn a_sleeper_found_at_attach_has_its_stack(lab: &Lab) {
    require!(lab, Need::Works("! grep -qs '[1-9]' /proc/sys/kernel/yama/ptrace_scope"));
    let sleeper = lab.start(&["sleep", "300"]);
    wait_until("it sleeps", || process_state(sleeper.pid()) == Some('S'));
    lab.record(&["-p", &sleeper.pid().to_string(), "-d", "0.3"]).succeeds();
    assert!(lab.folded(&["--metric", "wait"]).sum("__libc_start_main.*nanosleep") > 200_000_000);
    assert_eq!(process_state(sleeper.pid()), Some('S'));
}

fn our_stops_are_not_the_programs_switches(lab: &Lab) {
    lab.record(&["--syscalls", "--", &lab.workload("syscall_storm"), "2000", "4"]).succeeds().says("traced");
    assert_eq!(lab.folded(&["--metric", "syscalls"]).sum(";storm;.*getppid"), 2000);
    let waits = lab.events("wait");
    let own = waits.iter().filter(|wait| wait["reason"] != "traced" && wait["reason"] != "preempted").count();
    assert!(own < 100, "{own} waits");
}

fn exec_from_a_thread_keeps_signals_and_status(lab: &Lab) {
    let source = r#"#include <pthread.h>
        #include <unistd.h>
        void *run(void *unused) { execl("/bin/sh", "sh", "-c", "trap 'exit 7' USR1; kill -USR1 $$; exit 1", NULL); return unused; }
        int main(void) { pthread_t thread; pthread_create(&thread, NULL, run, NULL); pause(); }"#;
    lab.record(&["--syscalls", "--", &lab.compile("threaded", source, &[])]).exits(7);
    assert_eq!(lab.folded(&["--metric", "syscalls"]).sum("^threaded;.*;run;execl;.*execve"), 1);
    lab.record(&["--syscalls", "--", "sh", "-c", "kill -TERM $$"]).exits(143);
}

fn started_pid(lab: &Lab) -> u32 {
    wait_until("it starts", || lab.path("pid").exists() && lab.read("pid").ends_with('\n'));
    lab.read("pid").trim().parse().unwrap()
}

fn job_control_works(lab: &Lab) {
    let recorder =
        lab.start(&lab.record_words(&["--syscalls", "--", "sh", "-c", "echo $$ > pid; kill -STOP $$; : > ran"]));
    let pid = started_pid(lab);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(!lab.path("ran").exists());
    wait_until("it goes on", || {
        lab.shell(&format!("kill -CONT {pid}"));
        lab.path("ran").exists()
    });
    recorder.finish().succeeds();
}

fn a_suspended_recorder_holds_nobody_up(lab: &Lab) {
    let source = r#"#include "common.h"
        KEEP void deep(void) { volatile char frame[20000]; frame[0] = getppid(); }
        int main(void) { for (int i = 0; i < 1500; i++) deep(); }"#;
    let program = lab.compile("calls", source, &[]);
    let script = format!("echo $$ > pid; read line < gate; {program}; : > done; read line < gate; exec {program}");
    lab.shell("mkfifo gate").succeeds();
    let recorder = lab.start(&lab.record_words(&["--syscalls", "--", "sh", "-c", &script]));
    started_pid(lab);
    recorder.signal("STOP");
    lab.shell("echo > gate").succeeds();
    wait_until("it runs on without the recorder", || lab.path("done").exists());
    recorder.signal("CONT");
    wait_until("it has caught up", || lab.wallprof(&["info"]).stdout.contains("suspended"));
    lab.shell("echo > gate").succeeds();
    recorder.finish().succeeds();
    let calls = lab.folded(&["--metric", "syscalls"]);
    let (seen, lost) = (calls.sum("getppid"), lab.info()["lost_events"].as_u64().unwrap());
    assert!((1700..3000).contains(&seen) && seen + lost >= 3000, "{seen} seen, {lost} lost");
    assert!(calls.sum("^calls.*;main;deep;.*getppid") >= 1500, "{calls}");
}

fn a_filtered_target_outlives_a_killed_recorder(lab: &Lab) {
    let script = "echo $$ > pid; until [ -e go ]; do sleep 0.02; done; cat pid > copy && : > done";
    let recorder = lab.start(&[
        "./wallprof",
        "trace",
        "--source",
        lab.recorder.source.name(),
        "-e",
        "openat",
        "--",
        "sh",
        "-c",
        script,
    ]);
    let pid = started_pid(lab);
    assert!(lab.read(&format!("/proc/{pid}/status")).contains("Seccomp:\t2"));
    send_signal("KILL", recorder.pid().into());
    std::thread::sleep(std::time::Duration::from_millis(200));
    lab.write("go", "");
    wait_until("it opens files without the recorder", || lab.path("done").exists());
}

fn a_traced_target_is_refused(lab: &Lab) {
    let inner = lab.record_words(&["-o", "inner.data", "--syscalls", "--", "true"]);
    lab.run(&[&["./wallprof", "record", "--source", "ptrace", "--"], &inner[..]].concat())
        .exits(125)
        .says("already traced");
}

fn samples_need_no_perf_events(lab: &Lab) {
    lab.measures_time_alone();
    let rounds = lab.rounds_for_seconds("cpu_split", 1.5);
    lab.run(&[&lab.workload("without_perf"), "./wallprof", "record", "--", "./cpu_split", &rounds])
        .succeeds()
        .says("ptrace");
    assert_cpu_split(lab);
}

pub fn assert_cpu_split(lab: &Lab) {
    let stacks = lab.folded(&[]);
    for (function, share) in [("seventy", 0.7), ("twenty", 0.2), ("ten", 0.1)] {
        assert_time_near(
            function,
            stacks.sum(&format!(";{function}(;|$)")) as f64 / stacks.sum(";main;") as f64,
            share,
            0.05,
        );
    }
}
