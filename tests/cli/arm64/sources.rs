//! The runtime library, the perf and ptrace sources, and `stacks`, all as an unprivileged user.

use serde_json::Value;

use super::{Check, Runs};
use crate::harmless::{TARGET, assert_profile_is_right};
use crate::heap::{assert_storm, assert_sum};
use crate::support::Lab;

const SIGNED: &str = "-mbranch-protection=standard";
/// musl's loader stands in for glibc, and its code has no unwind entries.
const MUSL: &str = "-Wl,--dynamic-linker=/lib/ld-musl-aarch64.so.1";
const PG: [&str; 3] = ["-pg", "-fno-omit-frame-pointer", "-fno-builtin"];

/// `run NAME ARGUMENTS…` leaves `NAME.run`, and prints the command's output and then `NAME: STATUS`.
const RUN: &str = r#"echo 2 > /proc/sys/kernel/perf_event_paranoid
run() {
    name=$1; shift
    $nobody wallprof record -q -o /tmp/$name.run "$@"; echo "$name: $?"
    cp /tmp/$name.run /mnt
}
# look NAME PROGRAM: leaves the stacks of a program that prints when it is stuck.
look() {
    (cd /tmp; exec $nobody $2 > $1.stuck) & target=$!
    until [ -s /tmp/$1.stuck ]; do sleep 0.1; done
    sleep 0.2; $nobody wallprof stacks --json -p $target > $1.json; kill $target
}
"#;

fn prepare(lab: &Lab) {
    lab.write("sources.sh", RUN);
}

/// Makes that run's recording the one that is read.
#[track_caller]
fn open(lab: &Lab, printed: &str, name: &str, ending: &str, status: i32) {
    let expected = format!("{ending}{name}: {status}\n");
    assert!(printed.contains(&expected), "{expected:?} is missing from\n{printed}");
    std::fs::rename(lab.path(&format!("{name}.run")), lab.path("wallprof.data")).unwrap();
}

