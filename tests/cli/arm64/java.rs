//! HotSpot on arm64, with Debian's JDK.

use super::{Check, Runs};
use crate::java::{KEEP_RUNGS, MIX_RUNGS, assert_ladder, assert_traces, install_library, install_programs};
use crate::support::Lab;

pub const CHECKS: &[Check] = &[
    Check {
        name: "java-traces",
        runs: Runs::OnUsualGuest,
        prepare: install_java,
        script: "$record --syscalls -- sh java.sh -Xbatch demo.Traces libtraces.so",
        verify: assert_traces,
    },
    Check {
        name: "java-ladder",
        runs: Runs::OnUsualGuest,
        prepare: install_java,
        script: "$record -- sh java.sh @mixed-rungs demo.Ladder 2",
        verify: |lab, _| assert_ladder(&lab.folded(&[]), "mixed"),
    },
];

fn install_java(lab: &Lab) {
    if lab.path("java.sh").exists() {
        return;
    }
    let guest = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest-arm64");
    let package = lab.run(&[guest, "--package", "openjdk-17-jre-headless"]).succeeds().stdout;
    lab.run(&["cp", "-a", package.trim(), "jre"]).succeeds();
    lab.write(
        "java.sh",
        "ln -rsf jre/etc/* /etc && exec jre/usr/lib/jvm/java-17-*/bin/java -XX:-UsePerfData -XX:+UseG1GC \"$@\"",
    );
    lab.write("mixed-rungs", format!("{KEEP_RUNGS} {MIX_RUNGS}"));
    install_programs(lab);
    install_library(lab);
}
