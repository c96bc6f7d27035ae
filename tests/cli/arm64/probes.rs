//! The eBPF source.

use regex::Regex;

use super::{Check, Runs};
use crate::known_stacks::{CROWD, ONE_THREAD, compile_libraries, random_program, true_stacks};
use crate::support::Lab;
use crate::syscalls::assert_nothing_is_missing;
use crate::uprobes::assert_storm_is_exact;
use crate::waits::{assert_reasons_and_objects, longest_wait_in};

const SIGNED: &str = "-mbranch-protection=standard";
const SYSCALL_STORM: &str = include_str!("../../workloads/syscall_storm.c");
const ALLOC_STORM: &str = include_str!("../../workloads/alloc_storm.c");

pub const CHECKS: &[Check] = &[
    Check {
        name: "bpf_storm",
        runs: Runs::Always,
        prepare: |lab| drop(lab.compile("signed_storm", SYSCALL_STORM, &[SIGNED])),
        script: "WALLPROF_COUNT_STACKS=1 $record --source bpf --syscalls -- signed_storm 4000 16 2 2>&1",
        verify: storm,
    },
    Check {
        name: "bpf_waits",
        runs: Runs::Always,
        prepare: |lab| drop(lab.workload("waits")),
        script: "$record --source bpf -- waits",
        verify: waits,
    },
    // While ksoftirqd waits for a CPU, Linux 6.1 leaves a loopback packet to it, and the sender is then no waker. The
    // lengths of its waits hold only by the usual guest's clock.
    Check {
        name: "bpf_reasons",
        runs: Runs::OnUsualGuest,
        prepare: |lab| drop(lab.workload("wait_reasons")),
        script: "cd /tmp; each() { for pid in $(pgrep ksoftirqd); do chrt $1 -p $2 $pid; done; }
            each --fifo 50 && $record --source bpf -- wait_reasons; each --other 0",
        verify: |lab, port| {
            let waits = lab.events("wait");
            assert_reasons_and_objects(&waits, port);
            assert_eq!(longest_wait_in(&waits, "on_page_fault")["reason"], "page fault");
        },
    },
    Check {
        name: "bpf_attach",
        runs: Runs::OnEveryGuest,
        prepare: |_| {},
        script: "sleep 300 & sleep 1; $record --source bpf --syscalls -p $! -d 1; kill $!",
        verify: |lab, _| {
            assert_eq!(longest_wait_in(&lab.events("wait"), "hrtimer_nanosleep")["reason"], "timer");
            let calls = lab.folded(&["--metric", "syscalls"]);
            assert_eq!(calls.sum(r"^sleep[^;]*;.*__libc_start_main.*\[syscall clock_nanosleep\]"), 1, "{calls}");
        },
    },
    Check {
        name: "bpf_arguments",
        runs: Runs::OnEveryGuest,
        prepare: |lab| drop(lab.compile("arguments", ARGUMENTS, &[])),
        script: "wallprof trace --source bpf -s 32 -o arguments.txt -- arguments
            $record --memory -- arguments > /dev/null",
        verify: arguments,
    },
    Check {
        name: "bpf_heap",
        runs: Runs::OnEveryGuest,
        prepare: |lab| drop(lab.compile("own_malloc", &format!("{ALLOC_STORM}{OWN_MALLOC}"), &[SIGNED])),
        script: "$record --source bpf --syscalls --heap --calls=^churn$ -F 4999 -- env -i /mnt/own_malloc 2000",
        verify: heap,
    },
    Check {
        name: "bpf_memory",
        runs: Runs::OnEveryGuest,
        prepare: |lab| drop(lab.workload("paging")),
        script: "$record --memory -- paging",
        verify: crate::memory::assert_answers_of_paging,
    },
    Check {
        name: "bpf_known",
        runs: Runs::OnEveryGuest,
        prepare: |lab| compile_random(lab, "one_thread", ONE_THREAD),
        script: "$record --source bpf --syscalls --buffer-size 256M -- one_thread",
        verify: |lab, printed| drop(true_stacks(lab, printed, "^one_thread;_start;.*;main;next;")),
    },
    Check {
        name: "bpf_moved",
        runs: Runs::OnEveryGuest,
        prepare: |lab| compile_random(lab, "crowd", CROWD),
        script: "WALLPROF_COUNT_STACKS=1 $record --source bpf -F 1 --syscalls --buffer-size 256M -- ./crowd",
        verify: |lab, printed| {
            true_stacks(lab, printed, "^crowd[^;]*;(_start;.*;main|.*;start_thread);walk;next;");
            // Each of its programs signs with another key.
            assert!(number_before(" were known from elsewhere", &lab.read("bpf_moved.err")) > 1500);
        },
    },
    Check {
        name: "bpf_python",
        runs: Runs::OnEveryGuest,
        prepare: |lab| lab.write("three_threads.py", THREE_THREADS),
        script: "$record --source bpf --syscalls -- python3 three_threads.py",
        verify: python,
    },
    Check {
        name: "bpf_cgroup",
        runs: Runs::OnEveryGuest,
        prepare: |lab| drop(lab.workload("syscall_storm")),
        script: "mount -t tracefs none /sys/kernel/tracing
            echo +pids > /sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/probed
            $record --source bpf --syscalls -e sched:sched_switch --cgroup /probed -- sh -c \\
                'syscall_storm 400 16 2; echo $$ > /sys/fs/cgroup/probed/cgroup.procs; syscall_storm 1000 16 2'",
        verify: |lab, _| {
            assert_eq!(lab.folded(&["--metric", "syscalls"]).sum(";storm;.*getppid"), 2000);
            assert!(lab.folded(&["--metric", "sched:sched_switch"]).total() > 0);
        },
    },
    Check {
        name: "bpf_machine",
        runs: Runs::OnUsualGuest,
        prepare: |lab| drop(lab.workload("waits")),
        script: "$record --source bpf -a -- waits",
        verify: |lab, _| {
            let stacks = lab.folded(&["--metric", "wait", "--wakers"]);
            assert!(stacks.sum(r";main;await_lock;.*\[woken by\];waits;.*;hold_lock;") > 0, "{stacks}");
            assert!(stacks.sum("^kthreadd;ret_from_fork.*;kthreadd_") > 0, "{stacks}");
        },
    },
    Check {
        name: "bpf_arm32",
        runs: Runs::OnUsualGuest,
        prepare: write_32_bit_program,
        script: "$record --source bpf --syscalls -- ./tiny_arm32; echo $?",
        verify: arm32,
    },
];

