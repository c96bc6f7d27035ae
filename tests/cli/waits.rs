//! Every wait has its length, stack, reason, object and waker.

use regex::Regex;
use serde_json::Value;

use crate::support::{Lab, Need, assert_near, assert_time, assert_time_near, process_state, wait_until};
use crate::syscalls::assert_nothing_is_missing;

for_each_recorder!([bpf: BPF]
    waits_have_their_lengths_and_wakers,
    every_switch_is_kept,
    each_wait_has_its_reason_and_object,
    waits_for_the_disk_are_told_from_page_faults,
    waits_that_are_open_at_attach_and_at_the_end_count,
    threads_that_start_while_we_attach_are_followed,
    a_waker_outside_the_target_stays_unknown,
);

for_each_recorder!(no_waits_leaves_only_cpu_time);
for_each_recorder!([bpf: BPF] no_waits_samples_the_exit_of_a_process);

fn no_waits_samples_the_exit_of_a_process(lab: &Lab) {
    let source = "#include <sys/mman.h>
        #include <sys/prctl.h>
        int main(void) {
            prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
            return mmap(0, 400 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED;
        }";
    lab.record(&["--no-waits", "--", &lab.compile("large", source, &[])]).succeeds().says("estimated from samples");
    let stacks = lab.folded(&[]);
    assert!(stacks.sum("exit_mmap") > 0, "{stacks}");
}

fn no_waits_leaves_only_cpu_time(lab: &Lab) {
    lab.measures_time_alone();
    let rounds = lab.rounds_for_seconds("cpu_split", 0.5);
    let script = format!("sleep 0.2; {} {rounds}; exit 3", lab.workload("cpu_split"));
    lab.record(&["--no-waits", "--", "sh", "-c", &script]).exits(3);
    let info = lab.info();
    assert!(info["complete"] == true && info["metrics"]["wait"].is_null(), "{info}");
    let processes = info["processes"].as_array().unwrap();
    assert!(processes.iter().all(|process| process["end"].is_u64()), "{info}");
    let usage = &info["runs"][0]["usage"];
    let spent = usage["user_ns"].as_f64().unwrap() + usage["system_ns"].as_f64().unwrap();
    assert_time_near("cpu over rusage", info["metrics"]["cpu"].as_f64().unwrap() / spent, 1.0, 0.1);
    lab.folded(&[]).sampled().assert_time_share("^cpu_split[^;]*;_start;.*;main;", 0.95..=1.0);
    lab.wallprof(&["report", "--metric", "wait"]).exits(1);
}

#[track_caller]
pub fn assert_times_add_up_to_lifetimes(lab: &Lab) {
    let info = lab.info();
    for process in info["processes"].as_array().unwrap().iter().filter(|process| process["pid"] != 0) {
        let life = process["end"].as_f64().unwrap() - process["start"].as_f64().unwrap();
        let main_thread = process["pid"].to_string();
        let parts = ["cpu", "runqueue", "wait"].map(|metric| lab.folded(&["--metric", metric, "--tid", &main_thread]));
        let sum: u64 = parts.iter().map(|stacks| stacks.total()).sum();
        assert_time_near("cpu + runqueue + wait over the lifetime", sum as f64 / life, 1.0, 0.02);
    }
}

fn waits_have_their_lengths_and_wakers(lab: &Lab) {
    lab.measures_time_alone();
    for options in [&["--"][..], &["--syscalls", "--"]] {
        // A waker that has to queue for a CPU makes the wait longer.
        lab.run(&[&["nice", "-n", "-20"], &lab.record_words(options)[..], &[&lab.workload("waits")]].concat())
            .succeeds();
        let stacks = lab.folded(&["--metric", "wait", "--wakers"]);
        for (pattern, milliseconds) in [
            (r";main;nap;.*schedule_\[k\];\[woken by\];\[interrupt\]$", 300.0),
            (r";main;await_lock;.*\[woken by\];waits;.*;helper;hold_lock;", 200.0),
            (r";main;await_reply;.*\[woken by\];waits;.*;helper;send_reply;", 100.0),
        ] {
            assert_time_near(pattern, stacks.sum(pattern) as f64 / 1e6, milliseconds, milliseconds / 10.0);
        }
        assert_eq!(longest_wait_in(&lab.events("wait"), "nap")["waker"]["type"], "timer");
        assert_times_add_up_to_lifetimes(lab);
        assert_nothing_is_missing(lab);
    }
}

fn every_switch_is_kept(lab: &Lab) {
    lab.run_alone();
    let (with_rusage, ping_pong) = (lab.workload("with_rusage"), lab.workload("ping_pong"));
    lab.record(&["--", "taskset", "-c", "0", &with_rusage, &ping_pong, "30000"]).succeeds();
    let switches = lab.folded(&["--metric", "switches"]);
    assert_near("switches over rusage", switches.total() as f64 / lab.rusage("switches"), 1.0, 0.01);
    switches.assert_share(r"^ping_pong[^;]*;_start;.*;main;p[io]ng;.*schedule_\[k\]$", 0.99..=1.0);
    let woken = lab.folded(&["--metric", "wait", "--wakers"]).matching(r";main;ping;.*\[woken by\]");
    woken.assert_share(r"\[woken by\];ping_pong[^;]*;.*;main;pong;", 0.99..=1.0);
    assert_nothing_is_missing(lab);
}

fn passes_through(stack: &Value, function: &str) -> bool {
    stack.as_array().is_some_and(|frames| frames.iter().any(|frame| frame["function"] == function))
}

#[track_caller]
pub fn longest_wait_in<'a>(waits: &'a [Value], function: &str) -> &'a Value {
    let main_thread = waits.iter().filter_map(|wait| wait["pid"].as_u64()).min();
    let waits =
        waits.iter().filter(|wait| passes_through(&wait["stack"], function) && wait["tid"].as_u64() == main_thread);
    waits.max_by_key(|wait| wait["blocked"].as_u64()).unwrap_or_else(|| panic!("no wait in {function}"))
}

