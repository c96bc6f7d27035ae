//! Node's frames, on the one on the PATH and on each one in target/runtimes.

use std::fs;

use serde_json::Value;

use crate::cases::run_cases_with;
use crate::support::{Lab, Need, report_skip, wait_until};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
pub const UNKNOWN: &str = r"\[unknown JavaScript function\]";

for_each_recorder!([bpf: BPF] every_case_with_every_version, lines_in_every_tier, dead_functions_lend_no_names);
for_each_recorder!([bpf: BPF] code_without_source_has_whole_stacks, a_stripped_and_deleted_node, an_unknown_version_is_named);
for_each_recorder!([bpf: BPF] a_short_run_is_traced_with_names);
for_each_recorder!([bpf: BPF, perf_as_nobody: PERF_AS_NOBODY, ptrace: PTRACE] attached);

/// Debian's is too old.
pub fn node_on_path(lab: &Lab) -> Option<String> {
    let found = lab.shell("node -p 'parseInt(process.versions.node) >= 20 ? process.execPath : process.exit(1)'");
    (found.status == 0).then(|| found.stdout.trim().to_owned())
}

/// `.ci/runtimes` installs those beside the one on the PATH. The newest comes last.
pub fn nodes(lab: &Lab) -> Vec<String> {
    let installed = fs::read_dir(format!("{PROJECT}/target/runtimes")).into_iter().flatten();
    let programs = installed.map(|folder| folder.unwrap().path().join("bin/node")).filter(|path| path.exists());
    let mut all = Vec::from_iter(programs.map(|path| path.to_str().unwrap().to_owned()));
    all.sort();
    all.splice(..0, node_on_path(lab));
    if all.is_empty() {
        report_skip("Node 20 or later");
    }
    all
}

pub fn script(lab: &Lab, name: &str) -> String {
    lab.install(format!("{PROJECT}/tests/workloads/node/{name}").as_ref())
}

fn every_case_with_every_version(lab: &Lab) {
    lab.measures_time();
    let cases = ["node-cpu-split", "node-files-and-async"].map(|case| format!("{PROJECT}/tests/language-cases/{case}"));
    for node in nodes(lab) {
        // These builds name their Node, so they are not shared.
        let builds = lab.path(&format!("builds{}", node.replace('/', "-")));
        fs::create_dir_all(&builds).unwrap();
        run_cases_with(lab, &[&cases[0], &cases[1], "--builds", builds.to_str().unwrap()], &[("NODE", &node)]);
    }
}

