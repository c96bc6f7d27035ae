//! What sampling gains through eBPF, and what happens where eBPF is refused or the recorder dies.

use std::fs;

use serde_json::json;

use crate::support::{Lab, Need, assert_time, process_state, wait_until};
use crate::syscalls::assert_nothing_is_missing;

for_each_recorder!([bpf: BPF]
    it_is_the_default_source,
    deep_stacks_reach_main,
    huge_and_alternate_stacks_are_whole,
    short_processes_are_sampled,
    every_page_fault_is_counted,
    children_have_their_exit_status,
    the_recorder_can_be_in_a_pid_namespace,
    a_set_id_program_keeps_its_stacks,
    without_btf_it_falls_back,
    a_killed_recorder_leaves_nothing_attached,
);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] without_rights_it_falls_back);

fn it_is_the_default_source(lab: &Lab) {
    lab.wallprof(&["record", "--", "true"]).succeeds().says("source: eBPF");
}

fn deep_stacks_reach_main(lab: &Lab) {
    lab.run_alone();
    lab.record(&["--", &lab.workload("deep_stack")]).succeeds();
    let whole = ";main;(big_frame;under_big_frame|(recurse;){1000}under_recursion)";
    lab.folded(&[]).sampled().assert_share(";main;", 0.99..=1.0);
    lab.folded(&[]).matching("under_").assert_share(whole, 1.0..=1.0);
}

const HUGE_STACKS: &str = r#"
#include "common.h"
#include <pthread.h>
#include <signal.h>
KEEP void leaf(void) { for (int i = 0; i < 10; i++) burn(1), usleep(1000), sink += getppid(); }
KEEP void handler(int number) { leaf(); }
KEEP void interrupted(void) { raise(SIGUSR1); }
KEEP void recurse(int left, void (*then)(void)) { left ? recurse(left - 1, then) : then(); sink++; }
KEEP void untouched(void (*then)(void)) { char locals[2 << 20]; asm volatile("" : : "r"(locals) : "memory"); then(); }
KEEP void touched(void) { volatile char locals[2 << 20]; for (int i = 0; i < 2 << 20; i += 512) locals[i] = 1; leaf(); }
KEEP void *all(void *unused) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, 0);
    untouched(leaf), untouched(interrupted), touched(), recurse(1999, leaf), recurse(1999, interrupted);
    return 0;
}
int main(void) {
    pthread_t thread;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
    all(0);
    pthread_create(&thread, 0, all, 0), pthread_join(thread, 0);
}
"#;

fn huge_and_alternate_stacks_are_whole(lab: &Lab) {
    let program = lab.compile("huge", HUGE_STACKS, &[]);
    lab.run_alone();
    lab.record(&["--syscalls", "--", &program]).succeeds();
    let [calls, cpu, waits] = ["syscalls", "cpu", "wait"].map(|metric| lab.folded(&["--metric", metric]));
    for root in ["main", "start_thread"] {
        for path in ["untouched", "touched", "(recurse;){1999}recurse"] {
            for signal in ["", ";interrupted;.*;handler"].into_iter().take(if path == "touched" { 1 } else { 2 }) {
                let pattern = format!(";{root};all;{path}{signal};leaf");
                assert_eq!(calls.sum(&format!("{pattern};.*getppid")), 10, "{pattern} in\n{calls}");
                assert!(cpu.sum(&pattern) > 0 && waits.sum(&pattern) > 0, "{pattern} in\n{cpu}\n{waits}");
            }
        }
    }
    assert_eq!(calls.sum(r";interrupted;.*\[syscall rt_sigreturn\]"), 4, "{}", calls.matching("sigreturn"));
    assert_nothing_is_missing(lab);
}

fn short_processes_are_sampled(lab: &Lab) {
    lab.measures_time_alone();
    lab.record(&["--", &lab.workload("short_processes"), "1000"]).succeeds();
    let stacks = lab.folded(&[]);
    assert_time(stacks.sum(";main;brief_work") >= 5_000_000, &stacks);
    stacks.assert_time_share(r"\[truncated\]", 0.0..=0.01);
}

