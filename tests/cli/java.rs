//! HotSpot's frames, on Debian's JDK and on each one in target/runtimes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use crate::cases::run_cases_with;
use crate::support::{Folded, Lab, Need, Running, assert_time, wait_until};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const JDK: Need = Need::Tool("javac");
pub const KEEP_RUNGS: &str = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,demo.*::rung*";
/// Calls between compiled and interpreted rungs go through adapters.
pub const MIX_RUNGS: &str = "-XX:CompileCommand=exclude,demo.*::rung2 -XX:CompileCommand=exclude,demo.*::rung4";

for_each_recorder!([bpf: BPF] every_case_with_every_version, no_sample_skips_a_caller);
for_each_recorder!([bpf: BPF] unloaded_classes_lend_no_names, a_damaged_stack_gives_no_other_names);
for_each_recorder!([bpf: BPF] a_stripped_jvm_in_a_sandbox, other_jvms_are_named);
for_each_recorder!([bpf: BPF, ptrace: PTRACE] lines_are_javas_own);
for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY] an_attached_jvm);

/// `.ci/runtimes` installs those beside Debian's.
fn javas() -> Vec<String> {
    let installed = fs::read_dir(format!("{PROJECT}/target/runtimes")).into_iter().flatten();
    let programs = installed.map(|folder| folder.unwrap().path().join("bin/java")).filter(|path| path.exists());
    programs.map(|path| path.to_str().unwrap().to_owned()).chain(["java".into()]).collect()
}

fn debians_home(lab: &Lab) -> PathBuf {
    let javac = lab.shell("realpath $(command -v javac)").succeeds().stdout;
    Path::new(javac.trim()).ancestors().nth(2).unwrap().into()
}

/// Puts the programs of tests/workloads/java in the folder `demo`. They are compiled once.
pub fn install_programs(lab: &Lab) {
    static CLASSES: OnceLock<Vec<(String, Vec<u8>)>> = OnceLock::new();
    let classes = CLASSES.get_or_init(|| {
        let folder = tempfile::tempdir().unwrap();
        let script =
            format!("javac -J-XX:TieredStopAtLevel=1 --release 11 -d . '{PROJECT}'/tests/workloads/java/*.java");
        Running::start(Command::new("sh").args(["-c", &script]).current_dir(&folder)).finish().succeeds();
        let files = fs::read_dir(folder.path().join("demo")).unwrap().map(Result::unwrap);
        files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect()
    });
    lab.run(&["mkdir", "-p", "demo"]).succeeds();
    classes.iter().for_each(|(name, bytes)| lab.write(&format!("demo/{name}"), bytes));
}

/// Builds the programs' native methods, as `libtraces.so`.
pub fn install_library(lab: &Lab) {
    let headers = format!("-I{}/include", debians_home(lab).display());
    let flags = ["-shared", "-fPIC", &headers, &format!("{headers}/linux")];
    lab.compile("libtraces.so", include_str!("../workloads/java/traces.c"), &flags);
}

/// `arguments` are split at spaces. Returns what the program printed.
fn record(lab: &Lab, options: &[&str], java: &str, arguments: &str) -> String {
    let command = [java, "-XX:-UsePerfData"].into_iter().chain(arguments.split_whitespace());
    lab.record(&[&["-q"], options, &["--"], &Vec::from_iter(command)].concat()).succeeds().stdout
}

fn every_case_with_every_version(lab: &Lab) {
    require!(lab, JDK);
    lab.measures_time();
    let cases = ["cpu-split", "waits-and-reads"].map(|name| format!("{PROJECT}/tests/language-cases/java-{name}"));
    for java in javas() {
        // These builds name their JVM, so they are not shared.
        let builds = lab.path(&format!("builds{}", java.replace('/', "-")));
        fs::create_dir_all(&builds).unwrap();
        let arguments = [&cases[0], &cases[1], "--builds", builds.to_str().unwrap()];
        run_cases_with(lab, &arguments, &[("JAVA", &java), ("JAVAC", &format!("{java}c"))]);
    }
}

/// For each call of `mkdir`, the frames that it has of the package `demo`.
fn marked_calls(lab: &Lab) -> Vec<Vec<Value>> {
    let calls = lab.events("syscall").into_iter().filter(|call| call["name"].as_str().unwrap().starts_with("mkdir"));
    let is_own = |frame: &&Value| {
        frame["file"].as_str().is_some_and(|file| file.starts_with("demo/") && file.ends_with(".java"))
    };
    calls.map(|call| call["stack"].as_array().unwrap().iter().filter(is_own).cloned().collect()).collect()
}

