//! The text formats, clean and as people save them.

use super::inputs::{CALLGRIND, FOLDED, PERF_SCRIPT, PMCSTAT, SYMBOLS, gnu_gmon};
use super::{assert_column, folded, refuses, report};
use crate::support::{Lab, Need};

#[test]
fn text_as_people_save_it_reads_like_the_clean_file() {
    let lab = Lab::new();
    for clean in [FOLDED, PERF_SCRIPT, PMCSTAT, CALLGRIND] {
        lab.write("clean", clean);
        let expected = report(&lab, "clean")["rows"].clone();
        let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let forms: [Vec<u8>; 8] = [
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
            clean.replace(';', " ; ").into(),
            clean.replace('\n', "\r").into(),
            clean.replace('\n', " \n\n").trim_end().into(),
            format!("# a comment\n\n{clean}").into(),
            format!("Profile of build 2041\n\n{clean}").into(),
        ];
        for (index, form) in forms.iter().enumerate() {
            lab.write("form", form);
            assert_eq!(report(&lab, "form")["rows"], expected, "form {index} of {clean}");
        }
        assert!(report(&lab, "form")["warnings"].to_string().contains("line 1, `Profile of build 2041`"));
        assert_eq!(lab.shell("gzip <clean | ./wallprof report --json -").succeeds().json()["rows"], expected);
    }
}

#[test]
fn folded_stacks_come_back_as_they_were() {
    let lab = Lab::new();
    lab.write("in", FOLDED);
    assert_eq!(folded(&lab, "in"), FOLDED);
    assert_column(&lab, "in --by layer", "self", &[("kernel", 4), ("user", 5)]);
    lab.write("in", "Run 2024\na;b 5\na 1\nTotal 6\n");
    lab.wallprof(&["export", "-f", "folded", "in"]).says("line 1 counts as a stack").says("line 4 counts as a stack");
    lab.write("in", "a;b 2.0\na;c 1e1\n");
    assert_eq!(folded(&lab, "in"), "a;b 2\na;c 10\n");
    lab.write("in", "a;b 0.25\na;c 1.5\n");
    lab.wallprof(&["export", "-f", "folded", "in"]).prints("a;b 250\na;c 1500\n").says("multiplied by 1000");
}

#[test]
fn stacks_of_one_frame_count_wherever_they_stand() {
    let lab = Lab::new();
    let mut lines = ["m (a.py:1);f (a.py:5) 10", "m (a.py:2) 90", "m (a.py:1);f (a.py:6) 10"];
    for _ in 0..lines.len() {
        lab.write("in", lines.join("\n"));
        let found = report(&lab, "in");
        assert!(found["total"] == 110 && found["warnings"] == serde_json::json!([]), "{found}");
        lines.rotate_left(1);
    }
    lab.write("in", "m (a.py:2) 90\nm (a.py:3) 5\n");
    assert_eq!(report(&lab, "in")["total"], 95);
    lab.write(
        "in",
        "Results of 2024\nSaved 2024-01-05\na;b 1\noperator new 2\nidle 4\nidle 8\na; b 16\nAll in all 31\n",
    );
    let export =
        lab.wallprof(&["export", "-f", "folded", "in"]).says("3 lines skipped").says("line 4 counts as a stack");
    assert_eq!(export.stdout, "a;b 17\nidle 12\noperator new 2\n");
    refuses(&lab, "a;b 1\nm (a.py:2) 1,234\na;c 1\n", "line 2: `1,234` is no count");
}

#[test]
fn an_invalid_byte_is_replaced_alone_and_reported() {
    let lab = Lab::new();
    lab.write("in", ["a;b 1\ngröße;".as_bytes(), b"caf\xe9 2\n"].concat());
    let export =
        lab.wallprof(&["export", "-f", "folded", "in"]).says("invalid bytes were replaced by �, first in line 2");
    assert_eq!(export.stdout, "a;b 1\ngröße;caf� 2\n");
    lab.write("in", export.stdout);
    assert_eq!(report(&lab, "in")["warnings"], serde_json::json!([]), "U+FFFD itself is valid");
    for clean in [PERF_SCRIPT, PMCSTAT, CALLGRIND] {
        lab.write("in", [b"# caf\xe9\n", clean.as_bytes()].concat());
        lab.wallprof(&["report", "in"]).succeeds().prints("invalid bytes were replaced");
    }
    lab.write("gmon.out", gnu_gmon(false, 8));
    lab.write("symbols", [SYMBOLS.as_bytes(), b"00002000 T caf\xe9\n"].concat());
    lab.wallprof(&["report", "gmon.out", "--symbols", "symbols"]).prints("symbols: invalid bytes were replaced");
    refuses(&lab, Vec::from_iter(FOLDED.encode_utf16().flat_map(u16::to_le_bytes)), "save it as UTF-8");

    // Characters and line endings lie across the ends of the blocks that are decoded.
    let long = format!("\u{feff}{}", "é;𝄞 1\r\n".repeat(100_000));
    for form in [long.encode_utf16().flat_map(u16::to_be_bytes).collect(), long.into_bytes()] {
        lab.write("in", form);
        assert_eq!(folded(&lab, "in"), "é;𝄞 100000\n");
    }
}

#[test]
fn a_long_import_shows_progress_on_a_terminal() {
    let lab = Lab::new();
    require!(lab, Need::Tool("script"));
    let feed = "yes 'a;b 1' | head -n 200000; until grep -q 'importing 1.* M' screen; do sleep 0.1; done";
    lab.write("import", format!("{{ {feed}; }} | ./wallprof export -f folded - >out"));
    lab.shell("TERM=xterm timeout 60 script -qefc 'stty cols 80 rows 24; sh import' screen </dev/null").succeeds();
    assert_eq!(lab.read("out"), "a;b 200000\n");
}

