//! CPU time lands on the right functions and processes, and adds up to the kernel's own account.

use serde_json::Value;

use crate::support::{Lab, Need, assert_near, assert_time_near};

for_each_recorder!(
    cpu_split_reads_70_20_10,
    short_processes_add_up_to_rusage,
    sandboxed_helpers_are_three_processes,
    helpers_inside_bubblewrap_are_three_processes,
    time_in_the_kernel_is_shown,
    a_deep_stack_is_finished_from_the_live_process,
    the_rate_can_be_chosen,
    several_events_have_their_own_stacks,
    hardware_events_are_recorded_or_named_as_missing,
);

fn assert_total_matches_rusage(lab: &Lab) {
    let total = lab.folded(&[]).total() as f64;
    assert_time_near("CPU time over rusage", total / lab.rusage("cpu"), 1.0, 0.05);
    assert_eq!(lab.info()["metrics"]["cpu"].as_f64(), Some(total));
}

fn cpu_split_reads_70_20_10(lab: &Lab) {
    lab.measures_time_alone();
    let rounds = lab.rounds_for_seconds("cpu_split", 2.0);
    let outcome = lab.record(&["--", &lab.workload("with_rusage"), "./cpu_split", &rounds]).succeeds();
    assert_eq!(outcome.says("seventy").says("wallprof.data").stdout, "");
    let stacks = lab.folded(&[]).sampled();
    stacks.assert_time_share("^cpu_split[^;]*;_start;.*;main;seventy(;|$)", 0.67..=0.73);
    stacks.assert_time_share("^cpu_split[^;]*;_start;.*;main;twenty(;|$)", 0.17..=0.23);
    stacks.assert_time_share("^cpu_split[^;]*;_start;.*;main;ten(;|$)", 0.07..=0.13);
    assert_total_matches_rusage(lab);
    let info = lab.info();
    assert_eq!((&info["complete"], &info["lost_events"]), (&Value::from(true), &Value::from(0)));
}

fn short_processes_add_up_to_rusage(lab: &Lab) {
    lab.measures_time_alone();
    lab.record(&["--", &lab.workload("with_rusage"), &lab.workload("short_processes"), "2000"]).succeeds();
    assert_total_matches_rusage(lab);
    assert_eq!(lab.info()["processes"].as_array().unwrap().len(), 2002);
}

fn sandboxed_helpers_are_three_processes(lab: &Lab) {
    assert_helpers_split_1_2_3(lab, &[]);
}

fn helpers_inside_bubblewrap_are_three_processes(lab: &Lab) {
    require!(lab, Need::BUBBLEWRAP);
    assert_helpers_split_1_2_3(lab, &["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc"]);
}

fn assert_helpers_split_1_2_3(lab: &Lab, sandbox: &[&str]) {
    const RUNS: usize = 3;
    lab.measures_time_alone();
    // A helper that seccomp kills makes the program fail. Several runs even out a core whose speed varies.
    let script = vec![lab.workload("sandbox_tree"); RUNS].join(" && ");
    lab.record(&[&["--"], sandbox, &["sh", "-c", &script]].concat()).succeeds();
    let info = lab.info();
    let times = ["1", "2", "3"].map(|argument| {
        let helpers = info["processes"].as_array().unwrap().iter().filter(|process| process["command"][1] == argument);
        let pids: Vec<String> = helpers.map(|process| process["pid"].to_string()).collect();
        assert_eq!(pids.len(), RUNS, "{info:#}");
        let stacks = lab.folded(&["--pid", &pids.join(",")]);
        stacks.sampled().assert_time_share(";main;read_pack;parse_object(;|$)", 0.9..=1.0);
        stacks.total() as f64
    });
    for (time, sixths) in times.iter().zip([1.0, 2.0, 3.0]) {
        assert_time_near("a helper's share", time / times.iter().sum::<f64>(), sixths / 6.0, 0.06);
    }
}

