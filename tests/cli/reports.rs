//! Reading real recordings: report, export, script and info.

use crate::support::{Lab, Need, Recorder};
use serde_json::Value;

/// Makes `wallprof.data`, and returns the lab that holds it.
fn recorded(workload: &str) -> Option<Lab> {
    let lab = Lab::recording(Recorder::PERF)?;
    lab.record(&["--", &lab.workload(workload)]).succeeds();
    Some(lab)
}

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> u64 {
    rows.into_iter().map(|row| row[field].as_u64().unwrap()).sum()
}

#[test]
fn every_view_gives_the_same_total() {
    let Some(lab) = recorded("sandbox_tree") else { return };
    let info = lab.info();
    for metric in ["cpu", "wall", "switches"] {
        let total = info["metrics"][metric].as_u64().unwrap();
        assert!(total > 0, "{metric}");
        assert_eq!(lab.folded(&["--metric", metric]).total(), total, "{metric}");
        for view in ["--by=function", "--by=line", "--by=module", "--by=layer", "--by=process", "--by=thread", "--tree"]
        {
            let report = lab.json(&["report", "--metric", metric, view, "--limit", "2"]);
            assert_eq!((sum(rows(&report), "self"), &report["total"]), (total, &total.into()), "{metric} {view}");
        }
    }

    let script = lab.wallprof(&["script"]).succeeds().stdout;
    let events: Vec<Value> = script.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of_type = |name: &'static str| events.iter().filter(move |event| event["type"] == name);
    assert!(events.is_sorted_by_key(|event| event["time"].as_u64()));
    assert_eq!(info["samples"], of_type("sample").count());
    assert_eq!(info["metrics"]["wait"], sum(of_type("wait"), "blocked"));

    let middle = info["duration"].as_u64().unwrap() / 2;
    let wall = |span: String| lab.folded(&["--metric", "wall", "--time", &span]).total();
    assert_eq!(info["metrics"]["wall"], wall(format!("..{middle}ns")) + wall(format!("{middle}ns..")));
}

#[test]
fn processes_are_kept_apart_by_command_line() {
    let Some(lab) = recorded("sandbox_tree") else { return };
    let processes = lab.json(&["report", "--by", "process"]);
    let summary = lab.wallprof(&["report"]).succeeds().stdout;
    lab.wallprof(&["export", "-f", "folded", "--per-process", "-o", "each"]).succeeds();
    for helper in ["sandbox_tree 1", "sandbox_tree 2", "sandbox_tree 3"] {
        let row = rows(&processes).iter().find(|row| row["name"] == helper).unwrap();
        let (pid, cpu) = (row["pid"].to_string(), row["self"].as_u64().unwrap());
        assert_eq!(lab.folded(&[]).sum(&format!("^{helper};")), cpu);
        assert_eq!(lab.folded(&["--pid", &pid, "--label", "name"]).sum("^(sandbox_tree|exe);"), cpu);
        let own_file = lab.read(&format!("each/{pid}-{}.folded", name_of(&lab.info(), &row["pid"])));
        assert!(!own_file.is_empty() && own_file.lines().all(|line| line.starts_with(helper)), "{own_file}");
        assert!(summary.contains(&format!("─ {helper} ")), "{summary}");
    }
    let callers = lab.json(&["report", "--callers", "parse_object"]);
    let names: Vec<_> = rows(&callers).iter().take(3).map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["parse_object", "read_pack", "main"]);
}

fn name_of(info: &Value, pid: &Value) -> String {
    let process = info["processes"].as_array().unwrap().iter().rfind(|process| process["pid"] == *pid).unwrap();
    process["name"].as_str().unwrap().into()
}

#[test]
fn pipes_and_gzip_read_like_files_and_damage_is_shown() {
    let Some(lab) = recorded("sandbox_tree") else { return };
    require!(lab, Need::Tool("gzip"));
    let expected = lab.wallprof(&["export", "-f", "folded"]).succeeds().stdout;
    for script in [
        "./wallprof export -f folded - < wallprof.data",
        "gzip < wallprof.data | ./wallprof export -f folded -",
        "gzip < wallprof.data > packed && ./wallprof export packed -o out.folded && cat out.folded",
    ] {
        assert_eq!(lab.shell(script).succeeds().stdout, expected, "{script}");
    }
    lab.shell("head -c 100 packed > cut.gz; ./wallprof report cut.gz").exits(1).says("gzip");

    lab.shell("head -c -10 wallprof.data > cut").succeeds();
    assert_eq!(lab.json(&["info", "cut"])["complete"], false);
    for view in [&["report", "cut"][..], &["report", "cut", "--tree"], &["report", "cut", "--json"], &["info", "cut"]] {
        lab.wallprof(view).succeeds().prints("damaged or cut short");
    }
    lab.wallprof(&["script", "cut"]).succeeds().says("damaged or cut short");
    lab.wallprof(&["export", "cut", "-f", "flamegraph"]).succeeds().says("unfinished").prints("unfinished");
}

#[test]
fn an_unreadable_file_gets_a_clear_error() {
    let lab = Lab::new();
    lab.write("empty", "");
    lab.write("noise", [0xfe; 100]);
    lab.wallprof(&["report"]).exits(1).says("wallprof: wallprof.data does not exist");
    lab.wallprof(&["info", "empty"]).exits(1).says("cannot read empty: it is empty");
    lab.wallprof(&["script", "noise"]).exits(1).says("no format that wallprof reads");
    lab.wallprof(&["report", "."]).exits(1).says("it is a folder");
    lab.wallprof(&["report", "--focus", "("]).exits(2).says("--focus");
}

