//! Kinds of target by modes of recording. In every cell the program prints and ends as it does alone, and the profile
//! is right or says what it lacks. The row of real-time threads is in `guest`.

use crate::heap::{assert_sum, own};
use crate::support::{Lab, Need, Outcome, Source, wait_until};

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY, ptrace_as_nobody: PTRACE_AS_NOBODY]
    this_glibc, glibc_2_17, glibc_2_28, musl_dynamic, musl_static, address_sanitizer, thread_sanitizer, strict_seccomp,
    go);
for_each_recorder!([bpf: BPF] leak_checker_beside_uprobes, leak_checker_when_attached);
for_each_recorder!([ptrace: PTRACE] leak_checker_when_attached_by_ptrace);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] leak_sanitizer_sees_realloc, locked_memory_is_the_programs_own);

pub const TARGET: &str = include_str!("../targets/target.c");
pub const MODES: [&str; 4] = ["", "--syscalls", "--heap", "--calls"];
const FLAGS: &str = "-O2 -g -pthread -fno-builtin -fno-optimize-sibling-calls";
/// Where `.ci/run` puts the C libraries of conda-forge's `sysroot_linux-64`.
const SYSROOTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/sysroots");

/// Leaves `./target`, and for `--calls` `./target_pg`.
fn build(lab: &Lab, compiler: &str, pg_linking: &str) {
    lab.write("target.c", TARGET);
    lab.workload_source("common.h");
    let compiler = format!("{compiler} {FLAGS}");
    let with_pg = format!("{compiler} -pg -c target.c && {compiler} -o target_pg target.o {pg_linking}");
    lab.shell(&format!("{compiler} -o target target.c && {with_pg}")).succeeds();
}

#[track_caller]
fn record_as_alone(lab: &Lab, mode: &str, command: &[&str]) -> Outcome {
    let alone = lab.run(command);
    assert_eq!(alone.stdout, "done\n", "{alone}");
    let flags = Vec::from_iter(mode.split_whitespace());
    let recorded = lab.record(&[&flags[..], &["--"], command].concat()).exits(alone.status);
    assert_eq!(recorded.stdout, alone.stdout, "{recorded}");
    // A sanitizer's report has addresses and ids in it, but not in these lines.
    let is_stable = |line: &&str| !line.contains("0x") && !line.starts_with("==");
    for line in alone.stderr.lines().filter(is_stable) {
        assert!(recorded.stderr.contains(line), "{line:?} is missing from {recorded}");
    }
    recorded
}

#[track_caller]
pub fn assert_profile_is_right(lab: &Lab, mode: &str) {
    match mode {
        "" => {
            let spin = lab.folded(&[]).matching(";spin");
            assert!(spin.total() > 0 && spin.sum(";work;spin") == spin.total(), "{}", lab.folded(&[]));
        }
        "--syscalls" => assert_sum(lab, "syscalls", r";work;write_nothing;.*\[syscall write\]", 200),
        "--heap" => {
            assert_sum(lab, "alloc-count", ";work;churn(;|$)", 120_000);
            assert_sum(lab, "leaked-bytes", ";work;(churn|lose)(;|$)", 2 * 777);
            assert_eq!(own(lab, &["--metric", "alloc-count"], "churn"), 120_000);
        }
        _ => assert_sum(lab, "calls", ";work;churn$", 120_000),
    }
}

fn assert_row(lab: &Lab, modes: &[&str]) {
    for &mode in modes {
        record_as_alone(lab, mode, &[if mode == "--calls" { "./target_pg" } else { "./target" }]);
        assert_profile_is_right(lab, mode);
    }
}

fn this_glibc(lab: &Lab) {
    build(lab, "cc", "-pg");
    assert_row(lab, &MODES);
}

fn old_glibc(lab: &Lab, version: &str) {
    let sysroot = format!("{SYSROOTS}/{version}/x86_64-conda-linux-gnu/sysroot");
    // The lab's user may not be able to reach the build folder.
    let mut copy = std::process::Command::new("cp");
    let _ = copy.args(["-RL", &format!("{sysroot}/lib64")]).arg(lab.path("lib")).output();
    require!(lab, Need::Works("test -x lib/ld-linux-x86-64.so.2 || ! echo needs the C libraries that .ci/run fetches"));
    lab.write("target.c", TARGET);
    lab.workload_source("common.h");
    let libraries = lab.path("lib").display().to_string();
    for (name, flags) in [("target", ""), ("target_pg", "-pg -no-pie")] {
        let script = format!(
            "cc {FLAGS} {flags} -o {name} target.c \
             --sysroot={sysroot} -B{sysroot}/usr/lib64 -L{sysroot}/lib64 -L{sysroot}/usr/lib64 \
             -Wl,--dynamic-linker={libraries}/ld-linux-x86-64.so.2,-rpath,{libraries},--disable-new-dtags"
        );
        let built = std::process::Command::new("sh").args(["-c", &script]).current_dir(lab.path("")).output().unwrap();
        assert!(built.status.success(), "{built:?}");
    }
    assert_row(lab, &MODES);
}

fn glibc_2_17(lab: &Lab) {
    old_glibc(lab, "2.17");
}

fn glibc_2_28(lab: &Lab) {
    old_glibc(lab, "2.28");
}

/// musl has no `mcount`, so a `-pg` build needs our archive.
fn build_with_musl(lab: &Lab, linking: &str) {
    lab.wallprof(&["runtime"]).succeeds();
    build(lab, &format!("musl-gcc {linking}"), "libwallprof.a");
}

