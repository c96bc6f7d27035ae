//! tests/cases: programs that trip other profilers.

use std::process::Command;

use crate::support::{Lab, Need, Running, User};

for_each_recorder!(cpu);
for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY] syscalls_and_waits);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] heap);

fn cpu(lab: &Lab) {
    lab.measures_time();
    run_cases(lab, &["--metric", "cpu"]);
}

fn heap(lab: &Lab) {
    run_cases(lab, &["--metric", "alloc-count", "--metric", "alloc-bytes", "--metric", "leaked-bytes"]);
}

fn syscalls_and_waits(lab: &Lab) {
    run_cases(lab, &["--metric", "syscalls", "--metric", "wait"]);
}

/// The current user builds each case, and the lab's user records it.
pub fn run_cases(lab: &Lab, arguments: &[&str]) {
    require!(lab, Need::Tool("python3"), Need::Tool("g++"), Need::Tool("ld.lld"), Need::Tool("xz"), Need::BUBBLEWRAP);
    require!(lab, Need::Works("unshare --map-root-user --pid --fork --mount-proc true"));
    let switch_user = match lab.recorder.user {
        User::Current => "exec",
        User::Nobody => "chown -R 65534:65534 . && exec setpriv --reuid 65534 --regid 65534 --clear-groups",
    };
    let (wallprof, source) = (lab.path("wallprof"), lab.recorder.source.name());
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = record ] && shift && set -- record --source {source} \"$@\"\n{switch_user} {wallprof:?} \"$@\"\n"
    );
    lab.write("wrapper.txt", script);
    lab.run(&["install", "wrapper.txt", "wrapper"]).succeeds();
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/run"));
    command.arg(lab.path("wrapper")).args(arguments).env("TMPDIR", lab.path(""));
    Running::start(&mut command).finish().succeeds().prints(" passed, 0 failed");
}
