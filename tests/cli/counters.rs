//! The table of events and their ratios, and machines with several kinds of core. Software events stand in for those of
//! the hardware, which the checks in arm64/counters.rs count.

use serde_json::Value;

use crate::support::{Lab, Need, Outcome, Recorder, assert_near};

/// `few` takes 300 page faults on the first CPU, and `many` 900 on the second. `calm` takes none.
const TOUCHES: &str = r#"#include "common.h"
    #include <sched.h>
    #include <sys/mman.h>
    #define touch(pages) for (long i = 0; i < pages; i++) \
        *(volatile char *)mmap(0, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1
    static void move_to(int cpu) {
        cpu_set_t set = {0};
        CPU_SET(cpu, &set);
        sched_setaffinity(0, sizeof set, &set);
    }
    KEEP void few(void) { touch(300); }
    KEEP void many(void) { touch(900); }
    KEEP void calm(void) { burn(20); }
    int main(void) { move_to(0), few(), calm(), move_to(1), many(), calm(); }"#;

/// A folder like the kernel's list of PMUs. All have the type of software events, of which number 2 is page faults.
const PMUS: &str = "mkdir -p pmus/big/events pmus/little/events pmus/power/events && cd pmus
    for pmu in *; do echo 1 >$pmu/type; done
    echo 0 >big/cpus; echo 1 >little/cpus; echo 0 >power/cpumask
    echo config=2 | tee big/events/touches little/events/touches power/events/energy-pkg big/events/patchy
    echo config=6 >big/events/touch-misses
    echo config=999 >little/events/patchy";
const MADE_UP_PMUS: Need =
    Need::Works("taskset -c 0 taskset -c 1 unshare -m mount --bind . /sys/bus/event_source/devices");

/// Runs a command that sees those PMUs.
fn on_hybrid(lab: &Lab, words: &[&str]) -> Outcome {
    lab.shell(PMUS).succeeds();
    let script = r#"mount --bind pmus /sys/bus/event_source/devices && exec "$@""#;
    lab.run(&[&["unshare", "-m", "sh", "-c", script, "sh"], words].concat())
}

pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

#[test]
fn stat_takes_time_on_another_kind_of_core_for_no_multiplexing() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, MADE_UP_PMUS);
    let program = lab.compile("touches", TOUCHES, &[]);
    let stat = ["taskset", "-c", "0", "./wallprof", "stat", "-e", "page-faults,touches,little/touches/,patchy"];
    on_hybrid(&lab, &[&stat[..], &["--json", "-o", "stat.json", "--", &program]].concat()).succeeds();
    let counters = &serde_json::from_str::<Value>(&lab.read("stat.json")).unwrap()["counters"];
    let value = |name| named(counters, name)["value"].as_f64().unwrap();
    assert_eq!(value("touches"), value("page-faults"));
    assert_near("the faults on the little core", value("little/touches/"), 925.0, 25.0);
    assert_eq!(value("patchy") + value("little/touches/"), value("touches"));
    assert!(counters.as_array().unwrap().iter().all(|counter| counter["coverage"] == 1.0), "{counters}");
    assert_eq!(named(counters, "patchy")["only_on_cpus"], "0");
    on_hybrid(&lab, &[&stat[..], &["--", &program]].concat()).succeeds().says("only on CPUs 1");
}

for_each_recorder!([bpf: BPF, perf: PERF] each_kind_of_core_is_sampled_and_none_is_scaled);
fn each_kind_of_core_is_sampled_and_none_is_scaled(lab: &Lab) {
    require!(lab, MADE_UP_PMUS);
    let program = lab.compile("touches", TOUCHES, &[]);
    let record = lab.record_words(&["-c", "10", "-e", "touches,little/touches/,power/energy-pkg/", "--", &program]);
    let outcome = on_hybrid(lab, &record).succeeds().says("`little/touches/` counts only on these CPUs: 1.");
    outcome.says("it counts for the whole machine").says("`wallprof stat -e power/energy-pkg/ -- CMD`");
    let report = lab.json(&["report", "--events", "--no-kernel"]);
    let own = |function, event| named(&report["rows"], function)["columns"][event]["self"].as_f64().unwrap();
    assert_near("few", own("few", "touches"), 300.0, 20.0);
    assert_near("many", own("many", "touches"), 900.0, 20.0);
    assert_near("many on the little core", own("many", "little/touches/"), 900.0, 20.0);
    assert_eq!(own("few", "little/touches/"), 0.0);
    assert_eq!(lab.info()["coverage"], serde_json::json!({"touches": 1.0, "little/touches/": 1.0}));
}

#[test]
fn only_events_of_the_same_modes_and_cpus_are_divided() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, MADE_UP_PMUS);
    let denominator = |events| {
        on_hybrid(&lab, &lab.record_words(&["-c", "61", "-e", events, "--", "true"])).succeeds();
        lab.json(&["report", "--events"])["ratios"][0]["denominator"].take()
    };
    assert_eq!(denominator("page-faults:u,major-faults"), "cpu");
    assert_eq!(denominator("page-faults,page-faults:u,major-faults:u"), "page-faults:u");
    assert_eq!(denominator("touches,touch-misses"), "cpu");
    assert_eq!(denominator("big/touches/,big/touch-misses/"), "big/touches/");
}

#[test]
fn a_ratio_of_an_event_that_samples_mostly_missed_has_a_note() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    lab.record(&["-c", "1000000", "-e", "page-faults", "--", "true"]).succeeds();
    lab.wallprof(&["report", "--events"]).succeeds().prints("100.0% of page-faults is [unsampled]");
}

