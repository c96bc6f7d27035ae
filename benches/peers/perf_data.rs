//! What reading a perf.data with DWARF stacks costs, beside `perf report`.

use anyhow::{Result, ensure};

use crate::bench::{Bench, WALLPROF};
use crate::recording::{PERF, cpu_split_rounds};
use crate::rounds::{interleave, median};
use crate::table::Target::RatioAtMost;
use crate::table::{Row, Unit};

/// Both unwind every stack, name inlined functions, and print one row for each function with its self and total cost.
const OURS: &[&str] = &[WALLPROF, "report", "run.data", "--by", "function", "-n", "0", "--min-percent", "0"];
const PEER: &[&str] = &["perf", "report", "-i", "run.data", "--stdio", "--children", "--sort", "dso,sym", "-g", "none"];

pub fn report(bench: &Bench) -> Result<Vec<Row>> {
    let (short, long) = (cpu_split_rounds(bench, 1.0)?, cpu_split_rounds(bench, 20.0)?);
    let targets: [(&str, &[&str]); 3] = [
        ("cpu_split for 1 s", &["./cpu_split", &short]),
        ("cpu_split for 20 s", &["./cpu_split", &long]),
        ("sqlite3", &["sqlite3", ":memory:", ".read query.sql"]),
    ];
    let row = |(name, command): (&str, &[&str])| {
        bench.run(&[PERF, command].concat())?;
        let samples = bench.json(&["info", "run.data"])?["samples"].as_u64().unwrap_or(0);
        ensure!(samples > 0, "perf took no samples of {name}");
        let time = |reader| Ok(bench.cost(reader)?.seconds());
        let [ours, perf] = interleave(5, [&|| time(OURS), &|| time(PEER)])?.map(median);
        bench.take_size("run.data")?;
        let what = format!("`report` of perf.data with DWARF stacks: {name}, {samples} samples");
        Ok(Row::new(what, Unit::Seconds, ours).against("perf report", perf).target(RatioAtMost(1.0 / 3.0)))
    };
    targets.into_iter().map(row).collect()
}