fn number_before(words: &str, text: &str) -> u64 {
    Regex::new(&format!(r"(\d+){words}")).unwrap().captures(text).expect(text)[1].parse().unwrap()
}

fn compile_random(lab: &Lab, name: &str, main: &str) {
    compile_libraries(lab, &[SIGNED]);
    lab.compile(name, &random_program(1, main), &[SIGNED]);
}

/// Its two callers differ only in the link register, and each thread's return addresses have other signatures.
fn storm(lab: &Lab, printed: &str) {
    let calls = lab.folded(&["--metric", "syscalls"]);
    let root = "^[^;]*;(_start;.*;main|thread_start;start_thread);storm";
    let under = |caller| calls.sum(&format!(r"{root};(descend;){{17}}{caller};syscall;\[syscall getppid\]$"));
    assert_eq!([under("common_caller"), under("rare_caller")], [6000, 2000], "{calls}");
    assert!(lab.folded(&[]).sum(";storm;descend;") > 0);
    assert!(number_before(" stacks were copied", printed) < 8000, "no stack was recognised: {printed}");
    assert_nothing_is_missing(lab);
}

fn waits(lab: &Lab, _: &str) {
    let stacks = lab.folded(&["--metric", "wait", "--wakers"]);
    for pattern in [
        r";main;nap;.*schedule_\[k\];\[woken by\];\[interrupt\]$",
        r";main;await_lock;.*\[woken by\];waits;.*;helper;hold_lock;",
        r";main;await_reply;.*\[woken by\];waits;.*;helper;send_reply;",
    ] {
        assert!(stacks.sum(pattern) > 0, "{pattern} is not in\n{stacks}");
    }
    assert_eq!(longest_wait_in(&lab.events("wait"), "nap")["waker"]["type"], "timer");
    assert_nothing_is_missing(lab);
}

