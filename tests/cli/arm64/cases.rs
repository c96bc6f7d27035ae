//! The C and C++ programs of tests/cases, built for arm64. tests/targets/arm64 replaces the files that hold x86 code.

use super::{Check, Runs};
use crate::support::Lab;

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// A case's check, as `NAME: RUNS`, or with `, SUFFIX, COMPILER'S FLAGS, RECORDER'S FLAGS` for a variant.
macro_rules! case {
    ($case:literal: $runs:ident) => {
        case!($case: $runs, "", "", "")
    };
    ($case:literal: $runs:ident, $suffix:literal, $compiler:literal, $recorder:literal) => {
        Check {
            name: concat!("case-", $case, $suffix),
            runs: Runs::$runs,
            prepare: |lab| build(lab, $case, concat!($case, $suffix), $compiler),
            script: concat!(". ./cases/", $case, $suffix, ".sh; $record $flags ", $recorder, " -- ./run; echo $?"),
            verify: |lab, status| verify(lab, $case, status),
        }
    };
}

pub const CHECKS: &[Check] = &[
    case!("address-sanitizer-heap": OnUsualGuest),
    case!("allocator-entry-points": OnUsualGuest),
    case!("asm-leaf-without-cfi": OnUsualGuest),
    case!("asm-middle-without-cfi": OnUsualGuest),
    case!("call-at-function-end": OnUsualGuest),
    case!("debug-frame-only": OnUsualGuest),
    case!("debuglink-zlib": OnUsualGuest),
    case!("deletes-itself": OnUsualGuest),
    case!("dlclose-address-reuse": OnEveryGuest),
    case!("dlmopen-namespace": OnUsualGuest),
    case!("dlopen-deepbind": OnUsualGuest),
    case!("dlopen-runpath": OnUsualGuest),
    case!("dwz-debug-sup": OnUsualGuest),
    case!("ends-by-sigkill": OnUsualGuest),
    case!("exit-status-three": OnUsualGuest),
    case!("fork-while-allocating": OnEveryGuest),
    case!("gc-sections-dead-code": OnUsualGuest),
    case!("jit-in-memfd": OnEveryGuest),
    case!("lazy-binding-resolver": OnUsualGuest),
    case!("lld-pie-and-library": OnEveryGuest),
    case!("main-thread-exits-first": OnUsualGuest),
    case!("many-threads": OnEveryGuest),
    case!("mini-debug-info": OnUsualGuest),
    case!("musl-dynamic": OnUsualGuest),
    case!("musl-dynamic-heap": OnUsualGuest),
    case!("musl-static": OnUsualGuest),
    case!("musl-threads-and-signals": OnEveryGuest),
    case!("no-section-headers": OnUsualGuest),
    case!("private-mount": OnUsualGuest),
    case!("recursion": OnEveryGuest),
    case!("signal-handler": OnUsualGuest),
    case!("signal-on-alternate-stack": OnEveryGuest),
    case!("split-dwarf-inline": OnUsualGuest),
    case!("static-executable": OnEveryGuest),
    case!("text-on-anonymous-pages": OnUsualGuest),
    case!("two-pid-namespaces": OnUsualGuest),
    case!("vdso-clock": OnEveryGuest),
    case!("very-long-name": OnUsualGuest),
    case!("vfork-parent": Always),
    case!("signal-handler": OnEveryGuest, "-signed", "-mbranch-protection=standard", ""),
    case!("recursion": OnUsualGuest, "-signed", "-mbranch-protection=standard", ""),
    // Its unwind entries have a mark that makes them unreadable, so frames are inferred.
    case!("lazy-binding-resolver": OnUsualGuest, "-second-key", "-mbranch-protection=bti+pac-ret+leaf+b-key", ""),
    case!("musl-threads-and-signals": OnUsualGuest, "-perf", "", "--source perf"),
    case!("signal-on-alternate-stack": OnUsualGuest, "-perf", "-mbranch-protection=standard", "--source perf"),
    case!("vfork-parent": OnUsualGuest, "-perf", "", "--source perf"),
];

/// Builds a case in `cases/FOLDER`, beside a script that copies it to the guest's own disk and sets `$flags`. Debug
/// information points into the folder, so the copy has the same path.
fn build(lab: &Lab, case: &str, folder: &str, compiler_flags: &str) {
    let built = lab.path(&format!("cases/{folder}"));
    let script = format!(
        r#"set -e; mkdir -p cases; cp -r {TESTS}/cases/{case} {built:?}.source; cd {built:?}.source
        [ ! -d {TESTS}/targets/arm64/{case} ] || cp {TESTS}/targets/arm64/{case}/* .
        sed -i 's/^flags="/&{compiler_flags} /' case; ./case build {built:?}"#
    );
    lab.shell(&script).succeeds();
    let expect = std::fs::read_to_string(format!("{TESTS}/cases/{case}/expect")).unwrap();
    let flags = [("\nsyscalls ", "--syscalls"), ("\nalloc-", "--heap"), ("\nleaked-", "--heap")];
    let flags = flags.into_iter().filter(|(metric, _)| expect.contains(metric)).map(|(_, flag)| flag);
    let mut flags = Vec::from_iter(flags);
    flags.dedup();
    let enter = format!("mkdir -p {built:?}; cp -a cases/{folder}/. {built:?}; cd {built:?}");
    lab.write(&format!("cases/{folder}.sh"), format!("{enter}; flags='{}'\n", flags.join(" ")));
}

fn verify(lab: &Lab, case: &str, printed: &str) {
    const JUDGE: &str = "import check, subprocess, sys
rules, status = check.parse(sys.argv[1])
export = lambda metric: ['./wallprof', 'export', '-f', 'folded', '--metric', metric, '-o', '-']
folded = {metric: subprocess.check_output(export(metric), text=True) for metric in {rule.metric for rule in rules}}
failures = check.check(sys.argv[1], folded) + [f'exit {sys.argv[2]}, not {status}'] * (sys.argv[2] != str(status))
sys.exit('\\n'.join(failures + [stacks[:20000] for stacks in folded.values()]) if failures else 0)";
    let (modules, expect) = (format!("PYTHONPATH={TESTS}/cases"), format!("{TESTS}/cases/{case}/expect"));
    lab.run(&["env", &modules, "python3", "-B", "-c", JUDGE, &expect, printed.lines().last().unwrap()]).succeeds();
}

#[test]
fn every_case_in_c_or_cpp_has_a_check() {
    let cases = std::fs::read_dir(format!("{TESTS}/cases")).unwrap().map(|entry| entry.unwrap().path());
    for case in cases.filter(|case| case.join("main.c").exists() || case.join("main.cpp").exists()) {
        let name = format!("case-{}", case.file_name().unwrap().to_str().unwrap());
        assert!(name.contains("i386") || CHECKS.iter().any(|check| check.name == name), "{name}");
    }
}