/// `waits` and `port` come from a run of `wait_reasons`.
pub fn assert_reasons_and_objects(waits: &[Value], port: &str) {
    let tcp = format!(r"^TCP:\[127.0.0.1:\d+->127.0.0.1:{}\]$", port.trim());
    for (function, reason, object, waker) in [
        ("on_pipe", "pipe read", r"^pipe:\[\d+\]$", "end_by_write"),
        ("on_full_pipe", "pipe full", r"^pipe:\[\d+\]$", "end_by_read"),
        ("on_tcp", "socket", &tcp, "end_by_write"),
        ("on_unix", "socket", r"^UNIX-STREAM:\[\d+->\d+,wait.socket\]$", "end_by_write"),
        ("on_poll", "poll", "^$", "end_by_write"),
        ("on_file_lock", "lock", "^/.*/wait.file$", "end_by_unlock"),
        ("on_stop", "stopped", "^$", "end_by_continue"),
        ("on_child", "child", "^$", ""),
        ("on_vfork", "child", "^$", ""),
    ] {
        let wait = longest_wait_in(waits, function);
        assert_eq!(wait["reason"], reason, "{function}: {wait}");
        assert!(Regex::new(object).unwrap().is_match(wait["object"].as_str().unwrap_or("")), "{function}: {wait}");
        assert_time(wait["blocked"].as_u64().unwrap() > 20_000_000, format!("{function}: {wait}"));
        assert_eq!(wait["waker"]["type"], "thread", "{function}: {wait}");
        assert!(waker.is_empty() || passes_through(&wait["waker"]["stack"], waker), "{function}: {wait}");
    }
}

fn each_wait_has_its_reason_and_object(lab: &Lab) {
    lab.measures_time_alone();
    for options in [&["--"][..], &["--syscalls", "--"]] {
        let port = lab.record(&[options, &[&lab.workload("wait_reasons")]].concat()).succeeds().stdout;
        assert_reasons_and_objects(&lab.events("wait"), &port);
        assert_nothing_is_missing(lab);
    }
}

fn waits_for_the_disk_are_told_from_page_faults(lab: &Lab) {
    require!(lab, Need::Works("stat -f -c %T . | grep -qE 'ext|xfs|btrfs|overlay'"));
    lab.record(&["--", &lab.workload("wait_reasons")]).succeeds();
    let waits = lab.events("wait");
    let disk = longest_wait_in(&waits, "on_disk");
    assert_eq!(disk["reason"], "disk", "{disk}");
    assert_eq!(disk["object"].as_str(), lab.path("wait.file").canonicalize().unwrap().to_str());
    assert_eq!(longest_wait_in(&waits, "on_page_fault")["reason"], "page fault");
}

const READS_A_FIFO: &str = r#"
#include "common.h"
#include <fcntl.h>
KEEP void first_read(int fd) { char c; sink += read(fd, &c, 1); }
KEEP void last_read(int fd) { char c; sink += read(fd, &c, 1); }
int main(void) {
    int fd = open("fifo", O_RDWR);
    alarm(300);
    fclose(fopen("ready", "w"));
    first_read(fd);
    fclose(fopen("woken", "w"));
    last_read(fd);
}
"#;