pub const CHECKS: &[Check] = &[
    Check {
        name: "preloaded_heap",
        runs: Runs::Always,
        prepare: |lab| {
            prepare(lab);
            lab.compile("signed_allocations", include_str!("../../workloads/alloc_storm.c"), &[SIGNED]);
        },
        script: ". ./sources.sh; run signed_allocations --source perf --heap -- ./signed_allocations 20000",
        verify: |lab, printed| {
            open(lab, printed, "signed_allocations", "", 0);
            assert_storm(lab, 20_000);
        },
    },
    Check {
        name: "heap_in_every_form",
        runs: Runs::OnEveryGuest,
        prepare: |lab| {
            prepare(lab);
            let storm = include_str!("../../workloads/alloc_storm.c");
            lab.workload("alloc_storm");
            lab.compile("framed_storm", storm, &["-fno-omit-frame-pointer", "-O0"]);
            lab.write("linked_storm.c", storm);
            // The guest has no linker, so the archive that its wallprof would write is taken from the build.
            let guest = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest-arm64");
            assert!(std::process::Command::new(guest).arg("--prepare").status().unwrap().success());
            let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/target/arm64/aarch64-unknown-linux-gnu/debug/build");
            lab.shell(&format!(
                "./wallprof runtime > link-flags && cp $(ls -t {archive}/wallprof-*/out/libwallprof.a | head -1) . &&
                 cc -O2 -static {SIGNED} -fno-optimize-sibling-calls -o linked_storm linked_storm.c $(cat link-flags)"
            ))
            .succeeds();
        },
        script: ". ./sources.sh
            for it in alloc framed linked; do run ${it}_form --source perf --heap -- ./${it}_storm 20000; done
            run sampled_form --source perf --heap=4096 -- ./alloc_storm 200000",
        verify: |lab, printed| {
            for name in ["alloc_form", "framed_form", "linked_form"] {
                open(lab, printed, name, "", 0);
                assert_storm(lab, 20_000);
            }
            open(lab, printed, "sampled_form", "", 0);
            let estimate = lab.folded(&["--metric", "alloc-count"]).sum(";main(;descend){17};churn$");
            assert!((180_000..220_000).contains(&estimate), "{estimate}");
        },
    },
    Check {
        name: "counted_calls",
        runs: Runs::Always,
        prepare: |lab| {
            prepare(lab);
            lab.compile("passes_arguments", PASSES_ARGUMENTS, &[&PG[..], &[SIGNED]].concat());
        },
        script: ". ./sources.sh; run counted --source perf --calls -- ./passes_arguments",
        verify: |lab, printed| {
            open(lab, printed, "counted", "3000 7500.0\n", 0);
            assert_sum(lab, "calls", ";main;outer$", 1000);
            assert_sum(lab, "calls", ";outer;inner$", 3000);
        },
    },
    Check {
        name: "unprivileged_samples",
        runs: Runs::OnEveryGuest,
        prepare: |lab| {
            prepare(lab);
            lab.workload("cpu_split");
        },
        script: ". ./sources.sh; for it in perf ptrace; do run split_$it --source $it -- ./cpu_split 12; done",
        verify: |lab, printed| {
            for name in ["split_perf", "split_ptrace"] {
                open(lab, printed, name, "", 0);
                let cpu = lab.folded(&[]).sampled();
                cpu.assert_share(";_start;.*;main;(seventy|twenty|ten)(;burn)?$", 0.9..=1.0);
                cpu.assert_share(";main;seventy", 0.6..=0.8);
                cpu.assert_share(";main;ten", 0.05..=0.15);
            }
        },
    },
    Check {
        name: "traced_syscalls",
        runs: Runs::Always,
        prepare: |lab| {
            prepare(lab);
            lab.workload("syscall_storm");
        },
        script: ". ./sources.sh; run all_traced --source ptrace --syscalls -- ./syscall_storm 200 16 2
            $nobody wallprof trace --source ptrace -e getppid -- ./syscall_storm 200 16 2 > filtered.txt 2>&1",
        verify: |lab, printed| {
            open(lab, printed, "all_traced", "", 0);
            assert_sum(lab, "syscalls", r";storm(;descend){17};common_caller;syscall;\[syscall getppid\]$", 300);
            assert_sum(lab, "syscalls", r";storm(;descend){17};rare_caller;syscall;\[syscall getppid\]$", 100);
            let filtered = lab.read("filtered.txt");
            assert!(filtered.matches("getppid()").count() == 400 && !filtered.contains("mmap("), "{filtered}");
        },
    },
    Check {
        name: "stops_go_unnoticed",
        runs: Runs::OnEveryGuest,
        prepare: |lab| {
            prepare(lab);
            lab.compile("interrupted", include_str!("../../targets/interrupted.c"), &[]);
            lab.write("arm32.s", include_str!("../../targets/arm32.s"));
            lab.shell("clang-14 --target=armv7-linux-gnueabi -c arm32.s && ld.lld -o arm32 arm32.o").succeeds();
        },
        script: r#". ./sources.sh
            run sampled_waits --source ptrace -F 4000 -- ./interrupted 1000
            run traced_waits --source ptrace -F 4000 --syscalls -- ./interrupted 100
            run sampled_arm32 --source ptrace -F 4000 -- ./arm32
            run traced_arm32 --source ptrace --syscalls -- ./arm32
            $nobody wallprof trace --source ptrace -e io_destroy -- ./arm32 2>&1; echo filtered: $?
            run preloaded_arm32 --source perf --heap -- ./arm32
            $nobody python3 -c 'import ctypes; print(ctypes.CDLL(None).epoll_wait(
                ctypes.CDLL(None).epoll_create1(0), ctypes.create_string_buffer(16), 1, 4000), "after attaching")' &
            until grep -q '^22 ' /proc/$!/syscall; do sleep 0.1; done
            run attached --source ptrace --syscalls -d 0.2 -p $!; wait"#,
        verify: |lab, printed| {
            open(lab, printed, "sampled_waits", "failed 0 missed 0\n", 0);
            open(lab, printed, "traced_waits", "failed 0 missed 0\n", 0);
            for name in ["sampled_arm32", "preloaded_arm32", "traced_arm32"] {
                open(lab, printed, name, "", 7);
            }
            // On arm64, 252 is no system call, and 1 is `io_destroy`.
            let syscalls = lab.folded(&["--metric", "syscalls"]);
            assert!(syscalls.sum(r"252\]$") >= 200 && syscalls.sum("io_destroy") == 0, "{syscalls}");
            assert!(printed.contains("filtered: 7\n") && !printed.contains("io_destroy("), "{printed}");
            assert!(printed.lines().any(|line| line == "0 after attaching"), "{printed}");
        },
    },
    Check {
        name: "harmless",
        runs: Runs::OnEveryGuest,
        prepare: |lab| {
            prepare(lab);
            for (name, flag) in [("signed", SIGNED), ("strict", "-DSTRICT"), ("musl", MUSL)] {
                lab.compile(&format!("{name}_target"), TARGET, &[flag, "-fno-builtin"]);
                lab.compile(&format!("{name}_target_pg"), TARGET, &[&PG[..], &[flag]].concat());
            }
        },
        script: ". ./sources.sh
            for it in perf-signed ptrace-signed perf-strict; do
                for mode in '' --syscalls --heap; do run $it$mode --source ${it%-*} $mode -- ./${it#*-}_target; done
                run $it--calls --source ${it%-*} --calls -- ./${it#*-}_target_pg
            done
            run perf-musl--heap --source perf --heap -- ./musl_target",
        verify: |lab, printed| {
            let rows = ["perf-signed", "ptrace-signed", "perf-strict"];
            let cells = rows.into_iter().flat_map(|row| crate::harmless::MODES.map(|mode| (row, mode)));
            for (row, mode) in cells.chain([("perf-musl", "--heap")]) {
                eprintln!("{row} {mode}");
                open(lab, printed, &format!("{row}{mode}"), "done\n", 3);
                assert_profile_is_right(lab, mode);
            }
        },
    },
    Check {
        name: "stuck_stacks",
        runs: Runs::Always,
        prepare: |lab| {
            prepare(lab);
            lab.workload("deadlock");
            lab.compile("blocked", include_str!("../../targets/blocked.c"), &[SIGNED]);
        },
        script: ". ./sources.sh; look deadlock /mnt/deadlock; look blocked /mnt/blocked",
        verify: |lab, _| {
            let deadlock: Value = serde_json::from_str(&lab.read("deadlock.json")).unwrap();
            let (debit, credit) = (thread_in(&deadlock, ";debit;"), thread_in(&deadlock, ";credit;"));
            assert_eq!((&debit["waits_for"], &debit["holder"]), (&"mutex ledger".into(), &credit["tid"]));
            assert_eq!(deadlock["deadlocks"].as_array().unwrap().len(), 1, "{deadlock:#}");
            let blocked: Value = serde_json::from_str(&lab.read("blocked.json")).unwrap();
            for stack in ["first_twin;syscall", "second_twin;syscall", "locks;.*mutex_lock", "[^;]*mutex_lock"] {
                thread_in(&blocked, &format!("start_thread;run;{stack}"));
            }
        },
    },
    Check {
        name: "stuck_without_tables",
        runs: Runs::OnUsualGuest,
        prepare: |lab| {
            prepare(lab);
            lab.compile("musl_blocked", include_str!("../../targets/blocked.c"), &[MUSL]);
        },
        script: ". ./sources.sh; look musl_blocked /mnt/musl_blocked",
        verify: |lab, _| {
            let blocked: Value = serde_json::from_str(&lab.read("musl_blocked.json")).unwrap();
            for stack in [";run;first_twin;syscall", ";run;locks;pthread_mutex_", ";main;sleep;"] {
                thread_in(&blocked, stack);
            }
        },
    },
    Check {
        name: "unprivileged_waits",
        runs: Runs::OnEveryGuest,
        prepare: |lab| {
            prepare(lab);
            lab.compile("blocked", include_str!("../../targets/blocked.c"), &[SIGNED]);
        },
        script: ". ./sources.sh; for it in perf ptrace; do run waits_$it --source $it -- timeout 2 ./blocked; done",
        verify: |lab, printed| {
            for name in ["waits_perf", "waits_ptrace"] {
                open(lab, printed, name, "stuck\n", 124);
                let waits = lab.folded(&["--metric", "wall"]).matching(";run;");
                for stack in [";run;first_twin;syscall", ";run;second_twin;syscall", ";run;locks;.*mutex_lock"] {
                    waits.assert_share(stack, 0.15..=0.35);
                }
            }
        },
    },
    Check {
        name: "python_without_bpf",
        runs: Runs::OnEveryGuest,
        prepare: |lab| {
            prepare(lab);
            lab.write("two_threads.py", TWO_THREADS);
        },
        script: ". ./sources.sh
            for it in perf ptrace; do run python_$it --source $it -- python3 two_threads.py; done
            run python_heap --source perf --heap -- python3 two_threads.py
            look python 'python3 -u /mnt/two_threads.py 600'",
        verify: |lab, printed| {
            for name in ["python_perf", "python_ptrace"] {
                open(lab, printed, name, "", 0);
                let cpu = lab.folded(&[]).sampled();
                cpu.assert_share(";in_main[^;]*;spin", 0.2..=0.6);
                cpu.assert_share(";in_thread[^;]*;spin", 0.2..=0.6);
            }
            open(lab, printed, "python_heap", "", 0);
            let large = lab.folded(&["--metric", "alloc-bytes"]);
            for function in ["in_main", "in_thread"] {
                assert_eq!(large.sum(&format!(";{function}[^;]*;grab")) / 1_000_000, 5, "{large}");
            }
            thread_in(&serde_json::from_str(&lab.read("python.json")).unwrap(), ";rest;");
        },
    },
];

/// `_mcount` runs while the arguments are live, and x8 has the address of the result.
const PASSES_ARGUMENTS: &str = r#"#include "common.h"
    struct large { long calls, unused[3]; double sum; };
    KEEP struct large inner(struct large so_far, long a, long b, long c, long d, long e, long f, double x, double y) {
        return (struct large){so_far.calls + a + b + c - d - e - f, {}, so_far.sum + x * y};
    }
    KEEP struct large outer(struct large so_far) {
        for (int i = 0; i < 3; i++) so_far = inner(so_far, 2, 4, 8, 1, 5, 7, 1.25, 2);
        return so_far;
    }
    int main(void) {
        struct large all = {};
        for (int i = 0; i < 1000; i++) all = outer(all);
        printf("%ld %.1f\n", all.calls, all.sum);
    }"#;

const TWO_THREADS: &str = "import sys, threading, time
def spin():
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        for _ in range(2000): pass
def grab(): return bytearray(5_000_000)
def in_main(): spin(); grab()
def in_thread(): spin(); grab()
def rest(): print('stuck'); time.sleep(int(sys.argv[1]))
if sys.argv[1:]: rest()
thread = threading.Thread(target=in_thread)
thread.start(); in_main(); thread.join()
";

/// The thread whose functions, outermost first and joined by `;`, match the pattern.
#[track_caller]
fn thread_in<'a>(stacks: &'a Value, pattern: &str) -> &'a Value {
    let pattern = regex::Regex::new(pattern).unwrap();
    let found = stacks["threads"].as_array().unwrap().iter().find(|thread| {
        let frames = thread["stack"].as_array().unwrap().iter().rev();
        pattern.is_match(&Vec::from_iter(frames.map(|frame| frame["function"].as_str().unwrap())).join(";"))
    });
    found.unwrap_or_else(|| panic!("no thread is in {pattern}: {stacks:#}"))
}