fn every_page_fault_is_counted(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <sys/mman.h>
        KEEP void touch(char *memory) { for (long i = 0; i < 5000; i++) memory[i << 12] = 1; }
        int main(void) {
            char *memory = mmap(0, 5000 << 12, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(memory, 5000 << 12, MADV_NOHUGEPAGE);
            touch(memory);
        }"#;
    lab.record(&["-e", "page-faults", "--", &lab.compile("faults", source, &[])]).succeeds();
    assert_eq!(lab.folded(&["--metric", "page-faults"]).sum(";_start;.*;main;touch"), 5000);
}

fn children_have_their_exit_status(lab: &Lab) {
    lab.record(&["--", "sh", "-c", "sh -c 'exit 3'; sh -c 'kill -9 $$'; sleep 0.01; exit 0"]).succeeds();
    let info = lab.info();
    let exits: Vec<_> = info["processes"].as_array().unwrap().iter().map(|process| &process["exit"]).collect();
    assert_eq!(exits, [&json!({"code": 0}), &json!({"code": 3}), &json!({"signal": 9}), &json!({"code": 0})]);
}

fn the_recorder_can_be_in_a_pid_namespace(lab: &Lab) {
    require!(lab, Need::Works("unshare --pid --fork --mount-proc true"));
    lab.workload("syscall_storm");
    let record = lab.record_words(&["--syscalls"]).join(" ");
    let launch = format!("{record} -- sh -c 'echo $$; exec ./syscall_storm 1000 3 2'");
    let attach = format!(
        "sh -c 'echo $$; until [ -e wallprof.data.old ]; do sleep 0.1; done; sleep 0.5; exec ./syscall_storm 1000 3 2' & {record} -p $!"
    );
    for script in [launch, attach] {
        let pid = lab.run(&["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", &script]).succeeds().stdout;
        let stacks = lab.folded(&["--metric", "syscalls", "--pid", pid.trim()]);
        assert_eq!(stacks.sum(";(main|start_thread);storm;(descend;){4}common_caller;"), 1500, "{script}:\n{stacks}");
    }
}

/// The kernel takes perf events away from such a program, and they are what reports mappings.
fn a_set_id_program_keeps_its_stacks(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <sys/wait.h>
        KEEP void calls(void) { for (int i = 0; i < 100; i++) sink += getppid(); usleep(700000); }
        KEEP void in_child(void) { calls(); }
        int main(void) { if (geteuid() == getuid()) return 1; fork() ? calls(), wait(0) : (in_child(), 0); }"#;
    lab.compile("set_id", source, &[]);
    require!(lab, Need::Works("chown 65534 set_id && chmod u+s set_id && ./set_id"));
    for command in [&["./set_id"][..], &["sh", "-c", "./set_id; true"]] {
        lab.record(&[&["--syscalls", "--"], command].concat()).succeeds();
        let stacks = lab.folded(&["--metric", "syscalls"]);
        assert_eq!(stacks.sum("^set_id;_start;.*;main;calls;.*getppid"), 100, "{stacks}");
        assert_eq!(stacks.sum("^set_id;_start;.*;main;in_child;calls;.*getppid"), 100, "{stacks}");
    }
}

#[track_caller]
fn assert_falls_back(lab: &Lab, prefix: &[&str], fix: &str) {
    let record =
        |options: &[&str]| lab.run(&[prefix, &["./wallprof", "record"], options, &["--", "touch", "ran"]].concat());
    record(&["--syscalls", "--source", "bpf"]).exits(125).says(fix);
    assert!(!lab.path("ran").exists());
    let outcome = record(&[]).succeeds().says("source: perf events");
    let lines: Vec<_> = outcome.stderr.lines().filter(|line| line.contains("eBPF")).collect();
    assert!(lines.len() == 1 && lines[0].contains(fix), "{outcome}");
}

fn without_rights_it_falls_back(lab: &Lab) {
    assert_falls_back(lab, &[], "sudo");
}

fn without_btf_it_falls_back(lab: &Lab) {
    require!(lab, Need::Works("unshare --mount mount -t tmpfs none /sys/kernel/btf"));
    let hide = ["unshare", "--mount", "sh", "-c", "mount -t tmpfs none /sys/kernel/btf && exec \"$@\"", "sh"];
    assert_falls_back(lab, &hide, "CONFIG_DEBUG_INFO_BTF");
}

fn a_killed_recorder_leaves_nothing_attached(lab: &Lab) {
    require!(lab, Need::Tool("bpftool"));
    let target = "echo $$ > pid.new; mv pid.new pid; until [ -e go ]; do sleep 0.01; done; touch finished";
    let recorder = lab.start(&lab.record_words(&["--syscalls", "--", "sh", "-c", target]));
    wait_until("the target runs", || lab.path("pid").exists());
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", recorder.pid())).unwrap();
    let described: String = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok()).collect();
    let programs: Vec<_> = described.lines().filter_map(|line| line.strip_prefix("prog_id:")).map(str::trim).collect();
    let is_loaded = |id: &&str| lab.run(&["bpftool", "prog", "show", "id", id]).status == 0;
    assert!(programs.len() >= 12 && programs.iter().all(is_loaded));
    recorder.signal("KILL");
    recorder.finish().exits(-9);
    let target: u32 = lab.read("pid").trim().parse().unwrap();
    let state = process_state(target);
    lab.write("go", "");
    assert!(matches!(state, Some('R' | 'S' | 'D')), "the target's state is {state:?}");
    wait_until("the target has finished", || lab.path("finished").exists());
    wait_until("the probes are gone", || !programs.iter().any(is_loaded));
}
