//! Whatever goes wrong while recording: a clear message, no stray target, and all that was captured.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::{Lab, Need, Running, process_state, send_signal, wait_until};

for_each_recorder!(
    a_command_that_cannot_run_has_a_shell_s_status,
    bad_options_run_nothing,
    a_failed_run_keeps_the_earlier_recording,
    recordings_are_private,
    a_low_limit_on_locked_memory_still_records,
    every_limit_on_open_files_records_or_says_so,
    a_disk_that_is_full_at_the_start_runs_nothing,
    a_disk_that_fills_keeps_what_was_written,
    ctrl_c_closes_the_recording,
    a_terminated_recorder_ends_its_target,
    a_crash_is_recorded_up_to_its_end,
    a_killed_recorder_leaves_a_file_and_a_running_target,
    a_malformed_elf_file_costs_only_its_names,
    a_run_without_samples_claims_no_share,
);
for_each_recorder!([perf_as_nobody: PERF_AS_NOBODY] another_user_s_process_is_refused);
for_each_recorder!([perf: PERF] forbidden_perf_events_come_with_a_fix);

fn a_command_that_cannot_run_has_a_shell_s_status(lab: &Lab) {
    lab.record(&["--", "no-such-command"]).exits(127).says("no-such-command").says("not found");
    lab.write("plain", "");
    lab.record(&["--", "./plain"]).exits(126).says("plain").says("permission");
    lab.shell("echo '#!/no/such/shell' > script && chmod +x script").succeeds();
    lab.record(&["--", "./script"]).exits(127).says("interpreter");
    lab.record(&[]).exits(125);
    assert_eq!(lab.shell("ls | grep wallprof.data").stdout, "");
}

fn bad_options_run_nothing(lab: &Lab) {
    let refused = |options: &[&str]| lab.record(&[options, &["--", "touch", "ran"]].concat()).exits(125);
    refused(&["-e", "page-fautls"]).says("did you mean \"page-faults\"");
    refused(&["-F", "0"]).says("--frequency");
    refused(&["-d", "soon"]).says("soon");
    refused(&["--buffer-size", "big"]).says("big");
    refused(&["-o", "no/such/folder"]).says("no/such/folder");
    refused(&["-o", "."]).says("folder");
    assert!(!lab.path("ran").exists());
    // Process ids stay below 2²².
    lab.record(&["-p", "4194304"]).exits(125).says("no process 4194304");
}

fn another_user_s_process_is_refused(lab: &Lab) {
    let owned_by_root = Running::start(std::process::Command::new("sleep").arg("300"));
    lab.record(&["-p", &owned_by_root.pid().to_string(), "-d", "0.1"]).exits(125).says("sudo");
}

fn forbidden_perf_events_come_with_a_fix(lab: &Lab) {
    let without_perf = lab.workload("without_perf");
    let words = [&[without_perf.as_str()], &lab.record_words(&["--", "touch", "ran"])[..]].concat();
    lab.run(&words).exits(125).says("--cap-add PERFMON");
    assert!(!lab.path("ran").exists());
}

fn a_failed_run_keeps_the_earlier_recording(lab: &Lab) {
    lab.record(&["--", "true"]).succeeds();
    let earlier = fs::read(lab.path("wallprof.data")).unwrap();
    lab.record(&["--", "no-such-command"]).exits(127);
    lab.record(&["-e", "no-such-event", "--", "true"]).exits(125);
    assert_eq!(fs::read(lab.path("wallprof.data")).unwrap(), earlier);
    lab.record(&["--", "false"]).exits(1);
    assert_eq!(fs::read(lab.path("wallprof.data.old")).unwrap(), earlier);
}

fn recordings_are_private(lab: &Lab) {
    lab.shell(&format!("umask 0; touch wallprof.data; {} -- true", record(lab))).succeeds();
    assert_eq!(fs::metadata(lab.path("wallprof.data")).unwrap().mode() & 0o777, 0o600);
    let summary = lab.record(&["--", "true"]).succeeds().stderr;
    assert!(summary.contains("saved wallprof.data (") && summary.contains("Next: wallprof view "), "{summary}");
}

fn record(lab: &Lab) -> String {
    lab.record_words(&[]).join(" ")
}

fn a_low_limit_on_locked_memory_still_records(lab: &Lab) {
    // What perf events may lock beside the limit is shared by all of a user's recordings.
    lab.run_alone();
    let rounds = lab.rounds_for_seconds("cpu_split", 0.5);
    let outcome = lab.shell(&format!("ulimit -l 0 && {} -- ./cpu_split {rounds}", record(lab))).succeeds();
    if !lab.is_root() {
        outcome.says("ulimit -l");
    }
    lab.folded(&[]).sampled().assert_share(";main;seventy", 0.5..=0.9);
}

fn every_limit_on_open_files_records_or_says_so(lab: &Lab) {
    let mut recorded = false;
    for limit in (4..32).chain([40, 48, 64, 128, 1024]) {
        let outcome = lab.shell(&format!("ulimit -n {limit} && exec {} -- true", record(lab)));
        recorded = outcome.status == 0;
        if recorded {
            assert_eq!(lab.info()["complete"], true);
        } else {
            outcome.exits(125).says("ulimit -n");
        }
    }
    assert!(recorded);
}

fn a_disk_that_is_full_at_the_start_runs_nothing(lab: &Lab) {
    lab.record(&["-o", "/dev/full", "--", "touch", "ran"]).exits(125).says("No space left");
    assert!(!lab.path("ran").exists());
}