/// Node makes thousands of other calls, which are not worth parsing.
fn getppid_calls(lab: &Lab) -> Vec<Value> {
    let events = lab.wallprof(&["script"]).succeeds().stdout;
    let calls = events.lines().filter(|line| line.contains(r#""name":"getppid""#));
    calls.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn frames(call: &Value) -> impl Iterator<Item = (&str, &str, &Value)> {
    let frames = call["stack"].as_array().unwrap().iter();
    frames.map(|frame| (frame["function"].as_str().unwrap(), frame["module"].as_str().unwrap(), &frame["line"]))
}

/// What lines.mjs printed is the right answer.
pub fn assert_lines(lab: &Lab, printed: &str, node: &str) {
    let calls = getppid_calls(lab);
    let found = calls.iter().map(|call| {
        let own = frames(call).filter(|(_, module, _)| ["lines.mjs", "made.js"].contains(module)).skip(1);
        Vec::from_iter(own.map(|(_, module, line)| format!("{module}:{line}"))).join(" ")
    });
    let expected = printed.lines().filter(|line| *line != "Maglev is not enabled.");
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{node}");
    let calls = lab.folded(&["-m", "syscalls"]).matching(r"\[syscall getppid\]$");
    assert_eq!(calls.sum(&format!(r"\[truncated\]|{UNKNOWN}|Builtins_")), 0, "{node}: {calls}");
    let expected =
        [r";varied_\[js\];Shelf_\[js\];ask_", r";\(anonymous:37\)_\[js\];get size_\[js\];ask_", ";counted_", ";later_"];
    for stack in expected {
        assert!(calls.sum(stack) > 0 && calls.matching("Worker::Run").sum(stack) > 0, "{node}: {stack} in {calls}");
    }
}

fn lines_in_every_tier(lab: &Lab) {
    let (nodes, script) = (nodes(lab), script(lab, "lines.mjs"));
    let runs = nodes.iter().map(|node| (node, "--opt")).chain(nodes.last().map(|node| (node, "--jitless")));
    for (node, flag) in runs {
        let outcome = lab.record(&["-q", "--syscalls", "--", node, flag, "--allow-natives-syntax", &script]);
        assert_lines(lab, &outcome.succeeds().stdout, node);
    }
    if !nodes.is_empty() {
        let report = lab.json(&["report", "-m", "syscalls", "--focus", "^twin$"]);
        let twins = report["rows"].as_array().unwrap().iter().filter(|row| row["name"] == "twin");
        let lines = Vec::from_iter(twins.map(|row| row["line"].as_u64().unwrap()));
        assert!(lines.len() == 2 && lines[0].abs_diff(lines[1]) == 1, "{report}");
        lab.wallprof(&["annotate", "-m", "syscalls", "varied"]).succeeds().prints("const shelf = new Shelf();");
    }
}

fn dead_functions_lend_no_names(lab: &Lab) {
    let script = script(lab, "turnover.js");
    for node in nodes(lab) {
        for (mode, flag, count) in [
            ("code", "--compact-on-every-full-gc", 30),
            ("code", "--opt", 30),
            ("closures", "--max-semi-space-size=1", 500),
        ] {
            lab.record(&["-q", "--syscalls", "--", &node, "--expose-gc", "--single-threaded-gc", flag, &script, mode])
                .succeeds();
            let (mut seen, mut named) = (0, 0);
            for call in getppid_calls(lab) {
                let job = frames(&call).map(|(function, ..)| function).find(|function| function.starts_with("job"));
                let marks = ["[unknown JavaScript function]", "[stack dropped]"];
                let is_marked = frames(&call).any(|(function, ..)| marks.contains(&function));
                assert!(job.map_or(is_marked, |job| job == format!("job{}", seen % 100)), "{node}: {seen} {call}");
                (seen, named) = (seen + 1, named + u32::from(job.is_some()));
            }
            assert!(seen == count && named >= count / 10, "{node} {mode}: {named} of {seen}");
        }
    }
}

pub fn assert_machinery(lab: &Lab, node: &str) {
    let cpu = lab.folded(&["--no-kernel"]).sampled();
    for (caller, leaf) in [("inWasm", r"\[WebAssembly\]"), ("inRegExp", r"\[regular expression\]"), ("inBuiltins", "")]
    {
        let stacks = cpu.matching(&format!(r";_start;.*;until_\[js\];{caller}_\[js\]"));
        assert!(stacks.total() > 30_000_000 && stacks.share(&format!("{leaf}$")) > 0.3, "{node}: {caller} in {cpu}");
    }
    cpu.assert_time_share(&format!(r"\[truncated\]|{UNKNOWN}"), 0.0..=0.03);
    let (folded, shown) = (cpu.sum(r"_\[js\];(Builtins_|\[builtin\])"), lab.folded(&["--interpreter"]));
    assert!(folded == 0 && shown.sum(r";inBuiltins_\[js\];(Builtins_|\[builtin\])") > 0, "{node}: {shown}");
}

fn code_without_source_has_whole_stacks(lab: &Lab) {
    lab.measures_time();
    let script = script(lab, "machinery.js");
    for node in nodes(lab) {
        lab.record(&["--", &node, &script]).succeeds();
        assert_machinery(lab, &node);
    }
}

/// V8 cannot map its builtins again from a file that has no name, so it copies them.
fn a_stripped_and_deleted_node(lab: &Lab) {
    require!(lab, Need::Tool("strip"));
    lab.measures_time();
    let (Some(node), script) = (nodes(lab).pop(), script(lab, "machinery.js")) else { return };
    let library = lab.shell(&format!("ldd {node} | awk '/libnode/ {{print $3}}'")).stdout;
    let (file, start) = match library.trim() {
        "" => (&*node, "exec /proc/self/fd/3".into()),
        library => (library, format!("LD_PRELOAD=/proc/self/fd/3 exec {node}")),
    };
    lab.run(&["strip", "-o", "renamed", file]).succeeds();
    lab.record(&["--", "sh", "-c", &format!("exec 3<renamed; rm renamed; {start} {script}")]).succeeds();
    assert_machinery(lab, &node);
}

fn an_unknown_version_is_named(lab: &Lab) {
    let source = "int _ZN2v88internal7Version6major_E = 40, _ZN2v88internal7Version6minor_E = 2;\n\
        __asm__(\".text; .skip 13000000\");\nint main(void) { return 0; }";
    let outcome = lab.record(&["--", &lab.compile("nodejs", source, &[])]);
    outcome.succeeds().says("nodejs has native frames only: it has V8 40.2");
}

fn a_short_run_is_traced_with_names(lab: &Lab) {
    let Some(node) = nodes(lab).pop() else { return };
    let source = "function farewell() { console.log(1) } farewell(); setTimeout(() => {}, 300)";
    lab.trace(&["-e", "write", "--", &node, "-e", source]).succeeds().says("farewell ([eval])");
}

fn attached(lab: &Lab) {
    // Only root can reach those that are installed.
    let Some(node) = node_on_path(lab).or_else(|| nodes(lab).pop().filter(|_| lab.is_root())) else { return };
    lab.measures_time();
    let source = "function spin(x) { for (let i = 0; i < 1e6; i++) x ^= x + i; return x }\n\
        function nap() { fs.writeFileSync('ready', ''); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0) }\n\
        function work() { for (;;) globalThis.sink = spin(1) }\n\
        new worker_threads.Worker(`const fs = require('fs'); ${nap}; nap()`, { eval: true }); setTimeout(work)";
    let target = lab.start(&[&node, "-e", source]);
    wait_until("the worker runs", || lab.path("ready").exists());
    let pid = target.pid().to_string();
    lab.record(&["-p", &pid, "-d", "0.5"]).succeeds();
    lab.folded(&[]).sampled().assert_time_share(r";_start;.*;uv_run;.*;work_\[js\];spin_\[js\]", 0.8..=1.0);
    assert!(lab.folded(&["-m", "wait"]).sum(r"Worker::Run;.*;nap_\[js\];") > 0);
    lab.wallprof(&["stacks", "-p", &pid]).succeeds().prints("nap").prints("work");
    lab.record(&["--no-scripts", "-p", &pid, "-d", "0.1"]).succeeds();
    assert_eq!(lab.folded(&[]).sum(r"_\[js\]"), 0);
}
