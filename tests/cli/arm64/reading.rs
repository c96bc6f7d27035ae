//! What a reader makes of arm64: system calls, the hardest stacks, and files that cross from one processor to the other.

use super::{Check, Runs};
use crate::support::{Folded, Lab};
use crate::trace_strace::compare_logs;
use crate::waits::longest_wait_in;

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
const SIGNED: &str = "-mbranch-protection=standard";

pub const CHECKS: &[Check] = &[
    Check {
        name: "reading-flags",
        runs: Runs::Always,
        prepare: |lab| build(lab, "gcc -w", "flags", "flags"),
        script: "strace -y -s 0 -o flags.strace ./flags; $record --syscalls -- ./flags
            wallprof trace -e open -- ./flags 2>&1",
        verify: |lab, printed| {
            assert!(printed.contains("arm64 has no system call open"), "{printed}");
            let ours = lab.wallprof(&["trace", "--no-stacks", "-i", "wallprof.data"]).succeeds().stdout;
            compare_logs(&lab.read("flags.strace"), &ours);
            assert_has_flags(&ours);
        },
    },
    Check {
        name: "reading-strace",
        runs: Runs::OnEveryGuest,
        prepare: |_| (),
        script: r#"cd /tmp; for command in "ls -l /usr" "python3 -IB -c pass"; do
            strace -y -s 0 -o "/mnt/${command%% *}.strace" $command
            wallprof trace --no-stacks -o "/mnt/${command%% *}.trace" -- $command; done > /dev/null 2>&1"#,
        verify: |lab, _| {
            for program in ["ls", "python3"] {
                compare_logs(&lab.read(&format!("{program}.strace")), &lab.read(&format!("{program}.trace")));
            }
        },
    },
    Check {
        name: "reading-waits",
        runs: Runs::OnEveryGuest,
        prepare: |lab| build(lab, "gcc", "waits", "renamed-waits"),
        script: "$record -- ./renamed-waits",
        verify: |lab, _| {
            let waits = lab.events("wait");
            for (function, reason) in
                [("in_pause", "signal"), ("in_poll", "poll"), ("in_select", "poll"), ("in_epoll", "poll")]
            {
                assert_eq!(longest_wait_in(&waits, function)["reason"], reason, "{function}");
            }
        },
    },
    Check {
        name: "reading-edges",
        runs: Runs::Always,
        prepare: |lab| build(lab, &format!("gcc {SIGNED}"), "edges", "edges"),
        script: "$record -F 5000 -- ./edges 100",
        verify: |lab, _| assert_whole(&lab.folded(&["--no-kernel"])),
    },
    Check {
        name: "reading-edges-without-tables",
        runs: Runs::OnUsualGuest,
        prepare: |lab| {
            let compiler = format!("musl-gcc -static {SIGNED} -fno-asynchronous-unwind-tables -fno-unwind-tables");
            build(lab, &compiler, "edges", "edges-bare")
        },
        script: "$record -F 5000 -- ./edges-bare 150",
        verify: |lab, _| assert_whole(&lab.folded(&["--no-kernel"])),
    },
    Check {
        name: "reading-perf-data",
        runs: Runs::OnEveryGuest,
        prepare: |lab| build(lab, &format!("gcc -static {SIGNED}"), "edges", "edges-perf"),
        script: "for stacks in fp dwarf; do
            HOME=/mnt perf record -q -e cpu-clock -F 5000 --call-graph $stacks -o edges.$stacks ./edges-perf 150; done",
        verify: |lab, _| {
            let folded = |arguments| {
                let words = format!("HOME=$PWD ./wallprof export -f folded -o - {arguments}");
                Folded::parse(&lab.shell(&words).succeeds().stdout)
            };
            let (copied, chained) = (folded("--no-kernel edges.dwarf"), folded("edges.fp"));
            assert_whole(&copied);
            // The chain of frame pointers passes by the caller of a leaf.
            assert!(chained.sum(";main;calls;with_frame;leaf$") > 0, "{chained}");
            assert_eq!(chained.sum(";(calls|with_alloca);leaf$"), 0, "{chained}");
            assert!(chained.sum(r";el0t_64_sync_\[k\];.*;__arm64_sys_tgkill_\[k\]") > 0, "{chained}");
        },
    },
    Check {
        name: "reading-x86-64",
        runs: Runs::Always,
        prepare: |lab| lab.write("x86-64.old", std::fs::read(format!("{TESTS}/fixtures/v2/everything.data")).unwrap()),
        script: "wallprof trace -i x86-64.old",
        verify: |lab, printed| {
            assert!(printed.contains("O_RDONLY|O_CLOEXEC") && printed.contains(" arch_prctl("), "{printed}");
            assert_eq!(printed, lab.wallprof(&["trace", "-i", "x86-64.old"]).succeeds().stdout);
        },
    },
];