fn a_disk_that_fills_keeps_what_was_written(lab: &Lab) {
    require!(lab, Need::BUBBLEWRAP);
    lab.workload("cpu_split");
    // The target waits until some of its samples are on the disk, fills it, and works on.
    let target = "until ./wallprof export disk/run -f folded -o - 2>&1 | grep -q seventy; do ./cpu_split 20; done; \
        cat /dev/zero > disk/filler; for i in $(seq 600); do ./cpu_split 1; done; touch finished";
    lab.write("target", target);
    let script =
        format!("{} -o disk/run -- sh target 2>&1 | grep -v elapsed >&2; cp disk/run wallprof.data", record(lab));
    lab.shell("mkdir disk").succeeds();
    let disk = lab.path("disk");
    let small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", "1048576", "--tmpfs", disk.to_str().unwrap()];
    lab.run(&[&small_disk[..], &["sh", "-c", &script]].concat()).succeeds().says("No space left");
    assert!(lab.path("finished").exists(), "the target did not run to its end");
    assert_eq!(lab.info()["complete"], false);
    assert!(lab.folded(&[]).sum(";main;seventy") > 0);
}

/// Returns once some samples are in the file, with the target's pid.
fn start_endless_recording(lab: &Lab) -> (Running, u32) {
    let cpu_split = lab.workload("cpu_split");
    // A shell starts background jobs with SIGINT ignored, and the target would inherit that from the tests.
    let recorder =
        lab.start(&[&["env", "--default-signal=INT"], &lab.record_words(&["--", &cpu_split, "100000"])[..]].concat());
    let folded = || lab.wallprof(&["export", "-f", "folded", "-o", "-"]).stdout;
    wait_until("the file holds samples", || folded().contains("seventy"));
    (recorder, lab.info()["processes"][0]["pid"].as_u64().unwrap() as u32)
}

fn assert_closed_with_its_target(lab: &Lab, target: u32) {
    assert_eq!(process_state(target), None);
    assert_eq!(lab.info()["complete"], true);
    assert!(lab.folded(&[]).sum(";main;seventy") > 0);
}

fn ctrl_c_closes_the_recording(lab: &Lab) {
    let (recorder, target) = start_endless_recording(lab);
    recorder.signal_group("INT");
    recorder.finish().exits(130).says("seventy");
    assert_closed_with_its_target(lab, target);
}

fn a_terminated_recorder_ends_its_target(lab: &Lab) {
    let (recorder, target) = start_endless_recording(lab);
    recorder.signal("TERM");
    recorder.finish().exits(143);
    assert_closed_with_its_target(lab, target);
}

fn a_crash_is_recorded_up_to_its_end(lab: &Lab) {
    let source = "#include \"common.h\"\nKEEP void last_words(void) { burn(100); *(volatile int *)0 = 0; }\nint main(void) { last_words(); }";
    let program = lab.compile("crash", source, &[]);
    lab.shell(&format!("ulimit -c 0; {} -- {program}", record(lab))).exits(139).says("signal 11");
    assert_eq!(lab.info()["complete"], true);
    lab.folded(&[]).sampled().assert_share(";main;last_words", 0.7..=1.0);
}

fn a_killed_recorder_leaves_a_file_and_a_running_target(lab: &Lab) {
    let (recorder, target) = start_endless_recording(lab);
    recorder.signal("KILL");
    recorder.finish().exits(-9);
    let state = process_state(target);
    send_signal("KILL", target.into());
    assert!(matches!(state, Some('R' | 'D')), "the target's state is {state:?}");
    assert_eq!(lab.info()["complete"], false);
    assert!(lab.folded(&[]).sum(";main;seventy") > 0);
}

/// The kernel reads none of these parts, so the program still runs.
fn a_malformed_elf_file_costs_only_its_names(lab: &Lab) {
    const SECTION_TABLE: usize = 0x28;
    const SECTION_COUNT: usize = 0x3c;
    let rounds = lab.rounds_for_seconds("cpu_split", 0.1);
    let sound = fs::read(lab.path("cpu_split")).unwrap();
    let table = u64::from_le_bytes(sound[SECTION_TABLE..][..8].try_into().unwrap()) as usize;
    for damage in
        [SECTION_TABLE..SECTION_TABLE + 8, SECTION_COUNT..SECTION_COUNT + 4, table..sound.len(), table - 4000..table]
    {
        let mut bytes = sound.clone();
        bytes[damage].fill(0xfe);
        lab.write("bytes", bytes);
        lab.run(&["install", "bytes", "damaged"]).succeeds();
        lab.record(&["--", "./damaged", &rounds]).succeeds();
        lab.folded(&[]).sampled().assert_share(r";(damaged\+0x[0-9a-f]+|seventy|twenty|ten)(;|$)", 0.8..=1.0);
    }
}

fn a_run_without_samples_claims_no_share(lab: &Lab) {
    let outcome = lab.record(&["-F", "1", "--", "true"]).succeeds();
    if lab.info()["samples"] == 0 {
        assert!(outcome.stderr.to_lowercase().contains("no samples") && !outcome.stderr.contains("100%"), "{outcome}");
    }
    for reader in [&["report"][..], &["report", "--tree"], &["script"], &["export", "-f", "flamegraph", "-o", "-"]] {
        lab.wallprof(reader).succeeds();
    }
}
