//! `daemon` and `ctl`.

use crate::support::{Lab, Need, Outcome, Recorder, Running, Source, assert_near, send_signal, wait_until};
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::thread::sleep;
use std::time::Duration;

fn ctl(lab: &Lab, words: &str) -> Outcome {
    lab.wallprof(&["ctl", "--socket", "s"].into_iter().chain(words.split(' ')).collect::<Vec<_>>())
}

fn status(lab: &Lab) -> Value {
    ctl(lab, "status --json").succeeds().json()
}

fn daemon(lab: &Lab, words: &[&str]) -> Running {
    let daemon = lab
        .start(&[&["./wallprof", "daemon", "--socket", "s", "--source", lab.recorder.source.name()], words].concat());
    wait_until("the daemon listens", || ctl(lab, "status").status == 0);
    daemon
}

fn dump(lab: &Lab, words: &str) -> Value {
    ctl(lab, words).succeeds();
    let info = lab.info();
    assert_eq!(info["complete"], true, "{info}");
    info
}

fn duration(info: &Value) -> f64 {
    info["runs"].as_array().unwrap().iter().map(|run| run["duration"].as_f64().unwrap()).sum()
}

fn only_the_phase_that_is_switched_on_appears(lab: &Lab) {
    let daemon = daemon(lab, &["--waits", "--", &lab.workload("three_phases"), "s"]);
    wait_until("the target ends", || status(lab)["notes"].to_string().contains("has ended"));
    ctl(lab, "dump").succeeds();
    ctl(lab, "start").exits(1).says("the target has ended");
    daemon.signal("TERM");
    crate::paused::assert_only_middle_phase(lab, daemon.finish().succeeds().stdout.trim().parse().unwrap());
    assert!(!lab.path("s").exists());
}

fn dumps_with_reset_sum_to_the_exact_count(lab: &Lab) {
    let calls: u64 = if lab.recorder.source == Source::Bpf { 600_000 } else { 6_000 };
    let script = format!("read line <gate; exec {} {calls} 4 2", lab.workload("syscall_storm"));
    lab.shell("mkfifo gate").succeeds();
    let _daemon = daemon(lab, &["--syscalls", "--", "sh", "-c", &script]);
    ctl(lab, "start").succeeds();
    lab.shell("echo >gate; for i in 0 1 2 3 4 5 6 7 8 9; do ./wallprof ctl --socket s dump --reset -o $i; done")
        .succeeds();
    wait_until("the storm ends", || status(lab)["state"] == "stopped");
    ctl(lab, "dump -o 10").succeeds();
    let count = |file: u32| lab.folded(&[&file.to_string(), "--metric", "syscalls"]).sum("getppid");
    let counts: Vec<_> = (0..=10).map(count).collect();
    assert_eq!(counts.iter().sum::<u64>(), 2 * calls, "{counts:?}");
    assert!(counts.iter().filter(|&&count| count > 0).count() > 1, "no dump fell into the storm: {counts:?}");
}

fn each_dump_covers_its_own_time_and_the_next_follows_on(lab: &Lab) {
    let script = format!("sleep 100 & exec {} 100000", lab.workload("cpu_split"));
    let target = lab.start(&["sh", "-c", &script]);
    wait_until("it computes", || fs::read_to_string(format!("/proc/{}/comm", target.pid())).unwrap() == "cpu_split\n");
    let _daemon = daemon(lab, &["--waits", "--start", "-p", &target.pid().to_string()]);
    ctl(lab, "reset").succeeds();
    let mut end = None;
    for _ in 0..3 {
        sleep(Duration::from_millis(100));
        let info = dump(lab, "dump --reset");
        let (start, duration) = (info["runs"][0]["started_at"].as_u64().unwrap(), duration(&info));
        assert_eq!(end.replace(start + duration as u64).unwrap_or(start), start);
        for name in ["sleep", "cpu_split"] {
            assert_near(
                name,
                lab.folded(&["--metric", "wall", "--comm", name]).total() as f64,
                duration,
                duration * 0.01,
            );
        }
        assert!(lab.folded(&["--metric", "wait", "--comm", "sleep"]).sum("nanosleep") > 0);
    }
}

