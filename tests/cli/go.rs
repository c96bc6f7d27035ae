//! Go's stacks, with each toolchain: the `go` on the PATH, and those in target/runtimes.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cases::run_cases_with;
use crate::support::{Folded, Lab, Need};

for_each_recorder!([bpf: BPF] cases, position_independent_cases, waits_and_wakers, lines, unknown_table, perf_data);
for_each_recorder!([bpf: BPF] recognised_stacks_are_the_copied_ones);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] syscalls_without_root, samples_have_no_false_callers);
for_each_recorder!([ptrace: PTRACE] samples_cross_stacks);

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

pub fn toolchains() -> Vec<String> {
    let folders = fs::read_dir(Path::new(PROJECT).join("target/runtimes")).into_iter().flatten().flatten();
    let folders = folders.filter(|folder| folder.file_name().to_string_lossy().starts_with("go"));
    let programs = folders.map(|folder| folder.path().join("bin/go")).filter(|program| program.exists());
    ["go".into()].into_iter().chain(programs.map(|program| program.to_str().unwrap().into())).collect()
}

pub fn case(name: &str) -> PathBuf {
    Path::new(PROJECT).join("tests/language-cases").join(name)
}

/// Runs the named cases with each toolchain. `flags` are for `go build`.
fn run_cases(lab: &Lab, names: &[&str], flags: &str, arguments: &[&str]) {
    require!(lab, Need::Tool("go"));
    let folders = Vec::from_iter(names.iter().map(|name| case(name).to_str().unwrap().to_owned()));
    for go in toolchains() {
        println!("with {go}");
        let builds = tempfile::tempdir().unwrap();
        let mut arguments = [arguments, &["--builds", builds.path().to_str().unwrap()]].concat();
        arguments.extend(folders.iter().map(String::as_str));
        run_cases_with(lab, &arguments, &[("GO", &go), ("GOFLAGS", flags)]);
    }
}

/// Builds a case as the current user, and puts its program in the lab as `./run`.
fn build(lab: &Lab, name: &str, go: &str) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new(case(name).join("case"));
    crate::support::Running::start(command.arg("build").arg(folder.path()).env("GO", go)).finish().succeeds();
    let _ = fs::remove_file(lab.path("run"));
    lab.install(&folder.path().join("run"));
}

const WITH_SYSCALLS: [&str; 5] =
    ["go-cgo", "go-nested-callbacks", "go-runtime-paths", "go-stripped", "go-syscalls-stack-growth"];

fn cases(lab: &Lab) {
    lab.measures_time();
    run_cases(lab, &[&WITH_SYSCALLS[..], &["go-cpu-split"]].concat(), "", &[]);
}

/// Go links the first itself, and has the C compiler link the second.
fn position_independent_cases(lab: &Lab) {
    run_cases(lab, &["go-runtime-paths", "go-nested-callbacks"], "-buildmode=pie", &[]);
}

fn syscalls_without_root(lab: &Lab) {
    run_cases(lab, &["go-nested-callbacks", "go-runtime-paths"], "", &["--metric", "syscalls"]);
}

fn waits_and_wakers(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    build(lab, "go-nested-callbacks", "go");
    lab.record(&["./run"]).succeeds();
    let waits = lab.folded(&["--metric", "wait"]);
    let joining = r"^run;runtime\.main;main\.main;([^;]+;)*runtime\.asmcgocall;([^;]+;)*bounce_on_new_thread;";
    assert!(waits.sum(joining) > 0, "{waits}");
    assert_eq!(waits.matching(r"\[truncated\]").sum(r"runtime\."), 0, "{waits}");
    // Starting a goroutine wakes an idle thread, from the system stack.
    let wakers = lab.folded(&["--metric", "wait", "--wakers"]);
    let starting = wakers.matching(r"runtime\.systemstack;").matching(r"runtime\.newproc;").matching(r"main\.main;");
    assert!(starting.total() > 0, "{wakers}");
}

fn lines(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    let source = fs::read_to_string(case("go-stripped").join("main.go")).unwrap();
    let line_of = |text: &str| source.lines().position(|line| line.contains(text)).unwrap() + 1;
    for go in toolchains() {
        build(lab, "go-stripped", &go);
        lab.record(&["./run"]).succeeds();
        // The first is in `mix`, which is inlined.
        let table = lab.wallprof(&["report", "--by", "line"]).succeeds();
        let table = table.prints(&format!("main.go:{}", line_of("0x9E3779B97F4A7C15")));
        table.prints(&format!("main.go:{}", line_of("0xD6E8FEB86659FD93")));
    }
}

fn recognised_stacks_are_the_copied_ones(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    for name in ["go-nested-callbacks", "go-runtime-paths"] {
        build(lab, name, "go");
        let [copied, recognised] = [&["--copy-stacks"][..], &[]].map(|flags| {
            lab.record(&[flags, &["--syscalls", "./run"]].concat()).succeeds();
            lab.folded(&["--metric", "syscalls"]).matching(r"\[syscall get(ppid|uid)\]").stacks
        });
        assert!(!copied.is_empty());
        assert_eq!(copied, recognised);
    }
}

fn unknown_table(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    // The runtime would refuse such a table, so it is in a file that only lends its names.
    lab.write("later.c", "int main(void) { for (volatile long i = 0; i < 100000000; i++) {} }\n");
    lab.write("info", "\u{ff} Go buildinf:");
    lab.shell("cc -o plain later.c && objcopy --add-section .go.buildinfo=info plain later").succeeds();
    lab.record(&["./later"]).succeeds().says("later: Its Go function table is damaged or of an unknown version");
    assert!(lab.folded(&[]).sum(";main(;|$)") > 0);
}

const CLOCK: &str = r";time\.now;[^;]*(clock_gettime|vdso)";
const CLOCK_CALLERS: &str = r"^run;runtime\.main;main\.main;main\.serve;main\.pollClock;time\.Now;time\.now;";

/// For a source that copies only the stack that the thread is on.
fn assert_true_or_truncated(stacks: &Folded) {
    let store = stacks.matching(r";main\.\(\*Store\)\.Get;main\.mix$");
    store.assert_share(r"^run;runtime\.main;main\.main;main\.serve;main\.\(\*Store\)", 1.0..=1.0);
    stacks.matching(CLOCK).assert_share(&format!(r"{CLOCK_CALLERS}|^run;\[truncated\];time\.now;"), 1.0..=1.0);
}

fn samples_have_no_false_callers(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    build(lab, "go-cpu-split", "go");
    lab.record(&["./run"]).succeeds();
    assert_true_or_truncated(&lab.folded(&[]));
}

fn perf_data(lab: &Lab) {
    require!(lab, Need::Tool("go"), Need::Tool("perf"));
    build(lab, "go-cpu-split", "go");
    lab.shell("HOME=$PWD perf record -e cpu-clock -F 499 --call-graph dwarf --no-bpf-event ./run").succeeds();
    assert_true_or_truncated(&lab.folded(&["perf.data"]));
}

fn samples_cross_stacks(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    build(lab, "go-cpu-split", "go");
    lab.record(&["./run"]).succeeds();
    lab.folded(&[]).matching(CLOCK).assert_share(CLOCK_CALLERS, 1.0..=1.0);
}
