//! Every system call is counted, under its whole stack.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Lab, Need, assert_near, wait_until};

for_each_recorder!([bpf: BPF]
    a_storm_is_exact_per_thread,
    real_programs_lose_no_stack_and_agree_with_strace,
    a_stopped_recorder_keeps_counts_and_time,
    a_tiny_buffer_keeps_counts_and_time,
    calls_wait_for_a_late_recorder,
    a_long_blocked_call_keeps_its_stack_and_file,
    a_thread_can_exec,
    calls_through_int_0x80_have_their_own_names,
    calls_that_seccomp_denies_are_recorded,
);

const SYSCALLS: &[&str] = &["--metric", "syscalls"];

#[track_caller]
pub fn assert_nothing_is_missing(lab: &Lab) {
    let info = lab.info();
    let missing = ["lost_events", "dropped_stacks", "truncated_stacks"].map(|field| info[field].as_u64());
    let cut = || lab.folded(&["--metric", "wall"]).matching(r"\[truncated\]");
    assert_eq!(missing, [Some(0); 3], "lost, dropped and truncated; gaps: {}\n{}", info["gaps"], cut());
}

/// The tests' recorder is unoptimised, so these storms are short. The benchmark has the long ones.
fn a_storm_is_exact_per_thread(lab: &Lab) {
    lab.run_alone();
    let storm = lab.workload("syscall_storm");
    for (depth, threads) in [(16, 1), (16, 2), (16, 8), (100, 1), (100, 2), (100, 8)] {
        let calls = 160_000 / threads;
        let [a, b, c] = [calls, depth, threads].map(|number| number.to_string());
        lab.record(&["-q", "--syscalls", "--", &storm, &a, &b, &c]).succeeds();
        assert_nothing_is_missing(lab);
        let info = lab.info();
        let seen = info["processes"][0]["threads"].as_array().unwrap();
        assert_eq!(seen.len() as u64, threads);
        for thread in seen {
            let stacks = lab.folded(&[SYSCALLS, &["--tid", &thread["tid"].to_string()]].concat());
            let root = "^[^;]*;(_start;.*;main|_*clone3?;start_thread);storm";
            let under = |caller| format!(r"{root};(descend;){{{}}}{caller};syscall;\[syscall getppid\]$", depth + 1);
            let counts = ["common_caller", "rare_caller"].map(|caller| stacks.sum(&under(caller)));
            assert_eq!(counts, [calls / 4 * 3, calls / 4], "depth {depth}, {threads} threads:\n{stacks}");
        }
    }
}

fn counts_by_name(lab: &Lab) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for (stack, count) in lab.folded(SYSCALLS).stacks {
        let name = stack.rsplit_once("[syscall ").unwrap().1.trim_end_matches(']');
        *counts.entry(name.to_owned()).or_default() += count;
    }
    // strace counts a call when it returns.
    counts.retain(|name, _| !name.starts_with("exit"));
    counts
}

fn counts_of_strace(lab: &Lab, command: &[&str]) -> BTreeMap<String, u64> {
    lab.run(&[&["strace", "-f", "-c", "-U", "name,calls", "-o", "strace.txt"], command].concat()).succeeds();
    let row =
        |line: &str| line.split_once(' ').and_then(|(name, calls)| Some((name.into(), calls.trim().parse().ok()?)));
    lab.read("strace.txt").lines().filter_map(row).filter(|(name, _)| name != "total").collect()
}

