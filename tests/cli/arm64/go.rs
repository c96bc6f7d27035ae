//! Go on arm64, with each toolchain.

use std::fs;

use super::{Check, Runs};
use crate::go::{case, toolchains};
use crate::go_probes::{assert_calls, assert_heap, assert_waits};
use crate::support::{Lab, Need};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// Records a case of tests/language-cases, once for each toolchain.
macro_rules! case {
    ($name:literal, $runs:expr, $flags:literal) => {
        Check {
            name: $name,
            runs: $runs,
            prepare: |lab| build_case(lab, $name),
            script: concat!(
                "for at in ",
                $name,
                ".*/; do wallprof record -q -o $at/data ",
                $flags,
                " -- $at/run; done"
            ),
            verify: |lab, _| verify_case(lab, $name),
        }
    };
}

/// Records one mode of tests/targets/probed.go, once for each toolchain.
macro_rules! probed {
    ($mode:literal, $flag:literal, $verify:expr) => {
        Check {
            name: concat!("go-probed-", $mode),
            runs: Runs::OnUsualGuest,
            prepare: build_probed,
            script: concat!(
                "for at in go-probed.*/; do wallprof record -q -o $at/",
                concat!($mode, " '", $flag, "' -- $at/run ", $mode, "; done")
            ),
            verify: |lab, _| for_each_recording(lab, "go-probed", $mode, $verify),
        }
    };
}

pub const CHECKS: &[Check] = &[
    case!("go-runtime-paths", Runs::Always, "--syscalls"),
    case!("go-nested-callbacks", Runs::OnEveryGuest, "--syscalls"),
    case!("go-cgo", Runs::OnUsualGuest, "--syscalls"),
    case!("go-cpu-split", Runs::OnUsualGuest, ""),
    case!("go-stripped", Runs::OnUsualGuest, "--syscalls"),
    case!("go-syscalls-stack-growth", Runs::OnUsualGuest, "--syscalls"),
    probed!("calls", r"--calls=^main\.(descend|medium|huge|leaf)$", assert_calls),
    probed!("heap", "--heap", assert_heap),
    probed!("waits", "--goroutines", assert_waits),
];

/// Runs `build` with `$GO`, and with `$at` for the folder that it is to fill.
fn build_with_each(lab: &Lab, name: &str, build: &str) {
    require!(lab, Need::Tool("go"));
    for (index, go) in toolchains().iter().enumerate() {
        let environment = format!("GO='{go}' GOARCH=arm64 GOCACHE={PROJECT}/target/go-cache");
        lab.shell(&format!("export {environment}; at={name}.{index}; mkdir -p $at && {build}")).succeeds();
    }
}

fn build_case(lab: &Lab, name: &str) {
    build_with_each(lab, name, &format!("{:?} build $at", case(name).join("case")));
}

fn build_probed(lab: &Lab) {
    let source = format!("{PROJECT}/tests/targets/probed.go");
    build_with_each(lab, "go-probed", &format!("CGO_ENABLED=0 $GO build -o $at/run '{source}'"));
}

fn for_each_recording(lab: &Lab, name: &str, file: &str, verify: impl Fn(&Lab)) {
    require!(lab, Need::Tool("go"));
    for (index, go) in toolchains().iter().enumerate() {
        eprintln!("with {go}");
        fs::copy(lab.path(&format!("{name}.{index}/{file}")), lab.path("wallprof.data")).unwrap();
        verify(lab);
    }
}

fn verify_case(lab: &Lab, name: &str) {
    const CHECK: &str = "import check, sys
failures = check.check('go.expect', {metric: open('go.' + metric).read() for metric in ['cpu', 'syscalls']})
sys.exit('\\n'.join(failures) or None)";
    // Go has no trampoline of its own here, so its signal handlers return to the kernel's.
    let rules = fs::read_to_string(case(name).join("expect")).unwrap();
    lab.write("go.expect", rules.replace(r"runtime\.sigreturn[^;]*", "__kernel_rt_sigreturn"));
    for_each_recording(lab, name, "data", |lab| {
        for metric in ["cpu", "syscalls"] {
            let folded = lab.wallprof(&["export", "-f", "folded", "--metric", metric, "-o", "-"]);
            lab.write(&format!("go.{metric}"), folded.stdout);
        }
        lab.run(&["env", &format!("PYTHONPATH={PROJECT}/tests/cases"), "python3", "-B", "-c", CHECK]).succeeds();
    });
}