for_each_recorder!(only_the_phase_that_is_switched_on_appears);
for_each_recorder!([bpf: BPF, perf: PERF] dumps_with_reset_sum_to_the_exact_count, each_dump_covers_its_own_time_and_the_next_follows_on);

fn it_holds_nothing_while_off_and_only_cpu_while_on(lab: &Lab) {
    let daemon = daemon(lab, &["--", &lab.workload("cpu_split"), "100000"]);
    let descriptors = || lab.shell(&format!("ls -l /proc/{}/fd", daemon.pid())).succeeds().stdout;
    assert_eq!(status(lab)["state"], "off");
    ctl(lab, "dump").exits(1).says("profiling is off");
    ctl(lab, "start").succeeds();
    let recorder = status(lab)["recorder_pid"].as_u64().unwrap();
    wait_until("there are samples", || dump(lab, "dump")["samples"].as_u64() > Some(20));
    ctl(lab, "stop").succeeds();
    let (first, second) = (dump(lab, "dump"), dump(lab, "dump"));
    assert!(!first.to_string().contains("the buffer was full"), "{first}");
    assert!(first["metrics"] == second["metrics"] && first["metrics"]["wait"].is_null(), "{first}\n{second}");
    assert_eq!(fs::metadata(lab.path("wallprof.data")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(status(lab)["state"] == "stopped" && status(lab)["buffer_bytes"].as_u64() > Some(0));

    ctl(lab, "dump --reset -o /dev/full").exits(1).says("keeps the data");
    assert_eq!(dump(lab, "dump")["metrics"], first["metrics"]);
    ctl(lab, "start").succeeds();
    assert!(dump(lab, "dump").to_string().contains("Recording was off for"));
    ctl(lab, "stop").succeeds();
    ctl(lab, "reset").succeeds();
    assert_eq!(dump(lab, "dump")["samples"], 0);

    ctl(lab, "free").succeeds();
    assert!(status(lab)["state"] == "off" && status(lab)["buffer_bytes"] == 0);
    assert!(!fs::exists(format!("/proc/{recorder}")).unwrap());
    assert!(!descriptors().contains("perf_event") && !descriptors().contains("bpf"), "{}", descriptors());
}

fn old_data_goes_by_age_or_as_a_counted_gap(lab: &Lab) {
    let program = lab.workload("cpu_split");
    let by_age = daemon(lab, &["--start", "--keep", "400ms", "--", &program, "100000"]);
    ctl(lab, "mark early").succeeds();
    sleep(Duration::from_millis(1500));
    let info = dump(lab, "dump");
    assert!(duration(&info) >= 0.39e9 && info["lost_events"] == 0 && lab.events("mark").is_empty(), "{info}");
    ctl(lab, "stop").succeeds();
    let samples = dump(lab, "dump")["samples"].clone();
    sleep(Duration::from_millis(500));
    ctl(lab, "mark late").succeeds();
    assert!(dump(lab, "dump")["samples"] == samples && lab.events("mark").len() == 1);
    by_age.signal("TERM");
    by_age.finish().succeeds();

    let _by_size = daemon(lab, &["--start", "--max-size", "32K", "-F", "199", "--", &program, "100000"]);
    wait_until("data is dropped", || dump(lab, "dump")["gaps"].to_string().contains("--max-size"));
    let (info, size) = (lab.info(), fs::metadata(lab.path("wallprof.data")).unwrap().len());
    assert!(info["lost_events"].as_u64() > Some(0) && size < 34 << 10, "{size} bytes: {info}");
}

fn a_recorder_that_outgrows_its_limit_or_dies_costs_no_stored_data(lab: &Lab) {
    let _daemon = daemon(lab, &["--start", "--max-memory", "1K", "--", "sleep", "100"]);
    ctl(lab, "mark early").succeeds();
    let first = status(lab)["recorder_pid"].clone();
    wait_until("it is replaced", || ![&first, &Value::Null].contains(&&status(lab)["recorder_pid"]));
    assert!(dump(lab, "dump")["gaps"].to_string().contains("--max-memory"));
    send_signal("KILL", status(lab)["recorder_pid"].as_i64().unwrap());
    wait_until("it is missed", || status(lab)["state"] == "stopped");
    ctl(lab, "start").succeeds();
    ctl(lab, "dump").succeeds();
    assert_eq!(lab.events("mark").len(), 1);
    for command in ["free", "start"].repeat(3) {
        let reply = reply(&mut send(lab, &format!("{{\"version\":1,\"command\":\"{command}\"}}\n")));
        assert_eq!(reply["ok"], true, "{reply}");
    }
}

for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY] it_holds_nothing_while_off_and_only_cpu_while_on);
for_each_recorder!([perf: PERF] old_data_goes_by_age_or_as_a_counted_gap);
for_each_recorder!([perf: PERF, ptrace: PTRACE] a_recorder_that_outgrows_its_limit_or_dies_costs_no_stored_data);

