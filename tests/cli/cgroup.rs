//! `--cgroup`, on cgroups that the tests make.

use std::fs;
use std::path::PathBuf;

use crate::support::{Lab, Need, Source, assert_near, process_state, wait_until};

for_each_recorder!([bpf: BPF, perf: PERF] only_the_cgroup_and_those_below_are_recorded, a_thread_counts_while_it_is_inside, a_leaver_keeps_its_next_program_to_itself);

/// A cgroup with a child named `below`. Declare it before the processes that go into it.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new(lab: &Lab) -> Option<Self> {
        let is_possible = Need::Works("test -w \"$(findmnt -nft cgroup2 -o TARGET)\"").is_met_or_skip(lab);
        let mount = lab.shell("findmnt -nft cgroup2 -o TARGET").stdout;
        let path = PathBuf::from(mount.trim()).join(lab.path("").file_name().unwrap());
        is_possible.then(|| fs::create_dir_all(path.join("below")).map(|()| Self(path)).unwrap())
    }

    pub fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }

    pub fn below(&self) -> String {
        format!("{}/below", self.path())
    }

    /// A shell command that runs `command` in the child cgroup.
    pub fn running(&self, command: &str) -> String {
        format!("echo $$ > {}/cgroup.procs; exec {command}", self.below())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(self.below()).is_ok());
        fs::remove_dir(&self.0).unwrap();
    }
}

fn only_the_cgroup_and_those_below_are_recorded(lab: &Lab) {
    let Some(cgroup) = Cgroup::new(lab) else { return };
    let rounds = lab.rounds_for_seconds("cpu_split", 0.6);
    lab.shell("cp cpu_split outsider; cp /bin/sleep sleeper").succeeds();
    let _outsider = lab.start(&["./outsider", "100000"]);
    let sleeper = lab.start(&["sh", "-c", &cgroup.running("./sleeper 100")]);
    wait_until("it sleeps", || lab.read(&format!("/proc/{}/comm", sleeper.pid())) == "sleeper\n");
    let command = cgroup.running(&format!("./with_rusage ./cpu_split {rounds}"));
    lab.record(&["--cgroup", cgroup.path(), "--", "sh", "-c", &format!("sh -c '{command}'; exit 3")]).exits(3);

    let stacks = lab.folded(&[]);
    assert_near("CPU time over rusage", stacks.sum("^cpu_split") as f64 / lab.rusage("cpu"), 1.0, 0.1);
    stacks.sampled().assert_share(";main;seventy", 0.55..=0.85);
    assert!(lab.folded(&["--metric", "wait"]).sum("^sleeper.*nanosleep") > 500_000_000);
    let everything = lab.wallprof(&["script"]).succeeds().stdout + &lab.info()["processes"].to_string();
    assert!(!everything.contains("outsider") && !everything.contains("wallprof record"));
}

/// It enters and leaves by itself, and never blocks.
const VISITOR: &str = r#"#include "common.h"
#include <fcntl.h>
static void spin(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC * 4 / 10; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}
static void move(const char *procs) { if (write(open(procs, O_WRONLY), "0", 1) != 1) exit(1); }
KEEP void before(void) { spin(); getppid(); }
KEEP void inside(void) { spin(); getppid(); }
KEEP void after(void) { spin(); getppid(); }
int main(int argc, char **argv) {
    before();
    for (int visit = 0; visit < 2; visit++) move(argv[1]), inside(), move(argv[2]), after();
}"#;

fn a_thread_counts_while_it_is_inside(lab: &Lab) {
    let Some(cgroup) = Cgroup::new(lab) else { return };
    let visitor = lab.compile("visitor", VISITOR, &[]);
    let places = [cgroup.below(), cgroup.path().into()].map(|path| path + "/cgroup.procs");
    let calls: &[&str] = if lab.recorder.source == Source::Bpf { &["--syscalls"] } else { &[] };
    lab.record(&[calls, &["--cgroup", &cgroup.below(), "--", &visitor, &places[0], &places[1]]].concat()).succeeds();

    let stacks = lab.folded(&[]);
    assert_near("seconds inside", stacks.total() as f64 / 1e9, 0.8, 0.1);
    stacks.sampled().assert_share("^visitor.*;main;inside", 0.95..=1.0);
    assert_eq!(stacks.sum(";before|;after"), 0, "{stacks}");
    if !calls.is_empty() {
        let calls = lab.folded(&["--metric", "syscalls"]);
        assert_eq!([calls.sum(";inside;.*getppid"), calls.sum(";before|;after")], [2, 0], "{calls}");
    }
}

