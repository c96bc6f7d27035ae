//! Files from a real `perf record`, checked against `perf report`.

use std::fs;

use crate::support::{Lab, Need, Recorder, assert_near};

const SPLIT: [&str; 3] = ["seventy", "twenty", "ten"];

/// `HOME` is the lab, so that perf's cache of binaries is private to the test.
fn shell(lab: &Lab, script: &str) -> String {
    lab.shell(&format!("export HOME=$PWD; set -e; {script}")).succeeds().stdout
}

fn lab_with_perf() -> Option<Lab> {
    // Some kernels refuse an ordinary user the call chains that perf asks for.
    let perf_records = Need::Works("HOME=$PWD perf record -g -e cpu-clock:u --no-bpf-event -B -N -o probe.data true");
    Lab::recording(Recorder::PERF).filter(|lab| perf_records.is_met_or_skip(lab))
}

/// Each function's own cost, by `perf report`, largest first.
fn perfs_functions(lab: &Lab) -> Vec<(String, u64)> {
    let table = shell(lab, "perf report -i perf.data --stdio -q --no-children --no-inline -g none -F period,sym");
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        Some((words.get(2)?.to_string(), words[0].parse().ok()?))
    };
    let mut rows: Vec<(String, u64)> = table.lines().filter_map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.1));
    rows
}

fn assert_agrees_with_perf(lab: &Lab) {
    let (theirs, ours) = (perfs_functions(lab), lab.folded(&["perf.data"]));
    assert_eq!(ours.total(), theirs.iter().map(|row| row.1).sum::<u64>());
    for (function, cost) in &theirs[..3] {
        assert!(SPLIT.contains(&function.as_str()), "{theirs:?}");
        // Unlike perf's table, ours shows the inlined loop.
        assert_eq!(ours.sum(&format!(";{function}(;burn)?$")), *cost, "{function} in\n{ours}");
    }
    for command in [&["script", "perf.data"][..], &["report", "perf.data", "--tree"], &["info", "--json", "perf.data"]]
    {
        assert_eq!(lab.wallprof(command).succeeds().stdout, lab.wallprof(command).succeeds().stdout);
    }
}

#[test]
fn plain_samples_give_perfs_functions() {
    let Some(lab) = lab_with_perf() else { return };
    shell(&lab, &format!("perf record -e cpu-clock {} 20", lab.workload("cpu_split")));
    assert_agrees_with_perf(&lab);
    lab.wallprof(&["report", "perf.data"]).succeeds().prints("cpu_split 20").prints("no call chains");
}

#[test]
fn stack_copies_are_unwound_from_a_file_a_compressed_file_and_a_pipe() {
    let Some(lab) = lab_with_perf() else { return };
    shell(&lab, &format!("cp {} own_copy", lab.workload("cpu_split")));
    for output in ["-o perf.data", "-z -o perf.data", "-o - > perf.data"] {
        shell(
            &lab,
            &format!("rm -f perf.data; perf record -e task-clock:u -F 999 --call-graph dwarf {output} ./own_copy 15"),
        );
        assert_agrees_with_perf(&lab);
        let stacks = lab.folded(&["perf.data"]).matching(";(seventy|twenty|ten)(;|$)");
        stacks.assert_share("^own_copy 15;_start;.*;main;", 1.0..=1.0);
    }
    let from_stdin = shell(&lab, "cat perf.data | ./wallprof export -f folded -o - -");
    assert_eq!(from_stdin, shell(&lab, "./wallprof export -f folded -o - perf.data"));
}

#[test]
fn frame_pointer_chains_and_several_events_keep_their_own_weights() {
    let Some(lab) = lab_with_perf() else { return };
    let source = r#"#include "common.h"
        KEEP void touch(void) { for (volatile char *p = malloc(500 << 12), *end = p + (500 << 12); p < end; p += 4096) *p = 1; }
        KEEP void spin(void) { burn(50); getppid(); }
        int main(void) { touch(); spin(); }"#;
    let program = lab.compile("two", source, &["-fno-omit-frame-pointer"]);
    shell(&lab, &format!("perf record -g -e cpu-clock:u -e page-faults/period=1/u {program}"));
    lab.folded(&["perf.data"]).assert_share(";main;spin(;burn)?$", 0.5..=1.0);
    let faults = lab.folded(&["perf.data", "--metric", "page-faults/period=1/u"]);
    assert_near("faults in touch", faults.sum(";main;touch$") as f64, 500.0, 2.0);
}