/// `printed` is the output of `Traces`.
pub fn assert_traces(lab: &Lab, printed: &str) {
    let found = marked_calls(lab).into_iter().map(|frames| {
        let place =
            |frame: &Value| format!("{}:{} ", frame["function"].as_str().unwrap(), frame["line"].as_u64().unwrap_or(0));
        String::from_iter(frames.iter().skip(1).map(place))
    });
    let (found, printed) = (Vec::from_iter(found), Vec::from_iter(printed.lines()));
    assert!(found.len() == printed.len() && found.len() > 400, "{} calls for {} lines", found.len(), printed.len());
    let calls = lab.folded(&["-m", "syscalls"]).matching(r"Traces\.ask_.*\[syscall mkdir");
    // A virtual thread that has resumed has its outer frames on the heap.
    let is_resumed = |found: &str, printed: &str| printed.contains("onVirtualThread") && printed.starts_with(found);
    for (found, printed) in found.iter().zip(&printed) {
        assert!(found == printed || is_resumed(found, printed), "{found}\nis not\n{printed}\n{calls}");
    }
    assert_eq!(calls.sum(r"\[truncated\]|\[unknown"), 0, "{calls}");
    let through_c = r"Thread\.run_\[j\];(.*;)?demo\.Traces\$\$Lambda\.run_\[j\];.*throughC_\[j\];Java_demo_Traces_throughC;.*calledBack";
    assert!(calls.sum(through_c) > 0 && calls.sum(through_c) == calls.sum("calledBack"), "{calls}");
    let of_virtual_thread = printed.iter().filter(|line| line.contains("onVirtualThread")).count();
    assert_eq!(
        calls.sum(r"ForkJoinWorkerThread\.run_.*;jdk\.internal\.vm\.Continuation\.run_"),
        of_virtual_thread as u64
    );
}

/// Java's own view of each system call's stack is the right answer.
fn lines_are_javas_own(lab: &Lab) {
    require!(lab, JDK);
    install_programs(lab);
    install_library(lab);
    for java in javas() {
        assert_traces(lab, &record(lab, &["--syscalls"], &java, "-Xbatch demo.Traces libtraces.so"));
    }
}

/// Each stack of `Ladder` has its rungs from the first on, or is marked.
pub fn assert_ladder(stacks: &Folded, what: &str) {
    let rung = |number| format!(r"[^;]*\.rung{number}_\[j\](;[^;]*(Lambda|MethodHandle|\$Holder)[^;]*)*");
    let rungs = (0..=8).rev().fold(String::new(), |inner, number| format!("(;{}{inner})?", rung(number)));
    // The JVM calls Java code of its own to link a call.
    let whole = format!(r";JavaMain;.*;demo\.Ladder\.main_\[j\]{rungs}(;([^d;]|d[^e])[^;]*)*$");
    let stacks =
        stacks.sampled().without(r"Lambda\.applyAsLong_\[j\]$").matching(r"\.rung\d_|\[truncated\]|\[unknown Java");
    let wrong = stacks.without(&whole).without(r"\[truncated\]|\[unknown Java");
    // A stale return address can pass every check, though hardly ever.
    assert!(wrong.total() <= stacks.total() / 200, "{what}: {wrong}");
    assert!(stacks.share(&whole) >= 0.95, "{what}: {}", stacks.without(&whole));
    assert!(stacks.sum(r"\.rung8_\[j\]") > 0, "{what}: {stacks}");
}

fn no_sample_skips_a_caller(lab: &Lab) {
    require!(lab, JDK);
    install_programs(lab);
    let modes = [
        "-Xint",
        "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "-XX:-TieredCompilation -XX:+PreserveFramePointer -XX:+UseParallelGC",
        MIX_RUNGS,
    ];
    for java in javas() {
        for mode in modes {
            record(lab, &["-F", "3000"], &java, &format!("{KEEP_RUNGS} {mode} demo.Ladder 0.4"));
            assert_ladder(&lab.folded(&[]), &format!("{java} {mode}"));
        }
    }
}

fn unloaded_classes_lend_no_names(lab: &Lab) {
    require!(lab, JDK);
    lab.measures_time();
    install_programs(lab);
    for java in javas() {
        let flags = "-Xbatch -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=3m -XX:+UseSerialGC -Xmx16m";
        record(lab, &["--syscalls"], &java, &format!("{flags} demo.Unloading 40"));
        let (calls, mut named) = (marked_calls(lab), 0);
        for (index, frames) in calls.iter().enumerate() {
            let names = frames.iter().map(|frame| frame["function"].as_str().unwrap());
            let jobs = Vec::from_iter(names.filter(|name| name.contains("$Job")));
            let own = format!("$Job{}.", 1000 + index / 3);
            assert_time(jobs.iter().all(|name| name.contains(&own)), format!("{java}: {own} is not {jobs:?}"));
            named += usize::from(jobs.len() == 2);
        }
        assert_eq!(calls.len(), 120, "{java}");
        // The first event at an address that has just changed hands could be in either class.
        assert_time(named >= 30, format!("{java}: only {named} calls have both names"));
    }
}

