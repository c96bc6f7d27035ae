//! Checks on Debian's Linux 6.1, in QEMU. A boot is slow, so all of them share one.
//!
//! To add a check, list it in `CHECKS`. Its script runs in the guest, and leaves `NAME.data`. Its function then runs
//! here, with that file as `wallprof.data`. The guest is emulated: trust its counts, never its timings.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::{Lab, Need};
use crate::syscalls::assert_nothing_is_missing;
use crate::waits::{assert_reasons_and_objects, longest_wait_in};

struct Check {
    name: &'static str,
    /// `$record` is `wallprof record` with the output file.
    script: &'static str,
    /// Also gets what the script printed.
    verify: fn(&Lab, &str),
}

const WORKLOADS: &[&str] = &["alloc_storm", "cpu_split", "syscall_storm", "wait_reasons"];
const CHECKS: &[Check] = &[
    Check {
        name: "storm",
        script: "$record --source bpf --syscalls -e page-faults -- syscall_storm 4000 16 2",
        verify: storm,
    },
    Check { name: "waits", script: "ip link set lo up; cd /tmp; $record --source bpf -- wait_reasons", verify: waits },
    Check {
        name: "unprivileged",
        script: "chmod 1777 /tmp; cd /tmp; /usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups wallprof record -q -o user.data -- cpu_split 1500; cp user.data /mnt/unprivileged.data",
        verify: |lab, _| crate::ptrace::assert_cpu_split(lab),
    },
    Check {
        name: "attach",
        script: "/usr/bin/sleep 300 & sleep 2; $record --source bpf --syscalls -p $! -d 1; kill $!",
        verify: attach,
    },
    Check {
        name: "uprobes",
        script: "$record --source bpf --heap --calls=^churn$ -- env -i /mnt/alloc_storm 300",
        verify: uprobes,
    },
];

fn uprobes(lab: &Lab, _: &str) {
    crate::uprobes::assert_storm_is_exact(lab, 300);
    assert_eq!(lab.folded(&["--metric", "calls"]).sum(";descend;churn$"), 300);
}

fn storm(lab: &Lab, _: &str) {
    let calls = lab.folded(&["--metric", "syscalls"]);
    let under = |caller| calls.sum(&format!(";(main|start_thread);storm;(descend;){{17}}{caller};.*getppid"));
    assert_eq!([under("common_caller"), under("rare_caller")], [6000, 2000], "{calls}");
    assert!(lab.folded(&["--metric", "page-faults"]).sum(";main;") > 0);
    assert!(lab.folded(&[]).sum(";storm;descend;") > 0);
    assert_nothing_is_missing(lab);
}

fn waits(lab: &Lab, port: &str) {
    assert_reasons_and_objects(&lab.events("wait"), port);
}

fn attach(lab: &Lab, _: &str) {
    assert_eq!(longest_wait_in(&lab.events("wait"), "hrtimer_nanosleep")["reason"], "timer");
    assert_eq!(
        lab.folded(&["--metric", "syscalls"]).sum(r"^sleep[^;]*;.*__libc_start_main.*\[syscall clock_nanosleep\]"),
        1
    );
}

#[test]
fn checks_pass_on_linux_6_1() {
    let lab = Lab::new();
    require!(lab, Need::Root, Need::Tool("qemu-system-x86_64"), Need::Tool("busybox"), Need::Tool("cpio"));
    WORKLOADS.iter().for_each(|name| drop(lab.workload(name)));
    let run = |Check { name, script, .. }: &Check| {
        format!("(record='wallprof record -q -o /mnt/{name}.data'; {script}) > {name}.out 2> {name}.err\n")
    };
    lab.write("checks", String::from_iter(CHECKS.iter().map(run)));
    lab.run(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest"), ".", "sh checks; true"]).succeeds();

    let fails = |Check { name, verify, .. }: &&Check| {
        eprintln!("{name}: {}", lab.read(&format!("{name}.err")));
        let check = || {
            std::fs::rename(lab.path(&format!("{name}.data")), lab.path("wallprof.data")).unwrap();
            verify(&lab, &lab.read(&format!("{name}.out")));
        };
        catch_unwind(AssertUnwindSafe(check)).is_err()
    };
    let failed: Vec<_> = CHECKS.iter().filter(fails).map(|check| check.name).collect();
    assert!(failed.is_empty(), "failed in the guest: {failed:?}");
}
