//! Other projects' files keep their makers' licences, so they live in ../shared/data, and only some checkouts have it.

use std::path::Path;

use super::{assert_column, column, folded, report};
use crate::support::{Lab, report_skip};

/// A file, its samples, and the sum of its metrics, where those are known.
const TOTALS: &[(&str, u64, Option<u64>)] = &[
    ("perf/perf.data.singleprocess-3.4", 77, Some(3_307_602)),
    ("perf/perf.data.remmap-3.2", 198, Some(538_511_820)),
    ("perf/perf.data.i686-3.4", 703, Some(363_653_481)),
    ("perf/perf.data.callgraph-3.8", 1768, Some(291_177_942)),
    ("perf/perf.data.lost_samples-4.4", 191, Some(3_820_573)),
    ("perf/perf.data.hybrid_topology", 7, Some(7_048_948)),
    ("perf/perf.data.ctx_switch_namespaces-4.14", 2, None),
    ("perf/perf.data.piped.target.throttled-3.4", 228, Some(374_982_093)),
    ("perf/perf.data.piped.header_features_aligned-6.12", 9, None),
    ("perf/perf.data.piped.no_attr_ids-4.14", 7, None),
    ("perf/sleep.compressed.data", 8, None),
    ("perf/fibo.compressed2.pipe.data", 547, None),
    ("perf/sleep.compressed2.pipe.data", 7, None),
    ("gmon/foox/gmon.out", 9, None),
    ("gmon/foocpp/gmon.out", 3, None),
    ("perf-script/issue28-c++filt.perf", 14, None),
    ("perf-script/simple-with-header.linux-perf.txt", 136, None),
    ("folded/recursion.txt", 10, Some(10)),
    ("folded/before_fractionals.txt", 0, Some(67_084)),
    ("pmcstat/simple.txt", 35_705, Some(35_705)),
];

const CALLGRIND_TOTALS: &[(&str, u64)] = &[
    ("bool.callgrind", 309_292_148),
    ("empty.callgrind", 0),
    ("issue35.callgrind", 9_600_070_538),
    ("callgrind.cfn-reset.log", 40),
    ("callgrind.example.log", 820),
    ("callgrind.multiple-event-types.log", 820),
    ("callgrind.name-compression.log", 820),
    // It is the example with relative costs, which callgrind_annotate misreads as 120 in all and 400 in one function.
    ("callgrind.subposition-compression.log", 820),
];

#[test]
fn each_gives_its_stated_totals() {
    let Ok(folder) = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").canonicalize() else {
        return report_skip("other tools' files in ../shared/data");
    };
    let lab = Lab::new();
    std::os::unix::fs::symlink(folder, lab.path("data")).unwrap();
    for &(file, samples, sum) in TOTALS {
        let info = lab.json(&["info", &format!("data/{file}")]);
        let found = info["metrics"].as_object().unwrap().values().filter_map(|total| total.as_u64()).sum();
        assert_eq!((info["samples"].as_u64(), sum.and(Some(found))), (Some(samples), sum), "{file}");
    }
    assert!(lab.json(&["info", "data/perf/perf.data.lost_samples-4.4"])["lost_events"].as_u64() > Some(0));
    lab.wallprof(&["report", "data/perf/old-magic.data"]).exits(1).says("PERFFILE");
    lab.wallprof(&["report", "data/ktrace/mad-open.ktrace.out"]).exits(1).says("no profile").says("553 records");
    for (file, total) in CALLGRIND_TOTALS {
        assert_eq!(report(&lab, &format!("data/callgrind/{file}"))["total"], *total, "{file}");
    }
    for form in ["", "-crlf", "-utf16-le", "-with-invalids"] {
        assert_eq!(folded(&lab, &format!("data/folded/simple{form}.txt")), "a;b 5\na;b;c 5\na;b;d 4\n");
    }
    assert_eq!(column(&report(&lab, "data/folded/recursion.txt"), "total")["a"], 9);
    let pmcstat = [("zfs_lz4_compress", 7447), ("fletcher_2_native", 5156), ("[no stack]", 23_102)];
    assert_column(&lab, "data/pmcstat/simple.txt", "self", &pmcstat);
    let foox = "data/gmon/foox/gmon.out --symbols data/gmon/foox/symbols.nm.txt";
    assert_column(&lab, foox, "self_samples", &[("func_a", 5), ("func_b", 2), ("func_f", 2)]);
    let foocpp = foox.replace("foox", "foocpp");
    assert_column(&lab, &foocpp, "self_samples", &[("A::foocpp::func_a", 1), ("B::foocpp::func_b", 2)]);

    let total = |file: &str| report(&lab, &format!("data/perf-script/perf-{file}.txt"))["total"].as_u64().unwrap();
    // The converter that made the references drops a last sample that no blank line follows.
    for (file, last) in
        [("cycles-instructions-01", 0), ("dd-stacks-01", 10_101_010), ("java-stacks-02", 0), ("rust-Yamakaky-dcpu", 0)]
    {
        assert_eq!(total(file), total(&format!("{file}-collapsed-all")) + last, "{file}");
    }
    // From Google's protobuf library.
    for (file, total) in [("sample.cpu", 1_760_000_000_u64), ("simple.prof", 1_500_000_000)] {
        assert_eq!(report(&lab, &format!("data/pprof/{file}"))["total"], total);
    }
}
