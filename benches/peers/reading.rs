//! What reading a long recording costs.

use std::fs::File;

use anyhow::{Result, ensure};

use crate::bench::{Bench, Cost, WALLPROF};
use crate::recording::FLAT;
use crate::rounds::{interleave, median};
use crate::table::Target::{AtMost, RatioAtMost};
use crate::table::{Row, Unit};

const LONG: u64 = 10_000_000;
const SHORT: u64 = LONG / 10;
const STACKS: usize = 50_000;

pub fn report(bench: &Bench) -> Result<Vec<Row>> {
    for (name, samples) in [("short.data", SHORT), ("long.data", LONG)] {
        wallprof::write_synthetic_recording(File::create(bench.path(name))?, samples, STACKS)?;
        ensure!(bench.json(&["info", name])?["samples"] == samples, "{name} does not hold {samples} samples");
    }
    let table = |file| bench.cost(&[WALLPROF, "report", file, "--by", "function"]);
    let summary = || bench.cost(&[WALLPROF, "report", "long.data"]);
    let [short, long, summary] = interleave(5, [&|| table("short.data"), &|| table("long.data"), &summary])?;
    let seconds = |runs: &[Cost]| median(runs.iter().map(Cost::seconds));
    let memory = |runs: &[Cost]| median(runs.iter().map(|run| run.peak_rss));

    let mut rows = Vec::new();
    for (command, runs) in [("report", &summary), ("report --by function", &long)] {
        let what = format!("`{command}`, 10 million samples");
        rows.push(Row::new(format!("{what}: time"), Unit::Seconds, seconds(runs)).target(AtMost(1.0)));
        rows.push(Row::new(format!("{what}: memory"), Unit::Bytes, memory(runs)).target(AtMost(200e6)));
    }
    let growth = [
        Row::new("the same: time a sample", Unit::Seconds, seconds(&long) / LONG as f64)
            .against("1 million", seconds(&short) / SHORT as f64),
        Row::new("the same: memory", Unit::Bytes, memory(&long)).against("1 million", memory(&short)),
    ];
    rows.extend(growth.map(|row| row.target(RatioAtMost(FLAT))));
    Ok(rows)
}
