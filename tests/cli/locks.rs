//! `report --by lock`: each lock, with its waiters and its holders.

use regex::Regex;
use serde_json::Value;

use crate::support::{Lab, Need, Source, assert_time, assert_time_near};

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY, ptrace: PTRACE] every_kind_of_lock_has_a_row);
for_each_recorder!([bpf: BPF]
    the_contended_lock_of_a_server_comes_first,
    locks_are_told_apart_without_symbols,
    musl_has_the_same_locks,
    a_python_queue_is_no_lock,
    the_libraries_of_cpp_and_rust_are_stepped_over,
);

fn rows(lab: &Lab) -> Vec<Value> {
    lab.json(&["report", "--by", "lock"])["rows"].as_array().unwrap().clone()
}

fn named<'a>(rows: &'a [Value], pattern: &str) -> Vec<&'a Value> {
    let pattern = Regex::new(&format!("^{pattern}$")).unwrap();
    rows.iter().filter(|row| pattern.is_match(row["name"].as_str().unwrap())).collect()
}

fn passes_through(sites: &Value, function: &str) -> bool {
    sites.as_array().unwrap().iter().any(|site| site["stack"].as_array().unwrap().iter().any(|it| it == function))
}

fn the_contended_lock_of_a_server_comes_first(lab: &Lab) {
    lab.measures_time_alone();
    lab.record(&["--", &lab.workload("request_server")]).succeeds();
    let rows = rows(lab);
    let first = &rows[0];
    assert!(first["name"] == "store_lock" && first["holder"] == "compact_store", "{rows:?}");
    assert_eq!(first["waiters"][0]["stack"][0], "lookup");
    assert_time_near("the wait for store_lock", first["self"].as_f64().unwrap() / 1e6, 380.0, 100.0);
    assert!(named(&rows, "queue_filled.*").iter().all(|row| row["kind"] == "mutex"), "{rows:?}");
    assert_eq!(named(&rows, "compaction_due")[0]["idle"], true);
    let text = lab.wallprof(&["report", "--by", "lock"]).succeeds();
    text.prints("lookup < handle_request").prints("compact_store < janitor").prints("condition variables");
    lab.wallprof(&["report", "--by", "lock", "--min-percent", "50"]).succeeds().prints("store_lock");
    lab.wallprof(&["report", "--by", "lock", "-m", "cpu"]).exits(1).says("--metric wait");
}

fn every_kind_of_lock_has_a_row(lab: &Lab) {
    // Without eBPF, a wait is described only if the recorder gets to look at it in time.
    lab.measures_time_alone();
    let has_holders = lab.recorder.source == Source::Bpf;
    lab.record(&["--", &lab.workload("locks"), if has_holders { "30" } else { "150" }]).succeeds();
    let rows = rows(lab);
    let mut expected = 0;
    for (name, count, kind, scenes) in [
        ("plain", 1, "mutex", &["plain"][..]),
        (r"cache\+0x40", 1, "mutex", &["member"]),
        ("inheriting", 1, "mutex", &["inheriting"]),
        (r"0x[0-9a-f]+ \(pid \d+\)", 2, "mutex", &["heap"]),
        ("table", 1, "rwlock", &["to_read", "to_write", "from_readers"]),
        ("slots", 1, "semaphore", &["slots"]),
        (r"semid:\[\d+:1\]", 1, "semaphore", &["system_v"]),
        ("/.*/whole", 1, "file lock", &["flock"]),
        ("/.*/range", 1, "file lock", &["range"]),
        (r"shared:\[\d+\]\+0x40", 1, "mutex", &["shared"]),
    ] {
        let found = named(&rows, name);
        assert_time(found.len() == count, format!("{name}: {rows:?}"));
        expected += count;
        for (row, scene) in found.iter().flat_map(|row| scenes.iter().map(move |scene| (row, scene))) {
            assert_eq!(row["kind"], kind, "{row}");
            assert_time(row["self"].as_u64().unwrap() >= 20_000_000, format!("{row}"));
            assert_time(passes_through(&row["waiters"], &format!("take_{scene}")), format!("{row}"));
            assert_eq!(passes_through(&row["holders"], &format!("hold_{scene}")), has_holders, "{row}");
            assert_eq!(row["holder"] != "-", has_holders, "{row}");
        }
    }
    // The C library has locks of its own, which are held only briefly.
    let others = rows.iter().filter(|row| row["self"].as_u64().unwrap() >= 20_000_000);
    assert_time(others.count() == expected, format!("{rows:?}"));
    let text = lab.wallprof(&["report", "--by", "lock"]).succeeds().stdout;
    assert_eq!(text.contains("only eBPF sees who lets go"), !has_holders, "{text}");
    assert_time(["barriers", "condition variables", "joins"].iter().all(|kind| text.contains(kind)), text);
}

