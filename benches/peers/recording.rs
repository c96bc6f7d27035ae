//! What CPU sampling costs, beside `perf record --call-graph dwarf` at the same rate.

use anyhow::{Context, Result};

use crate::bench::{Bench, Footprint, WALLPROF};
use crate::rounds::{Estimate, interleave, median};
use crate::runs::{PERF_SAMPLES, PERF_WITHOUT_STACKS, Run, Work, loss_rows, slowdown, slowdown_row, with_time};
use crate::table::Target::{AtMost, RatioAtMost};
use crate::table::{Row, Unit};

const OURS: &[&str] = &[WALLPROF, "record", "-o", "run.data", "--"];
const OURS_BY_PERF: &[&str] = &[WALLPROF, "record", "--source", "perf", "-o", "run.data", "--"];
pub const PERF: &[&str] = &["perf", "record", "-F", "999", "--call-graph", "dwarf", "-o", "run.data", "--"];
/// "Flat" allows for noise, and for stacks that only a long run meets.
pub const FLAT: f64 = 1.25;

fn has_perf(bench: &Bench) -> bool {
    bench.run(&[PERF, &["true"]].concat()).is_ok()
}

/// The argument that keeps `cpu_split` busy for about that long.
pub fn cpu_split_rounds(bench: &Bench, seconds: f64) -> Result<String> {
    Ok((20.0 * seconds / bench.cost(&["./cpu_split", "20"])?.cpu_seconds()).ceil().to_string())
}

pub fn start_up(bench: &Bench) -> Result<Vec<Row>> {
    let has_perf = has_perf(bench);
    let cost = |tool: &[&str]| {
        let cost = bench.cost(&[tool, &["true"]].concat())?;
        Ok(Run { tool_cpu: cost.cpu_seconds(), ..Run::lasting(cost.seconds()) })
    };
    let under_perf = || if has_perf { cost(PERF) } else { Ok(Run::lasting(f64::NAN)) };
    let [ours, by_perf, perf] = interleave(7, [&|| cost(OURS), &|| cost(OURS_BY_PERF), &under_perf])?;
    let time = |runs: &[Run]| Estimate::of(runs.iter().map(|run| run.seconds));
    let row = |(what, runs): (&str, Vec<Run>)| {
        Row::new(what, Unit::Seconds, time(&runs))
            .recorder_cpu(median(runs.iter().map(|run| run.tool_cpu)))
            .against("perf", time(&perf))
            .target(RatioAtMost(0.1))
    };
    Ok([("`record -- true`", ours), ("the same, `--source perf`", by_perf)].map(row).into())
}

pub fn cpu_split(bench: &Bench) -> Result<Vec<Row>> {
    slowdown_and_size(bench, "cpu_split", &["./cpu_split", &cpu_split_rounds(bench, 0.5)?])
}

pub fn sqlite3(bench: &Bench) -> Result<Vec<Row>> {
    let command: &[&str] = &["sqlite3", ":memory:", ".read query.sql"];
    bench.run(&["sqlite3", "--version"])?;
    let mut rows = slowdown_and_size(bench, "sqlite3", command)?;
    let memory = |tool: &[&str]| bench.footprint(&[tool, command].concat()).map(|footprint| footprint.memory);
    let (ours, perf) = (memory(OURS)?, memory(PERF).unwrap_or(f64::NAN));
    rows.push(Row::new("sqlite3: recorder's memory", Unit::Bytes, ours).against("perf", perf).target(AtMost(100e6)));
    let by_perf = Row::new("the same, `--source perf`", Unit::Bytes, memory(OURS_BY_PERF)?);
    rows.push(by_perf.against("perf", perf).target(AtMost(100e6)));
    Ok(rows)
}

fn slowdown_and_size(bench: &Bench, name: &str, command: &[&str]) -> Result<Vec<Row>> {
    let work = Work { bench, command };
    let [alone, ours, by_perf, perf, floor] = interleave(
        15,
        [
            &|| work.alone(),
            &|| work.recorded(&[]),
            &|| work.recorded(&["--source", "perf"]),
            &|| work.under_perf(PERF_SAMPLES),
            &|| work.under_perf(PERF_WITHOUT_STACKS),
        ],
    )?;
    let size = |runs: &[Run]| median(runs.iter().map(|run| run.file_size));
    let mut rows = vec![
        slowdown_row(with_time(name, &alone), &ours, &alone)
            .against("perf without stacks", slowdown(&floor, &alone))
            .target(AtMost(1.02)),
        slowdown_row(format!("{name}, `--source perf`"), &by_perf, &alone)
            .against("perf", slowdown(&perf, &alone))
            .target(AtMost(1.02)),
        Row::new(format!("{name}: file"), Unit::Bytes, size(&ours))
            .against("perf", size(&perf))
            .target(RatioAtMost(0.02)),
    ];
    rows.extend(loss_rows(name, &[&ours, &by_perf]));
    Ok(rows)
}

pub fn length(bench: &Bench) -> Result<Vec<Row>> {
    let record = |seconds| -> Result<(Footprint, f64)> {
        let footprint = bench.footprint(&[OURS, &["./cpu_split", &cpu_split_rounds(bench, seconds)?]].concat())?;
        let samples = bench.json(&["info", "run.data"])?["samples"].as_f64().context("`info` gave no samples")?;
        Ok((footprint, footprint.cpu_seconds / samples))
    };
    let ((short, short_each), (long, long_each)) = (record(1.0)?, record(10.0)?);
    let rows = [
        Row::new("recording 10 s: recorder's CPU a sample", Unit::Seconds, long_each).against("1 s", short_each),
        Row::new("recording 10 s: recorder's memory", Unit::Bytes, long.memory).against("1 s", short.memory),
    ];
    Ok(rows.map(|row| row.target(RatioAtMost(FLAT))).into())
}