fn real_programs_lose_no_stack_and_agree_with_strace(lab: &Lab) {
    require!(lab, Need::Tool("strace"), Need::Tool("git"), Need::Tool("python3"), Need::Tool("rustc"));
    let commit = "git add . && git -c user.name=A -c user.email=a@example.com commit -qm $i";
    lab.shell(&format!("git init -q repo && cd repo && for i in $(seq 20); do seq ${{i}}00 > $i; {commit}; done"))
        .succeeds();
    lab.write("hello.rs", r#"fn main() { println!("{:?}", std::env::args().collect::<Vec<_>>()) }"#);
    let python = lab.run(&["python3", "-c", "import sys, json; print(sys.executable)"]).succeeds().stdout;
    let programs: [(&[&str], bool); 4] = [
        (&["find", "/usr/include", "/usr/share/doc", "-name", "no such file"], true),
        (&["env", "PYTHONHASHSEED=0", python.trim(), "-c", "import json"], true),
        (&["git", "-C", "repo", "gc", "--quiet"], false),
        (&["rustc", "-O", "hello.rs"], false),
    ];
    lab.run_alone();
    for (command, is_deterministic) in programs {
        lab.record(&[&["-q", "--syscalls", "--"], command].concat()).succeeds();
        let (info, stacks) = (lab.info(), lab.folded(SYSCALLS));
        assert_eq!([&info["lost_events"], &info["dropped_stacks"]], [0, 0], "{command:?}: {}", info["gaps"]);
        // Only the `exec` that starts the command has no stack, since that would be the recorder's.
        let bad = stacks.matching(r"\[(truncated|stack dropped|no stack|unknown)\]");
        assert_eq!((bad.total(), bad.sum(r"no stack\];\[syscall execve")), (1, 1), "{command:?}:\n{bad}");
        assert!(
            stacks.sum(r"^[^;]*;(ld-linux[^;]*|_start);.*\[syscall brk\]") > 0,
            "no call of the loader in\n{stacks}"
        );
        if is_deterministic {
            let (mut ours, mut theirs) = (counts_by_name(lab), counts_of_strace(lab, command));
            // How often the heap grows depends on its random start.
            for counts in [&mut ours, &mut theirs] {
                counts.retain(|name, _| !["brk", "mmap", "munmap"].contains(&name.as_str()));
            }
            assert_eq!(ours, theirs, "{command:?}");
        }
    }
}

/// It prints how long its 20 sleeps took, by its own clock.
const STORM_AND_SLEEPS: &str = r#"
#include "common.h"
#include <poll.h>
#include <sys/syscall.h>
int main(void) {
    fclose(fopen("ready", "w"));
    while (access("go", F_OK)) poll(0, 0, 1);
    double slept = 0;
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 50000; i++) syscall(SYS_getppid), i % 10 || close(-1);
        double start = now();
        usleep(20000);
        slept += now() - start;
    }
    printf("%.0f", slept * 1e9);
    fclose(fopen("done", "w"));
}
"#;

fn assert_totals_survive(lab: &Lab, options: &[&str], stops: bool) {
    let program = lab.compile("storm", STORM_AND_SLEEPS, &[]);
    lab.run_alone();
    let recorder = lab.start(&lab.record_words(&[options, &["--syscalls", "--", &program]].concat()));
    wait_until("the target is ready", || lab.path("ready").exists());
    lab.write("go", "");
    if stops {
        recorder.signal("STOP");
        thread::sleep(Duration::from_secs(1));
        wait_until("the storm is over", || lab.path("done").exists());
        recorder.signal("CONT");
    }
    let slept: f64 = recorder.finish().succeeds().says("dropped").stdout.parse().unwrap();
    let (info, calls) = (lab.info(), lab.folded(SYSCALLS));
    assert_eq!([calls.sum("syscall getppid"), calls.sum("syscall clock_nanosleep")], [1_000_000, 20]);
    assert_eq!(lab.folded(&["--metric", "syscall-errors"]).sum("syscall close"), 100_000);
    let dropped = calls.sum(r"\[stack dropped\]");
    assert!(dropped > 0 && info["dropped_stacks"].as_u64().unwrap() >= dropped, "{info:#}");
    assert_eq!(info["lost_events"], 0, "{}", info["gaps"]);
    let in_sleeps = lab.folded(&["--metric", "syscall-time"]).sum("syscall clock_nanosleep");
    assert_near("time in sleeps", in_sleeps as f64 / slept, 1.0, 0.05);
    crate::waits::assert_times_add_up_to_lifetimes(lab);
}

fn a_stopped_recorder_keeps_counts_and_time(lab: &Lab) {
    assert_totals_survive(lab, &[], true);
}

fn a_tiny_buffer_keeps_counts_and_time(lab: &Lab) {
    assert_totals_survive(lab, &["--buffer-size", "4K"], false);
}

/// Its 2,000 stacks of 10 kB take the ring past the brake's mark, and not to its end.
fn calls_wait_for_a_late_recorder(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <poll.h>
        KEEP void deep(void) { volatile char frame[10000] = {0}; for (int i = 0; i < 2000; i++) sink += getppid() + *frame; }
        int main(void) {
            fclose(fopen("ready", "w"));
            while (access("go", F_OK)) poll(0, 0, 1);
            double start = now();
            deep();
            printf("%.0f", (now() - start) * 1e3);
            fclose(fopen("done", "w"));
        }"#;
    let recorder = lab.start(&lab.record_words(&["--syscalls", "--", &lab.compile("deep", source, &[])]));
    wait_until("the target is ready", || lab.path("ready").exists());
    recorder.signal("STOP");
    lab.write("go", "");
    wait_until("the calls are over", || lab.path("done").exists());
    recorder.signal("CONT");
    let took_ms: u64 = recorder.finish().succeeds().says("delayed system calls").stdout.parse().unwrap();
    assert!(took_ms >= 100, "the recorder had only {took_ms} ms to catch up");
    assert_eq!(lab.folded(SYSCALLS).sum(r";_start;.*;main;deep;.*\[syscall getppid"), 2000);
}

