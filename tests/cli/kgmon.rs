//! `kgmon`, and `readprofile` on a daemon.

use crate::cgroup::Cgroup;
use crate::readprofile::ticks_by_name;
use crate::support::{Lab, Need, assert_near, wait_until};

for_each_recorder!([bpf: BPF, perf: PERF] flags_act_in_kgmon_s_order);

/// Each function's own seconds in `gmon.out`, as gprof reads them.
pub fn flat_profile(lab: &Lab) -> Vec<(String, f64)> {
    let flat = lab.run(&["gprof", "-b", "-p", "-S", "gmon.syms", "/bin/true", "gmon.out"]).succeeds().stdout;
    let rows = flat.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter_map(|words| Some((words.last()?.to_string(), words.get(2)?.parse().ok()?))).collect()
}

fn flags_act_in_kgmon_s_order(lab: &Lab) {
    require!(lab, Need::Root, Need::Tool("gprof"));
    let Some(cgroup) = Cgroup::new(lab) else { return };
    let source = lab.recorder.source.name();
    let _daemon = lab.start(&[
        "./wallprof",
        "daemon",
        "--socket",
        "s",
        "--source",
        source,
        "-F",
        "100",
        "--cgroup",
        cgroup.path(),
    ]);
    lab.shell("ln -s wallprof kgmon").succeeds();
    let kgmon = |flags: &str| lab.shell(&format!("./kgmon --socket s {flags}"));
    let state = || lab.json(&["ctl", "--socket", "s", "status"])["state"].clone();
    let ticks = || ticks_by_name(&lab.wallprof(&["readprofile", "--socket", "s"]).succeeds().stdout);
    let work = || lab.shell(&cgroup.running("dd if=/dev/urandom of=/dev/null bs=1M count=300")).succeeds();
    wait_until("the daemon listens", || kgmon("").status == 0);
    for flags in ["", "-bh", "-r", "-fb"] {
        assert_eq!(kgmon(flags).succeeds().stdout, "kgmon: kernel profiling is off.\n");
    }

    assert_eq!(kgmon("-b").succeeds().stdout, "kgmon: kernel profiling is running.\n");
    work();
    kgmon("-h").succeeds().prints("is off.");
    let counted = ticks();
    kgmon("-rbp").succeeds().prints("is running.");
    let flat = flat_profile(lab);
    assert_near("seconds", flat.iter().map(|row| row.1).sum(), counted["total"] as f64 / 100.0, 0.005);
    assert!(counted["total"] > 5 && counted[&flat[0].0] == (flat[0].1 * 100.0).round() as u64, "{flat:?} {counted:?}");
    let graph = lab.run(&["gprof", "-b", "-q", "-S", "gmon.syms", "/bin/true"]).succeeds().stdout;
    assert!(graph.contains("vfs_read"), "{graph}");
    assert_eq!(ticks()["total"], 0);

    work();
    kgmon("-fp").succeeds().prints("is off.");
    assert!(flat_profile(lab)[0].1 > 0.0);
    assert_eq!(state(), "off");
}

#[test]
fn without_a_daemon_it_says_how_to_start_one() {
    Lab::new().wallprof(&["kgmon", "--socket", "s", "-h"]).exits(1).says("wallprof daemon");
}
