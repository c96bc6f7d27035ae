//! The page in a real browser, and what `export` puts into it.

use super::{EVERYTHING, FIXTURES, SCRIPTS, record_server, record_with_losses, serve};
use crate::support::{Lab, Need, Recorder};

const PLAYWRIGHT: Need =
    Need::Works(concat!("test -d '", env!("CARGO_MANIFEST_DIR"), "/tests/viewer/node_modules/playwright-core'"));

const SCRIPT_WITH_A_LONG_LINE: &str = "\
def crunch():
    for number in range(4_000_000): number * number  # This comment goes on for long enough to be wider than \
most windows have room for, so that it takes scrolling to get to the end of a long line
crunch()
";

/// Runs one of the scripts that use the page.
fn use_in(lab: &Lab, browser: &str, script: &str, address: &str) {
    let (browser, script) = (format!("VIEWER_BROWSER={browser}"), format!("{SCRIPTS}/{script}"));
    lab.run(&["env", &browser, "node", "--test-reporter=spec", &script, address]).succeeds();
}

fn use_stored_files(browser: &'static str, script: &str) {
    let lab = Lab::new();
    require!(lab, Need::Tool("node"), Need::Tool(browser), PLAYWRIGHT);
    for name in ["everything", "marked", "merged"] {
        lab.install(format!("{FIXTURES}/v1/{name}.data").as_ref());
    }
    let (_server, address) =
        serve(&lab, &format!("./wallprof view --no-open everything.data --source-dir '{FIXTURES}'"));
    use_in(&lab, browser, script, &address);
}

fn use_new_recordings(browser: &'static str) {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    require!(lab, Need::Tool("node"), Need::Tool(browser), PLAYWRIGHT);
    require!(lab, Need::Tool("make"), Need::Tool("/usr/bin/python3"));
    for number in 1..=25 {
        lab.write(&format!("f{number}.c"), "#include <stdio.h>\nint f(char *text) { return puts(text); }\n");
    }
    lab.write("Makefile", "all: $(patsubst %.c,%.o,$(wildcard *.c))\n%.o: %.c\n\tgcc -O2 -c $<\n");
    lab.record(&["-o", "build.data", "--heap", "--", "make", "-s", "-j2"]).succeeds();
    record_server(&lab, "server.data");
    lab.record(&["-o", "files.data", "--syscalls", "--memory", "--", &lab.workload("file_io")]).succeeds();
    lab.write("crunch.py", SCRIPT_WITH_A_LONG_LINE);
    lab.record(&["-o", "python.data", "--", "/usr/bin/python3", "crunch.py"]).succeeds();
    record_with_losses(&lab, "lost.data");
    use_in(&lab, browser, "recorded.mjs", "");
}

#[test]
fn stored_files_work_in_chromium() {
    use_stored_files("chromium", "page.mjs");
}

#[test]
fn new_recordings_work_in_chromium() {
    use_new_recordings("chromium");
}

#[test]
fn the_basics_work_in_firefox() {
    use_stored_files("firefox-esr", "page/basics.mjs");
}

#[test]
#[ignore = "takes minutes"]
fn all_works_in_firefox() {
    use_stored_files("firefox-esr", "page.mjs");
    use_new_recordings("firefox-esr");
}

#[test]
fn export_says_what_a_page_cannot_leave_out() {
    let lab = Lab::new();
    lab.wallprof(&["export", EVERYTHING, "-o", "page.html", "--pid", "17865"]).succeeds().says("holds all processes");
    assert!(lab.read("page.html").starts_with("<!doctype html>"));
    lab.wallprof(&["export", EVERYTHING, "-f", "html", "-o", "pages", "--per-process"]).exits(1).says("--per-process");
    let with_source = ["export", EVERYTHING, "-o", "page.html", "--with-source", "--source-dir", "nowhere"];
    lab.wallprof(&with_source).exits(1).says("nowhere");
}
