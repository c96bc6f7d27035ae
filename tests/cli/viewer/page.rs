//! The page in a real browser, and what `export` puts into it.

use super::{EVERYTHING, FIXTURES, SCRIPTS, serve};
use crate::support::{Lab, Need};

const PLAYWRIGHT: Need =
    Need::Works(concat!("test -d '", env!("CARGO_MANIFEST_DIR"), "/tests/viewer/node_modules/playwright-core'"));

#[test]
fn works_in_chromium() {
    let lab = Lab::new();
    require!(lab, Need::Tool("node"), Need::Tool("chromium"), PLAYWRIGHT);
    lab.install(EVERYTHING.as_ref());
    let (_server, address) =
        serve(&lab, &format!("./wallprof view --no-open everything.data --source-dir '{FIXTURES}'"));
    let script = format!("{SCRIPTS}/page.mjs");
    lab.run(&["node", "--test-reporter=dot", &script, &address]).succeeds();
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
