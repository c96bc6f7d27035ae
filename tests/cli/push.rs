//! `daemon --every`, into a folder and to a server on loopback that decodes with Google's protobuf library.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;

use crate::cgroup::Cgroup;
use crate::pprof::{PROTOBUF, decode, install_consumer, list};
use crate::support::{Lab, Need, Outcome, Recorder, Running, assert_near, wait_until};

const SECRET: &str = "open-sesame";

/// Makes one `getppid` call a round while the file `go` exists, and then says how many.
const WORKER: &str = r#"#include <stdio.h>
#include <unistd.h>
volatile long sink;
__attribute__((noinline)) void counted(void) { getppid(); for (int i = 0; i < 1000000; i++) sink++; }
int main(void) {
    long rounds = 0;
    while (access("go", F_OK)) usleep(5000);
    for (; !access("go", F_OK); rounds++) counted(), usleep(5000);
    FILE *out = fopen("rounds", "w");
    fprintf(out, "%ld\n", rounds);
    fclose(out);
    pause();
}
"#;

struct Scene {
    server: Running,
    worker: Running,
    url: String,
    lab: Lab,
}

fn await_line(lab: &Lab, name: &str) -> String {
    wait_until(&format!("{name} is written"), || lab.path(name).exists() && lab.read(name).ends_with('\n'));
    lab.read(name).trim().into()
}

impl Scene {
    fn new(with_tls: bool) -> Option<Self> {
        Self::with_worker(WORKER, with_tls)
    }

    fn with_worker(source: &str, with_tls: bool) -> Option<Self> {
        let needs = [PROTOBUF, Need::Tool("openssl")];
        let lab = Lab::recording(Recorder::BPF).filter(|lab| needs.iter().all(|need| need.is_met_or_skip(lab)))?;
        install_consumer(&lab, "pprof.py");
        let program = install_consumer(&lab, "pyroscope.py");
        lab.shell(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
             -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        )
        .succeeds();
        let server = lab.start(&[&program, "cert.pem", "key.pem"][..if with_tls { 3 } else { 1 }]);
        let worker = lab.start(&[&lab.compile("worker", source, &[])]);
        let url = format!("{}://127.0.0.1:{}", if with_tls { "https" } else { "http" }, await_line(&lab, "port"));
        lab.write("secret", format!("{SECRET}\r\n"));
        Some(Self { server, worker, url, lab })
    }

    /// Its log goes to the file `log`.
    fn daemon(&self, prefix: &str, flags: &str) -> Running {
        let (lab, pid) = (&self.lab, self.worker.pid());
        let every = if flags.contains("--every") { "" } else { "--every 200ms" };
        let line = format!("{prefix} exec ./wallprof daemon --socket sock -p {pid} {every} {flags} 2>log");
        let daemon = lab.start(&["sh", "-c", &line]);
        wait_until("profiling is on", || {
            lab.wallprof(&["ctl", "--socket", "sock", "status"]).stdout.contains("running")
        });
        lab.write("go", "");
        daemon
    }

    fn requests(&self, answer: &str) -> Vec<Value> {
        let text = self.lab.read("requests");
        let requests = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        requests.filter(|request| request["answer"] == answer).collect()
    }

    fn answer(&self, answer: &str, times: usize) {
        self.lab.write("next", answer);
        fs::rename(self.lab.path("next"), self.lab.path("answer")).unwrap();
        wait_until(&format!("{times} requests got {answer}"), || self.requests(answer).len() >= times);
    }

    /// How often each profile got the answer, by its type and its start. A request must hold one profile.
    fn profiles(&self, answer: &str) -> BTreeMap<(String, u64), usize> {
        let mut counts = BTreeMap::new();
        for request in self.requests(answer) {
            let [series] = list(&request["series"]) else { panic!("{request}") };
            *counts.entry((series["labels"]["__name__"].as_str().unwrap().into(), start_of(&request))).or_default() +=
                1;
        }
        counts
    }

    fn await_log(&self, text: &str) {
        wait_until(&format!("the log has {text:?}"), || self.lab.read("log").contains(text));
    }

    fn end(&self, daemon: Running) -> String {
        daemon.signal("TERM");
        daemon.finish().succeeds();
        let log = self.lab.read("log");
        assert!(!log.contains(SECRET) && !log.contains("panicked"), "{log}");
        log
    }
}

fn counted_calls(profile: &Value) -> u64 {
    let samples = list(&profile["samples"]).iter().filter(|sample| sample["stack"].to_string().contains("counted"));
    samples.filter_map(|sample| sample["values"]["syscalls"].as_u64()).sum()
}