fn waits_that_are_open_at_attach_and_at_the_end_count(lab: &Lab) {
    lab.shell("mkfifo fifo").succeeds();
    let target = lab.start(&[&lab.compile("reader", READS_A_FIFO, &[])]);
    wait_until("the target sleeps", || lab.path("ready").exists() && process_state(target.pid()) == Some('S'));
    let pid = target.pid().to_string();

    lab.record(&["--syscalls", "-p", &pid, "-d", "0.5"]).succeeds();
    let blocked = lab.folded(&["--metric", "wait"]).sum(r";main;first_read;.*pipe_read_\[k\]");
    assert_near("the wait over the recording", blocked as f64 / lab.info()["duration"].as_f64().unwrap(), 0.9, 0.1);
    assert_eq!(lab.folded(&["--metric", "syscalls"]).sum(r";main;first_read;.*\[syscall read\]"), 1);

    let recorder = lab.start(&lab.record_words(&["-p", &pid]));
    wait_until("the recording runs", || lab.path("wallprof.data.old").exists());
    wait_until("it has attached", || lab.wallprof(&["info", "--json"]).stdout.contains("reader"));
    lab.shell("printf x > fifo").succeeds();
    wait_until("the target sleeps again", || lab.path("woken").exists() && process_state(target.pid()) == Some('S'));
    recorder.signal("INT");
    recorder.finish();
    let waits = lab.events("wait");
    for wait in ["first_read", "last_read"].map(|function| longest_wait_in(&waits, function)) {
        assert_eq!(wait["reason"], "pipe read", "{wait}");
        assert!(wait["object"].as_str().unwrap().ends_with("/fifo") && wait["blocked"].as_u64() > Some(0), "{wait}");
    }
}

const RELAY: &str = r#"
#include "common.h"
#include <pthread.h>
KEEP void last_runner(void) { for (int i = 0; i < 100; i++) sink += getppid(); }
void *run(void *unused) {
    pthread_t next;
    pthread_detach(pthread_self());
    if (!access("stop", F_OK)) last_runner(), exit(0);
    while (pthread_create(&next, 0, run, 0)) {}
    return 0;
}
int main(void) { alarm(300); run(0); pause(); }
"#;

/// Each thread starts the next and ends, so missing one means missing all that follow.
fn threads_that_start_while_we_attach_are_followed(lab: &Lab) {
    let program = lab.compile("relay", RELAY, &[]);
    lab.run_alone();
    for _ in 0..3 {
        lab.shell("rm -f stop wallprof.data").succeeds();
        let target = lab.start(&[&program]);
        let recorder = lab.start(&lab.record_words(&["-q", "--syscalls", "-p", &target.pid().to_string()]));
        wait_until("it has attached", || lab.wallprof(&["report", "--by", "process"]).stdout.contains("relay"));
        lab.write("stop", "");
        recorder.finish().succeeds();
        assert_eq!(lab.folded(&["--metric", "syscalls"]).sum(";run;last_runner;.*syscall getppid"), 100);
    }
}

fn a_waker_outside_the_target_stays_unknown(lab: &Lab) {
    let source = r#"#include "common.h"
        #include <fcntl.h>
        KEEP void secret_function(void) {
            int fd = open("fifo", O_RDWR);
            while (access("woken", F_OK) && open("secret_path", O_RDONLY) < 0) usleep(1000), burn(1), access("go", F_OK) || write(fd, "x", 1);
        }
        int main(void) { alarm(300); secret_function(); }"#;
    lab.shell("mkfifo fifo").succeeds();
    let (reader, writer) = (lab.compile("reader", READS_A_FIFO, &[]), lab.compile("secret_name", source, &[]));
    let outsider = lab.start(&[&writer, "secret_argument"]);
    let recorder = lab.start(&lab.record_words(&["--syscalls", "-e", "page-faults", "--", &reader]));
    wait_until("the target is ready", || lab.path("ready").exists());
    std::thread::sleep(std::time::Duration::from_millis(200));
    lab.write("go", "");
    wait_until("the target is woken", || lab.path("woken").exists());
    lab.shell("printf x 1<> fifo").succeeds();
    recorder.finish().succeeds();
    assert_eq!(longest_wait_in(&lab.events("wait"), "first_read")["waker"], serde_json::json!({"type": "outside"}));
    assert!(lab.folded(&["--metric", "wait", "--wakers"]).sum(r";first_read;.*\[woken by\];\[outside\]$") > 0);
    let info = lab.info();
    assert!(info["processes"].as_array().unwrap().iter().all(|process| process["pid"] != outsider.pid()));

    // Text that no row refers to would not show in any report.
    let bytes = std::fs::read(lab.path("wallprof.data")).unwrap();
    let frames = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&[0x28, 0xb5, 0x2f, 0xfd]));
    let mut content = bytes.clone();
    for start in frames {
        let _ = std::io::copy(&mut zstd::Decoder::new(&bytes[start..]).unwrap().single_frame(), &mut content);
    }
    let content = String::from_utf8_lossy(&content);
    assert!(content.contains("first_read") && !content.contains("secret"));
}

for_each_recorder!([perf: PERF] unseen_wakeups_are_told_with_system_calls_too);

fn unseen_wakeups_are_told_with_system_calls_too(lab: &Lab) {
    for flags in [&[][..], &["--syscalls"]] {
        lab.record(&[flags, &["--", "sleep", "0.05"]].concat()).succeeds();
        let report = lab.wallprof(&["report", "--metric", "wait"]).succeeds();
        assert!(format!("{}{}", report.stdout, report.stderr).contains("after a wake-up as blocked"), "{report}");
    }
}