fn send(lab: &Lab, bytes: &str) -> BufReader<UnixStream> {
    let mut stream = UnixStream::connect(lab.path("s")).unwrap();
    stream.write_all(bytes.as_bytes()).unwrap();
    BufReader::new(stream)
}

fn reply(stream: &mut BufReader<UnixStream>) -> Value {
    let mut line = String::new();
    stream.read_line(&mut line).unwrap();
    serde_json::from_str(&line).unwrap()
}

#[test]
fn bad_stalled_and_concurrent_requests_get_errors_and_cost_no_data() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    let _daemon = daemon(&lab, &["--start", "--", "sleep", "100"]);
    ctl(&lab, "mark kept").succeeds();
    let mut stalled = send(&lab, r#"{"version":1,"command":"reset""#);
    for (request, error) in [
        (&*"x".repeat(5000), "too long"),
        ("reset", "malformed"),
        (r#"{"command":"reset"}"#, "no version"),
        (r#"{"version":2,"command":"reset"}"#, "speaks version 1"),
        (r#"{"version":1,"command":"erase"}"#, "unknown variant"),
        (r#"{"version":1,"command":"confirm"}"#, "nothing to confirm"),
        (r#"{"version":1,"command":"mark","name":"1.5s"}"#, "no time"),
    ] {
        let reply = reply(&mut send(&lab, &format!("{request}\n")));
        assert!(reply["ok"] == false && reply["error"].as_str().unwrap().contains(error), "{reply}");
    }
    let mut unconfirmed = send(&lab, "{\"version\":1,\"command\":\"dump\",\"reset\":true}\n");
    let mut data = vec![0; reply(&mut unconfirmed)["bytes"].as_u64().unwrap() as usize];
    unconfirmed.read_exact(&mut data).unwrap();
    assert!(data.starts_with(b"WALLPROF"));
    assert_eq!(status(&lab)["state"], "running");
    ctl(&lab, "dump --reset").exits(1).says("in the middle of a dump");
    assert_eq!(lab.shell("ls | grep -c wallprof.data").stdout, "0\n");
    assert!(reply(&mut stalled)["error"].as_str().unwrap().contains("stalled"));
    drop(unconfirmed);
    dump(&lab, "dump");
    assert_eq!(lab.events("mark").len(), 1);
}

#[test]
fn the_socket_is_private_and_has_one_owner() {
    let lab = Lab::new();
    ctl(&lab, "status").exits(1).says("there is no socket");
    lab.write("file", "precious");
    lab.wallprof(&["daemon", "--socket", "file", "--", "true"]).exits(1).says("is not a socket");
    assert_eq!(lab.read("file"), "precious");
    drop(UnixListener::bind(lab.path("s")).unwrap());
    wait_until("it is stale", || UnixStream::connect(lab.path("s")).is_err());
    ctl(&lab, "status").exits(1).says("stale");

    let _daemon = daemon(&lab, &["--", "sleep", "100"]);
    assert_eq!(fs::metadata(lab.path("s")).unwrap().permissions().mode() & 0o777, 0o600);
    lab.wallprof(&["daemon", "--socket", "s", "--", "touch", "ran"]).exits(1).says("already listens");
    assert!(status(&lab)["state"] == "off" && !lab.path("ran").exists());

    require!(lab, Need::Root);
    let as_nobody =
        || Running::start(lab.command(&["./wallprof", "ctl", "--socket", "s", "start"]).uid(65534)).finish();
    as_nobody().exits(1).says("another user");
    fs::set_permissions(lab.path("s"), fs::Permissions::from_mode(0o666)).unwrap();
    as_nobody().exits(1).says("only its own user");
}
