//! `record --heap` when the recorder or the target misbehaves.

use std::io::Write;

use crate::heap::{assert_sum, metric};
use crate::support::{Lab, Need, Recorder, Running, process_state, send_signal, wait_until};

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY]
    full_ring_waits, dead_recorder, killed_in_mid_record, killed_while_waiting, scribbled_memory, exec_without_proc,
    a_stopped_recorder_is_waited_for_asleep, a_sandbox_spins_and_goes_on, a_long_stall_drops_and_counts,
    a_thread_waits_no_longer_than_it_lives);

/// Far more records than a ring holds, once the file `go` exists.
const GATED: &str = r#"#include "common.h"
    #include <fcntl.h>
    #include <sys/wait.h>
    KEEP void churn(void) { free(malloc(64)); }
    static void mark(const char *name) { dprintf(creat(name, 0644), "%d", getpid()); }
    int main(int argc, char **argv) {
        if (argc > 1) return churn(), 0;
        churn(), mark("ready");
        while (access("go", F_OK)) usleep(1000);
        mark("going");
        for (int i = 0; i < 200000; i++) churn();
        int status;
        if (!fork()) churn(), _exit(execl(argv[0], argv[0], "again", NULL));
        wait(&status);
        mark(status ? "failed" : "done");
    }"#;

/// Returns the stopped recorder of a target that has filled its ring.
fn fill_ring(lab: &Lab) -> Running {
    let recorder = lab.start(&lab.record_words(&["--heap", "--", &lab.compile("gated", GATED, &["-fno-builtin"])]));
    wait_until("the target is ready", || lab.path("ready").exists());
    recorder.signal("STOP");
    wait_until("the recorder stops", || process_state(recorder.pid()) == Some('T'));
    lab.write("go", "");
    wait_until("the target goes on", || lab.path("going").exists());
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert!(!lab.path("done").exists());
    recorder
}

fn full_ring_waits(lab: &Lab) {
    let recorder = fill_ring(lab);
    recorder.signal("CONT");
    recorder.finish().succeeds();
    assert_sum(lab, "alloc-count", ";main;churn$", 200_003);
    assert_sum(lab, "leaked-bytes", ";churn$", 0);
}

/// In hundredths of a second.
fn cpu_time(pid: &str) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn a_stopped_recorder_is_waited_for_asleep(lab: &Lab) {
    let recorder = fill_ring(lab);
    let target = lab.read("going");
    wait_until("the target sleeps", || process_state(target.parse().unwrap()) == Some('S'));
    let before = cpu_time(&target);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(cpu_time(&target) - before <= 2, "the target spins");
    recorder.signal("CONT");
    recorder.finish().succeeds().says("in all for wallprof");
    assert_sum(lab, "alloc-count", ";main;churn$", 200_003);
    if lab.recorder == Recorder::BPF {
        assert!(metric(lab, "wait").sum(r";main;churn;\[waiting for wallprof\]") >= 400_000_000);
        assert!(lab.events("wait").iter().all(|wait| wait["reason"] != "lock"));
    }
}

/// Each `dlclose` is a short wait.
fn a_thread_waits_no_longer_than_it_lives(lab: &Lab) {
    let source = r#"#include <dlfcn.h>
        int main(void) { for (int i = 0; i < 500; i++) dlclose(dlopen("libm.so.6", RTLD_LAZY)); }"#;
    let said = lab.record(&["--heap", "--", &lab.compile("closes", source, &["-ldl"])]).succeeds().stderr;
    let waited = said.split_once("Threads waited ").map_or("0", |(_, rest)| rest.split(' ').next().unwrap());
    assert!(waited.parse::<f64>().unwrap() <= lab.info()["duration"].as_f64().unwrap() / 1e9 + 0.06, "{said}");
}

/// The target goes on, and a process that it starts meanwhile does not wait again.
fn a_long_stall_drops_and_counts(lab: &Lab) {
    let recorder = fill_ring(lab);
    wait_until("the target ends", || lab.path("done").exists());
    recorder.signal("CONT");
    recorder.finish().succeeds().says("stood still for over 5 s");
    // Each round is an allocation and a free. The last gap in the ring takes a few frees whose blocks were dropped.
    let seen = 2 * metric(lab, "alloc-count").sum(";main;churn$") - metric(lab, "leaked-bytes").sum(";churn$") / 64;
    let lost = lab.info()["lost_events"].as_u64().unwrap();
    assert!(lost > 0 && (399_800..400_020).contains(&(seen + lost)), "{seen} seen and {lost} lost");
}

