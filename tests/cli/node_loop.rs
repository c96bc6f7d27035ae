//! Event loops: their waits for work are idle, and `--slowest` finds the callbacks that block them.

use serde_json::Value;

use crate::node::{node_on_path, nodes, script};
use crate::support::{Lab, Need, assert_time, report_skip};

const BLOCKED_FOR: u64 = 100_000_000;

for_each_recorder!([bpf: BPF] blocking_callbacks_are_found, short_callbacks_are_not_a_slow_one, other_loops_are_listed_if_asked);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] a_blocked_loop_is_found_without_root);

fn record(lab: &Lab, flags: &[&str], node: &str, steps: &[&str]) -> String {
    let script = script(lab, "blocked_loop.js");
    lab.record(&[flags, &["--", node, &script], steps].concat()).succeeds().stderr
}

fn rows<'r>(report: &'r Value, list: &str) -> &'r [Value] {
    report[list].as_array().unwrap_or_else(|| panic!("no {list} in {report}"))
}

fn number(row: &Value, field: &str) -> u64 {
    row[field].as_u64().unwrap_or_else(|| panic!("no {field} in {row}"))
}

fn holds(row: &Value, function: &str) -> bool {
    rows(row, "stack").iter().any(|frame| frame["function"] == function)
}

/// The rows of a callback that spent so long in one state.
fn blocking<'r>(report: &'r Value, callback: &str, state: &str) -> Vec<&'r Value> {
    let is_it = |row: &&Value| row["name"] == callback && holds(row, callback) && number(row, state) >= BLOCKED_FOR;
    rows(report, "rows").iter().filter(is_it).collect()
}

fn blocking_callbacks_are_found(lab: &Lab) {
    lab.measures_time_alone();
    lab.shell("mkfifo fifo").succeeds();
    for node in nodes(lab) {
        let steps = ["crunch", "shellOut", "pause", "readSlowFile", "inWorker", "hashInPool", "rest"];
        let summary = record(lab, &[], &node, &steps);
        let lead = summary.split_once("\n\n").unwrap().1;
        assert!(lead.starts_with("blocked ") && lead.contains("`report --slowest 5`"), "{summary}");

        let report = lab.json(&["report", "--slowest", "0"]);
        for (callback, state) in [("crunch", "cpu"), ("shellOut", "wait"), ("readSlowFile", "wait")] {
            let found = blocking(&report, callback, state);
            assert_time(found.len() == 1 && found[0]["callbacks"] == 1, format!("{node}: {callback} in {report}"));
        }
        let [one, other] = blocking(&report, "pause", "wait")[..] else { panic!("{node}: {report}") };
        assert!(one["pid"] == other["pid"] && one["tid"] != other["tid"], "{one}\n{other}");
        let parts = number(one, "cpu") + number(one, "runqueue") + number(one, "wait");
        assert!(parts.abs_diff(number(one, "duration")) < parts / 20, "{one}");
        assert!(rows(&report, "rows").iter().all(|row| number(row, "wait") < BLOCKED_FOR || row["name"] != "rest"));

        assert_eq!(lab.json(&["report", "--slowest", "0", "-m", "span-time"])["rows"], report["rows"]);
        let by_cpu = lab.json(&["report", "--slowest", "1", "-m", "cpu"]);
        assert_time(blocking(&by_cpu, "crunch", "cpu").len() == 1, format!("{by_cpu}"));
        let waits = lab.wallprof(&["report", "--slowest", "5", "-m", "wait"]).succeeds();
        waits.prints("wait: the 5 slowest").prints("`report --slowest 5` lists");
        lab.wallprof(&["report", "--slowest", "9"]).succeeds().prints("at execSync < shellOut <");

        let (all, delays) = (lab.folded(&["-m", "wait"]), lab.folded(&["-m", "wait", "--no-idle"]));
        for callback in [";shellOut_", ";pause_", ";readSlowFile_"] {
            assert_eq!(delays.sum(callback), all.sum(callback), "{node}: {callback}");
        }
        let idle = [
            "NodeMainInstance::Run;node::SpinEventLoopInternal;uv_run;uv__io_poll;epoll_pwait",
            "Worker::Run;node::SpinEventLoopInternal;uv_run;uv__io_poll;epoll_pwait",
            ";worker;uv_cond_wait",
            "PlatformWorkerThread;uv_cond_wait",
            "DelayedTaskScheduler[^;]*;uv_run;uv__io_poll;epoll_pwait",
            "StartIoThreadMain;uv_sem_wait",
        ];
        for place in idle {
            // A page fault there is still a delay.
            assert!(delays.sum(place) * 10 < all.sum(place), "{node}: {place} in\n{delays}");
        }
    }
}

fn short_callbacks_are_not_a_slow_one(lab: &Lab) {
    lab.measures_time_alone();
    let is_short = |row: &Value| number(row, "cpu") < BLOCKED_FOR;
    for node in nodes(lab) {
        let summary = record(lab, &[], &node, &["saturate", "hashInPool", "rest"]);
        assert_time(!summary.contains("\nblocked "), summary);
        let report = lab.json(&["report", "--slowest", "5"]);
        assert_time(rows(&report, "rows").iter().all(is_short), format!("{report}"));
        assert!(rows(&report, "saturated").iter().any(|row| number(row, "callbacks") > 1), "{report}");
    }
    // System calls show each turn of the loop.
    let Some(node) = nodes(lab).pop() else { return };
    record(lab, &["--syscalls"], &node, &["saturate", "pause"]);
    let report = lab.json(&["report", "--slowest", "0", "-m", "wall"]);
    assert!(blocking(&report, "pause", "wait").len() == 1 && rows(&report, "saturated").is_empty(), "{report}");
    assert_eq!(lab.json(&["report", "--slowest", "5"])["metric"], "syscall-time");
}

fn a_blocked_loop_is_found_without_root(lab: &Lab) {
    let Some(node) = node_on_path(lab) else { return report_skip("Node 20 or later on the PATH") };
    lab.measures_time_alone();
    record(lab, &[], &node, &["crunch", "pause"]);
    let report = lab.json(&["report", "--slowest", "5"]);
    let found =
        [("crunch", "cpu"), ("pause", "wait")].map(|(callback, state)| blocking(&report, callback, state).len());
    assert_time(found == [1, 1], format!("{report}"));
}

fn other_loops_are_listed_if_asked(lab: &Lab) {
    require!(lab, Need::Works("test -x /usr/bin/python3"));
    let source = "import asyncio, time
async def serve():
    for turn in range(12):
        await asyncio.sleep(0.2 if turn == 3 else 0.01)
        time.sleep(0.15 if turn == 6 else 0)
asyncio.run(serve())
";
    lab.write("serve.py", source);
    lab.record(&["--", "/usr/bin/python3", "serve.py"]).succeeds();
    let report = lab.json(&["report", "--slowest", "0", "-m", "wall"]);
    assert_eq!(blocking(&report, "serve", "wait").len(), 1, "{report}");
    assert_eq!(lab.json(&["report", "--slowest", "1"])["metric"], "wait");
    lab.wallprof(&["report", "--slowest", "1", "-m", "span-time"]).exits(1).says("--spans");
}