#[test]
fn a_failed_export_harms_no_file() {
    let Some(lab) = recorded("sandbox_tree") else { return };
    lab.write("old.svg", "old");
    lab.wallprof(&["export", "-o", "old.svg", "--metric", "syscalls"]).exits(1).says("record with `--syscalls`");
    lab.shell("trap '' XFSZ; ulimit -f 1; ./wallprof export -o old.svg").exits(1).says("cannot write old.svg");
    assert_eq!(lab.read("old.svg"), "old");
    assert!(!lab.shell("ls -A").stdout.contains(".wallprof-"));

    lab.wallprof(&["export", "-f", "folded", "-o", "wallprof.data"]).exits(1).says("is the file being read");
    lab.wallprof(&["export", "-o", "out.xyz"]).exits(1).says("flamegraph (.svg)");
    lab.shell("./wallprof report > /dev/full").exits(1).says("No space left");
    assert_eq!(lab.info()["complete"], true);
}

#[test]
fn a_closed_pipe_is_success() {
    let Some(lab) = recorded("sandbox_tree") else { return };
    let outcome = lab.shell("(./wallprof script; echo status $? >&2) | head -c 1").says("status 0");
    assert!(!outcome.stderr.contains("wallprof:"), "{}", outcome.stderr);
}

#[test]
fn colour_is_for_terminals_only() {
    let Some(lab) = recorded("sandbox_tree") else { return };
    require!(lab, Need::Works("script -qec true /dev/null"));
    let has_colour = |script| lab.shell(script).succeeds().prints("parse_object").stdout.contains('\x1b');
    assert!(has_colour("TERM=xterm NO_COLOR= script -qec './wallprof report' /dev/null"));
    assert!(!has_colour("TERM=xterm NO_COLOR=1 script -qec './wallprof report' /dev/null"));
    assert!(!has_colour("TERM=xterm ./wallprof report"));
}

#[test]
fn the_flame_graph_is_xml_with_the_folded_weights() {
    let Some(lab) = recorded("sandbox_tree") else { return };
    require!(lab, Need::Tool("python3"));
    lab.wallprof(&["export", "-o", "flame.svg"]).succeeds();
    let script = "import xml.etree.ElementTree as x
frames = x.parse('flame.svg').find('*[@id=\"frames\"]')
print(sum(int(f.get('data-weight')) for f in frames if f[0].text.startswith('read_pack (')))";
    let drawn = lab.run(&["python3", "-c", script]).succeeds().stdout;
    assert_eq!(drawn.trim(), lab.folded(&[]).sum(";read_pack(;|$)").to_string());
}

#[test]
fn a_tree_of_many_commands_sums_them_by_name() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    // With perf events, a brief process may be gone before its command line is read, so the last one lingers.
    lab.record(&["--", "sh", "-c", "for i in $(seq 30); do sleep 0.001$i; done; sleep 0.25; true"]).succeeds();
    let tree = |flags: &[&str]| lab.wallprof(&[&["report", "--tree", "--metric", "wall"], flags].concat()).succeeds();
    tree(&[]).prints(" sleep\n").prints("summed by name");
    tree(&["--label", "command", "--min-percent", "0", "-n", "0"]).prints(" sleep 0.25\n");
    assert!(lab.json(&["report", "--tree", "--metric", "wall"]).to_string().contains("sleep 0.25"));
}

#[test]
fn the_summary_names_sites_and_examples_that_mean_something() {
    let Some(lab) = Lab::recording(Recorder::BPF) else { return };
    let source = r#"#include "common.h"
        #include <stdio.h>
        int main(void) {
            access("/no/first", 0);
            for (int i = 0; i < 100; i++) access("/no/usual", 0);
            /* `exit` flushes this into a pipe that is read late. */
            static char buffer[1 << 20];
            setvbuf(stdout, buffer, _IOFBF, sizeof(buffer)), printf("%500000d", 0);
        }"#;
    let program = lab.compile("flusher", source, &[]);
    let record = lab.record_words(&["--syscalls", "--", &program]).join(" ");
    lab.shell(&format!("{record} | (head -c 1; sleep 0.3; cat) > /dev/null")).says("access ENOENT, e.g. /no/usual");
    lab.wallprof(&["report", "--critical-path"]).prints("at exit < __libc_start");
    lab.wallprof(&["trace", "-i", "wallprof.data", "--summary", "--max-stack", "1"]).prints("ENOENT, e.g. /no/usual");
}

#[test]
fn peak_rss_is_unknown_if_nobody_waited_for_the_work() {
    let Some(lab) = Lab::recording(Recorder::PERF) else { return };
    let rounds = lab.rounds_for_seconds("cpu_split", 0.3);
    let rss = |script: &str| {
        lab.record(&["--heap", "--", "sh", "-c", script]).succeeds();
        lab.json(&["report", "--heap-over-time"])["peak_rss_bytes"].clone()
    };
    assert!(rss(&format!("./cpu_split {rounds}; :")).is_u64());
    assert!(rss(&format!("(./cpu_split {rounds} &) | cat")).is_null());
}
