//! How the memory of recording and exporting grows with the target. Each figure is a peak resident size, rings and all.

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, WALLPROF};
use crate::table::Target::AtMost;
use crate::table::{Row, Unit};

fn recorder_peak(bench: &Bench, flag: &str, command: &[&str]) -> Result<f64> {
    bench.peak_memory(&[&[WALLPROF, "record", "-q", flag, "-o", "run.data", "--"], command].concat())
}

/// How many allocations the last recording has under a function.
fn allocations_in(bench: &Bench, function: &str) -> Result<f64> {
    let report = bench.json(&["report", "run.data", "--metric", "alloc-count", "--focus", &format!("^{function}$")])?;
    report["total"].as_f64().context("`report` gave no total")
}

pub fn small_target(bench: &Bench) -> Result<Vec<Row>> {
    let peak = recorder_peak(bench, "--syscalls", &["sleep", "0.5"])?;
    Ok(vec![Row::new("`sleep`, `--syscalls`: recorder's memory", Unit::Bytes, peak).target(AtMost(85e6))])
}

pub fn live_blocks(bench: &Bench) -> Result<Vec<Row>> {
    let peak = |blocks: f64| {
        let peak = recorder_peak(bench, "--heap", &["./live_blocks", &blocks.to_string()])?;
        ensure!(allocations_in(bench, "hold")? == blocks, "not all of {blocks} blocks were counted");
        Ok(peak)
    };
    let (few, many) = (peak(1e3)?, peak(1e7)?);
    Ok(vec![
        Row::new("10 million live heap blocks: recorder's memory", Unit::Bytes, many).target(AtMost(399e6)),
        Row::new("the same: for each block", Unit::Bytes, (many - few) / 1e7).target(AtMost(30.0)),
    ])
}

pub fn live_threads(bench: &Bench) -> Result<Vec<Row>> {
    let (blocks, threads) = (10.0, 10_000.0);
    let peak = recorder_peak(bench, "--heap", &["./live_blocks", &blocks.to_string(), &threads.to_string()])?;
    let missed = (blocks * threads - allocations_in(bench, "hold")?).abs();
    Ok(vec![
        Row::new("10,000 live threads, `--heap`: allocations missed", Unit::Count, missed).target(AtMost(0.0)),
        Row::new("the same: recorder's memory", Unit::Bytes, peak),
    ])
}

pub fn distinct_stacks(bench: &Bench) -> Result<Vec<Row>> {
    let peak = recorder_peak(bench, "--heap", &["./many_stacks", "500000", "12"])?;
    ensure!(allocations_in(bench, "leaf")? == 500_000.0, "not every stack was counted");
    let export = |format| {
        let cost = bench.cost(&[WALLPROF, "export", "run.data", "-m", "alloc-count", "-f", format, "-o", "export"])?;
        bench.take_size("export").map(|_| cost.peak_rss)
    };
    Ok(vec![
        Row::new("500,000 distinct stacks: recorder's memory", Unit::Bytes, peak).target(AtMost(251e6)),
        Row::new("the same: memory of the SVG export", Unit::Bytes, export("flamegraph")?).target(AtMost(328e6)),
        Row::new("the same: memory of the Firefox export", Unit::Bytes, export("firefox")?).target(AtMost(776e6)),
    ])
}