/// The recorder is stopped meanwhile, so that /proc shows it only the program that came after.
fn a_leaver_keeps_its_next_program_to_itself(lab: &Lab) {
    let Some(cgroup) = Cgroup::new(lab) else { return };
    lab.shell("cp /bin/sleep secret; cp /bin/sh visitor; mkfifo gate").succeeds();
    lab.write("leave", format!("echo $$ > {}/cgroup.procs; exec ./secret 300", cgroup.path()));
    let leaver =
        lab.start(&["sh", "-c", &cgroup.running("sh -c ': > inside; read line < gate; exec ./visitor leave'")]);
    wait_until("it is inside", || lab.path("inside").exists());
    let below = cgroup.below();
    let until_told = ": > ready; until [ -e end ]; do sleep 0.02; done";
    let recorder = lab.start(&lab.record_words(&["--cgroup", &below, "--", "sh", "-c", until_told]));
    wait_until("it records", || lab.path("ready").exists());
    recorder.signal("STOP");
    wait_until("it is stopped", || process_state(recorder.pid()) == Some('T'));
    lab.shell("echo > gate").succeeds();
    wait_until("it has left", || lab.read(&format!("/proc/{}/cmdline", leaver.pid())).contains("secret"));
    recorder.signal("CONT");
    lab.write("end", "");
    recorder.finish().succeeds();

    let processes = lab.info()["processes"].clone();
    assert!(processes.to_string().contains("visitor"), "{processes}");
    assert!(processes.as_array().unwrap().iter().all(|each| each["cgroup"].as_str().unwrap().ends_with("/below")));
    let everything = lab.wallprof(&["script"]).succeeds().stdout + &processes.to_string();
    assert!(!everything.contains("secret"), "{processes}");
}

#[test]
fn stat_and_trace_follow_a_cgroup() {
    let Some(lab) = Lab::recording(crate::support::Recorder::BPF) else { return };
    let Some(cgroup) = Cgroup::new(&lab) else { return };
    let command = cgroup.running(&format!("./with_rusage ./cpu_split {}", lab.rounds_for_seconds("cpu_split", 0.5)));
    let stat =
        ["stat", "--json", "-o", "stat.json", "-e", "task-clock", "--cgroup", cgroup.path(), "sh", "-c", &command];
    lab.wallprof(&stat).succeeds();
    let counted: serde_json::Value = serde_json::from_str(&lab.read("stat.json")).unwrap();
    assert_near(
        "task-clock over rusage",
        counted["counters"][0]["value"].as_f64().unwrap() / lab.rusage("cpu"),
        1.0,
        0.2,
    );

    let command = format!("cat /no/outside; {}", cgroup.running("cat /no/inside"));
    let traced = lab.trace(&["-e", "openat", "--cgroup", cgroup.path(), "--", "sh", "-c", &command]).exits(1);
    assert!(
        traced.stderr.contains("\"/no/inside\"") && !traced.stderr.contains("\"/no/outside\""),
        "{}",
        traced.stderr
    );
}

#[test]
fn what_cannot_be_followed_is_explained() {
    let lab = Lab::new();
    let record = |words: &[&str]| lab.wallprof(&[&["record", "-d", "1", "--cgroup"], words].concat()).exits(125);
    record(&["/no/such/folder"]).says("is not a cgroup");
    lab.shell("mkdir old; touch old/cgroup.procs old/tasks").succeeds();
    record(&["old"]).says("only version 2");
    let Some(cgroup) = Cgroup::new(&lab) else { return };
    record(&[cgroup.path(), "--source", "ptrace"]).says("ptrace cannot follow");
    record(&[cgroup.path(), "--source", "perf", "--syscalls"]).says("need eBPF");
}