#[test]
fn a_rebuilt_program_gets_its_names_from_perfs_cache_or_not_at_all() {
    let Some(lab) = lab_with_perf() else { return };
    let source = "#include \"common.h\"\nKEEP void NAME(void) { burn(50); }\nint main(void) { NAME(); }";
    lab.compile("program", source, &["-DNAME=original", "-Wl,--build-id"]);
    shell(&lab, "perf record -e cpu-clock:u ./program; perf record -e cpu-clock:u -B -N -o bare.data ./program");
    let folded = |file: &str| shell(&lab, &format!("./wallprof export -f folded -o - {file}"));
    assert!(folded("bare.data").contains(";original"));
    // A later `perf record` does this to every file that it caches.
    fs::hard_link(lab.path("program"), lab.path("link")).unwrap();
    assert!(fs::metadata(lab.path("link")).unwrap().created().is_err() || folded("bare.data").contains(";original"));

    lab.compile("program", source, &["-DNAME=impostor", "-Wl,--build-id"]);
    assert!(folded("perf.data").contains(";original"));
    fs::remove_dir_all(lab.path(".debug")).unwrap();
    for file in ["perf.data", "bare.data"] {
        let stacks = folded(file);
        assert!(stacks.contains(";program+0x") && !stacks.contains("impostor"), "{stacks}");
    }
    assert!(shell(&lab, "./wallprof info perf.data").contains("another build"));
}

#[test]
fn the_running_kernel_and_its_vdso_have_names() {
    let Some(lab) = lab_with_perf() else { return };
    require!(lab, Need::Root, Need::Works("grep -q '^f.* _text$' /proc/kallsyms"));
    let source =
        "#include \"common.h\"\nint main(void) { while (clock() < 300000) for (int i = 0; i < 9; i++) now(); }";
    shell(
        &lab,
        &format!("perf record -N -e cpu-clock -F 999 --call-graph dwarf {}", lab.compile("clocks", source, &[])),
    );
    let stacks = lab.folded(&["perf.data"]);
    stacks.assert_share(r";main;.*;do_syscall_64_\[k\]", 0.05..=1.0);
    stacks.matching(";now;").assert_share(";_start;", 1.0..=1.0);
    stacks.assert_share(r"\[truncated\]", 0.0..=0.1);
}

#[test]
fn an_attached_process_is_the_only_one_and_its_switches_give_its_time() {
    let Some(lab) = lab_with_perf() else { return };
    let target = lab.start(&[&lab.workload("cpu_split"), "100000"]);
    let record = "perf record -e cpu-clock:u -F 999 --switch-events --call-graph dwarf";
    shell(&lab, &format!("{record} -p {} -- sleep 0.5", target.pid()));
    let info = lab.json(&["info", "perf.data"]);
    let names: Vec<_> = info["processes"].as_array().unwrap().iter().map(|process| &process["name"]).collect();
    assert_eq!(names, ["cpu_split"]);
    lab.folded(&["perf.data"]).sampled().assert_share(";_start;.*;main;", 0.9..=1.0);
    assert!(lab.folded(&["perf.data", "--metric", "wall"]).total() > 400_000_000);
}

#[test]
fn a_cut_file_gives_its_first_samples_and_says_that_it_is_cut() {
    let Some(lab) = lab_with_perf() else { return };
    shell(&lab, &format!("perf record -e cpu-clock:u -F 999 --call-graph dwarf {} 15", lab.workload("cpu_split")));
    let file = fs::read(lab.path("perf.data")).unwrap();
    lab.write("cut.data", &file[..file.len() / 2]);
    let (whole, cut) = (lab.json(&["info", "perf.data"]), lab.json(&["info", "cut.data"]));
    assert!(whole["complete"] == true && cut["complete"] == false);
    assert!((1..whole["samples"].as_u64().unwrap()).contains(&cut["samples"].as_u64().unwrap()));
    lab.wallprof(&["report", "cut.data"]).succeeds().prints("cut short");
}
