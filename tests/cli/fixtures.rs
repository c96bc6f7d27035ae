//! Recordings that earlier releases made, of tests/fixtures/orders.c. These figures must never change.

use std::path::Path;

use serde_json::json;

use crate::support::Lab;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// A lab whose `wallprof.data` is that fixture.
fn open(name: &str) -> Lab {
    let lab = Lab::new();
    lab.write("wallprof.data", std::fs::read(Path::new(FOLDER).join(name)).unwrap());
    let info = lab.info();
    assert_eq!((&info["complete"], &info["damaged_bytes"]), (&json!(true), &json!(0)));
    lab
}

/// A later release may work out further metrics.
#[track_caller]
fn assert_totals(lab: &Lab, totals: &[(&str, u64)]) {
    let info = lab.info();
    for (metric, total) in totals {
        assert_eq!(info["metrics"][metric], *total, "{metric}");
    }
}

fn version_of(file: &Path) -> u32 {
    u32::from_le_bytes(std::fs::read(file).unwrap()[8..12].try_into().unwrap())
}

#[test]
fn every_format_version_has_a_fixture() {
    let lab = Lab::new();
    lab.write("stacks", "main;work 1\n");
    lab.wallprof(&["merge", "stacks", "stacks", "-o", "new.data"]).succeeds();
    let current = version_of(&lab.path("new.data"));
    assert!(current >= 1);
    for version in 1..=current {
        let name = format!("v{version}/everything.data");
        let file = Path::new(FOLDER).join(&name);
        assert!(file.exists(), "make {name} with tests/fixtures/record, and pin its totals here");
        assert_eq!(version_of(&file), version);
        assert_totals(&open(&name), &[("alloc-count", 250), ("leaked-bytes", 5000)]);
    }
}

#[test]
fn version_1_keeps_its_totals_and_processes() {
    let lab = open("v1/everything.data");
    let times = [("cpu", 45_615_545), ("wait", 150_564_323), ("runqueue", 62_701_340), ("wall", 258_881_208)];
    assert_totals(&lab, &times);
    assert_totals(&lab, &[("switches", 105), ("page-faults", 147), ("calls", 255)]);
    assert_totals(&lab, &[("syscalls", 57), ("syscall-errors", 2), ("syscall-time", 161_069_957)]);
    assert_totals(&lab, &[("alloc-bytes", 25_000), ("peak-bytes", 5100), ("temporary", 200)]);
    let info = lab.info();
    assert_eq!((&info["samples"], &info["duration"]), (&json!(197), &json!(153_549_427)));
    let child = &info["processes"][1];
    assert_eq!(json!([child["pid"], child["parent_pid"], child["exit"]]), json!([17865, 17860, {"code": 3}]));
}

#[test]
fn version_1_keeps_its_stacks() {
    let lab = open("v1/everything.data");
    let cpu = lab.folded(&[]);
    assert_eq!(cpu.sum(";main;serve;checksum;burn"), 39_700_689);
    assert_eq!(cpu.sum(r";_exit;entry_SYSCALL_64_after_hwframe_\[k\];.*;do_exit_\[k\]$"), 1_001_001);
    let waits = lab.folded(&["--wakers", "--no-kernel"]);
    assert_eq!(waits.sum(r";main;serve;read;\[woken by\];orders;.*;main;send_order;write$"), 20_123_985);
    assert_eq!(lab.folded(&["--metric", "leaked-bytes"]).sum(";main;serve;parse_order$"), 5000);
    let rows = lab.wallprof(&["script", "--metric", "temporary"]).succeeds().json_lines();
    assert_eq!(rows.iter().filter_map(|row| row["temporary"].as_u64()).sum::<u64>(), 200);
    assert_eq!(lab.folded(&["--metric", "calls"]).sum("^orders;serve;parse_order$"), 250);
}

