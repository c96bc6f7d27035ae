//! The formats that hold addresses: gmon.out, ktrace.out and /proc/profile.

use super::inputs::{SYMBOLS, bsd_gmon, gnu_gmon, ktrace, pack, proc_profile};
use super::{assert_column, column, refuses, report};
use crate::support::Lab;

const TICK: u64 = 10_000_000;

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("map", SYMBOLS);
    lab
}

#[test]
fn every_layout_of_gmon_reads_the_same() {
    let lab = lab();
    for make in [gnu_gmon, bsd_gmon] {
        for (is_big_endian, word) in [(false, 8), (false, 4), (true, 8), (true, 4)] {
            let file = make(is_big_endian, word);
            lab.write("in", &file);
            assert_column(&lab, "in --symbols map", "self", &[("work", 6 * TICK), ("main", 4 * TICK)]);
            assert_column(&lab, "in --symbols map -m calls --callers work", "total", &[("work", 7), ("main", 7)]);
            refuses(&lab, &file[..file.len() - 1], "cut short");
        }
    }
    assert_column(&lab, "in in in --symbols map", "self", &[("work", 18 * TICK), ("main", 12 * TICK)]);
    assert_column(&lab, "in --symbols map", "total", &[]);
    lab.wallprof(&["report", "in"]).prints("give --exe").prints("10 samples");
    lab.wallprof(&["report", "in", "map"]).exits(1).says("only gmon.out files");
}

#[test]
fn a_real_gmon_gives_the_calls_that_were_made() {
    let lab = lab();
    let source = "void leaf(void) {}\nvoid twice(void) { leaf(); leaf(); }\n\
        int main(void) { for (int i = 0; i < 21; i++) twice(); }\n";
    let program = lab.compile("counted", source, &["-pg", "-O0", "-fno-omit-frame-pointer"]);
    lab.shell(&format!("{program} && nm {program} >map")).succeeds();
    for names in [format!("--exe {program}"), "--symbols map".into()] {
        assert_column(&lab, &format!("gmon.out -m calls {names}"), "self", &[("leaf", 42), ("twice", 21)]);
    }
}

#[test]
fn ktrace_gives_a_profile_for_each_process() {
    let lab = lab();
    lab.write("in", ktrace());
    for pid in [5, 6] {
        assert_column(
            &lab,
            &format!("in --symbols map --pid {pid}"),
            "self",
            &[("work", 6 * TICK), ("main", 4 * TICK)],
        );
    }
    assert_eq!(column(&report(&lab, "in --symbols map -m calls"), "self")["work"], 14);
    refuses(&lab, &ktrace()[..64], "holds no profile");
    refuses(&lab, &ktrace()[..200], "record 3");
}

#[test]
fn proc_profile_takes_its_names_from_a_map() {
    let lab = lab();
    lab.write("in", proc_profile());
    assert_column(&lab, "in --symbols map", "self", &[("work", 7), ("main", 3), ("[unknown]", 1)]);
    refuses(&lab, proc_profile(), "--symbols System.map");
}

#[test]
fn old_and_foreign_formats_are_named() {
    let lab = lab();
    refuses(&lab, [pack(false, &[(0x1000, 4), (0x1100, 4), (140, 4)]), vec![0; 128]].concat(), "4.3BSD");
    refuses(&lab, [&b"gmon\xff\xff\x01\0"[..], &[0; 12]].concat(), "sprof");
    refuses(&lab, pack(false, &[(0, 8), (3, 8), (0, 8), (10_000, 8)]), "gperftools");
    refuses(&lab, "{\"nodes\": []}", "JSON");
}

#[test]
fn diff_and_merge_take_names_for_all_files_or_for_each() {
    let lab = lab();
    lab.write("in", gnu_gmon(false, 8));
    lab.write("renamed", SYMBOLS.replace("work", "toil"));
    let diff = lab.json(&["diff", "in", "in", "--symbols", "map", "--symbols", "renamed"]);
    let row = |name| diff["rows"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
    let cost = row("work")["self"]["before"].as_u64().unwrap();
    assert!(cost > 0 && row("toil")["self"]["after"] == cost && row("toil")["total"].is_null(), "{diff}");
    lab.wallprof(&["merge", "in", "in", "in", "--symbols", "map", "-o", "sum"]).succeeds();
    assert_eq!(super::column(&super::report(&lab, "sum"), "self")["work"], 3 * cost);

    let source = "__attribute__((noipa)) void leaf(void) {}\nint main(void) { leaf(); leaf(); }\n";
    let program = lab.compile("program", source, &["-pg", "-fno-omit-frame-pointer"]);
    lab.run(&[&program]).succeeds();
    lab.wallprof(&["merge", "gmon.out", "gmon.out", "--exe", &program, "-o", "sum"]).succeeds();
    let diff = lab.json(&["diff", "gmon.out", "sum", "--exe", &program, "-m", "calls"]);
    assert!(diff["rows"][0]["name"] == "leaf" && diff["rows"][0]["self"]["change"] == 2, "{diff}");
}
