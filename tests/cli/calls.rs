//! `record --calls`, and `export -f gmon` as GNU gprof reads it.

use std::fs;

use crate::heap::{BUBBLEWRAP, assert_sum, own};
use crate::support::{Lab, Need, assert_near};

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY] sandboxed_helpers, threads_and_moncontrol);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] static_helpers, says_why_there_are_no_counts, bins_never_wrap);
for_each_recorder!([perf: PERF] gmon_from_samples, gmon_of_a_path_that_is_not_utf8);

/// The own amount and the calls in a function's line of the flat profile.
fn flat(lab: &Lab, program: &str, file: &str, function: &str) -> Option<(f64, Option<u64>)> {
    let profile = lab.run(&["gprof", "-b", "-p", program, file]).succeeds();
    assert_eq!(profile.stderr, "");
    let line = profile.stdout.lines().find(|line| line.ends_with(&format!(" {function}")))?;
    let words: Vec<_> = line.split_whitespace().collect();
    Some((words[2].parse().unwrap(), words[3].parse().ok()))
}

#[track_caller]
fn assert_helpers_are_counted(lab: &Lab, flags: &[&str], sandbox: &[&str], program: &str) {
    lab.record(&[flags, &["--"], sandbox, &[program]].concat()).succeeds();
    assert!(!lab.path("gmon.out").exists());
    assert_eq!(own(lab, &["--metric", "calls"], "parse_object"), 6000);
    let _ = fs::remove_dir_all(lab.path("out"));
    lab.wallprof(&["export", "-f", "gmon", "--per-process", "-o", "out"]).succeeds();
    let names = fs::read_dir(lab.path("out")).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let files = names.filter(|name| name.starts_with(&format!("gmon.{}.", &program[2..])) && name.ends_with(".out"));
    let mut counts: Vec<_> =
        files.filter_map(|name| flat(lab, program, &format!("out/{name}"), "parse_object")?.1).collect();
    counts.sort_unstable();
    assert_eq!(counts, [1000, 2000, 3000]);
}

fn sandboxed_helpers(lab: &Lab) {
    require!(lab, Need::Tool("gprof"), Need::BUBBLEWRAP);
    for sandbox in [&[][..], &BUBBLEWRAP] {
        assert_helpers_are_counted(lab, &["--calls"], sandbox, &lab.workload("sandbox_tree_pg"));
    }
}

fn static_helpers(lab: &Lab) {
    require!(lab, Need::Tool("gprof"), Need::BUBBLEWRAP);
    let source = lab.read(&lab.workload_source("sandbox_tree.c"));
    let printed = lab.wallprof(&["runtime", "-o", "libwallprof.a"]).succeeds().stdout;
    for (name, library) in [("archive", "libwallprof.a"), ("flags", &printed)] {
        let flags = ["-fno-omit-frame-pointer", "-pg", "-static"].into_iter().chain(library.split_whitespace());
        let program = lab.compile(name, &source, &flags.collect::<Vec<_>>());
        assert_helpers_are_counted(lab, &["--calls"], &[], &program);
        assert_helpers_are_counted(lab, &["--calls", "--heap"], &BUBBLEWRAP, &program);
        let said = lab.wallprof(&["report"]).stdout;
        assert_eq!(said.contains("linked without the flags"), name == "archive", "{said}");
    }
}

fn threads_and_moncontrol(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <pthread.h>
        #include <sys/wait.h>
        void moncontrol(int);
        static inline __attribute__((always_inline)) double square(double x) { return x * x; }
        KEEP double leaf(double x, long a, long b, long c, long d, long e, long f) {
            return square(x) + a + b + c + d + e + f;
        }
        KEEP void *work(void *unused) {
            for (int i = 0; i < 100000; i++) if (leaf(3, 1, 2, 3, 4, 5, 6) != 30) abort();
            return NULL;
        }
        int main(void) {
            pthread_t threads[4];
            for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, NULL);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
            moncontrol(0), work(NULL), moncontrol(1), work(NULL);
            if (!fork()) work(NULL), exit(0);
            wait(NULL);
        }"#;
    for style in ["-mno-fentry", "-mfentry"] {
        let program = lab.compile("counted", source, &["-fno-omit-frame-pointer", "-pg", style]);
        lab.record(&["--calls", "--", &program]).succeeds();
        assert_eq!(["leaf", "work", "main"].map(|name| own(lab, &["--metric", "calls"], name)), [600_000, 6, 1]);
        assert_sum(lab, "calls", ";work;leaf$", 600_000);
        assert!(!lab.path("gmon.out").exists());
    }
}

fn says_why_there_are_no_counts(lab: &Lab) {
    lab.record(&["--calls", "--", "true"]).succeeds().says("build with -pg");
    lab.wallprof(&["report", "--metric", "calls"]).succeeds().prints("build with -pg");
    let program = lab.compile("whole", "int main(void) {}", &["-fno-omit-frame-pointer", "-pg", "-static"]);
    lab.record(&["--calls", "--", &program]).succeeds().says("no call counts for whole: it is static");
}

fn gmon_of_a_path_that_is_not_utf8(lab: &Lab) {
    require!(lab, Need::Tool("gprof"));
    let source = "#include \"common.h\"\nKEEP void heavy(void) { burn(100); }\nint main(void) { heavy(); }";
    let program = lab.compile("split", source, &[]);
    let record = lab.record_words(&[]).join(" ");
    lab.shell(&format!(r#"at=$(printf 'caf\351'); mkdir "$at" && cp split "$at" && {record} -- "$at/split""#))
        .succeeds();
    let export = lab.wallprof(&["export", "-o", "gmon.out"]).succeeds();
    assert!(!export.stderr.contains("other programs"), "{export}");
    assert!(flat(lab, &program, "gmon.out", "heavy").unwrap().0 > 0.0);
}

fn gmon_from_samples(lab: &Lab) {
    require!(lab, Need::Tool("gprof"), Need::Tool("gprof2dot"), Need::Tool("dot"));
    let source = r#"#include "common.h"
        KEEP void light(void) { burn(50); }
        KEEP void heavy(void) { burn(150); }
        int main(void) { light(), heavy(); for (int i = 0; i < 3000000; i++) sink = rand(); }"#;
    for linking in ["-pie", "-no-pie"] {
        let program = lab.compile("split", source, &[linking]);
        lab.record(&["--", &program]).succeeds();
        let export = lab.wallprof(&["export", "--no-kernel", "-o", "gmon.out"]).succeeds();
        export.says("arcs come from samples").says("of cpu lies outside split");
        for function in ["light", "heavy"] {
            let seconds = lab.folded(&[]).sum(&format!(";main;{function}")) as f64 / 1e9;
            assert_near(function, flat(lab, &program, "gmon.out", function).unwrap().0, seconds, 0.008);
        }
        lab.shell("gprof split | gprof2dot > graph.dot && dot -Tsvg graph.dot").succeeds().prints(">heavy<");
        assert!(lab.read("graph.dot").contains(" -> "));
    }
}

fn bins_never_wrap(lab: &Lab) {
    require!(lab, Need::Tool("gprof"));
    let storm = lab.workload("alloc_storm");
    lab.record(&["--heap", "--", &storm, "200000"]).succeeds();
    lab.wallprof(&["export", "-f", "gmon", "--metric", "alloc-count", "-o", "gmon.out"]).succeeds();
    assert_eq!(flat(lab, &storm, "gmon.out", "churn").unwrap().0, 200_000.0);
    assert_eq!(flat(lab, &storm, "gmon.out", "leak").unwrap().0, 1000.0);
}