/// It may neither sleep nor read a clock, and it is recorded again once the recorder is back.
fn a_sandbox_spins_and_goes_on(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <fcntl.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        KEEP void churn(void) { free(malloc(64)); }
        KEEP void afterwards(void) { free(malloc(64)); }
        static void await_byte(int file) { while (read(file, (char[1]){0}, 1) < 1) {} }
        int main(void) {
            int orders = open("orders", O_RDONLY), progress = creat("progress", 0644);
            churn(), prctl(PR_SET_SECCOMP, 1), write(progress, "1", 1), await_byte(orders);
            for (int i = 0; i < 200000; i++) churn();
            write(progress, "2", 1), await_byte(orders);
            for (int i = 0; i < 200000; i++) afterwards();
            syscall(SYS_exit, 7);
        }"#;
    lab.shell(": > progress; mkfifo orders").succeeds();
    let recorder =
        lab.start(&lab.record_words(&["--heap", "--", &lab.compile("strict", source, &["-fno-builtin", "-w"])]));
    let mut orders = std::fs::File::options().write(true).open(lab.path("orders")).unwrap();
    wait_until("the target is in its sandbox", || lab.read("progress") == "1");
    recorder.signal("STOP");
    wait_until("the recorder stops", || process_state(recorder.pid()) == Some('T'));
    orders.write_all(b"1").unwrap();
    wait_until("the target goes on", || lab.read("progress") == "12");
    let size = || std::fs::metadata(lab.path("wallprof.data")).unwrap().len();
    let stalled_size = size();
    recorder.signal("CONT");
    wait_until("the recorder has caught up", || size() > stalled_size);
    orders.write_all(b"2").unwrap();
    recorder.finish().exits(7).says("stood still for over 5 s");
    assert_sum(lab, "alloc-count", ";main;afterwards$", 200_000);
    let churn = lab.folded(&[]).matching(";main;churn");
    churn.assert_share(r";churn;\[waiting for wallprof\]", 0.9..=1.0);
}

fn dead_recorder(lab: &Lab) {
    let recorder = fill_ring(lab);
    recorder.signal("KILL");
    wait_until("the target ends", || lab.path("done").exists() || lab.path("failed").exists());
    assert!(lab.path("done").exists());
    let outcome = recorder.finish().exits(-9);
    assert!(!outcome.stderr.contains("ld.so"), "{outcome}");
}

fn killed_while_waiting(lab: &Lab) {
    let recorder = fill_ring(lab);
    send_signal("KILL", lab.read("going").parse().unwrap());
    recorder.signal("CONT");
    recorder.finish().exits(128 + 9).says("a thread was killed while it logged");
    assert!(metric(lab, "alloc-count").sum(";main;churn$") > 1000);
}

/// The workers spend most of their time inside the library, and their threads share one order of records.
fn killed_in_mid_record(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <pthread.h>
        #include <signal.h>
        #include <sys/syscall.h>
        static volatile long rounds;
        static void die(int signal) { syscall(SYS_exit, 0); }
        KEEP void *work(void *unused) { for (;; rounds++) free(malloc(64)); }
        KEEP void after(void) { sink = (long)malloc(100); }
        int main(void) {
            signal(SIGUSR1, die);
            for (int i = 0; i < 20; i++) {
                pthread_t thread;
                rounds = 0, pthread_create(&thread, NULL, work, NULL);
                while (rounds < 100) usleep(50);
                pthread_kill(thread, SIGUSR1), pthread_join(thread, NULL), after();
            }
            _exit(0);
        }"#;
    lab.record(&["--heap", "--", &lab.compile("killer", source, &["-fno-builtin"])]).succeeds();
    assert_sum(lab, "leaked-bytes", ";main;after$", 2000);
    assert!(metric(lab, "alloc-count").sum(";work$") >= 2000);
    assert!(metric(lab, "leaked-bytes").sum(";work$") <= 20 * 64);
}

/// Overwrites the control words, and the start of the slots, the programs, the rules, the rings and the call tables.
fn scribbled_memory(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <string.h>
        KEEP void churn(void) { for (int i = 0; i < 20000; i++) free(malloc(64)); }
        int main(int argc, char **argv) {
            char line[512];
            unsigned long *start = NULL, *end, value = atol(argv[1]), from = atol(argv[2]);
            for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
                if (strstr(line, " rw-s ") && strstr(line, "wallprof")) sscanf(line, "%p-%p", &start, &end);
            if (!start) return 1;
            for (int round = 0; round < 3; round++) {
                churn();
                for (long i = from; i < 400000; i++) start[i] = value *= 6364136223846793005;
                for (int part = 0; part < 4; part++)
                    for (long i = 0; i < 400000; i++) start[i + ((long[]){16, 24, 32, 220}[part] << 17)] = value *= 6364136223846793005;
                usleep(5000);
            }
            churn();
        }"#;
    let program = lab.compile("scribbler", source, &["-fno-builtin", "-w"]);
    for (seed, first_word) in [("0", "0"), ("1", "0"), ("0", "512"), ("3", "512")] {
        lab.record(&["--heap", "--calls", "--", &program, seed, first_word]).succeeds().says("wrote over");
    }
}

fn exec_without_proc(lab: &Lab) {
    require!(lab, Need::BUBBLEWRAP);
    let sandbox = ["bwrap", "--unshare-all", "--dev-bind", "/", "/", "--tmpfs", "/proc"];
    let outcome = lab.record(&[&["--heap", "--"], &sandbox[..], &["/bin/echo", "alive"]].concat());
    let outcome = outcome.succeeds().prints("alive");
    let is_named = outcome.stderr.contains("no heap for echo: its environment was cleared, or its sandbox");
    let is_probed = lab.recorder == Recorder::BPF;
    assert_eq!(
        (is_named, lab.folded(&["--metric", "alloc-count"]).sum("^echo") > 0),
        (!is_probed, is_probed),
        "{outcome}"
    );
    assert!(!outcome.stderr.contains("ld.so"), "{outcome}");
}
