//! What a span costs its target, beside bpftrace's uprobe and uretprobe on the same function. It needs eBPF.

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, WALLPROF};
use crate::rounds::{Estimate, interleave, median};
use crate::table::Target::RatioAtMost;
use crate::table::{Row, Unit};

const CALLS: u32 = 200_000;
const ROUNDS: usize = 5;

/// By the workload's own clock, which leaves each tool's start and end out.
fn seconds_per_call(bench: &Bench) -> Result<f64> {
    Ok(bench.printed_seconds().context("span_storm gave no time")? / f64::from(CALLS))
}

fn under_wallprof(bench: &Bench, function: &str, storm: &[&str]) -> Result<f64> {
    bench.run(
        &[&[WALLPROF, "record", "-q", "--spans", &format!("^{function}$"), "-o", "run.data", "--"], storm].concat(),
    )?;
    let seconds = seconds_per_call(bench)?;
    let timed = &bench.json(&["report", "run.data", "--by", "span"])?["rows"][0]["calls"];
    ensure!(*timed == CALLS, "{timed} of {CALLS} calls were timed");
    Ok(seconds)
}

/// bpftrace keeps only a histogram, and takes no stacks.
fn under_bpftrace(bench: &Bench, function: &str, storm: &[&str]) -> Result<f64> {
    let place = format!("{}:{function}", storm[0]);
    let script = format!(
        "uprobe:{place} /pid == cpid/ {{ @start[tid] = nsecs; }} \
         uretprobe:{place} /pid == cpid && @start[tid]/ {{ @time = hist(nsecs - @start[tid]); delete(@start[tid]); }}"
    );
    let histogram = bench.run(&["bpftrace", "-e", &script, "-c", &storm.join(" ")])?;
    ensure!(histogram.contains("@time"), "bpftrace timed nothing");
    seconds_per_call(bench)
}

pub fn storm(bench: &Bench) -> Result<Vec<Row>> {
    let row = |(function, kind): (&str, &str)| {
        let storm = ["./span_storm", &CALLS.to_string(), function];
        let [alone, ours, bpftrace] = interleave(
            ROUNDS,
            [
                &|| bench.run(&storm).and_then(|_| seconds_per_call(bench)),
                &|| under_wallprof(bench, function, &storm),
                &|| Ok(under_bpftrace(bench, function, &storm).unwrap_or(f64::NAN)),
            ],
        )?;
        let alone = median(alone);
        let added = |times: Vec<f64>| Estimate::of(times.into_iter().map(|time| time - alone));
        let what = format!("span_storm: time added by a span, {kind}");
        Ok(Row::new(what, Unit::Seconds, added(ours))
            .against("bpftrace's pair", added(bpftrace))
            .target(RatioAtMost(1.0)))
    };
    let functions = [
        ("pushes", "direct call, push first"),
        ("loads", "direct call, load first"),
        ("pointer_pushes", "call through a pointer, push first"),
        ("pointer_loads", "call through a pointer, load first"),
    ];
    functions.into_iter().map(row).collect()
}
