//! The note on interpreters and JIT compilers whose code has no names.

use crate::support::{Lab, Need, Recorder};

const PERL: &str = "$x++ while (times)[0] < 0.15";
const SCRIPT: &str = "
function crunch(n) { let sum = 0; for (let i = 0; i < n; i++) sum = (sum * 31 + i) | 0; return sum; }
while (process.cpuUsage().user < 300000) crunch(100000);
require('fs').writeFileSync('pid', String(process.pid));
";

/// What the warnings of a file say has no names.
fn unnamed(lab: &Lab, file: &str) -> Vec<String> {
    let report = lab.json(&["report", file]);
    let warnings = report["warnings"].as_array().unwrap().iter().filter_map(|line| line.as_str());
    warnings.filter_map(|line| Some(line.strip_prefix("no names for ")?.split_once(" code (")?.0.into())).collect()
}

#[test]
fn perl_is_named_once_and_only_where_it_matters() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::Tool("perl"));
    let summary = lab.record(&["--", "sh", "-c", &format!("perl -e '{PERL}'; perl -e '{PERL}'")]).succeeds().stderr;
    assert_eq!(summary.matches("note: no names for Perl code").count(), 1, "{summary}");
    assert_eq!(unnamed(&lab, "wallprof.data"), ["Perl"]);

    let source = "#include <time.h>\nint main() { while (clock() < CLOCKS_PER_SEC / 2) for (volatile int i = 0; i < 99999; i++); }";
    lab.record(&["--", "sh", "-c", &format!("perl -e 1; {}", lab.compile("spin", source, &[]))]).succeeds();
    assert_eq!(unnamed(&lab, "wallprof.data"), [""; 0]);
}

#[test]
fn node_is_named_only_if_its_frames_are_not() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    require!(lab, Need::Tool("node"), Need::Tool("perf"));
    lab.write("crunch.js", SCRIPT);
    lab.record(&["--no-scripts", "--", "node", "crunch.js"]).succeeds().says("unless given --no-scripts");
    assert_eq!(unnamed(&lab, "wallprof.data"), ["Node's JavaScript"]);

    lab.shell("HOME=$PWD perf record -g -e cpu-clock:u -F 499 --no-bpf-event -B -N node crunch.js").succeeds();
    assert_eq!(unnamed(&lab, "perf.data"), ["Node's JavaScript"]);

    lab.record(&["--no-scripts", "--", "node", "--perf-basic-prof", "crunch.js"]).succeeds();
    let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", lab.read("pid")));
    assert_eq!(unnamed(&lab, "wallprof.data"), [""; 0]);
}

#[test]
fn generated_code_of_unknown_make_is_told_of() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    let source = r#"#include <string.h>
        #include <sys/mman.h>
        #include <time.h>
        int main() {
            char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            memcpy(code, "\x48\xff\xcf\x75\xfb\xc3", 6); /* again: dec rdi; jnz again; ret */
            while (clock() < CLOCKS_PER_SEC / 8) ((void (*)(long))code)(1000000);
        }"#;
    lab.record(&["--", &lab.compile("compiler", source, &[])]).succeeds().says("a perf map or a jitdump");
    assert_eq!(unnamed(&lab, "wallprof.data"), ["generated"]);

    // A Node of an unknown version has a line of its own, and recording it again would not help.
    let version = "int _ZN2v88internal7Version6major_E = 40, _ZN2v88internal7Version6minor_E = 2;
        __asm__(\".text; .skip 13000000\");";
    let node = lab.compile("nodejs", &format!("{source}\n{version}"), &[]);
    lab.record(&["--", &node]).succeeds().says("has native frames only");
    assert_eq!(unnamed(&lab, "wallprof.data"), [""; 0]);
}

#[test]
fn embedded_runtimes_are_known_by_their_functions() {
    let lab = Lab::new();
    let stacks = "main;ap_run_handler;zend_execute;execute_ex;write 500
main;ngx_http_lua_run_thread;lua_resume;lj_BC_FUNCC 100
main;ngx_http_lua_run_thread;lj_vm_resume;[anon]+0x7f0000001000 200
main;perl_run;Perl_runops_standard 20
main;execute_expression 180
";
    lab.write("server.folded", stacks);
    assert_eq!(unnamed(&lab, "server.folded"), ["PHP", "LuaJIT"].map(String::from));
}