fn time_in_the_kernel_is_shown(lab: &Lab) {
    lab.measures_time_alone();
    lab.record(&["--", "dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=200"]).succeeds();
    let stacks = lab.folded(&[]);
    stacks.assert_time_share(r"_\[k\]$|\[kernel, not sampled\]", 0.8..=1.0);
    assert_eq!(stacks.sum(r"_\[k\];.*[^\]]$"), 0, "a user frame follows a kernel frame in\n{stacks}");
}

fn a_deep_stack_is_finished_from_the_live_process(lab: &Lab) {
    lab.run_alone();
    lab.record(&["--", &lab.workload("deep_stack")]).succeeds();
    let stacks = lab.folded(&[]);
    // The last samples of each phase may be read after their frames are gone.
    stacks.matching("under_big_frame").assert_share(";main;big_frame;under_big_frame", 0.5..=1.0);
    stacks.matching("under_recursion").assert_share(";main;(recurse;){1000}under_recursion", 0.5..=1.0);
    stacks.matching("under_").without(r"\[truncated\]").assert_share(";main;", 1.0..=1.0);
}

fn the_rate_can_be_chosen(lab: &Lab) {
    lab.measures_time_alone();
    let rounds = lab.rounds_for_seconds("cpu_split", 0.5);
    lab.record(&["-F", "199", "-o", "slow.data", "--", "./cpu_split", &rounds]).succeeds();
    let info = lab.json(&["info", "slow.data"]);
    let seconds = info["metrics"]["cpu"].as_f64().unwrap() / 1e9;
    assert_time_near("the rate", info["samples"].as_f64().unwrap() / seconds, 199.0, 40.0);
}

const TOUCHES_PAGES: &str = r#"
#include "common.h"
#include <sys/mman.h>
static inline __attribute__((always_inline)) void touch(long pages) {
    char *memory = mmap(0, pages << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages << 12, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++) {
        memory[i << 12] = 1;
        for (int j = 0; j < 5000; j++) sink += j;
    }
}
KEEP void many_pages(void) { touch(15000); }
KEEP void few_pages(void) { touch(5000); }
KEEP void no_pages(void) { burn(200); }
int main(void) { many_pages(), few_pages(), no_pages(); }
"#;

fn several_events_have_their_own_stacks(lab: &Lab) {
    lab.measures_time_alone();
    let program = lab.compile("touches_pages", TOUCHES_PAGES, &[]);
    lab.record(&["-e", "page-faults", "-e", "task-clock", "--", &program]).succeeds();
    let faults = lab.folded(&["--metric", "page-faults"]);
    assert_near("faults in many_pages", faults.sum(";main;many_pages") as f64, 15000.0, 750.0);
    assert_near("faults in few_pages", faults.sum(";main;few_pages") as f64, 5000.0, 250.0);
    let (clock, cpu) = (lab.folded(&["--metric", "task-clock"]), lab.folded(&[]));
    assert_time_near("task-clock over cpu", clock.sum("no_pages") as f64 / cpu.sum("no_pages") as f64, 1.0, 0.15);

    lab.record(&["-e", "minor-faults", "-c", "100", "--", &program]).succeeds();
    let faults = lab.folded(&["--metric", "minor-faults"]).sum(";main;many_pages");
    assert_eq!(faults % 100, 0);
    assert_near("faults in many_pages", faults as f64, 15000.0, 750.0);
}

fn hardware_events_are_recorded_or_named_as_missing(lab: &Lab) {
    let rounds = lab.rounds_for_seconds("cpu_split", 0.5);
    let outcome =
        lab.record(&["-e", "cycles,instructions", "-e", "page-faults", "--", "./cpu_split", &rounds]).succeeds();
    if Need::Works("./may_use_perf instructions").is_met(lab) {
        lab.folded(&["--metric", "instructions"]).sampled().assert_share(";main;seventy", 0.6..=0.8);
    } else {
        outcome.says("no hardware counters");
        assert_eq!(lab.info()["metrics"]["instructions"], Value::Null);
    }
    assert!(lab.info()["metrics"]["page-faults"].is_number());
    assert!(lab.folded(&[]).sum(";main;seventy") > 0);
}
