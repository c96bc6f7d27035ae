//! `diff` and `merge`.

use crate::pprof::list;
use crate::support::{Lab, Need, Recorder, assert_time};

const PROGRAM: &str = r#"#include "common.h"
#include <unistd.h>
void *volatile kept;
#define WORK(units) unsigned long value = sink; for (long i = 0; i < units * 400000; i++) value = value * value + i; sink = value
KEEP void steady(void) { WORK(3); }
KEEP void growing(long factor) { WORK(2 * factor); for (long i = 0; i < factor; i++) kept = malloc(100); }
int main(int argc, char **argv) {
    for (long i = 0; i < arg(argc, argv, 1, 1); i++) steady(), growing(arg(argc, argv, 2, 1));
}
"#;

for_each_recorder!([perf: PERF] doubled_work_comes_first_and_the_same_work_is_noise);

/// Whether a comparison passes (0) or fails (3) depends on measured times. Any other status is a fault.
#[track_caller]
fn assert_verdict(lab: &Lab, arguments: &[&str], status: i32, texts: &[&str]) {
    let outcome = lab.wallprof(arguments);
    assert!([0, 3].contains(&outcome.status), "{outcome}");
    let is_as_expected = outcome.status == status && texts.iter().all(|text| outcome.stdout.contains(text));
    assert_time(is_as_expected, format!("expected status {status} and {texts:?} from {outcome}"));
}

fn doubled_work_comes_first_and_the_same_work_is_noise(lab: &Lab) {
    require!(lab, Need::Tool("python3"));
    lab.measures_time_alone();
    let program = lab.compile("program", PROGRAM, &[]);
    std::fs::copy(lab.path("program"), lab.path("rebuilt")).unwrap();
    lab.record(&["-F", "4000", "-o", "a", "--", &program, "150", "1"]).succeeds();
    lab.record(&["-F", "4000", "-o", "again", "--", &program, "150", "1"]).succeeds();
    lab.record(&["-F", "4000", "-o", "b", "--", "./rebuilt", "150", "2"]).succeeds();

    lab.wallprof(&["diff", "a", "a", "--fail-above", "0"]).succeeds().prints("no function changed beyond noise");
    // A shared machine can run the same code at very different speeds.
    let again = ["diff", "a", "again", "--fail-above", "0", "--tolerance", "50", "--no-kernel"];
    assert_verdict(lab, &again, 0, &["no function changed beyond noise", "~"]);

    let diff = lab.json(&["diff", "a", "b", "-o", "diff.svg"]);
    let grown = list(&diff["rows"]).iter().find(|row| row["name"] == "growing").unwrap();
    assert_time(diff["rows"][0] == *grown && grown["self"]["significant"] == true, &diff);
    for (file, side) in [("a", "before"), ("b", "after")] {
        let report = lab.json(&["report", file, "--by", "function"]);
        let row = list(&report["rows"]).iter().find(|row| row["name"] == "growing").unwrap();
        assert_eq!([&diff["total"][side], &grown["self"][side]], [&report["total"], &row["self"]]);
    }
    let frame = "import xml.etree.ElementTree as x
print(*(f[1].get('fill') + f[0].text for f in x.parse('diff.svg').iter() if f.get('data-weight')), sep='\\n')";
    let frames = lab.run(&["python3", "-c", frame]).succeeds().stdout;
    let growing = frames.lines().find(|line| line.contains("growing (")).unwrap();
    assert!(!growing.contains("new"), "{growing}");
    assert_time(growing.starts_with("#ff"), growing);

    assert_verdict(lab, &["diff", "a", "b", "--focus", "growing", "--fail-above", "10%"], 3, &["slower"]);
    assert_verdict(lab, &["diff", "a", "b", "--fail-above", "900"], 0, &[]);
    assert_verdict(lab, &["diff", "b", "a", "--focus", "growing", "--fail-above", "0"], 0, &["faster"]);
    lab.wallprof(&["diff", "a", "b", "-m", "syscalls"]).exits(1).says("a: `syscalls` was not recorded");
    lab.wallprof(&["diff", "a", "b", "-o", "b"]).exits(1).says("being read");
    lab.wallprof(&["diff", "a", "b", "--fail-above", "nan"]).exits(2);
}