fn a_damaged_stack_gives_no_other_names(lab: &Lab) {
    require!(lab, JDK);
    install_programs(lab);
    install_library(lab);
    for mode in ["-Xint", "-Xcomp -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,demo.*::*"] {
        record(lab, &["--syscalls"], "java", &format!("{mode} demo.Damage libtraces.so"));
        let calls = lab
            .folded(&["-m", "syscalls"])
            .matching(r"Java_demo_Damage_scribble;.*\[syscall getppid\]|^[^;]*;\[truncated\].*getppid");
        let whole = r";JavaMain;.*\.main_\[j\];[^;]*\.outer_\[j\];[^;]*\.inner_\[j\];[^;]*\.scribble_\[j\];";
        assert!(calls.total() == 640 && calls.sum(whole) > 320 && calls.sum(r"\[truncated\]") > 0, "{calls}");
        assert_eq!(calls.sum(r";([^d;]|d[^e])[^;]*_\[j\]"), 0, "{calls}");
    }
}

fn an_attached_jvm(lab: &Lab) {
    require!(lab, JDK);
    install_programs(lab);
    let command = format!("java -XX:-UsePerfData {KEEP_RUNGS} demo.Ladder 60");
    let target = lab.start(&Vec::from_iter(command.split(' ')));
    wait_until("the JVM runs", || lab.path("ready").exists());
    let pid = target.pid().to_string();
    lab.record(&["-p", &pid, "-d", "1"]).succeeds();
    assert_ladder(&lab.folded(&[]), "attached");
    if lab.is_root() {
        lab.wallprof(&["stacks", "-p", &pid]).succeeds().prints("java.lang.ref.Reference$ReferenceHandler.run");
    }
}

fn a_stripped_jvm_in_a_sandbox(lab: &Lab) {
    require!(lab, JDK, Need::BUBBLEWRAP);
    install_programs(lab);
    let library = format!("{}/lib/server/libjvm.so", debians_home(lab).display());
    lab.run(&["strip", "-o", "stripped", &library]).succeeds();
    let sandbox = format!("--unshare-all --dev-bind / / --proc /proc --bind stripped {library}");
    let command = format!("-q -- bwrap {sandbox} java -XX:-UsePerfData -Xshare:off demo.Ladder 0.3");
    lab.record(&Vec::from_iter(command.split(' '))).succeeds();
    let stacks = lab.folded(&[]).sampled().matching(r"\.rung\d_");
    assert!(stacks.total() > 0 && stacks.sum("JavaCalls") == 0, "{stacks}");
    stacks.assert_share(r";JavaMain;.*;demo\.Ladder\.main_\[j\];demo\.Ladder\.rung0_", 0.95..=1.0);
}

fn other_jvms_are_named(lab: &Lab) {
    let tables = r#"
        const char *release = RELEASE, *description = DESCRIPTION;
        void *fields[][4] = {
            {"Abstract_VM_Version", "_s_vm_release", "char*", &release},
            {"Abstract_VM_Version", "_s_internal_vm_info_string", "char*", &description},
            {"Abstract_VM_Version", "_vm_security_version", "int", &release}, {0}}, *none[4];
        #define TABLE(name, rows) void *gHotSpotVM##name##s = rows; long gHotSpotVM##name##EntryArrayStride; \
            __attribute__((constructor)) static void fill##name(void) { gHotSpotVM##name##EntryArrayStride = 32; }
        #define COLUMN(name, offset) long gHotSpotVM##name##Offset = offset;
        TABLE(Struct, fields) TABLE(Type, none) TABLE(IntConstant, none)
        COLUMN(StructEntryTypeName, 0) COLUMN(StructEntryFieldName, 8) COLUMN(StructEntryTypeString, 16)
        COLUMN(StructEntryIsStatic, 24) COLUMN(StructEntryOffset, 24) COLUMN(StructEntryAddress, 24)
        COLUMN(TypeEntryTypeName, 0) COLUMN(TypeEntrySize, 8) COLUMN(IntConstantEntryName, 0) COLUMN(IntConstantEntryValue, 8)
    "#;
    let hotspot = |release, variant| tables.replace("RELEASE", release).replace("DESCRIPTION", variant);
    let source = "#include <unistd.h>\nint main(void) { for (int i = 0; i < 30; i++) usleep(10000); }";
    let host = lab.compile("host", source, &[]);
    for (library, cause) in [
        (hotspot(r#""40.0.1+9""#, r#""Server VM""#), "it is Java 40, and wallprof knows OpenJDK 11 to 25"),
        (hotspot(r#""21.0.1+9""#, r#""Server VM""#), "it is a build of Java 21 that does not describe"),
        (hotspot(r#""21.0.1+9""#, r#""Zero VM""#), "it is the Zero variant"),
        ("int JNI_CreateJavaVM;".into(), "it is not HotSpot"),
    ] {
        lab.compile("libjvm.so", &library, &["-shared", "-fPIC"]);
        let outcome = lab.record(&["--", "env", "LD_PRELOAD=./libjvm.so", &host]).succeeds();
        assert_eq!(outcome.says(cause).stderr.matches("libjvm.so has native frames only").count(), 1);
    }
}
