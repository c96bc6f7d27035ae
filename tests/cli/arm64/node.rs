//! Node on arm64. The guest has none, so these try each target/runtimes/arm64-node*/node, as from nodejs.org.

use std::fs;

use super::{Check, Runs};
use crate::node::{assert_lines, assert_machinery, script};
use crate::support::{Lab, report_skip};

pub const CHECKS: &[Check] = &[
    Check {
        name: "node-lines",
        runs: Runs::OnUsualGuest,
        prepare: |lab| prepare(lab, "lines.mjs"),
        script: "for at in $(cat nodes); do cp $at/node /tmp/node; \
            wallprof record -q -o $at/lines --syscalls -- /tmp/node --allow-natives-syntax lines.mjs > /tmp/printed; \
            cp /tmp/printed $at; done",
        verify: |lab, _| {
            for_each_recording(lab, "lines", |at| assert_lines(lab, &lab.read(&format!("{at}/printed")), at))
        },
    },
    Check {
        name: "node-machinery",
        runs: Runs::OnUsualGuest,
        prepare: |lab| prepare(lab, "machinery.js"),
        script: "for at in $(cat nodes); do cp $at/node /tmp/node; \
            wallprof record -q -o $at/machinery -- /tmp/node machinery.js; done",
        verify: |lab, _| for_each_recording(lab, "machinery", |at| assert_machinery(lab, at)),
    },
];

fn prepare(lab: &Lab, name: &str) {
    script(lab, name);
    let installed = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/target/runtimes")).into_iter().flatten();
    let mut folders = Vec::new();
    for folder in installed.map(Result::unwrap) {
        let at = folder.file_name().into_string().unwrap();
        if at.starts_with("arm64-node") {
            lab.shell(&format!("mkdir -p {at} && cp {:?} {at}", folder.path().join("node"))).succeeds();
            folders.push(at);
        }
    }
    if folders.is_empty() {
        report_skip("a Node for arm64 in target/runtimes");
    }
    lab.write("nodes", folders.join("\n"));
}

fn for_each_recording(lab: &Lab, name: &str, verify: impl Fn(&str)) {
    for at in lab.read("nodes").lines() {
        fs::rename(lab.path(&format!("{at}/{name}")), lab.path("wallprof.data")).unwrap();
        verify(at);
    }
}
