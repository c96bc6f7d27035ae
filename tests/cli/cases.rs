//! tests/cases: programs that trip other profilers.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};

use regex::Regex;
use tempfile::TempDir;

use crate::support::{Lab, Need, Running, User, assert_time};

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

/// A folder for the built cases. It lasts while one of these tests runs, and they start one after another.
/// Debug information points into it, so every user must be able to read it.
fn shared_builds() -> Arc<TempDir> {
    static FOLDER: Mutex<Weak<TempDir>> = Mutex::new(Weak::new());
    let mut known = FOLDER.lock().unwrap();
    known.upgrade().unwrap_or_else(|| {
        let mut builder = tempfile::Builder::new();
        let folder = builder.prefix("wallprof-cases-").permissions(Permissions::from_mode(0o755)).tempdir_in("/tmp");
        let folder = Arc::new(folder.unwrap());
        *known = Arc::downgrade(&folder);
        folder
    })
}

/// The current user builds each case, and the lab's user records it.
pub fn run_cases(lab: &Lab, arguments: &[&str]) {
    run_cases_with(lab, arguments, &[]);
}

pub fn run_cases_with(lab: &Lab, arguments: &[&str], environment: &[(&str, &str)]) {
    require!(lab, Need::Tool("python3"), Need::Tool("g++"), Need::Tool("ld.lld"), Need::Tool("xz"), Need::BUBBLEWRAP);
    require!(lab, Need::Tool("musl-gcc"), Need::Tool("dwz"), Need::Tool("ld.gold"));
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
    let builds = shared_builds();
    command.arg(lab.path("wrapper")).arg("--builds").arg(builds.path()).args(arguments).env("TMPDIR", lab.path(""));
    let outcome = Running::start(command.envs(environment.iter().copied())).finish();
    // A bound of 0 says that a stack never occurs, which no disturbance excuses.
    let missed_time = Regex::new(r"^\S+: cpu (share)?[<>]= [0.]*[1-9].*: got [0-9.]+$").unwrap();
    let (missed_times, rest): (Vec<_>, Vec<_>) = outcome.stdout.lines().partition(|line| missed_time.is_match(line));
    if missed_times.is_empty() {
        outcome.succeeds().prints(" passed, 0 failed");
    } else {
        assert!(matches!(rest[..], [totals] if totals.ends_with(" failed")), "{outcome}");
        assert_time(false, missed_times.join("\n"));
    }
}
