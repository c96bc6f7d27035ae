//! `annotate`, checked against objdump and against `report`.

use serde_json::Value;

use crate::support::{Lab, Need, Recorder};

const PROGRAM: &str = r#"#include <stdlib.h>
void *volatile kept;
static inline void inner(long n) {
    for (volatile long i = 0; i < n; i++) {} /* light */
}
__attribute__((noinline)) void work_hard(long n) {
    for (volatile long i = 0; i < 4 * n; i++) {} /* heavy */
    inner(n);
}
__attribute__((noinline)) void work_deep(int depth) {
    kept = malloc(100);
    if (depth > 0) work_deep(depth - 1);
    kept = malloc(7);
}
int main(int argc, char **argv) {
    work_hard(atol(argv[1]));
    work_deep(2);
}
"#;

fn recorded(options: &[&str], rounds: &str) -> Option<Lab> {
    let lab = Lab::recording(Recorder::PERF)?;
    lab.record(&[options, &["--", &lab.compile("program", PROGRAM, &[]), rounds]].concat()).succeeds();
    Some(lab)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn sum(list: &Value, field: &str) -> u64 {
    items(list).iter().map(|item| item[field].as_u64().unwrap()).sum()
}

#[test]
fn costs_add_up_and_instructions_are_objdumps() {
    let Some(lab) = recorded(&[], "50000000") else { return };
    require!(lab, Need::Tool("objdump"));
    let json = lab.json(&["annotate", "work_hard"]);
    let (lines, instructions) = (&json["lines"], &json["bodies"][0]["instructions"]);
    let total = lab.folded(&[]).sum(";work_hard");
    assert_eq!([sum(lines, "total"), sum(instructions, "total")], [total; 2]);
    assert_eq!(json["function"]["total"], total);
    let hottest = items(lines).iter().max_by_key(|line| line["self"].as_u64()).unwrap();
    assert!(hottest["line"] == 7 && hottest["text"].as_str().unwrap().contains("heavy"), "{hottest}");

    let listing = lab.shell("objdump --disassemble=work_hard -M intel --no-show-raw-insn program").succeeds().stdout;
    let theirs: Vec<_> = listing.lines().filter_map(|line| line.trim().split_once(":\t")).collect();
    assert_eq!(theirs.len(), items(instructions).len());
    for ((address, text), ours) in theirs.into_iter().zip(items(instructions)) {
        assert_eq!(ours["address"], format!("0x{address}"));
        let ours = ours["text"].as_str().unwrap();
        assert!(ours.starts_with("nop") || text.split(' ').next() == ours.split(' ').next(), "{ours} is not {text}");
    }

    let inlined = lab.json(&["annotate", "inner"]);
    assert_eq!(inlined["bodies"][0]["name"], "work_hard");
    assert_eq!(sum(&inlined["bodies"][0]["instructions"], "total"), lab.folded(&[]).sum(";inner"));
    lab.wallprof(&["annotate", "main"]).succeeds().prints("<work_hard>").prints("16: work_hard(atol(argv[1]));");
}

#[test]
fn any_metric_is_shown_and_recursion_counts_once() {
    let Some(lab) = recorded(&["--heap"], "1") else { return };
    let json = lab.json(&["annotate", "work_deep", "--metric", "alloc-bytes"]);
    let total = |number: u64| &items(&json["lines"]).iter().find(|line| line["line"] == number).unwrap()["total"];
    assert_eq!([total(11), total(12), total(13)], [300, 214, 21]);
    assert_eq!(json["function"]["total"], 321);
    lab.wallprof(&["annotate", "work_deep", "-m", "alloc-bytes", "--ignore", "main"]).exits(1).says("no alloc-bytes");
}

#[test]
fn what_is_missing_is_named_and_can_be_supplied() {
    let Some(lab) = recorded(&[], "20000000") else { return };
    lab.wallprof(&["annotate", "work_hrad"]).exits(1).says("did you mean `work_hard`");
    lab.wallprof(&["annotate", "in"]).exits(1).says("these contain it");
    let before = lab.json(&["annotate", "work_hard"]);

    lab.shell("mkdir old && mv program program.c old && cc -O1 -o program old/program.c").succeeds();
    lab.wallprof(&["annotate", "work_hard"]).succeeds().prints("another build").prints("no source for");
    let bare = lab.json(&["annotate", "work_hard"]);
    assert!(items(&bare["bodies"][0]["instructions"]).iter().all(|instruction| instruction["text"].is_null()));
    assert_eq!(sum(&bare["lines"], "total"), sum(&before["lines"], "total"));
    assert_eq!(lab.json(&["annotate", "work_hard", "--symbols", "old", "--source-dir", "old"]), before);

    lab.write("program.c", "\x1b[2J\n".repeat(20));
    let changed = lab.wallprof(&["annotate", "work_hard"]).succeeds().prints("newer than the recording");
    assert!(!changed.stdout.contains('\x1b'));
}
