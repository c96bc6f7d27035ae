//! Calls, allocations and goroutine waits of Go programs, through uprobes.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Lab, Need, assert_near, wait_until};
use crate::viewer::SCRIPTS;

const TARGET_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target");
const COUNTED: &str = r"--calls=^main\.(descend|medium|huge|leaf)$";
const WITH_C: &str = r#"package main
// #include <stdlib.h>
// static void *volatile kept;
// static void __attribute__((noinline)) leak(void) { kept = malloc(777); }
import "C"
func init() { C.leak() }
"#;

for_each_recorder!([bpf: BPF]
    every_version_and_kind_of_build_is_exact,
    attaching_is_exact,
    the_padding_before_a_function_is_not_taken_for_a_breakpoint,
    a_function_that_starts_with_a_loop_is_named_and_not_counted,
    a_child_with_c_code_shows_both_heaps_and_leaks_only_from_malloc,
    sampling_is_unbiased,
    every_view_shows_goroutine_waits_and_no_leaks,
);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] without_root_the_advice_is_given);

/// The system's Go, and each one that is installed for the tests.
fn toolchains() -> Vec<String> {
    let installed = fs::read_dir(Path::new(TARGET_FOLDER).join("runtimes")).into_iter().flatten().flatten();
    let programs = installed.map(|folder| folder.path().join("bin/go")).filter(|program| program.exists());
    programs.map(|program| program.to_str().unwrap().into()).chain(["go".into()]).collect()
}

/// `go_build` is a command to which only the output is added.
#[track_caller]
fn build(lab: &Lab, go_build: &str) {
    lab.write("probed.go", include_str!("../targets/probed.go"));
    lab.write("go.mod", "module probed\n");
    // The runtime takes far longer to compile than any test to run.
    let cache = format!("{TARGET_FOLDER}/go-cache");
    lab.shell(&format!("export GOCACHE={cache} CC=gcc CGO_ENABLED=0; {go_build} -buildvcs=false -o probed")).succeeds();
}

#[track_caller]
pub fn assert_calls(lab: &Lab) {
    let calls = lab.folded(&["--metric", "calls"]);
    let edges = [";main.descend$", "main.descend;main.medium$", "main.medium;main.huge$", "main.huge;main.leaf$"];
    assert_eq!((edges.map(|edge| calls.sum(edge)), calls.total()), ([20_000, 100, 100, 100], 20_300), "{calls}");
}

#[track_caller]
pub fn assert_heap(lab: &Lab) {
    for (metric, expected) in [("alloc-count", [1000, 1000, 4000]), ("alloc-bytes", [48_000, 1000, 41_028_000])] {
        let heap = lab.folded(&["--metric", metric]);
        // A collection that an allocation starts may allocate too, further in.
        let allocator = r"(runtime.newobject;|runtime.makeslice;|runtime.mallocgc;)*runtime.mallocgc\w*$";
        let sums =
            ["Node", "Tiny", "Bytes"].map(|what| heap.sum(&format!(";main.heap.func1;main.make{what};{allocator}")));
        assert_eq!(sums, expected, "{heap}");
    }
    assert_eq!(lab.json(&["report", "--metric", "alloc-bytes"])["rows"][0]["name"], "main.makeBytes");
}

