//! Where the wall time of real programs went: the critical path, the summary, and metrics side by side.

use crate::support::{Lab, Need};

fn lab_with(needs: &[Need]) -> Option<Lab> {
    let lab = Lab::new();
    let bpf = [Need::Root, Need::Works("test -e /sys/kernel/btf/vmlinux")];
    bpf.iter().chain(needs).all(|need| need.is_met_or_skip(&lab)).then_some(lab)
}

/// Records a script, checks that the path is as long as the run, and returns the summary.
fn record(lab: &Lab, flags: &[&str], script: &str) -> String {
    lab.wallprof(&[&["record", "--source", "bpf"], flags, &["--", "sh", "-c", script]].concat()).succeeds();
    assert_eq!(lab.json(&["report", "--critical-path"])["total"], lab.info()["duration"]);
    lab.wallprof(&["report"]).succeeds().stdout
}

fn path_ms(lab: &Lab, pattern: &str) -> u64 {
    lab.folded(&["--critical-path"]).sum(pattern) / 1_000_000
}

#[test]
fn the_path_passes_an_idle_pool_and_an_exec() {
    let Some(lab) = lab_with(&[]) else { return };
    let source = "#include <pthread.h>\n#include <unistd.h>
        void *idle(void *_) { pause(); return 0; }
        void *slow(void *_) { usleep(300000); return 0; }
        int main() {
            pthread_t t;
            for (int i = 0; i < 8; i++) pthread_create(&t, 0, idle, 0);
            pthread_create(&t, 0, slow, 0);
            pthread_join(t, 0);
        }";
    let summary = record(&lab, &[], &format!("sleep 0.1; exec {}", lab.compile("pool", source, &[])));
    assert!(path_ms(&lab, "slow") >= 299 && path_ms(&lab, "sleep 0.1") >= 99, "{summary}");
    assert!(summary.contains("< slow"), "{summary}");
    assert_eq!(path_ms(&lab, "pause.*wait signal"), 0);
}

#[test]
fn the_path_takes_the_slow_branch_of_make_and_of_a_pipeline() {
    let Some(lab) = lab_with(&[Need::Tool("make")]) else { return };
    lab.write("Makefile", "all: a b\n\tsleep 0.2 | cat\na:\n\tsleep 0.01\nb:\n\tsleep 0.9\n");
    let summary = record(&lab, &["--syscalls"], "make -j2");
    assert!(path_ms(&lab, "sleep 0.9") >= 899 && path_ms(&lab, "sleep 0.2") >= 199, "{summary}");
    assert!(summary.contains(" ENOENT"), "{summary}");

    let info = lab.info();
    for view in ["--tree", "--by=function"] {
        let report = lab.json(&["report", view, "--columns", "syscalls,switches"]);
        for metric in ["syscalls", "switches"] {
            let own = report["rows"].as_array().unwrap().iter().map(|row| &row["columns"][metric]["self"]);
            assert_eq!(info["metrics"][metric], own.map(|own| own.as_u64().unwrap()).sum::<u64>(), "{view} {metric}");
        }
    }
}

#[test]
fn the_summary_names_the_file_that_redis_syncs() {
    let on_disk = Need::Works("test $(stat -f -c %T .) != tmpfs");
    let Some(lab) = lab_with(&[Need::Tool("redis-server"), Need::Tool("redis-benchmark"), on_disk]) else { return };
    let script = "redis-server --port 0 --unixsocket r.sock --appendonly yes --appendfsync always & server=$!
        for try in $(seq 500); do [ -S r.sock ] || sleep 0.02; done
        redis-benchmark -s r.sock -t set -n 2000 -c 2 -q; kill $server; wait";
    for flags in [&[][..], &["--syscalls"]] {
        let summary = record(&lab, flags, script);
        for text in ["disk in fdatasync", ".aof", "at fdatasync < "] {
            assert!(summary.contains(text), "{text}: {summary}");
        }
    }
}

#[test]
fn the_summary_names_throttling() {
    let has_limits =
        Need::Works("test -w /sys/fs/cgroup/cpu/tasks || grep -qw cpu /sys/fs/cgroup/cgroup.subtree_control");
    let Some(lab) = lab_with(&[has_limits]) else { return };
    // The recorder stays outside, and attaches.
    let script = r#"
        if [ -e /sys/fs/cgroup/cpu/tasks ]; then group=/sys/fs/cgroup/cpu/wallprof-$$ limit=cpu.cfs_quota_us
        else group=/sys/fs/cgroup/wallprof-$$ limit=cpu.max; fi
        mkdir $group || exit
        sh -c 'while :; do :; done' & spin=$!
        trap 'kill $spin; wait; rmdir $group' EXIT
        echo 2000 > $group/$limit && echo $spin > $group/cgroup.procs && wallprof record -p $spin -d 1"#;
    lab.shell(&script.replace("wallprof record", concat!(env!("CARGO_BIN_EXE_wallprof"), " record"))).succeeds();
    lab.wallprof(&["report"]).succeeds().prints("cgroup's CPU limit");
    assert!(lab.info()["runs"][0]["interference"]["recorder_cpu_ns"].as_u64() > Some(0));
}