/// While one thread blocks, the other goes through more stacks and files than the recorder remembers.
fn a_long_blocked_call_keeps_its_stack_and_file(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <alloca.h>
        #include <pthread.h>
        #include <sys/socket.h>
        static int ends[2];
        KEEP void *sleeper(void *unused) { char byte; while (recv(ends[0], &byte, 1, 0) > 0) {} return unused; }
        int main(void) {
            pthread_t thread;
            if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || pthread_create(&thread, 0, sleeper, 0)) return 1;
            /* Its stack is known by the time that it blocks for good. */
            for (int i = 0; i < 2; i++) usleep(150000), sink += write(ends[1], "x", 1);
            for (int i = 0; i < 1500; i++) {
                *(volatile char *)alloca(16) = 0;
                sink += getppid() + getuid() + getgid() + geteuid() + getegid() + getpid() + getpgrp();
                if (i % 100 == 0) usleep(20000);
            }
            for (int i = 0, pair[2]; i < 70000; i++) sink += pipe(pair) + close(pair[0]) + close(pair[1]);
            close(ends[1]);
            return pthread_join(thread, 0);
        }"#;
    let program = lab.compile("blocked", source, &["-pthread"]);
    lab.record(&["-q", "--syscalls", "--no-waits", "--", &program]).succeeds();
    assert_eq!(lab.folded(SYSCALLS).sum(";sleeper;.*recvfrom"), 3);
    let shown = lab.wallprof(&["trace", "-i", "wallprof.data", "-e", "recvfrom"]).succeeds().stdout;
    assert_eq!(shown.matches("<UNIX-STREAM:").count(), 3, "{shown}");
}

fn calls_named(lab: &Lab, name: &str) -> Vec<Value> {
    lab.events("syscall").into_iter().filter(|call| call["name"] == name).collect()
}

fn a_thread_can_exec(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <pthread.h>
        KEEP void *replace(void *storm) { usleep(20000); execl(storm, storm, "400", "2", NULL); return 0; }
        int main(int argc, char **argv) { pthread_t thread; pthread_create(&thread, 0, replace, argv[1]); pause(); }"#;
    let program = lab.compile("thread_exec", source, &[]);
    lab.record(&["--syscalls", "--", &program, &lab.workload("syscall_storm")]).succeeds();
    let stacks = lab.folded(SYSCALLS);
    assert_eq!(stacks.sum(r";start_thread;replace;.*\[syscall execve\]"), 1, "{stacks}");
    assert_eq!(stacks.sum(r"^thread_exec[^;]*;.*;main;.*\[syscall pause\]"), 1, "{stacks}");
    assert_eq!(stacks.sum(r"^syscall_storm[^;]*;_start;.*;main;storm;.*getppid"), 400, "{stacks}");
    assert_eq!(Vec::from_iter(calls_named(lab, "execve").iter().map(|call| &call["result"])), [0, 0]);
    assert_nothing_is_missing(lab);
}

fn calls_through_int_0x80_have_their_own_names(lab: &Lab) {
    // For 64-bit calls, 20 is writev.
    let source = r#"#include "common.h"
        KEEP long old_getpid(void) { long pid; asm volatile("int $0x80" : "=a"(pid) : "a"(20) : "memory"); return pid; }
        int main(void) { for (int i = 0; i < 1000; i++) if (old_getpid() != getpid()) return 1; }"#;
    lab.compile("old_calls", source, &[]);
    require!(lab, Need::Works("./old_calls"));
    lab.record(&["--syscalls", "--", "./old_calls"]).succeeds();
    let stacks = lab.folded(SYSCALLS);
    assert_eq!(stacks.sum(r";_start;.*;main;old_getpid;\[syscall getpid"), 1000, "{stacks}");
    assert_eq!(stacks.sum("writev"), 0);
}

fn calls_that_seccomp_denies_are_recorded(lab: &Lab) {
    let program = lab.workload("may_use_perf");
    lab.record(&["--syscalls", "--", &lab.workload("without_perf"), &program]).exits(1);
    let calls = calls_named(lab, "perf_event_open");
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call["errors"])), [&json!(1)]);
    assert_eq!(lab.folded(SYSCALLS).sum(r";main;syscall;\[syscall perf_event_open\]"), 1);
}
