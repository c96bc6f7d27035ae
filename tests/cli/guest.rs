//! Checks on Debian's Linux 6.1, in QEMU. A boot is slow, so all of them share one.
//!
//! To add a check, list it in `CHECKS`. Its script runs in the guest, and leaves `NAME.data`. Its function then runs
//! here, with that file as `wallprof.data`. The guest is emulated: trust its counts, never its timings.

use crate::guide::Session;
use crate::harmless::{MODES, TARGET, assert_profile_is_right};
use crate::readprofile::{STOCK, assert_stock_reads_the_export, ticks_by_name};
use crate::support::{Lab, Need, assert_near, guest};
use crate::syscalls::assert_nothing_is_missing;
use crate::waits::{assert_reasons_and_objects, longest_wait_in};

struct Check {
    name: &'static str,
    /// `$record` is `wallprof record` with the output file.
    script: &'static str,
    /// Also gets what the script printed.
    verify: fn(&Lab, &str),
}

const WORKLOADS: &[&str] = &["alloc_storm", "cpu_split", "module_hash", "paging", "syscall_storm", "wait_reasons"];
/// The first runs beside the others until a script says `finish_first`, since it needs time for its samples.
const CHECKS: &[Check] = &[
    Check {
        name: "unprivileged",
        script: "chmod 1777 /tmp; cd /tmp; echo 1 > /proc/sys/kernel/yama/ptrace_scope
            /usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups wallprof record -q -o user.data -- cpu_split 3000
            cp user.data /mnt/unprivileged.data",
        verify: |lab, _| {
            eprintln!("ptrace took {} samples: {}", lab.info()["samples"], lab.folded(&[]).matching(";main;"));
            crate::ptrace::assert_cpu_split(lab);
        },
    },
    Check {
        name: "storm",
        script: "$record --source bpf --syscalls -e page-faults -- syscall_storm 4000 16 2",
        verify: storm,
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
    Check {
        name: "spans",
        script: "$record --spans ^rare_caller$ -- /mnt/syscall_storm 400",
        verify: |lab, _| assert_eq!(lab.json(&["report", "--by", "span"])["rows"][0]["calls"], 100),
    },
    Check {
        name: "memory",
        script: "$record --memory -- paging",
        verify: crate::memory::assert_answers_of_paging,
    },
    Check {
        name: "cgroup",
        script: "echo +pids > /sys/fs/cgroup/cgroup.subtree_control; mkdir -p /sys/fs/cgroup/a/b
            $record --source bpf --syscalls --cgroup /a -- sh -c \\
                'syscall_storm 400 16 2; echo $$ > /sys/fs/cgroup/a/b/cgroup.procs; syscall_storm 1000 16 2'",
        verify: |lab, _| assert_eq!(lab.folded(&["--metric", "syscalls"]).sum(";storm;.*getppid"), 2000),
    },
    Check {
        name: "hidden",
        script: "echo 2 > /proc/sys/kernel/kptr_restrict
            $record --source perf -F 199 -- module_hash 300; echo 0 > /proc/sys/kernel/kptr_restrict",
        verify: |lab, _| {
            assert!(lab.info().to_string().contains("kptr_restrict"));
            assert!(share(lab, "layer", "modules", &[]) > 0.7);
        },
    },
    Check {
        name: "ticks",
        script: r"wallprof readprofile -r; $record --source perf -F 199 -- dd if=/dev/urandom of=/dev/null bs=1M count=100
            cat /proc/profile > /tmp/ticks; cat /proc/kallsyms > /tmp/map; cp /tmp/ticks /tmp/map .; wallprof readprofile",
        verify: ticks,
    },
    Check {
        name: "kgmon",
        script: "mkdir -p /run; wallprof daemon -a & until wallprof kgmon -b || ! kill -0 $!; do sleep 1; done; module_hash 300
            wallprof kgmon -hp; wallprof ctl dump -o kgmon.data; kill $!; wait
            wallprof stat -a -e task-clock --json -o stat.json -- sleep 2",
        verify: kgmon,
    },
    Check {
        name: "guide",
        script: "sh guide && mv wallprof.data guide.data",
        verify: |lab, _| Session::of_the_kernel().assert_answers(lab),
    },
    Check { name: "all_bpf", script: r#"finish_first; cpu1 0; $record --source bpf -F 199 -a -- sh -c "$MACHINE""#, verify: machine },
    Check { name: "all_perf", script: r#"cpu1 0; $record --source perf -F 99 -a -- sh -c "$MACHINE""#, verify: machine },
    // While ksoftirqd waits for a CPU, Linux 6.1 leaves a loopback packet to it, and the sender is then no waker. At
    // real-time priority it never waits behind the sender.
    Check {
        name: "waits",
        script: "ip link set lo up; cd /tmp; each() { for pid in $(/usr/bin/pgrep ksoftirqd); do /usr/bin/chrt $1 -p $2 $pid; done; }
            each --fifo 50 && $record --source bpf -- wait_reasons; each --other 0",
        verify: waits,
    },
    Check {
        name: "throttled",
        script: "mount -t tracefs none /sys/kernel/tracing; limit=/proc/sys/kernel/perf_event_max_sample_rate; was=$(cat $limit)
            $record --source bpf -e sched:sched_switch -- sh -c \"echo 1 > $limit; cpu_split 10; echo $was > $limit\"",
        verify: |lab, _| {
            assert!(lab.info().to_string().contains("the kernel throttled sampling"), "{}", lab.info());
            assert!(lab.folded(&["--metric", "sched:sched_switch"]).sum("wait4") > 0);
        },
    },
    // The real-time row of `harmless`. Two such threads take both CPUs, so nothing else may be running.
    Check {
        name: "real_time",
        script: "./real_time; echo $?; record='wallprof record -q -F 199'
            $record --source perf -o real_time.data -- ./real_time; echo $?
            $record --source bpf -o real_time--syscalls.data --syscalls -- ./real_time; echo $?
            $record --source perf -o real_time--heap.data --heap -- ./real_time; echo $?
            $record --source perf -o real_time--calls.data --calls -- ./real_time_pg; echo $?",
        verify: real_time,
    },
    // Lockdown cannot be lifted, so this check must stay the last.
    Check {
        name: "lockdown",
        script: "mount -t securityfs none /sys/kernel/security; echo confidentiality > /sys/kernel/security/lockdown
            umount /sys/kernel/security; wallprof doctor --json; $record -- true",
        verify: lockdown,
    },
];

/// In `$MACHINE`, CPU 1 comes online twice. Then wp512 is removed, replaced at its address by a copy under another
/// name, and that is removed too, all while the recording goes on. The kernel chooses where a module goes, and only
/// usually takes the place that was just freed, so the swap is tried up to four times.
const PRELUDE: &str = r#"
finish_first() { until [ -f /mnt/unprivileged.data ] || ! kill -0 $first; do sleep 0.5; done; }
cpu1() { echo $1 > /sys/devices/system/cpu/cpu1/online; }
/usr/bin/sed 's/wp512/xp512/g' /mods/*wp512.ko | /usr/bin/head -c -28 > /tmp/xp512.ko
/usr/bin/sed 's/wp512/xp512/g' module_hash > /tmp/other_hash; chmod +x /tmp/other_hash
MACHINE='for state in 1 0 1; do echo $state > /sys/devices/system/cpu/cpu1/online; sleep 0.$((state * 9)); done
    rmmod wp512; sleep 1; insmod /mods/*wp512.ko; sleep 1
    for attempt in 1 2 3 4; do
        old=$(grep ^wp512 /proc/modules | cut -d" " -f6); taskset 2 module_hash 300; rmmod wp512; sleep 1
        insmod /tmp/xp512.ko; new=$(grep ^xp512 /proc/modules | cut -d" " -f6); sleep 1; /tmp/other_hash 300
        rmmod xp512; sleep 1; insmod /mods/*wp512.ko; echo $old $new
        [ $old = $new ] && break; sleep 1
    done'
"#;

/// Of the rows whose names start with `name`, in the time that was sampled. A busy host withholds many of the guest's ticks.
fn share(lab: &Lab, by: &str, name: &str, filters: &[&str]) -> f64 {
    let table = lab.json(&[&["report", "--by", by], filters].concat());
    let sum = |name: &str| {
        let rows = table["rows"].as_array().unwrap().iter();
        let rows = rows.filter(|row| row["name"].as_str().unwrap().starts_with(name));
        rows.map(|row| row["self"].as_u64().unwrap()).sum::<u64>() as f64
    };
    let share = sum(name) / (sum("") - sum("[unsampled]"));
    eprintln!("{name} by {by} {filters:?}: {share:.3} of the sampled time, {:.3} of all", sum(name) / sum(""));
    share
}

fn ticks(lab: &Lab, live: &str) {
    let list =
        |words: &[&str]| ticks_by_name(&lab.run(&[words, &["-m", "map", "-p", "ticks"]].concat()).succeeds().stdout);
    let (own, stock) = (list(&["./wallprof", "readprofile"]), list(&[STOCK]));
    assert!(own["total"] > 100 && own["total"] == stock["total"], "{own:?} and {stock:?}");
    assert!(own["chacha_permute"] > 10 && ticks_by_name(live)["chacha_permute"] >= own["chacha_permute"], "{live}");
    assert_stock_reads_the_export(lab, "map");
}

fn kgmon(lab: &Lab, _: &str) {
    let flat = crate::kgmon::flat_profile(lab);
    assert!(flat.iter().take(5).any(|(name, _)| name == "wp512_process_buffer"), "{flat:?}");
    assert!(share(lab, "module", "[wp512]", &["--comm", "module_hash"]) >= 0.7);
    let stat: serde_json::Value = serde_json::from_str(&lab.read("stat.json")).unwrap();
    let cpus = stat["counters"][0]["value"].as_f64().unwrap() / stat["wall_ns"].as_f64().unwrap();
    assert_near("CPUs that `stat -a` counted", cpus, 2.0, 0.4);
}

fn machine(lab: &Lab, addresses: &str) {
    for (program, own, other) in [("module_hash", "wp512", "xp512"), ("other_hash", "xp512", "wp512")] {
        let only = ["--comm", program];
        assert!(share(lab, "module", &format!("[{own}]"), &only) >= 0.7);
        assert!(share(lab, "function", &format!("{own}_"), &only) >= 0.7);
        assert_eq!(share(lab, "module", &format!("[{other}]"), &only), 0.0);
    }
    assert!(share(lab, "cpu", "1", &["--comm", "module_hash"]) > 0.9);
    assert!(share(lab, "layer", "idle", &[]) > 0.0);
    assert!(share(lab, "layer", "modules", &[]) > 0.0);
    assert!(share(lab, "layer", "interrupts", &[]) > 0.0);
    let listing = ticks_by_name(&lab.wallprof(&["readprofile", "-p", "wallprof.data"]).succeeds().stdout);
    assert!(listing["wp512_process_buffer[wp512]"] > 0 && listing["xp512_process_buffer[xp512]"] > 0);
    let info = lab.info();
    assert!(info["processes"].as_array().unwrap().iter().any(|process| process["name"] == "kthreadd"));
    let cpus = info["metrics"]["cpu"].as_f64().unwrap() / info["duration"].as_f64().unwrap();
    eprintln!("busy and idle time add up to {cpus:.2} CPUs");
    // One CPU is online throughout, and the other for most of the time. More than two would be time counted twice.
    assert!((1.3..=2.05).contains(&cpus), "busy and idle time add up to {cpus} CPUs");
    let is_reused = |line: &str| line.split_once(' ').is_some_and(|(old, new)| old.starts_with("0x") && old == new);
    assert!(addresses.lines().any(is_reused), "no address was used twice: {addresses}");
}

fn real_time(lab: &Lab, printed: &str) {
    assert_eq!(printed, "done\n3\n".repeat(1 + MODES.len()));
    for mode in MODES {
        if !mode.is_empty() {
            std::fs::rename(lab.path(&format!("real_time{mode}.data")), lab.path("wallprof.data")).unwrap();
        }
        assert_profile_is_right(lab, mode);
    }
}

fn lockdown(lab: &Lab, doctor: &str) {
    let report: serde_json::Value = serde_json::from_str(doctor).unwrap();
    let bpf = &report["checks"][0];
    assert!(bpf["name"] == "eBPF" && bpf["status"] == "missing" && bpf.to_string().contains("lockdown"), "{bpf}");
    assert!(lab.info().to_string().contains("lockdown"), "{}", lab.info());
}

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
    assert_eq!(lab.info()["processes"].as_array().unwrap().len(), 1, "a slow exec makes no process of its own");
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
    require!(
        lab,
        Need::Root,
        Need::Tool("qemu-system-x86_64"),
        Need::Tool("busybox"),
        Need::Tool("cpio"),
        Need::Tool(STOCK)
    );
    WORKLOADS.iter().for_each(|name| drop(lab.workload(name)));
    lab.compile("real_time", TARGET, &["-DREAL_TIME", "-fno-builtin"]);
    lab.compile("real_time_pg", TARGET, &["-DREAL_TIME", "-fno-builtin", "-fno-omit-frame-pointer", "-pg"]);
    let line = |check: &Check| guest::line_for(check.name, check.script);
    let others = Vec::from_iter(CHECKS[1..].iter().map(line)).join("\n");
    lab.write("guide", Session::of_the_kernel().script());
    // A recording of the machine names the recorder's frames too, and its debug information takes long to read.
    lab.shell("strip -o stripped wallprof && mv stripped wallprof").succeeds();
    guest::run(&lab, "guest", &[], &format!("{PRELUDE}{} &\nfirst=$!\n{others}\nwait", line(&CHECKS[0])));

    let failed = CHECKS.iter().filter(|check| !guest::passes(&lab, check.name, check.verify));
    let failed = Vec::from_iter(failed.map(|check| check.name));
    assert!(failed.is_empty(), "failed in the guest: {failed:?}");
}
