//! Counters that really count. QEMU's PMU has seven, and there an instruction takes two cycles.

use regex::Regex;
use serde_json::Value;

use super::{Check, Runs};
use crate::counters::named;
use crate::support::{Lab, assert_near};

/// Sets `$many` to ten events, and prints perf's counts of the first two. With the usual turns of 4 ms, ten take exactly
/// half a round of `cpu_split`, and each event would miss the same function every time.
macro_rules! after_perf_stat {
    ($script:literal) => {
        concat!(
            "many=cycles,instructions
            for i in 1 2 3 4 5 6 7 8; do many=$many,$(cd /sys/bus/event_source/devices; echo armv8*)/inst_retired,name=i$i/; done
            echo 3 > $(echo /sys/bus/event_source/devices/armv8*)/perf_event_mux_interval_ms
            [ -f perf.csv ] || perf stat -x, -o perf.csv -e cycles,instructions ./cpu_split 5
            cat perf.csv\n",
            $script
        )
    };
}

pub const CHECKS: &[Check] = &[
    Check {
        name: "counters_bpf",
        runs: Runs::InCiOnUsualGuest,
        prepare,
        script: after_perf_stat!("$record --source bpf -e cycles -e instructions -- ./cpu_split 5"),
        verify: both_events_are_recorded,
    },
    Check {
        name: "counters_perf",
        runs: Runs::OnUsualGuest,
        prepare,
        // The kernel's copies of the stack count too, and at the usual rate they are 3% of this slow processor.
        script: after_perf_stat!("$record --source perf -F 499 -e cycles -e instructions -- ./cpu_split 5"),
        verify: both_events_are_recorded,
    },
    Check {
        name: "counters_stat",
        runs: Runs::OnUsualGuest,
        prepare,
        script: after_perf_stat!("wallprof stat --json -o plain.json -e cycles,instructions,branches -- ./cpu_split 5"),
        verify: |lab, printed| {
            let counters = counters_in(lab, "plain.json");
            for event in ["cycles", "instructions"] {
                assert_as_perf_stat(printed, event, &named(&counters, event)["value"]);
                assert_eq!(named(&counters, event)["coverage"], 1.0);
            }
            let lack = named(&counters, "branches")["missing_because"].as_str().unwrap();
            assert!(lack.contains("has some for other events"), "{lack}");
        },
    },
    Check {
        name: "counters_stat_shared",
        runs: Runs::InCiOnUsualGuest,
        prepare,
        script: after_perf_stat!("wallprof stat -e $many -- ./cpu_split 5 2>&1"),
        verify: |_, printed| {
            let row = Regex::new(r"(?m)^ *([\d,]+)  (\w+) .*scaled from [4-8]\d% of the time").unwrap();
            assert_eq!(row.find_iter(printed).count(), 10, "{printed}");
            for row in row.captures_iter(printed) {
                assert_as_perf_stat(printed, &row[2], &row[1].replace(',', "").parse::<u64>().unwrap().into());
            }
            assert!(printed.contains("0.50 per cycle"), "{printed}");
        },
    },
    Check {
        name: "counters_bpf_shared",
        runs: Runs::OnUsualGuest,
        prepare,
        script: after_perf_stat!("$record --source bpf -F 199 -e $many -- ./cpu_split 5"),
        verify: scaling_is_right_and_shown,
    },
    Check {
        name: "counters_perf_shared",
        runs: Runs::OnUsualGuest,
        prepare,
        script: after_perf_stat!("$record --source perf -F 199 -e $many -- ./cpu_split 5"),
        verify: scaling_is_right_and_shown,
    },
    // Two made-up instances of a power meter. Each is the kernel's clock, and so measures one watt.
    Check {
        name: "counters_outside_the_cores",
        runs: Runs::OnEveryGuest,
        prepare: |_| (),
        script: r#"unshare -m sh -ec '
            mount -t tmpfs pmus /sys/bus/event_source/devices
            for pmu in /sys/bus/event_source/devices/uncore_meter_0 /sys/bus/event_source/devices/uncore_meter_1; do
                mkdir -p $pmu/events; echo 1 >$pmu/type; echo 0 >$pmu/cpumask
                echo config=0 >$pmu/events/energy; echo 1e-9 >$pmu/events/energy.scale; echo Joules >$pmu/events/energy.unit
            done
            wallprof stat --json -o energy.json -e meter/energy/,task-clock -- sleep 1
            wallprof stat -a -e energy -- sleep 1 2>&1
            level=$(sysctl -n kernel.perf_event_paranoid); sysctl -q kernel.perf_event_paranoid=2
            $0 wallprof stat -e energy -- true 2>&1 || true
            sysctl -q kernel.perf_event_paranoid=$level' "$nobody""#,
        verify: |lab, printed| {
            let stat: Value = serde_json::from_str(&lab.read("energy.json")).unwrap();
            let energy = named(&stat["counters"], "meter/energy/");
            assert_eq!((&energy["unit"], &energy["machine_wide"]), (&"Joules".into(), &true.into()));
            assert_near("watts", energy["value"].as_f64().unwrap() * 1e9 / stat["wall_ns"].as_f64().unwrap(), 2.0, 0.2);
            assert!(Regex::new(r"Joules  energy +[12]\.\d\d W; whole machine").unwrap().is_match(printed), "{printed}");
            assert!(printed.contains("only root or kernel.perf_event_paranoid=0"), "{printed}");
        },
    },
    // The one PMU, listed as two kinds of core. A cycle takes a nanosecond, so none may be missed or counted twice.
    Check {
        name: "counters_big_and_little",
        runs: Runs::OnEveryGuest,
        prepare,
        script: r#"unshare -m sh -ec '
            pmus=/sys/bus/event_source/devices; type=$(cat $pmus/armv8*/type)
            mount -t tmpfs pmus $pmus; mkdir $pmus/big $pmus/little
            echo $type | tee $pmus/big/type >$pmus/little/type; echo 0 >$pmus/big/cpus; echo 1 >$pmus/little/cpus
            work="for cpu in \$(seq 0 $(($(nproc) - 1))); do taskset -c \$cpu ./cpu_split 3; done"
            wallprof stat --json -o of-threads.json -e task-clock,cycles -- sh -c "$work"
            wallprof stat --json -o of-cpus.json -e task-clock,cycles -a -- sh -c "$work"
            # Emulated interrupts are so slow that the kernel would lower its limit on samples, for later checks too.
            share=$(sysctl -n kernel.perf_cpu_time_max_percent); sysctl -q kernel.perf_cpu_time_max_percent=0
            $0 --source bpf -F 49 -c 20000000 -e cycles -a -- sh -c "$work" || true
            sysctl -q kernel.perf_cpu_time_max_percent=$share' "$record""#,
        verify: |lab, _| {
            for file in ["of-threads.json", "of-cpus.json"] {
                let counters = counters_in(lab, file);
                let figure = |name, field| named(&counters, name)[field].as_f64().unwrap();
                assert_near(file, figure("cycles", "value") / figure("task-clock", "value"), 1.0, 0.1);
                assert_near("the coverage", figure("cycles", "coverage"), 1.0, 0.1);
            }
            let total = |metric| lab.info()["metrics"][metric].as_f64().unwrap();
            assert_near("cycles in a nanosecond", total("cycles") / total("cpu"), 1.0, 0.3);
            assert!(lab.folded(&["-m", "cycles"]).sum(";main;seventy") > 0);
        },
    },
];