#[test]
fn version_1_keeps_its_system_calls() {
    let trace = open("v1/everything.data").wallprof(&["trace", "-i", "wallprof.data"]).succeeds().stdout;
    let trace = Vec::from_iter(trace.split_whitespace()).join(" ");
    for lines in [
        r#"19.835 (22.054 ms): orders/17865 read(fd: 3<pipe:[28554]>, buf: "two teas\n", count: 16) = 9"#,
        r#"openat(dirfd: AT_FDCWD, path: "missing.conf", flags: O_RDONLY|O_CLOEXEC) = -1 ENOENT"#,
        r#"execve(path: "./orders", argv: ["./orders"], "#,
        "time: {tv_sec=0, tv_nsec=20000000}",
        "= 9 write (libc.so.6) write.c:26 send_order (orders) orders.c:29",
        "orders/17865 +++ exited with 3 +++",
    ] {
        assert!(trace.contains(lines), "no {lines} in {trace}");
    }
}

#[test]
fn version_1_keeps_other_sources_and_merges() {
    assert_totals(&open("v1/default.data"), &[("cpu", 40_245_237), ("wait", 137_672_032), ("switches", 20)]);
    let traced =
        [("cpu", 39_799_011), ("wait", 128_827_637), ("switches", 42), ("syscalls", 43), ("syscall-errors", 2)];
    assert_totals(&open("v1/ptrace.data"), &traced);
    let merged = open("v1/merged.data");
    assert_totals(&merged, &[("cpu", 80_044_248), ("wait", 266_499_669), ("switches", 62), ("syscalls", 43)]);
    assert_eq!(merged.folded(&["--metric", "syscalls"]).sum(r";main;send_order;write;\[syscall write\]$"), 1);
}

#[test]
fn version_1_keeps_its_marks() {
    let lab = open("v1/marked.data");
    assert_totals(&lab, &[("cpu", 40_697_960), ("wait", 190_985_587), ("runqueue", 79_393_048), ("switches", 26)]);
    assert_eq!(lab.info()["marks"], json!([{"name": "sent", "time": 159_209_139}]));
    assert_eq!(lab.folded(&["--metric", "wait", "--time", "sent"]).sum(";main;nap;"), 20_141_751);
}

#[test]
fn version_2_keeps_its_totals_stacks_and_system_calls() {
    let lab = open("v2/everything.data");
    let times = [("cpu", 49_342_489), ("wait", 131_067_782), ("runqueue", 50_799_885), ("wall", 231_210_156)];
    assert_totals(&lab, &times);
    assert_totals(&lab, &[("switches", 125), ("page-faults", 158), ("calls", 255), ("alloc-bytes", 25_000)]);
    assert_totals(&lab, &[("syscalls", 60), ("syscall-errors", 2), ("syscall-time", 138_622_139)]);
    assert_eq!(lab.folded(&["--metric", "syscalls"]).sum(r";main;send_order;write;\[syscall write\]$"), 1);
    let trace = lab.wallprof(&["trace", "-i", "wallprof.data"]).succeeds().stdout;
    let trace = Vec::from_iter(trace.split_whitespace()).join(" ");
    for line in [
        r#"23.345 (21.348 ms): orders/32493 read(fd: 3<pipe:[126119]>, buf: "two teas\n", count: 16) = 9"#,
        r#"115.977 ( 0.052 ms): orders/32493 openat(dirfd: AT_FDCWD, path: "missing.conf", "#,
        "116.545 (20.100 ms): orders/32452 clock_nanosleep(",
    ] {
        assert!(trace.contains(line), "no {line} in {trace}");
    }
}

#[test]
fn version_2_keeps_other_sources_merges_and_marks() {
    assert_totals(&open("v2/default.data"), &[("cpu", 42_200_317), ("wait", 115_912_462), ("switches", 24)]);
    assert_totals(&open("v2/ptrace.data"), &[("cpu", 51_708_078), ("syscalls", 43), ("syscall-time", 143_286_821)]);
    assert_totals(&open("v2/merged.data"), &[("cpu", 93_908_395), ("wait", 252_844_828), ("syscalls", 43)]);
    assert_eq!(open("v2/marked.data").info()["marks"], json!([{"name": "sent", "time": 107_587_962}]));
}

#[test]
fn recordings_of_different_versions_merge() {
    let lab = Lab::new();
    let [old, new] = [1, 2].map(|version| format!("{FOLDER}/v{version}/ptrace.data"));
    lab.wallprof(&["merge", &old, &new, &old, "-o", "wallprof.data"]).succeeds();
    assert_totals(&lab, &[("syscalls", 3 * 43), ("wait", 2 * 128_827_637 + 136_932_366)]);
}