/// What `pipe2` fills in is read after its result has replaced the pointer. The other pointers have tags.
const ARGUMENTS: &str = r#"
#include "common.h"
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
static char *tagged(const void *pointer) { return (char *)((size_t)pointer | 0xa5ul << 56); }
KEEP char *touch(size_t size) {
    return memset(tagged(mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), 1, size);
}
KEEP void kept(void) { touch(4 << 20); }
KEEP void given_back(void) { munmap(touch(8 << 20), 8 << 20); }
int main(void) {
    int ends[2];
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    if (prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0) || pipe(ends)) return 1;
    printf("[%d, %d]", ends[0], ends[1]);
    sink += write(open(tagged("/dev/null"), O_WRONLY), tagged("with a tag"), 10);
    kept(), given_back();
}
"#;

fn arguments(lab: &Lab, ends: &str) {
    let calls = lab.read("arguments.txt");
    for text in [&format!("pipe2(fds: {ends}"), r#"path: "/dev/null""#, r#"</dev/null>, buf: "with a tag""#] {
        assert!(calls.contains(text), "{text} is not in\n{calls}");
    }
    let resident = lab.folded(&["--metric", "resident-bytes"]);
    assert_eq!([";kept;", ";given_back;"].map(|name| (resident.sum(name) + (1 << 19)) >> 20), [4, 0], "{resident}");
}

/// It signs and saves the address that a return probe put into the link register, and calls another probed function.
const OWN_MALLOC: &str = "void *__libc_malloc(size_t); KEEP void *malloc(size_t size) { return __libc_malloc(size); }";

fn heap(lab: &Lab, _: &str) {
    assert_storm_is_exact(lab, 2000);
    assert_eq!(lab.folded(&["--metric", "calls"]).sum(";descend;churn$"), 2000);
    let calls = lab.folded(&["--metric", "syscalls"]);
    assert_eq!(calls.sum(r";main;spike;malloc;.*\[syscall mmap\]"), 1, "{calls}");
    let samples = lab.folded(&[]).sampled().matching("^own_malloc");
    assert!(samples.sum(";main;(descend;){17}churn;malloc") > 0, "{samples}");
    samples.assert_share("truncated", 0.0..=0.01);
}

const THREE_THREADS: &str = "import os, threading, time
def ask(times):
    for _ in range(times):
        os.getppid()
def first(): ask(10)
def second(): ask(20)
def third(): ask(30)
time.sleep(1)
threads = [threading.Thread(target=target) for target in (second, third)]
for thread in threads: thread.start()
first()
";

fn python(lab: &Lab, _: &str) {
    let calls = lab.folded(&["--metric", "syscalls"]).matching("getppid");
    let counts = ["first", "second", "third"].map(|name| calls.sum(&format!(r";{name}_\[py\];ask_\[py\];")));
    assert_eq!(counts, [10, 20, 30], "{calls}");
}

/// It calls `getppid`, whose number is that of `write` on arm64, and exits with 7. We have no compiler for it.
fn write_32_bit_program(lab: &Lab) {
    const BASE: u32 = 0x1_0000;
    const CODE_AT: u32 = 52 + 32;
    let (set_r0, set_r7, call) = (0xe3a0_0000, 0xe3a0_7000, 0xef00_0000);
    let code = [set_r7 | 64, call, set_r0 | 7, set_r7 | 248, call];
    let size = CODE_AT + size_of_val(&code) as u32;
    let header = [0x464c_457f, 0x01_0101, 0, 0, 40 << 16 | 2, 1, BASE + CODE_AT, 52, 0, 5 << 24, 32 << 16 | 52, 1, 0];
    let segment = [1, 0, BASE, BASE, size, size, 5, BASE];
    lab.write(
        "tiny_arm32",
        Vec::from_iter([&header[..], &segment, &code].concat().into_iter().flat_map(u32::to_le_bytes)),
    );
    lab.shell("chmod +x tiny_arm32").succeeds();
}

fn arm32(lab: &Lab, status: &str) {
    assert_eq!(status, "7\n");
    let names = Vec::from_iter(lab.events("syscall").iter().map(|call| call["name"].as_str().unwrap().to_owned()));
    assert_eq!(names, ["execve", "syscall_64", "syscall_248"]);
    assert!(lab.info().to_string().contains("32-bit Arm"), "{}", lab.info());
}