#[test]
fn counts_compare_exactly_and_merging_sums_them() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    let program = lab.compile("program", PROGRAM, &[]);
    lab.record(&["--heap", "-o", "a", "--", &program, "10", "1"]).succeeds();
    lab.record(&["--heap", "-o", "b", "--", &program, "11", "1"]).succeeds();
    let diff = lab.json(&["diff", "a", "b", "-m", "alloc-bytes"]);
    assert!(diff["rows"][0]["name"] == "growing" && diff["rows"][0]["self"]["change"] == 100, "{diff}");
    lab.wallprof(&["diff", "a", "b", "-m", "alloc-bytes", "--fail-above", "9"]).exits(3).says("+10.0%");
    lab.wallprof(&["diff", "a", "b", "-m", "alloc-bytes", "--fail-above", "10"]).succeeds();

    lab.shell("gzip < a | ./wallprof merge a - b -o sum && ./wallprof merge sum sum -o sum").succeeds();
    let [a, b, sum] = ["a", "b", "sum"].map(|file| lab.json(&["info", file]));
    assert!(sum["complete"] == true && list(&sum["runs"]).len() == 6 && list(&sum["processes"]).len() == 6, "{sum}");
    for (metric, total) in sum["metrics"].as_object().unwrap() {
        let [a, b] = [&a, &b].map(|info| info["metrics"][metric].as_u64().unwrap());
        assert_eq!(*total, 4 * a + 2 * b, "{metric}");
    }
    lab.shell("stat -c %a sum").prints("600");

    lab.shell("head -c -9 a > cut && ./wallprof merge cut a -o sum").succeeds().says("cut is unfinished");
    lab.wallprof(&["diff", "a", "cut", "--fail-above", "5"]).exits(1).says("cut is unfinished");
    lab.wallprof(&["diff", "a", "b", "--fail-above", "5", "--focus", "grwing"]).exits(1).says("matches no function");
    let damaged = lab.json(&["info", "sum"]);
    assert!(damaged["complete"] == false && damaged["metrics"]["alloc-bytes"] == 2000, "{damaged}");
    lab.wallprof(&["merge", "a", "missing", "-o", "none"]).exits(1).says("missing does not exist");
    assert!(!lab.path("none").exists());
}

#[test]
fn a_file_equals_its_own_exports() {
    let lab = Lab::new();
    lab.write("a", "main;work;copy_[k] 5000\nmain;work 3000\n");
    lab.wallprof(&["export", "a", "-o", "a.callgrind"]).succeeds();
    let rows = lab.json(&["diff", "a", "a.callgrind"])["rows"].clone();
    assert!(list(&rows).len() == 3 && list(&rows).iter().all(|row| row["self"]["change"] == 0), "{rows}");
    lab.wallprof(&["merge", "a", "a.callgrind", "-o", "sum"]).exits(1).says("cannot be summed");
    lab.wallprof(&["report", "a.callgrind", "--no-kernel"]).exits(1).says("--no-kernel needs stacks");
    lab.write("other", "events: Ir\nfn=main\n1 5\n");
    lab.wallprof(&["diff", "a", "other"]).exits(1).says("share no metric: one holds samples; the other Ir");
}

#[test]
fn an_export_keeps_its_default_metric_and_the_unit_of_an_empty_one() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    lab.record(&["--", "true"]).succeeds();
    for file in ["late.pb.gz", "late.callgrind"] {
        lab.wallprof(&["export", "-m", "wait", "--focus", "nothing", "-o", file]).succeeds();
        let table = lab.json(&["report", file, "--by", "function"]);
        assert!(table["metric"] == "wait" && table["unit"] == lab.json(&["report"])["unit"], "{table}");
    }
}

#[test]
fn foreign_files_merge_too() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::Tool("perf"));
    let program = lab.compile("program", PROGRAM, &[]);
    lab.run(&["perf", "record", "-N", "--no-bpf-event", "-e", "cpu-clock", "--", &program, "20"]).succeeds();
    lab.wallprof(&["merge", "perf.data", "perf.data", "-o", "sum"]).succeeds();
    let [once, twice] = ["perf.data", "sum"].map(|file| lab.json(&["report", file])["total"].as_u64().unwrap());
    assert!(once > 0 && twice == 2 * once, "{once} {twice}");
}

#[test]
fn a_doubled_sleep_comes_first_in_each_metric_of_waiting() {
    const SLEEPER: &str = r#"#include "common.h"
#include <unistd.h>
KEEP void nap(long factor) { usleep(150000 * factor); sink++; }
KEEP void rest(void) { usleep(50000); sink++; }
int main(int argc, char **argv) { nap(arg(argc, argv, 1, 1)); rest(); }
"#;
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    let program = lab.compile("program", SLEEPER, &[]);
    lab.record(&["--syscalls", "-o", "a", "--", &program, "1"]).succeeds();
    lab.record(&["--syscalls", "-o", "b", "--", &program, "2"]).succeeds();
    for metric in ["wall", "wait", "syscall-time"] {
        let diff = lab.json(&["diff", "a", "b", "-m", metric, "-o", "diff.svg"]);
        let first = &diff["rows"][0];
        assert!(first["name"] == "nap" && first["total"]["significant"] == true, "{diff}");
    }
}
