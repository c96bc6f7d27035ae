//! What CPU sampling costs, beside `perf record --call-graph dwarf` at the same rate.

use anyhow::{Context, Result};

use crate::bench::{Bench, Footprint, WALLPROF, interleave, median};
use crate::table::Target::{AtMost, RatioAtMost};
use crate::table::{Row, Unit};

const OURS: &[&str] = &[WALLPROF, "record", "-o", "run.data", "--"];
const OURS_BY_PERF: &[&str] = &[WALLPROF, "record", "--source", "perf", "-o", "run.data", "--"];
pub const PERF: &[&str] = &["perf", "record", "-F", "999", "--call-graph", "dwarf", "-o", "run.data", "--"];
/// What the timer's interrupts alone cost.
const PERF_WITHOUT_STACKS: &[&str] = &["perf", "record", "-F", "999", "-o", "run.data", "--"];
const ROUNDS: usize = 15;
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
    let time = |tool: &[&str]| Ok(bench.cost(&[tool, &["true"]].concat())?.seconds());
    let under_perf = || if has_perf { time(PERF) } else { Ok(f64::NAN) };
    let [ours, by_perf, perf] = interleave(5, [&|| time(OURS), &|| time(OURS_BY_PERF), &under_perf])?.map(median);
    let row = |(what, time)| Row::new(what, Unit::Seconds, time).against("perf", perf).target(RatioAtMost(0.25));
    Ok([("`record -- true`", ours), ("the same, `--source perf`", by_perf)].map(row).into())
}

pub fn cpu_split(bench: &Bench) -> Result<Vec<Row>> {
    slowdown_and_size(bench, "cpu_split", &["./cpu_split", &cpu_split_rounds(bench, 1.0)?])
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
    let has_perf = has_perf(bench);
    let alone = || Ok((bench.cost(command)?.seconds(), 0.0));
    let under = |tool: &[&str]| Ok((bench.cost_under(tool, command)?.seconds(), bench.take_size("run.data")?));
    let under_perf = |tool| if has_perf { under(tool) } else { Ok((f64::NAN, f64::NAN)) };
    let [alone, ours, by_perf, perf, floor] = interleave(
        ROUNDS,
        [&alone, &|| under(OURS), &|| under(OURS_BY_PERF), &|| under_perf(PERF), &|| under_perf(PERF_WITHOUT_STACKS)],
    )?;
    let slowdown = |runs: &[(f64, f64)]| median(runs.iter().zip(&alone).map(|(run, alone)| run.0 / alone.0 - 1.0));
    let size = |runs: &[(f64, f64)]| median(runs.iter().map(|run| run.1));
    let usual = median(alone.iter().map(|run| run.0));
    let noise = median(alone.iter().map(|run| (run.0 / usual - 1.0).abs()));
    let what = format!("{name}: slowdown at 999 Hz (noise ±{:.1}%)", noise * 100.0);
    Ok(vec![
        Row::new(what, Unit::Fraction, slowdown(&ours)).against("perf", slowdown(&perf)).target(AtMost(0.02)),
        Row::new("the same", Unit::Fraction, slowdown(&ours)).against("perf without stacks", slowdown(&floor)),
        Row::new("the same, `--source perf`", Unit::Fraction, slowdown(&by_perf))
            .against("perf", slowdown(&perf))
            .target(AtMost(0.02)),
        Row::new(format!("{name}: file"), Unit::Bytes, size(&ours))
            .against("perf", size(&perf))
            .target(RatioAtMost(0.02)),
    ])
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
