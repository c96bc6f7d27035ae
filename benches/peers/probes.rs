//! What recording every system call costs beside `perf trace` and strace, and whether stacks stay whole. It needs eBPF.

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, WALLPROF};
use crate::rounds::{interleave, median};
use crate::table::Target::{AtMost, RatioAtMost};
use crate::table::{Row, Unit};

const OURS_WITH_CALLS: &[&str] = &[WALLPROF, "record", "-q", "--source", "bpf", "--syscalls", "-o", "run.data", "--"];
const PERF_TRACE: &[&str] = &["perf", "trace", "--call-graph", "dwarf", "-o", "peer.out", "--"];
const STRACE: &[&str] = &["strace", "-f", "-o", "peer.out", "--"];
const STRACE_STACKS: &[&str] = &["strace", "-f", "-k", "-o", "peer.out", "--"];
const ROUNDS: usize = 5;

fn seconds(bench: &Bench, tool: &[&str], command: &[&str]) -> Result<f64> {
    Ok(bench.cost_under(tool, command)?.seconds())
}

/// NaN if the peer cannot run here.
fn under_peer(bench: &Bench, tool: &[&str], command: &[&str]) -> f64 {
    seconds(bench, tool, command).and_then(|seconds| bench.take_size("peer.out").map(|_| seconds)).unwrap_or(f64::NAN)
}

/// The total of a metric in the last recording, and the share of it that has no whole stack.
fn total_and_missing(bench: &Bench, metric: &str) -> Result<(f64, f64)> {
    let info = bench.json(&["info", "run.data"])?;
    let total = info["metrics"][metric].as_f64().with_context(|| format!("no {metric} were recorded"))?;
    let cut = bench.json(&["report", "run.data", "--metric", metric, "--focus", r"^\[truncated\]$"])?;
    let missing = [&info["lost_events"], &info["dropped_stacks"], &cut["total"]].map(|count| count.as_f64());
    Ok((total, missing.into_iter().sum::<Option<f64>>().context("a count of missing stacks is absent")? / total))
}

fn missing_row(name: &str, share: f64) -> Row {
    Row::new(format!("{name}: events without a whole stack"), Unit::Fraction, share).target(AtMost(0.0))
}

pub fn syscall_storm(bench: &Bench) -> Result<Vec<Row>> {
    const CALLS: f64 = 1e6;
    let storm = ["./syscall_storm", "1000000", "16"];
    let [alone, ours, perf] = interleave(
        ROUNDS,
        [&|| seconds(bench, &[], &storm), &|| seconds(bench, OURS_WITH_CALLS, &storm), &|| {
            Ok(under_peer(bench, PERF_TRACE, &storm))
        }],
    )?
    .map(|times| median(times) / CALLS);
    let few = 1000.0;
    let strace = under_peer(bench, STRACE_STACKS, &["./syscall_storm", &few.to_string(), "16"]);
    let through_ptrace = [WALLPROF, "trace", "--source", "perf", "-o", "run.txt", "--"];
    let traced = seconds(bench, &through_ptrace, &["./syscall_storm", "20000", "16"])? / 20_000.0;
    let added = Row::new("syscall_storm: time added to a call", Unit::Seconds, ours - alone);
    let mut rows = vec![
        added.against("perf trace", perf - alone).target(RatioAtMost(0.5)),
        Row::new("the same", Unit::Seconds, ours - alone).against("strace -k", strace / few - alone),
        Row::new("syscall_storm: `trace` through ptrace, a call", Unit::Seconds, traced)
            .against("strace -k", strace / few)
            .target(RatioAtMost(0.1)),
    ];
    for (depth, threads) in [(16, 1), (16, 2), (16, 8), (100, 1), (100, 2), (100, 8)] {
        bench.run(
            &[OURS_WITH_CALLS, &["./syscall_storm", "1000000", &depth.to_string(), &threads.to_string()]].concat(),
        )?;
        let (total, missing) = total_and_missing(bench, "syscalls")?;
        ensure!(total >= CALLS * f64::from(threads), "only {total} calls of {threads} threads were counted");
        rows.push(missing_row(&format!("syscall_storm, depth {depth}, {threads} × 1,000,000 calls"), missing));
    }
    Ok(rows)
}

pub fn programs(bench: &Bench) -> Result<Vec<Row>> {
    let commit = "git add . && git -c user.name=A -c user.email=a@example.com commit -qm $i";
    let history = format!(
        "git init -q repo && cd repo && for i in $(seq 200); do seq $i 7 ${{i}}000 > $((i % 20)); {commit}; done"
    );
    bench.run(&["sh", "-c", &history])?;
    let source = "fn main() { println!(\"{:?}\", std::env::vars().collect::<std::collections::BTreeMap<_, _>>()) }";
    std::fs::write(bench.path("sort.rs"), source)?;
    // Version managers put launchers on the PATH, and those need the real HOME.
    let ask = |program: &str, arguments: &[&str]| {
        let output = std::process::Command::new(program)
            .args(arguments)
            .output()
            .with_context(|| format!("cannot run {program}"))?;
        anyhow::Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let rustc = ask("rustc", &["--print", "sysroot"])? + "/bin/rustc";
    let python = ask("python3", &["-c", "import sys; print(sys.executable)"])?;
    let programs: [(&str, &[&str]); 3] = [
        ("git gc", &["git", "-C", "repo", "gc", "--quiet", "--aggressive"]),
        ("rustc -O", &[&rustc, "-O", "sort.rs"]),
        ("Python start-up", &[&python, "-c", "import json"]),
    ];
    let mut rows = Vec::new();
    for (name, command) in programs {
        bench.run(command)?;
        let [alone, ours, strace] = interleave(
            3,
            [&|| seconds(bench, &[], command), &|| seconds(bench, OURS_WITH_CALLS, command), &|| {
                Ok(under_peer(bench, STRACE, command))
            }],
        )?
        .map(median);
        let slowdown = Row::new(format!("{name}: slowdown with `--syscalls`"), Unit::Fraction, ours / alone - 1.0);
        rows.push(slowdown.against("strace, no stacks", strace / alone - 1.0));
        rows.push(missing_row(name, total_and_missing(bench, "syscalls")?.1));
    }
    Ok(rows)
}