fn musl_dynamic(lab: &Lab) {
    require!(lab, Need::Tool("musl-gcc"));
    build_with_musl(lab, "");
    assert_row(lab, &MODES);
    record_as_alone(lab, "--calls", &["./target"]).says("build with -pg");
    let cleared = record_as_alone(lab, "--heap", &["env", "-i", "./target"]);
    assert!(!cleared.stderr.contains("static"), "{cleared}");
}

fn musl_static(lab: &Lab) {
    require!(lab, Need::Tool("musl-gcc"));
    build_with_musl(lab, "-static");
    assert_row(lab, &["", "--syscalls", "--calls"]);
    if lab.recorder.source == Source::Bpf {
        assert_row(lab, &["--heap"]);
    } else {
        record_as_alone(lab, "--heap", &["./target"]).says("no heap for target: it is static");
    }
    lab.shell(&format!("musl-gcc -static {FLAGS} -o target target.c $(./wallprof runtime)")).succeeds();
    assert_row(lab, &["--heap"]);
}

/// Its leak checker finds the leak, through ptrace, and changes the exit status.
fn address_sanitizer(lab: &Lab) {
    build(lab, "cc -fsanitize=address", "-pg");
    lab.run(&["./target"]).exits(1).says("1554 byte(s) leaked in 2 allocation(s)");
    assert_row(lab, &MODES);
    record_as_alone(lab, "--heap=1", &["./target"]);
    record_as_alone(lab, "--heap", &["env", "ASAN_OPTIONS=detect_leaks=0", "./target"]).exits(3);
}

fn leak_checker_beside_uprobes(lab: &Lab) {
    for linking in ["", "-static-libasan"] {
        build(lab, &format!("cc -fsanitize=address {linking}"), "-pg");
        record_as_alone(lab, "--calls=^lose$", &["./target"]).says("leak checker");
        assert_sum(lab, "calls", ";work;lose$", 2);
        record_as_alone(lab, "--heap", &["env", "-i", "./target"]).says("no heap for target");
    }
}

fn assert_leak_checker_survives_attaching(lab: &Lab, flags: &[&str]) {
    let source = r#"#include "common.h"
        int main(void) { fclose(fopen("ready", "w")); while (access("go", F_OK)) usleep(1000); puts("done"); }"#;
    let target = lab.start(&[&lab.compile("waiter", source, &["-fsanitize=address"])]);
    wait_until("the target runs", || lab.path("ready").exists());
    let recorder = lab.start(&lab.record_words(&[flags, &["-p", &target.pid().to_string()]].concat()));
    wait_until("the recording starts", || lab.path("wallprof.data").exists());
    lab.write("go", "");
    target.finish().succeeds().prints("done");
    recorder.finish().succeeds().says("leak checker");
}

fn leak_checker_when_attached(lab: &Lab) {
    assert_leak_checker_survives_attaching(lab, &["--heap"]);
}

fn leak_checker_when_attached_by_ptrace(lab: &Lab) {
    assert_leak_checker_survives_attaching(lab, &[]);
}

fn leak_sanitizer_sees_realloc(lab: &Lab) {
    let source = r#"#include "common.h"
        KEEP void grow(void) { free(reallocarray(realloc(calloc(1, 10), 200), 3, 1000)); }
        int main(void) { for (int i = 0; i < 100; i++) grow(); puts("done"); }"#;
    for sanitizer in ["-fsanitize=leak", "-fsanitize=address"] {
        record_as_alone(lab, "--heap", &[&lab.compile("grows", source, &[sanitizer, "-fno-builtin"])]).succeeds();
        assert_eq!(own(lab, &["--metric", "alloc-bytes"], "grow"), 321_000);
        assert_sum(lab, "leaked-bytes", ";grow", 0);
    }
}

/// Our mappings are far larger than the usual `ulimit -l` of 8 MB.
fn locked_memory_is_the_programs_own(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <sys/mman.h>
        static _Alignas(4096) char untouched[4096];
        int main(void) {
            unsigned char is_resident = 0;
            if (mlockall(MCL_CURRENT | MCL_FUTURE) || mincore(untouched, 1, &is_resident) || !is_resident) return 1;
            sink = (long)malloc(100), puts("done");
        }"#;
    let program = lab.compile("locks", source, &[]);
    require!(lab, Need::Works("./locks"));
    record_as_alone(lab, "--heap", &[&program]);
    assert_sum(lab, "alloc-bytes", ";main$", 100);
}

fn thread_sanitizer(lab: &Lab) {
    build(lab, "cc -fsanitize=thread", "-pg");
    // Older ones cannot run where addresses are very random.
    require!(lab, Need::Works("./target; test $? = 3"));
    assert_row(lab, &MODES);
}

fn strict_seccomp(lab: &Lab) {
    build(lab, "cc -DSTRICT", "-pg");
    assert_row(lab, &MODES);
}

fn go(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    lab.write("target.go", include_str!("../targets/target.go"));
    lab.shell("GOCACHE=$PWD/cache go build -o target target.go").succeeds();
    for mode in MODES {
        let recorded = record_as_alone(lab, mode, &["./target"]);
        match mode {
            "--syscalls" => assert_sum(lab, "syscalls", r"\[syscall getppid\]", 200),
            "--heap" => {
                let notes = ["not measured for Go's own heap", "no Go heap for target"];
                assert!(notes.iter().any(|note| recorded.stderr.contains(note)), "{recorded}");
            }
            "--calls" => drop(recorded.says("no call counts for target")),
            _ => {}
        }
    }
}
