//! `annotate` and `--spans` on arm64 code.

use std::path::Path;

use regex::{Captures, Regex};

use super::{Check, Runs};
use crate::spans::{NAP, SHAPES, STATE_MACHINE, THROWER, THROWN};
use crate::spans::{assert_each_request_is_one_span, assert_spans, assert_spans_with_doubts, doubtful_spans, spans_in};
use crate::support::{Lab, Need};

const SHAPE_BUILDS: [&[&str]; 3] =
    [&["-mbranch-protection=standard", "-march=armv8.3-a", "-D_FORTIFY_SOURCE=2"], &[], &["-O0", "-static"]];

pub const CHECKS: &[Check] = &[
    Check {
        name: "span_requests",
        runs: Runs::OnEveryGuest,
        prepare: |lab| drop(lab.workload("request_server")),
        script: "$record --spans '^handle_request$' -- ./request_server",
        verify: |lab, _| assert_each_request_is_one_span(lab),
    },
    Check {
        name: "span_exceptions",
        runs: Runs::Always,
        prepare: |lab| {
            lab.write("span_thrower.cc", THROWER);
            lab.shell("g++ -O2 -mbranch-protection=standard span_thrower.cc -o span_thrower").succeeds();
        },
        script: "$record --spans '^shop::' -- ./span_thrower",
        verify: |lab, printed| {
            assert_eq!(printed, "caught 10, cleaned 10\n");
            assert_spans(lab, "shop::", &THROWN);
        },
    },
    Check {
        name: "span_shapes_signed",
        runs: Runs::OnEveryGuest,
        prepare: |lab| build_shapes(lab, 0),
        script: "$record --spans '^timed_' -- ./span_shapes0; echo $?",
        verify: verify_shapes,
    },
    Check {
        name: "span_shapes_plain",
        runs: Runs::OnUsualGuest,
        prepare: |lab| build_shapes(lab, 1),
        script: "$record --spans '^timed_' -- ./span_shapes1; echo $?",
        verify: verify_shapes,
    },
    Check {
        name: "span_shapes_static",
        runs: Runs::OnUsualGuest,
        prepare: |lab| build_shapes(lab, 2),
        script: "$record --spans '^timed_' -- ./span_shapes2; echo $?",
        verify: verify_shapes,
    },
    Check {
        name: "span_exits",
        runs: Runs::OnEveryGuest,
        prepare: |lab| drop(lab.compile("span_exits", include_str!("../../targets/arm64_exits.c"), &[])),
        script: "$record --spans '^(timed|refused)_' -- ./span_exits",
        verify: verify_exits,
    },
    Check {
        name: "counted_exits",
        runs: Runs::OnUsualGuest,
        prepare: |lab| drop(lab.compile("counted_exits", include_str!("../../targets/arm64_exits.c"), &[])),
        script: "$record --calls='^timed_(literal|exclusive|signed)' -- ./counted_exits",
        verify: |lab, printed| {
            assert_eq!((printed, lab.folded(&["--metric", "calls"]).total()), ("unharmed\n", 1));
            assert!(lab.info().to_string().contains("calls of timed_literal and 1 more are not counted"));
        },
    },
    Check {
        name: "span_usdt",
        runs: Runs::OnUsualGuest,
        prepare: |lab| drop(lab.compile("span_machine", STATE_MACHINE, &["-O0"])),
        script: "$record --spans usdt:begin..end -- ./span_machine",
        verify: |lab, _| assert_spans_with_doubts(lab, "", &[("usdt:begin..end", 5)], 1),
    },
];

fn build_shapes(lab: &Lab, index: usize) {
    let flags = [&["-foptimize-sibling-calls"], SHAPE_BUILDS[index]].concat();
    lab.compile(&format!("span_shapes{index}"), include_str!("../../targets/span_shapes.c"), &flags);
}

fn verify_shapes(lab: &Lab, printed: &str) {
    assert_eq!(printed, "0\n");
    assert_spans(lab, "timed_", &SHAPES);
}

