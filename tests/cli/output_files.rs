//! Where a recording goes, and that no writer costs another its own.

use std::fs;

use crate::support::{Lab, Need, Running, process_state, send_signal, wait_until};

for_each_recorder!([perf: PERF, perf_as_nobody: PERF_AS_NOBODY] recorders_on_one_path_each_keep_their_own);
for_each_recorder!([perf: PERF]
    recorders_that_start_together_all_survive,
    no_other_command_overwrites_a_live_recording,
    a_recording_that_its_target_removes_is_saved_again,
    a_stream_has_a_summary,
    a_stopped_recorder_is_named_and_leaves_no_draft,
    trace_blames_a_full_temporary_folder,
);

/// Records a command that has `name` as its last word, and runs until the file `go` exists.
fn start_recording(lab: &Lab, name: &str) -> Running {
    lab.start(&lab.record_words(&["--", "sh", "-c", "touch $0.ran; until [ -e go ]; do sleep .05; done", name]))
}

/// The last word of the command of a complete recording.
fn name_in(lab: &Lab, file: &str) -> String {
    let info = lab.json(&["info", file]);
    assert_eq!(info["complete"], true, "{file}");
    info["runs"][0]["command"].as_array().unwrap().last().unwrap().as_str().unwrap().into()
}

fn files_named(lab: &Lab, part: &str) -> Vec<String> {
    let names = fs::read_dir(lab.path("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names.filter(|name| name.contains(part)));
    names.sort();
    names
}

fn recorders_on_one_path_each_keep_their_own(lab: &Lab) {
    lab.record(&["-q", "--", "true", "earlier"]).succeeds();
    let slow = start_recording(lab, "slowest");
    wait_until("it has the name", || lab.path("wallprof.data.old").exists() && lab.path("wallprof.data").exists());
    lab.record(&["-q", "--", "true", "second"]).succeeds().says("wallprof.data.1");
    lab.record(&["--", "true", "third"]).succeeds().says("saved wallprof.data.2 ");
    lab.write("go", "");
    let summary = slow.finish().succeeds().says("saved wallprof.data ").says("sleep").stderr;
    assert!(!summary.contains("third"), "{summary}");
    let names = Vec::from_iter(files_named(lab, "wallprof.data").iter().map(|file| name_in(lab, file)));
    assert_eq!(names, ["slowest", "second", "third", "earlier"]);

    lab.record(&["-q", "--", "true", "later"]).succeeds();
    assert_eq!([name_in(lab, "wallprof.data"), name_in(lab, "wallprof.data.old")], ["later", "slowest"]);
}

fn recorders_that_start_together_all_survive(lab: &Lab) {
    lab.record(&["-q", "--", "true", "earlier"]).succeeds();
    let names = ["a", "b", "c", "d", "e"];
    let recorders = names.map(|name| start_recording(lab, name));
    wait_until("all of them run", || files_named(lab, ".ran").len() == names.len());
    lab.write("go", "");
    for (name, outcome) in names.into_iter().zip(recorders.map(Running::finish)) {
        let summary = outcome.succeeds().stderr;
        let file = summary.rsplit_once("saved ").unwrap().1.split(' ').next().unwrap();
        assert_eq!(name_in(lab, file), name);
    }
    assert_eq!(name_in(lab, "wallprof.data.old"), "earlier");
    assert_eq!(files_named(lab, "wallprof.data").len(), names.len() + 1);
}

fn no_other_command_overwrites_a_live_recording(lab: &Lab) {
    lab.record(&["-q", "-o", "other", "--syscalls", "--", "true"]).succeeds();
    let live = lab.start(&lab.record_words(&["--socket", "s", "--", "sleep", "100"]));
    wait_until("it has the name", || lab.path("wallprof.data").exists());
    for command in ["merge other", "export other -f folded", "diff other other", "trace -i other", "stat", "runtime"] {
        let target = if command == "stat" { "-- true" } else { "" };
        let refused = lab.shell(&format!("./wallprof {command} -o wallprof.data {target}")).says("is recording into");
        assert_ne!(refused.status, 0);
    }
    for dump in ["wallprof.data.1", "wallprof.data.2"] {
        lab.wallprof(&["ctl", "--socket", "s", "dump"]).succeeds().says(dump);
    }
    live.signal("TERM");
    live.finish().exits(143).says("saved wallprof.data ");
    assert_eq!(name_in(lab, "wallprof.data"), "100");
}

fn a_recording_that_its_target_removes_is_saved_again(lab: &Lab) {
    let record = |action: &str| {
        let script = format!("until [ -e run ]; do sleep .01; done; {action}");
        lab.record(&["-o", "run", "--", "sh", "-c", &script, "mine"]).succeeds()
    };
    assert!(!record("mv run moved").says("was moved").stderr.contains("saved run"));
    assert_eq!(name_in(lab, "moved"), "mine");
    record("rm run; echo theirs > run").says("saved run.1 ");
    assert_eq!([name_in(lab, "run.1"), lab.read("run")], ["mine", "theirs\n"]);
    fs::remove_file(lab.path("run")).unwrap();
    record("rm run").says("saved run ");
    assert_eq!(name_in(lab, "run"), "mine");
}

fn a_stream_has_a_summary(lab: &Lab) {
    let words = lab.record_words(&["-o", "/dev/null", "--", "sleep", "0.1"]);
    let summary = lab.run(&words).succeeds().says("sleep 0.1").says("wall").stderr;
    assert!(!summary.contains("saved"), "{summary}");
    lab.run(&[&["env", "TMPDIR=nowhere"], &words[..]].concat()).succeeds().says("no summary").says("TMPDIR");
}

fn a_stopped_recorder_is_named_and_leaves_no_draft(lab: &Lab) {
    let recorder = lab.start(&lab.record_words(&["--socket", "own", "--", "sleep", "100"]));
    let daemon =
        lab.start(&["./wallprof", "daemon", "--source", "perf", "--socket", "child", "--start", "sleep", "100"]);
    let status = |socket| lab.wallprof(&["ctl", "--socket", socket, "status", "--json"]);
    let stopped = ["own", "child"].map(|socket| {
        wait_until("it records", || status(socket).stdout.contains("running"));
        let pid = status(socket).json()["recorder_pid"].as_u64().unwrap() as u32;
        send_signal("STOP", pid.into());
        wait_until("it is stopped", || process_state(pid) == Some('T'));
        (socket, pid)
    });
    let dump = |socket| lab.start(&["./wallprof", "ctl", "--socket", socket, "dump", "--reset", "-o", "dump"]);
    for (dumping, (_, pid)) in stopped.map(|(socket, _)| dump(socket)).into_iter().zip(stopped) {
        dumping.finish().exits(1).says(&format!("kill -CONT {pid}"));
    }
    lab.shell("timeout 0.5 ./wallprof ctl --socket own dump -o dump").exits(124);
    assert_eq!(files_named(lab, "dump"), [""; 0]);
    for (socket, pid) in stopped {
        send_signal("CONT", pid.into());
        dump(socket).finish().succeeds();
    }
    daemon.signal("TERM");
    recorder.signal("TERM");
    daemon.finish().succeeds();
    recorder.finish().exits(143);
}

fn trace_blames_a_full_temporary_folder(lab: &Lab) {
    require!(lab, Need::BUBBLEWRAP);
    lab.shell("mkdir full").succeeds();
    let folder = lab.path("full");
    for flags in ["", "-c"] {
        let script =
            format!("cat /dev/zero > full/filler; TMPDIR=full ./wallprof trace --source ptrace {flags} -- true");
        let small = ["bwrap", "--dev-bind", "/", "/", "--size", "65536", "--tmpfs", folder.to_str().unwrap()];
        let message = lab.run(&[&small[..], &["sh", "-c", &script]].concat()).exits(125).says("set TMPDIR").stderr;
        assert!(!message.contains("-o FILE"), "{message}");
    }
}