fn prepare(lab: &Lab) {
    lab.workload("cpu_split");
}

fn counters_in(lab: &Lab, file: &str) -> Value {
    serde_json::from_str::<Value>(&lab.read(file)).unwrap()["counters"].take()
}

/// Every event but `cycles` counts instructions.
#[track_caller]
fn assert_as_perf_stat(printed: &str, event: &str, total: &Value) {
    let perf_s_name = if event == "cycles" { "cycles" } else { "instructions" };
    let found = Regex::new(&format!(r"(?m)^(\d+),,{perf_s_name},")).unwrap().captures(printed).expect(printed);
    let ratio = total.as_f64().unwrap() / found[1].parse::<f64>().unwrap();
    eprintln!("{event}: {ratio:.4} of perf stat's count");
    assert_near(event, ratio, 1.0, 0.02);
}

fn assert_shares(lab: &Lab, event: &str, tolerance: f64) {
    let stacks = lab.folded(&["--metric", event]).sampled();
    eprintln!("{event}: {:.3?}", ["seventy", "twenty", "ten"].map(|name| stacks.share(&format!(";main;{name}"))));
    for (function, share) in [(";main;seventy", 0.7), (";main;twenty", 0.2), (";main;ten", 0.1)] {
        stacks.assert_share(function, share - tolerance..=share + tolerance);
    }
}

fn both_events_are_recorded(lab: &Lab, printed: &str) {
    let info = lab.info();
    for event in ["cycles", "instructions"] {
        assert_shares(lab, event, 0.05);
        assert_as_perf_stat(printed, event, &info["metrics"][event]);
        assert_eq!(info["coverage"][event], 1.0);
    }
    lab.wallprof(&["report"]).succeeds().prints("0.50  instructions per cycle").prints("wallprof report --events");
    let table = lab.json(&["report", "--events"]);
    let (seventy, ten) = (named(&table["rows"], "seventy"), named(&table["rows"], "ten"));
    assert_near("IPC", seventy["ratios"]["IPC"]["total"].as_f64().unwrap(), 0.5, 0.07);
    assert_eq!([seventy, ten].map(|row| row["ratios"]["IPC"]["total_few_samples"].clone()), [false, true]);

    lab.wallprof(&["export", "-o", "callgrind.out"]).succeeds();
    let flags = ["--show=cycles,instructions", "--sort=cycles", "--inclusive=yes", "--show-percs=no", "--auto=no"];
    let annotated = lab.run(&[&["callgrind_annotate", "--threshold=100"], &flags[..], &["callgrind.out"]].concat());
    let [cycles, instructions] = ["cycles", "instructions"].map(|event| &seventy["columns"][event]["total"]);
    let row = Regex::new(&format!(r"(?m)^ *{cycles} +{instructions} +\S+:seventy")).unwrap();
    assert!(row.is_match(&annotated.stdout.replace(',', "")), "{annotated}");
}

fn scaling_is_right_and_shown(lab: &Lab, printed: &str) {
    let info = lab.info();
    let coverage = info["coverage"].as_object().unwrap();
    assert_eq!(coverage.len(), 10);
    for (event, share) in coverage {
        assert_near("the coverage", share.as_f64().unwrap(), 0.7, 0.2);
        assert_as_perf_stat(printed, event, &info["metrics"][event]);
        // The samples are scaled too, so that the rest does not all become `[unsampled]`.
        lab.folded(&["--metric", event]).assert_share(";main;", 0.85..=1.0);
    }
    assert_shares(lab, "cycles", 0.12);
    lab.wallprof(&["info"]).succeeds().prints("scaled from ");
    lab.wallprof(&["report"]).succeeds().prints("samples, scaled from ");
    for view in ["--events", "--tree", "--json"] {
        lab.wallprof(&["report", "-m", "i8", view]).succeeds().prints("events took turns on the counters");
    }
}