fn verify_exits(lab: &Lab, printed: &str) {
    const BRANCHES: u64 = 12;
    assert_eq!(printed, "unharmed\n");
    let (spans, info) = (spans_in(lab, "wallprof.data"), lab.info().to_string());
    let calls = Vec::from_iter(spans.values().map(|row| row["calls"].as_u64().unwrap()));
    assert_eq!((calls.len() as u64, calls.iter().sum()), (BRANCHES + 3, 2 * BRANCHES + 3), "{spans:?}");
    assert!(spans.values().all(|row| (NAP..100 * NAP).contains(&row["max"].as_u64().unwrap())), "{spans:?}");
    // Each branch that is taken cuts one span short.
    assert!(doubtful_spans(lab) == BRANCHES && !info.contains("unseen"), "{info}");
    assert!(info.contains("refused_exclusive cannot be timed, since it ends with instructions"), "{info}");
    assert!(info.contains("refused_data cannot be timed, since its instructions cannot be told from data"), "{info}");
}

const ANNOTATED: &str = r#"#include <stdlib.h>
#include <string.h>
volatile double scale = 1.5;
__attribute__((noinline)) long work(long *values, long count) {
    long sum = 0;
    for (long i = 0; i < count; i++) sum += values[i] & 4 ? values[i] * scale : labs(values[i]) / count;
    asm volatile(".inst 0x2518e3e0");
    return sum + strlen((char *)values);
}
int main(int argc, char **argv) { return work((long *)argv, argc); }
"#;

/// Both spell numbers and two of the conditions in their own ways.
fn plainly(text: &str) -> String {
    let text = text.split(['<', '/']).next().unwrap().replace("b.cs", "b.hs").replace("b.cc", "b.lo");
    let hexadecimal = Regex::new("#(-?)0x([0-9a-f]+)").unwrap();
    let decimal = |found: &Captures| format!("#{}{}", &found[1], u64::from_str_radix(&found[2], 16).unwrap());
    Vec::from_iter(hexadecimal.replace_all(&text, decimal).replace("0x", "").split_whitespace()).join(" ")
}

/// A perf.data with one event, a mapping of `program` with the build id 07070707, and a sample. So no guest is needed.
fn one_sample(program: &Path, address: u64) -> Vec<u8> {
    const HAS_BUILD_ID_IN_USER_CODE: u64 = 0x4002;
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let record = |kind: u64, mut body: Vec<u8>| {
        body.resize(body.len().next_multiple_of(8), 0);
        [words(&[(8 + body.len() as u64) << 48 | HAS_BUILD_ID_IN_USER_CODE << 32 | kind]), body].concat()
    };
    let (task, path) = (7 << 32 | 7, format!("{}\0", program.display()).into_bytes());
    let event = record(64, words(&[64 << 32 | 1, 0, 1000, 0x27, 0, 0, 0, 0, 1]));
    let mapping = words(&[task, 0x40_0000, 0x1_0000, 0, 0x0707_0707 << 32 | 4, 0, 0, 2 << 32 | 5]);
    let sample = record(9, words(&[address, task, 5, 1, address]));
    [b"PERFILE2".into(), words(&[16]), event, record(10, [mapping, path].concat()), sample].concat()
}

#[test]
fn instructions_are_objdumps() {
    let lab = Lab::for_arm64();
    require!(lab, Need::Root);
    let flags = ["-no-pie", "-fno-pie", "-mbranch-protection=standard", "-Wl,--build-id=0x07070707"];
    lab.compile("annotated", ANNOTATED, &flags);
    let listing = lab.shell("objdump --disassemble=work --no-show-raw-insn annotated").succeeds().stdout;
    let theirs = Vec::from_iter(listing.lines().filter_map(|line| line.trim().split_once(":\t")));
    lab.write("perf.data", one_sample(&lab.path("annotated"), u64::from_str_radix(theirs[0].0, 16).unwrap()));
    let json = lab.json(&["annotate", "work", "perf.data"]);
    let ours = json["bodies"][0]["instructions"].as_array().unwrap();
    assert_eq!(theirs.len(), ours.len());
    for ((address, text), ours) in theirs.into_iter().zip(ours) {
        assert_eq!(ours["address"], format!("0x{address}"));
        let expected = if text.starts_with("ptrue") { ".inst 0x2518e3e0" } else { text };
        assert_eq!(plainly(ours["text"].as_str().unwrap()), plainly(expected));
    }
    assert!(json.to_string().contains("<strlen"), "{json}");
}
