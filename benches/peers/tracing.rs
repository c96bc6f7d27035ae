//! What printing every system call with its stack costs, beside `strace -k`.

use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{Result, ensure};

use crate::bench::{Bench, WALLPROF};
use crate::rounds::{interleave, median};
use crate::table::Target::RatioAtMost;
use crate::table::{Row, Unit};

const OURS: &[&str] = &[WALLPROF, "trace", "-o", "trace.txt", "--"];
const STRACE: &[&str] = &["strace", "-fTk", "-o", "trace.txt"];

/// From the tool's start until its last line is written. A run in which a stack is missing does not count.
fn seconds_a_call(bench: &Bench, tool: &[&str], calls: usize) -> Result<f64> {
    let seconds = bench.cost(&[tool, &["./syscall_storm", &calls.to_string()]].concat())?.seconds();
    let lines = BufReader::new(File::open(bench.path("trace.txt"))?).lines().map_while(Result::ok);
    let stacks = lines.filter(|line| line.contains("common_caller") || line.contains("rare_caller")).count();
    bench.take_size("trace.txt")?;
    ensure!(stacks == calls, "{} printed {stacks} stacks for {calls} calls", tool[0]);
    Ok(seconds / calls as f64)
}

pub fn storm(bench: &Bench) -> Result<Vec<Row>> {
    let has_strace = bench.run(&[STRACE, &["true"]].concat()).is_ok();
    let strace = || if has_strace { seconds_a_call(bench, STRACE, 5000) } else { Ok(f64::NAN) };
    let [ours, strace] = interleave(3, [&|| seconds_a_call(bench, OURS, 1_000_000), &strace])?.map(median);
    let row = Row::new("syscall_storm: `trace` with stacks to a file, a call", Unit::Seconds, ours);
    Ok(vec![row.against("strace -k", strace).target(RatioAtMost(1.0 / 200.0))])
}
