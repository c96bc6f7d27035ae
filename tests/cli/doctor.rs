//! `wallprof doctor` agrees with what the machine does.

use serde_json::Value;

use crate::support::{Lab, Need};

for_each_recorder!(a_machine_that_records_is_ready, a_low_limit_gets_its_fix);

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

fn a_machine_that_records_is_ready(lab: &Lab) {
    lab.wallprof(&["doctor"]).succeeds().prints("Ready");
    let report = lab.json(&["doctor"]);
    assert_eq!(check(&report, "perf events")["status"], "ok");
    assert_eq!(check(&report, "eBPF")["status"], if Need::Bpf.is_met(lab) { "ok" } else { "missing" });
    let paranoid: i64 = lab.shell("cat /proc/sys/kernel/perf_event_paranoid").stdout.trim().parse().unwrap();
    assert_eq!(report["machine"]["perf_event_paranoid"], paranoid);
    if !lab.is_root() && paranoid == 2 {
        assert_eq!(check(&report, "kernel stacks")["fix"], "sudo sysctl kernel.perf_event_paranoid=1");
    }
}

fn a_low_limit_gets_its_fix(lab: &Lab) {
    let report = lab.shell("ulimit -n 64 && ./wallprof doctor --json").succeeds().json();
    assert_eq!(check(&report, "open files")["status"], "limited");
    assert!(check(&report, "open files")["fix"].as_str().unwrap().contains("--nofile"));
}

#[test]
fn a_seccomp_filter_is_named() {
    let lab = Lab::new();
    let without_perf = lab.workload("without_perf");
    require!(lab, Need::Works("./without_perf true"));
    let report = lab.run(&[&without_perf, "./wallprof", "doctor", "--json"]).json();
    assert_eq!(check(&report, "perf events")["status"], "missing");
    assert!(check(&report, "perf events")["detail"].as_str().unwrap().contains("seccomp"));
}
