//! Export, then import, keeps totals and names.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{column, inputs, report};
use crate::support::Lab;

fn name() -> impl Strategy<Value = String> {
    let long = "long".repeat(2500);
    let pieces = [";", "\"", "'", "\n", "\r", "<script>", "a b", "(1)", "#", "=", ":", "é日", "\\", "f", "7", &long];
    vec(select(pieces.map(String::from).to_vec()), 1..4).prop_map(|pieces| pieces.concat())
}

/// Formats of lines spell controls out, and in folded stacks a semicolon would end the name.
fn as_written(format: &str, name: &str) -> String {
    let line = name.replace('\n', "\\n").replace('\r', "\\x0d");
    match format {
        "pprof" => name.into(),
        "folded" => line.replace(';', ":"),
        _ => line,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16, max_shrink_iters: 30, rng_seed: RngSeed::Fixed(1), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn export_then_import_keeps_totals_and_names(
        names in vec(name(), 8),
        stacks in vec((vec(0..8_usize, 1..40), 1..1_u64 << 56), 1..12),
    ) {
        let lab = Lab::new();
        lab.write("in", inputs::pprof(&names, &stacks));
        for format in ["folded", "callgrind", "pprof"] {
            let mut expected: BTreeMap<String, u64> = BTreeMap::new();
            for (stack, weight) in &stacks {
                *expected.entry(as_written(format, &names[stack[0]])).or_default() += weight;
            }
            lab.wallprof(&["export", "in", "-f", format, "-o", "out"]).succeeds();
            let found = report(&lab, "out");
            prop_assert_eq!(found["total"].as_u64(), Some(expected.values().sum()), "{}", format);
            prop_assert_eq!(column(&found, "self"), expected, "{}", format);
            prop_assert_eq!(&found["metric"], if format == "folded" { "samples" } else { "cpu" });
        }
    }
}

#[test]
fn a_recording_and_its_pprof_export_give_the_same_figures() {
    let lab = Lab::new();
    for name in ["everything", "marked"] {
        let recording = format!("{}/tests/fixtures/v1/{name}.data", env!("CARGO_MANIFEST_DIR"));
        lab.wallprof(&["export", &recording, "-o", "once.pb.gz"]).succeeds();
        lab.wallprof(&["export", "once.pb.gz", "-o", "twice.pb.gz"]).succeeds();
        let info = lab.json(&["info", &recording]);
        for export in ["once.pb.gz", "twice.pb.gz"] {
            let exported = lab.json(&["info", export]);
            assert_eq!([&exported["samples"], &exported["metrics"]], [&info["samples"], &info["metrics"]]);
        }
        for metric in info["metrics"].as_object().unwrap().keys() {
            let [ours, theirs] = [&recording, "once.pb.gz"].map(|file| lab.json(&["report", file, "-m", metric]));
            // Of `wall`, only a part is sampled, and the export does not say which.
            for field in &["self", "total", "self_samples"][..if metric == "wall" { 2 } else { 3 }] {
                assert_eq!(column(&theirs, field), column(&ours, field), "{field} of {metric}");
            }
        }
    }
}