fn start_of(request: &Value) -> u64 {
    request["series"][0]["profile"]["time"].as_u64().unwrap()
}

#[test]
fn an_outage_costs_no_call_and_doubles_none() {
    let Some(scene) = Scene::new(false) else { return };
    let (lab, url) = (&scene.lab, &scene.url);
    let flags = "--push-user ada --push-secret-file secret --push-tenant team --push-label region=eu --push-timeout 2s";
    let daemon = scene.daemon("", &format!("--syscalls --dir kept --push {url}/base/ {flags}"));
    scene.answer("200", 2);
    scene.answer("503", 3);
    scene.answer("hang", 1);
    fs::remove_file(lab.path("go")).unwrap();
    let rounds: u64 = await_line(lab, "rounds").parse().unwrap();
    fs::remove_file(lab.path("answer")).unwrap();
    let pushed = || -> u64 {
        let requests = scene.requests("200");
        let series = requests.iter().flat_map(|request| list(&request["series"]));
        series.map(|series| counted_calls(&series["profile"])).sum()
    };
    wait_until("the spool is sent", || pushed() >= rounds);
    let log = scene.end(daemon);
    for text in ["HTTP 503 Service Unavailable: no, Basic [secret]", "--push-timeout", "takes profiles again"] {
        assert!(log.contains(text), "{log}");
    }
    assert!(!log.contains("push: lost"), "{log}");
    assert_eq!(pushed(), rounds);
    let files = decode(lab, "kept/wallprof-*.pb.gz");
    assert_eq!(files.iter().map(counted_calls).sum::<u64>(), rounds);

    let (taken, failed) = (scene.requests("200"), scene.requests("503"));
    assert!(taken.windows(2).all(|pair| start_of(&pair[0]) <= start_of(&pair[1])), "periods come in order");
    assert!(scene.profiles("200").values().all(|&times| times == 1));
    for pair in files.windows(2) {
        let [start, length, next] = [&pair[0]["time"], &pair[0]["duration"], &pair[1]["time"]].map(Value::as_u64);
        assert!(length > Some(0) && start.unwrap() + length.unwrap() <= next.unwrap(), "periods overlap");
    }
    // The first attempt may be one for each of a period's two series.
    let tries = [&failed[1], &failed[2], &scene.requests("hang")[0]].map(|request| request["at"].as_f64().unwrap());
    assert!(tries[1] - tries[0] > 0.37 && tries[2] - tries[1] > 0.74, "no back-off: {tries:?}");

    assert_eq!(taken[0]["path"], "/base/push.v1.PusherService/Push");
    assert_eq!(taken[0]["headers"]["authorization"], "Basic YWRhOm9wZW4tc2VzYW1l");
    assert_eq!(taken[0]["headers"]["x-scope-orgid"], "team");
    let mut series = taken.iter().flat_map(|request| list(&request["series"]));
    let cpu = series.find(|series| series["labels"]["__name__"] == "process_cpu").unwrap();
    let labels = &cpu["labels"];
    assert_eq!([&labels["service_name"], &labels["process"], &labels["region"]], ["worker", "worker", "eu"]);
    assert_eq!(labels["host"], fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim());
    let cgroup = format!(":{}\n", labels["cgroup"].as_str().unwrap());
    assert!(fs::read_to_string("/proc/self/cgroup").unwrap().contains(&cgroup));
    assert_eq!(cpu["profile"]["units"], serde_json::json!({"cpu": "nanoseconds"}));
}

#[test]
fn losses_are_counted_exactly() {
    let Some(scene) = Scene::new(false) else { return };
    let flags = format!("--dir kept --push {} --spool-size 1", scene.url);
    let daemon = scene.daemon(&format!("WALLPROF_PUSH_SECRET={SECRET}"), &flags);
    scene.answer("400", 1);
    scene.await_log("refused it: HTTP 400 Bad Request: no, Bearer [secret]");
    scene.answer("401", 1);
    scene.await_log("the spool is full");
    scene.server.signal("KILL");
    scene.await_log("Connection refused");
    let log = scene.end(daemon);
    let taken: BTreeSet<u64> = scene.requests("200").iter().map(start_of).collect();
    let lost = fs::read_dir(scene.lab.path("kept")).unwrap().count() - taken.len();
    assert!(log.contains(&format!("({lost} in all): the daemon ends")), "{lost} were lost:\n{log}");
}