#[test]
fn the_table_has_the_figures_of_each_event_s_own_report() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    let program = lab.compile("touches", TOUCHES, &[]);
    lab.wallprof(&["report", "--events", "--tree"]).exits(2);
    lab.record(&["--", "true"]).succeeds();
    lab.wallprof(&["report", "--events"]).exits(1).says("-e cycles,instructions");
    let outcome = lab.record(&["-e", "page-faults,major-faults,minor-faults", "--", &program]).succeeds();
    outcome.says("major-faults as a share of page-faults").says("wallprof report --events");

    let views: [&[&str]; 5] = [
        &["--by=function"],
        &["--by=line", "--focus=many"],
        &["--by=module", "--no-kernel"],
        &["--by=thread"],
        &["--by=cpu"],
    ];
    for view in views {
        let table = lab.json(&[&["report", "--events"], view].concat());
        for event in ["page-faults", "minor-faults", "cpu"] {
            let alone = lab.json(&[&["report", "-m", event], view].concat());
            assert_eq!(named(&table["columns"], event)["total"], alone["total"]);
            let figures = |report: &Value, cell: &dyn Fn(&Value) -> &Value| {
                let rows = report["rows"].as_array().unwrap().iter().filter(|row| cell(row)["total"] != 0);
                let text = |row: &Value| format!("{} {} {}", row["name"], cell(row)["self"], cell(row)["total"]);
                std::collections::BTreeSet::from_iter(rows.map(text))
            };
            assert_eq!(figures(&table, &|row| &row["columns"][event]), figures(&alone, &|row| row), "{view:?}");
        }
    }

    let table = lab.json(&["report", "--ratio", "minor-faults/page-faults", "--no-kernel"]);
    let ratio = |function| &named(&table["rows"], function)["ratios"]["minor-faults/page-faults"];
    assert_eq!((&ratio("many")["self"], &ratio("many")["self_few_samples"]), (&1.0.into(), &false.into()));
    assert_eq!(named(&table["rows"], "many")["columns"]["page-faults"]["self"], 900);
    lab.wallprof(&["report", "--ratio", "page-faults"]).exits(1).says("is no ratio");
    lab.wallprof(&["report", "--ratio", "page-faults/cycles"]).exits(1).says("-e cycles");
    lab.wallprof(&["report", "--events", "--by", "lock"]).exits(1).says("has no lock");

    require!(lab, Need::Tool("callgrind_annotate"));
    lab.wallprof(&["export", "--no-kernel", "-o", "callgrind.out"]).succeeds();
    let flags = ["--show=pageFaults,minorFaults", "--sort=pageFaults", "--show-percs=no", "--auto=no"];
    let annotated = lab.run(&[&["callgrind_annotate"], &flags[..], &["callgrind.out"]].concat()).succeeds();
    assert!(regex::Regex::new(r"(?m)^ *900 +900 +\S+:many").unwrap().is_match(&annotated.stdout), "{annotated}");
    annotated.prints("major-faults as a share of page-faults in all: ");
}

/// What `perf script` prints for a program in which `dense` does 3 instructions a cycle, `stalled` 0.25, and `rare` has
/// hardly any samples.
pub fn cycles_and_instructions() -> String {
    let samples = [
        ("dense", "cycles", 100, 1000),
        ("dense", "instructions", 100, 3000),
        ("stalled", "cycles", 400, 1000),
        ("stalled", "instructions", 100, 1000),
        ("rare", "cycles", 3, 1000),
        ("rare", "instructions", 2, 3000),
        ("unlucky", "instructions", 1, 1000),
    ];
    let each = samples.iter().flat_map(|&(function, event, count, period)| vec![(function, event, period); count]);
    String::from_iter(each.enumerate().map(|(time, (function, event, period))| {
        format!("app 7 1.{time:06}: {period} {event}:\n\t10 {function}+0x1 (/app)\n\t20 main+0x1 (/app)\n\n")
    }))
}

#[test]
fn a_ratio_from_few_samples_says_so() {
    let lab = Lab::new();
    lab.write("script", cycles_and_instructions());
    lab.wallprof(&["report", "script"]).succeeds().prints("0.81  instructions per cycle").prints("report --events");
    let words = |flags: &[&str]| {
        let text = lab.wallprof(&[&["report", "script", "--events"], flags].concat()).succeeds().stdout;
        Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    };
    let own = words(&[]);
    for line in [
        "self cycles instructions IPC module function",
        "100.0% 503,000 407,000 0.81 [all]",
        "79.5% 400,000 100,000 0.25 app stalled",
        "19.9% 100,000 300,000 3.00 app dense",
        "~0.6% ~3,000 ~6,000 ~2.00 app rare",
        "0.0% 0 ~1,000 - app unlucky",
        "~ rests on so few samples that it may be off by a fifth or more",
    ] {
        assert!(own.iter().any(|known| known == line), "no `{line}` in {own:#?}");
    }
    assert!(words(&["--sort", "total"]).contains(&"100.0% 503,000 407,000 0.81 app main".into()));
    assert!(words(&["-n", "1"]).contains(&"20.5% 103,000 307,000 2.98 [4 more]".into()));
    let by_instructions = lab.json(&["report", "script", "--events", "-m", "instructions"]);
    assert_eq!(by_instructions["rows"][0]["name"], "dense");
    assert_eq!(named(&by_instructions["rows"], "rare")["ratios"]["IPC"]["self_few_samples"], true);
}