#[track_caller]
pub fn assert_waits(lab: &Lab) {
    let waits = lab.events("interval");
    let of = |function: &str| {
        let has_it = |wait: &&Value| wait["stack"].as_array().unwrap().iter().any(|it| it["function"] == function);
        Vec::from_iter(waits.iter().filter(has_it))
    };
    let span = |wait: &Value| ["time", "duration"].map(|field| wait[field].as_u64().unwrap());
    let spans = |function| Vec::from_iter(of(function).into_iter().map(span).map(|[at, length]| (at, at + length)));
    // Before Go 1.20, a mutex had no reason of its own.
    let expected: [(&str, usize, &[&str]); 4] = [
        ("main.receive", 10, &["chan receive"]),
        ("main.lock", 5, &["sync.Mutex.Lock", "semacquire"]),
        ("main.nap", 6, &["sleep"]),
        ("main.receiveForEver", 1, &["chan receive"]),
    ];
    for (function, count, reasons) in expected {
        let found = Vec::from_iter(of(function).iter().map(|wait| wait["object"].as_str().unwrap()));
        assert!(found.len() == count && found.iter().all(|it| reasons.contains(it)), "{function}: {found:?}");
    }
    // Each wait lasts through one nap, and through no other.
    let naps = spans("main.nap");
    let naps_in = |(start, end): (u64, u64)| naps.iter().filter(|nap| start < nap.0 && nap.1 < end).count();
    assert!(naps.iter().all(|nap| nap.1 - nap.0 >= 9_000_000), "{naps:?}");
    assert_eq!(Vec::from_iter([spans("main.receive"), spans("main.lock")].concat().into_iter().map(naps_in)), [1; 15]);
    assert_eq!(naps_in(spans("main.receiveForEver")[0]), 6);
    assert!(of("runtime.gcBgMarkWorker").iter().all(|wait| wait["object"] != "GC worker (idle)"));
}

type Check = fn(&Lab);

const MODES: [(&str, &str, Check); 3] =
    [(COUNTED, "calls", assert_calls), ("--heap", "heap", assert_heap), ("--goroutines", "waits", assert_waits)];

fn every_version_and_kind_of_build_is_exact(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    for go in toolchains() {
        let mut builds = vec![format!("{go} build"), format!("{go} build -buildmode=pie -ldflags='-s -w'")];
        let with_sized_allocators = format!("GOEXPERIMENT=sizespecializedmalloc {go}");
        if lab.shell(&format!("{with_sized_allocators} list runtime")).status == 0 {
            builds.push(format!("{with_sized_allocators} build"));
        }
        for go_build in builds {
            println!("{go_build}");
            build(lab, &go_build);
            for (flag, mode, check) in MODES {
                let recorded = lab.record(&[flag, "--", "./probed", mode]).succeeds();
                assert!(!recorded.stderr.contains("missed"), "{recorded}");
                check(lab);
            }
        }
    }
}

fn attaching_is_exact(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    build(lab, "go build -ldflags='-s -w'");
    for (flag, mode, check) in MODES {
        lab.shell("rm -f ready start log").succeeds();
        let target = lab.start(&["./probed", mode, "start"]);
        wait_until("the target runs", || lab.path("ready").exists());
        let record = format!("exec ./wallprof record '{flag}' -p {} 2>log", target.pid());
        let recorder = lab.start(&["sh", "-c", &record]);
        wait_until("it is recorded", || lab.path("log").exists() && lab.read("log").contains("recording;"));
        lab.write("start", "");
        target.finish().succeeds();
        recorder.finish().succeeds();
        assert!(!lab.read("log").contains("missed"), "{}", lab.read("log"));
        check(lab);
    }
}

fn a_function_that_starts_with_a_loop_is_named_and_not_counted(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    lab.write("looping.go", "package main\nfunc spin()\nfunc init() { spin() }\n");
    lab.write("looping.s", "TEXT ·spin(SB),4,$0\nagain: INCQ ·total(SB)\nTESTQ $7, ·total(SB)\nJNE again\nRET\n");
    build(lab, "go build");
    let recorded = lab.record(&["--calls=^main.(spin|leaf)", "--", "./probed", "calls"]).succeeds();
    recorded.says("calls of main.spin are not counted");
    assert_eq!(lab.folded(&["--metric", "calls"]).total(), 100);
}

fn the_padding_before_a_function_is_not_taken_for_a_breakpoint(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    build(lab, "go build");
    lab.record(&["--calls=main.medium", "--", "./probed", "spinning"]).succeeds();
    let cpu = lab.folded(&[]);
    assert!(cpu.sum("main.spinning;main.leaf") > 0, "{cpu}");
    assert_eq!(cpu.without("main.medium").sum("main.huge"), 0, "{cpu}");
}