#[test]
fn callers_in_a_joined_file_come_from_every_run() {
    let lab = Lab::new();
    lab.write("edges", "events: samples\nfn=main\n1 20\ncfn=leaf\ncalls=1 9\n2 100\nfn=leaf\n9 100\n");
    lab.write("stacks", "start;main;leaf 7\nstart;other;leaf;inner 3\n");
    lab.shell("for file in edges stacks; do ./wallprof merge $file -o -; done >joined").succeeds();
    assert_column(&lab, "joined --callers leaf", "total", &[("leaf", 110), ("main", 107), ("other", 3)]);
    let leaf = &lab.json(&["annotate", "leaf", "joined"])["function"];
    assert_eq!([&leaf["self"], &leaf["total"]], [107, 110]);
}

#[test]
fn perf_script_gives_tasks_events_and_losses() {
    let lab = Lab::new();
    lab.write("in", PERF_SCRIPT);
    let stacks = "Web Content 2;[libc.so.6];ns::(anonymous namespace)::f;inner;ext4_read_[k] 250000\ndd;beta 250000\n";
    assert_eq!(folded(&lab, "in"), stacks);
    assert_column(&lab, "in --tid 71 --by module", "self", &[("[ext4]", 250_000)]);
    assert_column(&lab, "in --time 0.4..0.6", "self", &[("beta", 250_000)]);
    assert_column(&lab, "in -m sched:sched_switch", "self", &[("schedule", 1)]);
    assert_eq!(lab.json(&["info", "in"])["lost_events"], 7);
}

#[test]
fn pmcstat_keeps_what_its_chains_leave() {
    let lab = Lab::new();
    lab.write("in", PMCSTAT);
    assert_eq!(folded(&lab, "in"), "[no stack] 2\ncopy_[k] 1\nmain;write;copy_[k] 6\nread;copy_[k] 3\n");
}

#[test]
fn callgrind_gives_exact_edges_and_no_stacks() {
    let lab = Lab::new();
    lab.write("in", CALLGRIND);
    assert_column(&lab, "in", "self", &[("(below main)", 20), ("work", 70), ("copy", 46)]);
    assert_column(&lab, "in", "total", &[("(below main)", 136), ("work", 100), ("copy", 46)]);
    assert_column(&lab, "in --callers copy", "total", &[("(below main)", 16), ("work", 30), ("copy", 46)]);
    assert_column(&lab, "in -m calls", "self", &[("work", 7), ("copy", 1)]);
    assert_column(&lab, "in -m Dr --by line", "self", &[("a.c:5", 1), ("a.c:9", 7)]);
    assert_column(&lab, "in --by module", "total", &[]);
    for view in [&["report", "--tree"][..], &["report", "--focus", "work"], &["export", "-f", "flamegraph"]] {
        lab.wallprof(&[view, &["in"]].concat()).exits(1).says("needs stacks");
    }
    lab.wallprof(&["export", "in", "-f", "callgrind", "-o", "out"]).succeeds();
    assert_column(&lab, "out", "total", &[("(below main)", 136), ("work", 100), ("copy", 46)]);
    lab.write("in", CALLGRIND.replace("0x80 1 46\n", ""));
    lab.wallprof(&["report", "in"]).prints("states a total of 136 for Ir, but its costs sum to 90");
}

#[test]
fn a_bad_line_is_named() {
    let lab = Lab::new();
    refuses(&lab, "a;b 1\na;c 1,234\n", "line 2: `1,234` is no count");
    refuses(&lab, "a;b 1\r\n\r\na;c -3\r\n", "line 3: the count `-3` is negative");
    refuses(&lab, "a;b 1 2\na;c 3 4\n", "differential");
    refuses(&lab, "events: Ir\nfn=(4)\n1 1\n", "line 2: the name (4) was never defined");
    refuses(&lab, "events: Ir\nfn=f\n1 1 1\n", "line 3: it has more costs");
    refuses(&lab, PMCSTAT.replace("[6] ", "[60] "), "line 4: it has more samples");
    refuses(&lab, "Dear reader,\nthis is page 2\n", "no format that wallprof reads");
}

#[test]
fn diff_and_annotate_count_the_calls_of_a_callgrind_file() {
    let lab = Lab::new();
    let file = |cost| format!("events: Ir\nfl=a.c\nfn=main\n1 20\ncfn=leaf\ncalls=1 9\n2 {cost}\nfn=leaf\n9 {cost}\n");
    lab.write("a", file(100));
    lab.write("b", file(300));
    let main = &lab.json(&["diff", "a", "b"])["rows"][1];
    assert!(main["name"] == "main" && main["total"]["before"] == 120 && main["total"]["after"] == 320, "{main}");
    let main = lab.json(&["annotate", "main", "a"]);
    let costs = [&main["function"]["self"], &main["function"]["total"], &main["lines"][1]["total"]];
    assert_eq!(costs, [20, 120, 100], "{main}");
    assert!(main["lines"][0]["line"] == 1 && main["lines"][0]["self"] == 20, "{main}");
    assert_eq!(lab.json(&["annotate", "leaf", "a"])["function"]["total"], 100);
    lab.wallprof(&["export", "a", "-o", "missing/a.dot"]).exits(1).says("its folder does not exist");
}