fn locks_are_told_apart_without_symbols(lab: &Lab) {
    let program = lab.workload("locks");
    lab.run(&["strip", "-o", "bare", &program]).succeeds();
    lab.record(&["--", "./bare"]).succeeds();
    let rows = rows(lab);
    let mut kinds = Vec::from_iter(named(&rows, r"bare\+0x[0-9a-f]+").iter().map(|row| row["kind"].as_str().unwrap()));
    kinds.sort_unstable();
    assert_eq!(kinds, ["mutex", "mutex", "mutex", "rwlock", "semaphore"], "{rows:?}");
}

fn musl_has_the_same_locks(lab: &Lab) {
    require!(lab, Need::Tool("musl-gcc"));
    lab.workload_source("common.h");
    lab.run(&["musl-gcc", "-O2", "-fno-optimize-sibling-calls", "-o", "locks", &lab.workload_source("locks.c")])
        .succeeds();
    lab.record(&["--", "./locks"]).succeeds();
    let rows = rows(lab);
    for (name, kind) in [("plain", "mutex"), (r"cache\+0x40", "mutex"), ("table", "rwlock"), ("slots", "semaphore")] {
        assert!(named(&rows, name).iter().map(|row| &row["kind"]).eq([kind]), "{name}: {rows:?}");
    }
    assert!(rows.iter().all(|row| row["holder"] != "hold_condition"), "{rows:?}");
}

const PYTHON: &str = "
import queue, threading, time
lock, jobs = threading.Lock(), queue.Queue()
def take():
    with lock: time.sleep(0.1)
def hold():
    with lock:
        taker.start()
        time.sleep(0.2)
taker = threading.Thread(target=take)
threading.Thread(target=jobs.get).start()
hold()
taker.join()
jobs.put(1)
";

fn a_python_queue_is_no_lock(lab: &Lab) {
    require!(lab, Need::Tool("python3"));
    lab.record(&["--", "python3", "-c", PYTHON]).succeeds();
    let rows = rows(lab);
    assert!(rows[0]["holder"] == "hold" && rows[0]["waiters"][0]["stack"][0] == "take", "{rows:?}");
    assert!(!rows.iter().any(|row| passes_through(&row["waiters"], "Queue.get")), "{rows:?}");
}

const CPP: &str = r#"
#include <mutex>
#include <thread>
namespace bank { std::mutex accounts; }
std::thread other;
__attribute__((noinline)) void take() { std::lock_guard<std::mutex> guard(bank::accounts); }
__attribute__((noinline)) void hold() {
    std::lock_guard<std::mutex> guard(bank::accounts);
    other = std::thread(take);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
}
int main() { hold(); other.join(); }
"#;

const RUST: &str = r#"
use std::{sync::Mutex, thread, time::Duration};
static ACCOUNTS: Mutex<u32> = Mutex::new(0);
#[inline(never)]
fn take() { *ACCOUNTS.lock().unwrap() += 1; }
#[inline(never)]
fn hold() -> thread::JoinHandle<()> {
    let _guard = ACCOUNTS.lock();
    let other = thread::spawn(take);
    thread::sleep(Duration::from_millis(300));
    other
}
fn main() { hold().join().unwrap(); }
"#;

fn the_libraries_of_cpp_and_rust_are_stepped_over(lab: &Lab) {
    require!(lab, Need::Tool("g++"), Need::Tool("rustc"));
    lab.write("bank.cc", CPP);
    lab.write("bank.rs", RUST);
    for (build, name, prefix) in [
        ("g++ -g -O2 -fno-optimize-sibling-calls -pthread bank.cc -o bank", "bank::accounts", ""),
        ("rustc -g bank.rs", "bank::ACCOUNTS", "bank::"),
    ] {
        lab.shell(build).succeeds();
        lab.record(&["--", "./bank"]).succeeds();
        let first = &rows(lab)[0];
        assert!(first["name"].as_str().unwrap().starts_with(name) && first["kind"] == "mutex", "{first}");
        assert_eq!(first["holder"], format!("{prefix}hold"), "{first}");
        assert_eq!(first["waiters"][0]["stack"][0], format!("{prefix}take"), "{first}");
    }
}