fn a_child_with_c_code_shows_both_heaps_and_leaks_only_from_malloc(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    lab.write("with_c.go", WITH_C);
    build(lab, "CGO_ENABLED=1 go build");
    lab.record(&["--heap", "--", "sh", "-c", "./probed heap; true"]).succeeds().says("not measured for Go's own heap");
    assert_heap(lab);
    for metric in ["leaked-bytes", "peak-bytes"] {
        let held = lab.folded(&["--metric", metric]);
        assert_eq!(held.sum("mallocgc$"), 0, "{held}");
    }
    assert_eq!(lab.folded(&["--metric", "leaked-bytes"]).sum(";leak$"), 777);
}

fn sampling_is_unbiased(lab: &Lab) {
    require!(lab, Need::Tool("go"));
    build(lab, "go build");
    lab.record(&["--heap=1K", "--", "./probed", "heap"]).succeeds();
    let bytes = lab.folded(&["--metric", "alloc-bytes"]);
    // Six standard deviations each. Blocks above the mean are all taken.
    assert_near("large blocks", bytes.sum("main.makeBytes") as f64, 41_028_000.0, 140_000.0);
    assert_near("small blocks", bytes.sum("main.makeNode") as f64, 48_000.0, 42_000.0);
}

fn every_view_shows_goroutine_waits_and_no_leaks(lab: &Lab) {
    require!(lab, Need::Tool("go"), Need::Tool("node"));
    build(lab, "go build");
    let recorded = lab.record(&["--goroutines", "--heap", "--", "./probed", "waits"]).succeeds();
    assert!(!recorded.stderr.contains("waits for work at"), "a batch program is no server: {recorded}");
    assert!(!recorded.says("chan receive").stderr.contains("leaked "));
    let first_row = |by| lab.json(&["report", "--metric", "goroutine-wait", "--by", by])["rows"][0]["name"].clone();
    assert_eq!([first_row("reason"), first_row("function")], ["chan receive", "main.receive"]);
    let folded = lab.folded(&["--metric", "goroutine-wait"]);
    assert!(folded.sum(r";main.receive;.*;runtime.gopark;\[wait chan receive\]$") > 90_000_000, "{folded}");
    for (format, file) in [("pprof", "waits.pb.gz"), ("firefox", "waits.json"), ("perfetto", "waits.pftrace")] {
        lab.wallprof(&["export", "--metric", "goroutine-wait", "-f", format, "-o", file]).succeeds();
    }
    assert_eq!(lab.folded(&["waits.pb.gz", "--metric", "goroutine-wait"]).total(), folded.total());
    lab.run(&["node", &format!("{SCRIPTS}/numbers.mjs"), "wallprof.data"]).succeeds().prints("goroutine-wait");
    for metric in ["leaked-bytes", "peak-bytes", "temporary"] {
        lab.wallprof(&["report", "--metric", metric]).exits(1).says("is not measured");
    }
    let rows = lab.events("heap");
    assert!(!rows.is_empty() && rows.iter().all(|row| row["freed_bytes"].is_null()));
    lab.record(&["--goroutines", "--", "true"]).succeeds().says("no goroutine was seen to wait");
}

fn without_root_the_advice_is_given(lab: &Lab) {
    let builder = Lab::new();
    require!(builder, Need::Tool("go"));
    build(&builder, "go build");
    let program = lab.install(&builder.path("probed"));
    let recorded = lab.record(&["--heap", "--", &program, "heap"]).succeeds();
    assert!(!recorded.says("no Go heap for probed").says("runtime/pprof").stderr.contains("static"));
    let refused = lab.wallprof(&["record", "--goroutines", "--", &program, "waits"]);
    assert_ne!(refused.says("--goroutines needs eBPF and uprobes").status, 0);
}