#[test]
fn a_series_beyond_the_limit_is_set_aside_and_the_others_arrive_once() {
    let Some(scene) = Scene::new(false) else { return };
    scene.lab.write("limits", r#"{"series": 1}"#);
    let daemon = scene.daemon("", &format!("--syscalls --push {}", scene.url));
    wait_until("periods go on arriving", || scene.profiles("200").len() > 3 && scene.profiles("429").len() > 3);
    let log = scene.end(daemon);
    assert!(log.contains("a period lacks 1 of its 2 profiles, such as one of `worker`"), "{log}");
    assert!(log.contains("Maximum active series limit exceeded (1/1)"), "{log}");
    assert!(["200", "429"].iter().all(|answer| scene.profiles(answer).values().all(|&times| times == 1)));
}

#[test]
fn a_deferred_series_holds_up_no_other_and_is_not_tried_for_ever() {
    let Some(scene) = Scene::new(false) else { return };
    let lab = &scene.lab;
    lab.write("limits", r#"{"over_quota": "wallprof"}"#);
    let daemon = scene.daemon("", &format!("--syscalls --dir kept --push {}", scene.url));
    scene.await_log("gave up after 8 attempts: HTTP 429");
    assert!(scene.profiles("200").len() > 3);
    fs::remove_file(lab.path("limits")).unwrap();
    scene.end(daemon);

    let (taken, deferred) = (scene.profiles("200"), scene.profiles("429"));
    assert!(taken.values().all(|&times| times == 1));
    assert_eq!(deferred.values().max(), Some(&8));
    for (profile, &times) in &deferred {
        assert_eq!(taken.contains_key(profile), times < 8, "{profile:?} was deferred {times} times");
    }
    let requests = scene.requests("200");
    let pushed = requests.iter().filter_map(|request| request["series"][0]["profile"]["totals"]["cpu"].as_u64());
    let kept = decode(lab, "kept/wallprof-*.pb.gz");
    assert_eq!(pushed.sum::<u64>(), kept.iter().filter_map(|file| file["totals"]["cpu"].as_u64()).sum::<u64>());
}

#[test]
fn a_series_too_large_for_one_profile_arrives_whole_in_parts() {
    let source = r#"#include <stdio.h>
        #include <unistd.h>
        #define TEN(call) call; call; call; call; call; call; call; call; call; call
        #define MANY(call) TEN(TEN(call)); TEN(call; call; call; call)
        __attribute__((noinline)) void counted(void) { MANY(getppid()); usleep(2000); }
        int main(void) {
            while (access("go", F_OK)) usleep(5000);
            MANY(counted());
            FILE *out = fopen("rounds", "w");
            fputs("1\n", out);
            fclose(out);
            pause();
        }"#;
    let Some(scene) = Scene::with_worker(source, false) else { return };
    let lab = &scene.lab;
    // The parts do not fit in one burst, so one has to wait.
    lab.write("limits", r#"{"burst": 250000, "rate": 30000}"#);
    let daemon = scene.daemon("", &format!("--every 1h --syscalls --dir kept --push {} --push-timeout 60s", scene.url));
    await_line(lab, "rounds");
    let log = scene.end(daemon);
    assert!(!log.contains("push: lost") && !log.contains("incomplete"), "{log}");
    let total = lab.shell("./wallprof report --json -n 1 -m syscalls kept/*.pb.gz").succeeds().json()["total"].clone();
    let requests = scene.requests("200");
    let parts = requests.iter().filter_map(|request| request["series"][0]["profile"]["totals"]["syscalls"].as_u64());
    let parts = Vec::from_iter(parts);
    assert!(parts.len() > 1 && total == parts.iter().sum::<u64>(), "{parts:?} of {total}");
    let sizes = Vec::from_iter(requests.iter().map(|request| &request["series"][0]["size"]));
    assert!(!scene.requests("429").is_empty(), "the rate limit let all through: {sizes:?}");
    let milliseconds = BTreeSet::from_iter(scene.profiles("200").into_keys().map(|(name, at)| (name, at / 1_000_000)));
    assert_eq!(milliseconds.len(), requests.len(), "Pyroscope would take parts for copies");
}

#[test]
fn tls_needs_a_known_authority() {
    let Some(scene) = Scene::new(true) else { return };
    let flags = format!("--push {} --push-secret-file secret", scene.url);
    let daemon = scene.daemon("", &flags);
    scene.await_log("name its authority with --push-ca");
    scene.end(daemon);
    assert_eq!(scene.lab.read("requests"), "");

    let daemon = scene.daemon("", &format!("{flags} --push-ca cert.pem"));
    scene.answer("200", 1);
    scene.end(daemon);
    assert_eq!(scene.requests("200")[0]["headers"]["authorization"], format!("Bearer {SECRET}"));
}

#[test]
fn retention_removes_only_our_own_files() {
    let Some(scene) = Scene::new(false) else { return };
    let lab = &scene.lab;
    lab.shell("mkdir kept; cd kept; touch wallprof-1000000000000.pb.gz wallprof-mine.pb.gz notes").succeeds();
    let names = || lab.shell("ls -A kept").stdout;
    let daemon = scene.daemon("", "--dir kept --retain 1h");
    wait_until("three periods are kept", || names().lines().count() >= 6);
    scene.end(daemon);
    assert!(!names().contains("1000000000000"));

    let daemon = scene.daemon("", "--dir kept --dir-size 1");
    scene.await_log("has reached --dir-size");
    scene.end(daemon);
    let left = names();
    assert!(left.lines().count() == 3 && left.contains("notes") && left.contains("mine"), "{left}");
}

#[test]
fn a_period_that_cannot_be_written_goes_with_the_next() {
    let Some(scene) = Scene::new(false) else { return };
    let lab = &scene.lab;
    let daemon = scene.daemon("", "--syscalls --dir kept");
    fs::rename(lab.path("kept"), lab.path("away")).unwrap();
    scene.await_log("stays in the daemon's buffer");
    fs::remove_file(lab.path("go")).unwrap();
    let rounds: u64 = await_line(lab, "rounds").parse().unwrap();
    fs::rename(lab.path("away"), lab.path("kept")).unwrap();
    lab.wallprof(&["ctl", "--socket", "sock", "stop"]).succeeds();
    scene.await_log("profiling is stopped");
    scene.end(daemon);
    assert_eq!(decode(lab, "kept/wallprof-*.pb.gz").iter().map(counted_calls).sum::<u64>(), rounds);
}

#[test]
fn a_cgroup_is_labelled_and_its_cpu_time_arrives_whole() {
    let Some(scene) = Scene::new(false) else { return };
    let lab = &scene.lab;
    let Some(cgroup) = Cgroup::new(lab) else { return };
    let target = ["--cgroup", cgroup.path(), "--every", "200ms", "--push", &scene.url];
    let daemon = lab.start(&[&["./wallprof", "daemon", "--socket", "sock"], &target[..]].concat());
    wait_until("profiling is on", || lab.wallprof(&["ctl", "--socket", "sock", "status"]).stdout.contains("running"));
    let command = format!("{} {} 40", lab.workload("with_rusage"), lab.workload("cpu_split"));
    lab.shell(&cgroup.running(&command)).succeeds();
    let live = format!("./wallprof top --cgroup {} --by process -- sh -c '{}'", cgroup.path(), cgroup.running("ls"));
    lab.shell(&live).succeeds().prints("  process\n");
    daemon.signal("TERM");
    daemon.finish().succeeds();

    let (requests, mut cpu) = (scene.requests("200"), 0.0);
    for series in requests.iter().flat_map(|request| list(&request["series"])) {
        if series["labels"]["process"] == "cpu_split" {
            let label = series["labels"]["cgroup"].as_str().unwrap();
            assert!(label.ends_with("/below") && cgroup.below().ends_with(label), "{label}");
            cpu += series["profile"]["totals"]["cpu"].as_f64().unwrap();
        }
    }
    assert_near("pushed CPU time over the kernel's", cpu / lab.rusage("cpu"), 1.0, 0.1);
}

#[test]
fn bad_flags_are_explained_without_secrets() {
    let lab = Lab::new();
    let target = lab.start(&["sleep", "300"]);
    let daemon = |flags: &str| -> Outcome {
        let outcome = lab.shell(&format!("./wallprof daemon --socket sock -p {} {flags}", target.pid()));
        assert!(!outcome.stderr.contains(SECRET) && !lab.path("sock").exists(), "{outcome}");
        outcome
    };
    // The test holds the port, so nothing else can be listening there.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    daemon("--every 1s").exits(2).says("--dir");
    daemon("--dir kept").exits(2).says("--every");
    daemon("--every 1ms --dir kept").exits(2).says("from 100ms");
    daemon("--every 1s --dir kept --push-tenant team").exits(2).says("--push");
    daemon("--every 1s --dir wallprof/kept").exits(1).says("name another folder");
    daemon(&format!("--every 1s --push {address}")).exits(1).says("needs a URL");
    daemon(&format!("--every 1s --push http://ada:{SECRET}@{address}")).exits(1).says("no password");
    let push = format!("--every 1s --push http://{address}");
    daemon(&format!("{push} --push-user ada:{SECRET}")).exits(1).says("without a colon");
    daemon(&format!("{push} --push-user ada")).exits(1).says("needs a password");
    daemon(&format!("{push} --push-label 1=2")).exits(2).says("NAME=VALUE");
    lab.write("secret", format!("{SECRET}\nmore"));
    daemon(&format!("{push} --push-secret-file secret")).exits(1).says("one line");
}
