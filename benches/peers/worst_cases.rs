//! What recording costs programs that do nothing but make system calls, or switch. It needs eBPF.

use anyhow::Result;

use crate::bench::Bench;
use crate::floor::Floor;
use crate::rounds::{Estimate, interleave};
use crate::runs::{Run, SLOW_PEER_ROUNDS, Work, added, loss_rows, slowdown, slowdown_row, with_time};
use crate::table::Target::AtMost;
use crate::table::{Row, Unit};

const CALLS: usize = 1_000_000;
const PERF_SWITCHES: &[&str] = &["perf", "record", "-e", "context-switches", "-c", "1", "--call-graph", "dwarf"];

pub fn syscall_storm(bench: &Bench) -> Result<Vec<Row>> {
    let work = Work { bench, command: &["./syscall_storm", &CALLS.to_string(), "16"] };
    let probe = Floor::compile(bench)?;
    let under_floor = || probe.seconds(work.command, CALLS).map(Run::lasting);
    let [alone, ours, floor] = interleave(11, [&|| work.alone(), &|| work.recorded(&["--syscalls"]), &under_floor])?;
    let [slowdown, time, size] = work.syscall_rows(&with_time("syscall_storm", &alone), &ours, &alone)?;
    let rounds = ours.iter().zip(&floor).zip(&alone);
    let ratios = rounds.map(|((ours, floor), alone)| (ours.seconds - alone.seconds) / (floor.seconds - alone.seconds));
    let mut rows = vec![
        slowdown,
        time.against("floor probe", added(&floor, &alone, CALLS as f64)),
        Row::new("the same, over the floor probe's", Unit::Factor, Estimate::of(ratios)).target(AtMost(1.4)),
        size.target(AtMost(12.0)),
    ];
    rows.extend(loss_rows("syscall_storm", &[&ours]));
    Ok(rows)
}

pub fn paused(bench: &Bench) -> Result<Vec<Row>> {
    let work = Work { bench, command: &["./syscall_storm", &CALLS.to_string(), "16"] };
    let paused = || work.recorded(&["--syscalls", "--paused", "--socket", "s"]);
    let [alone, paused] = interleave(31, [&|| work.alone(), &paused])?;
    Ok(vec![slowdown_row("syscall_storm, `--syscalls --paused`", &paused, &alone).target(AtMost(1.02))])
}

pub fn ping_pong(bench: &Bench) -> Result<Vec<Row>> {
    const ROUND_TRIPS: f64 = 50_000.0;
    // On one CPU, each round trip is two switches.
    let work = Work { bench, command: &["taskset", "-c", "0", "./ping_pong", &ROUND_TRIPS.to_string()] };
    let [alone, ours, without_waits] =
        interleave(21, [&|| work.alone(), &|| work.recorded(&[]), &|| work.recorded(&["--no-waits"])])?;
    let [before_perf, perf] = interleave(SLOW_PEER_ROUNDS, [&|| work.alone(), &|| work.under_perf(PERF_SWITCHES)])?;
    // perf ran last in its round, or else a bare run did, which makes as many switches.
    let peer = format!("perf, keeping {:.0}%", 100.0 * perf[0].events / bench.last_cost()?.switches);
    let mut rows = vec![
        slowdown_row(with_time("ping_pong", &alone), &ours, &alone)
            .against(&peer, slowdown(&perf, &before_perf))
            .target(AtMost(1.35)),
        Row::new("the same: added to a switch", Unit::Seconds, added(&ours, &alone, 2.0 * ROUND_TRIPS)),
        slowdown_row("ping_pong, `--no-waits`", &without_waits, &alone).target(AtMost(1.02)),
    ];
    rows.extend(loss_rows("ping_pong", &[&ours, &without_waits]));
    Ok(rows)
}