fn build(lab: &Lab, compiler: &str, source: &str, program: &str) {
    let flags = "-O2 -fno-optimize-sibling-calls -pthread";
    lab.shell(&format!("{compiler} {flags} -o {program} {TESTS}/targets/arm64/{source}.c")).succeeds();
}

/// `trace` is that of flags.c.
fn assert_has_flags(trace: &str) {
    for text in [
        r#"path: "/tmp", flags: O_RDONLY|O_NOFOLLOW|O_DIRECTORY)"#,
        "flags: O_RDWR|O_TMPFILE, mode: 0600)",
        "flags: O_WRONLY|O_SYNC|O_DIRECT|O_LARGEFILE)",
        "flags: O_DIRECT|O_CLOEXEC)",
        "stat: {st_mode=S_IFREG|0600, st_size=1234, ...}, flags: AT_EMPTY_PATH)",
        " newfstatat(",
        " epoll_pwait(",
        "events: [{events=EPOLLIN, data=0x4d}]",
        "prot: PROT_READ|PROT_EXEC|PROT_BTI",
        "sa_mask=[USR2], sa_flags=SA_RESTART",
        "tls: 0x7150, child_tid: 0xc1d0)",
    ] {
        assert!(trace.contains(text), "no {text} in {trace}");
    }
}

/// `cpu` is that of edges.c. A frame that is skipped or made up gives a path that the program does not have.
fn assert_whole(cpu: &Folded) {
    let cpu = cpu.sampled();
    for path in ["calls;with_frame;leaf", "calls;with_alloca;with_frame", "signals;.*raise;", "threads;pthread_create"]
    {
        assert!(cpu.sum(&format!(";main;{path}")) > 0, "no {path} in {cpu}");
    }
    let wrong = cpu
        .matching(";(leaf|with_frame|with_alloca|worker|strlen@plt)(;|$)")
        .without(";main;calls;(with_alloca;)?with_frame(;leaf|;[^;]*(strlen|_dl_).*)?$")
        .without(";main;calls;with_alloca(;[^;]*(memset|_dl_).*)?$")
        .without("clone[^;]*;[^;]*start[^;]*;worker(;leaf)?$|;thread_start;start_thread;worker(;leaf)?$");
    assert_eq!(wrong.total(), 0, "{wrong}");
    assert!(cpu.sum(";main;signals;raise;.*(sigreturn|__restore)(;|$)") > 0, "{cpu}");
    // A sample can fall while the kernel has rewritten only some of a thread's registers for a signal.
    let cut_short = cpu.matching(r"\[truncated\]|;on_signal|sigreturn|__restore(;|$)").without(";main;signals;raise;");
    assert!(cut_short.total() * 40 < cpu.total(), "{cut_short}");
}

#[test]
fn a_recording_from_arm64_keeps_its_calls_flags_and_stacks() {
    let lab = Lab::new();
    let [theirs, ours] = ["arm64/flags.data", "v2/ptrace.data"].map(|name| format!("{TESTS}/fixtures/{name}"));
    lab.wallprof(&["merge", &theirs, &ours, "-o", "wallprof.data"]).succeeds();
    for file in [&theirs, "wallprof.data"] {
        assert_has_flags(&lab.wallprof(&["trace", "--no-stacks", "-i", file]).succeeds().stdout);
    }
    let calls = lab.folded(&["--metric", "syscalls"]);
    assert_eq!(calls.sum(r"^flags;_start;.*;main;poll;\[syscall ppoll\]$"), 1, "{calls}");
    assert_eq!(calls.sum(r";main;send_order;write;\[syscall write\]$"), 1, "{calls}");
    let writes = lab.wallprof(&["trace", "--no-stacks", "-e", "write", "-i", "wallprof.data"]).succeeds().stdout;
    assert_eq!(writes.matches(" write(").count(), 2, "{writes}");
}
