//! What `--heap` costs, beside heaptrack.

use anyhow::Result;

use crate::bench::{Bench, WALLPROF};
use crate::recording::FLAT;
use crate::rounds::{interleave, median};
use crate::runs::{Run, SLOW_PEER_ROUNDS, Work, loss_rows, slowdown, slowdown_row, with_time};
use crate::table::Target::{AtMost, RatioAtMost};
use crate::table::{Row, Unit};

const OURS: &[&str] = &[WALLPROF, "record", "--heap", "-o", "run.data", "--"];
const PEER: &[&str] = &["heaptrack", "-o", "run.heaptrack"];
/// heaptrack 1.4 hangs while it names cc1plus's frames. This leaves that work out, which favours heaptrack.
const RAW_PEER: &[&str] = &["heaptrack", "--raw", "-o", "run.heaptrack"];
const ROUNDS: usize = 5;
const PAIRS: f64 = 2e6;
const SQLITE3: &[&str] = &["sqlite3", ":memory:", ".read query.sql"];

/// heaptrack does not follow children, so it cannot go around `with_rusage`. Its own start and end are measured on
/// `true`, and taken off.
fn under_heaptrack(bench: &Bench, peer: &[&str], command: &[&str]) -> Result<f64> {
    if bench.run(&["heaptrack", "--version"]).is_err() {
        return Ok(f64::NAN);
    }
    let whole = |command: &[&str]| bench.cost(&[peer, command].concat()).map(|cost| cost.seconds());
    Ok(whole(command)? - whole(&["/bin/true"])?)
}

/// The seconds that we add, and that heaptrack does.
fn added(bench: &Bench, peer: &[&str], command: &[&str]) -> Result<(f64, f64)> {
    let under = |tool| Ok(bench.cost_under(tool, command)?.seconds());
    let [alone, ours, peer] =
        interleave(ROUNDS, [&|| under(&[]), &|| under(OURS), &|| under_heaptrack(bench, peer, command)])?.map(median);
    Ok((ours - alone, peer - alone))
}

fn added_row(what: &str, (ours, peer): (f64, f64), ratio: f64) -> Row {
    Row::new(what, Unit::Seconds, ours).against("heaptrack", peer).target(RatioAtMost(ratio))
}

pub fn storm(bench: &Bench) -> Result<Vec<Row>> {
    let (ours, peer) = added(bench, PEER, &["./alloc_storm", &PAIRS.to_string()])?;
    let memory = |pairs| bench.footprint(&[OURS, &["./alloc_storm", pairs]].concat()).map(|footprint| footprint.memory);
    Ok(vec![
        added_row("alloc_storm: added by `--heap` to a pair", (ours / PAIRS, peer / PAIRS), 1.0 / 3.0),
        Row::new("alloc_storm, 20 million pairs: recorder's memory", Unit::Bytes, memory("20000000")?)
            .against("200,000", memory("200000")?)
            .target(RatioAtMost(FLAT)),
    ])
}

pub fn sqlite3(bench: &Bench) -> Result<Vec<Row>> {
    Ok(vec![added_row("sqlite3: added by `--heap`", added(bench, PEER, SQLITE3)?, 0.5)])
}

/// The slowdown includes that of sampling the CPU.
pub fn sampled(bench: &Bench) -> Result<Vec<Row>> {
    let work = Work { bench, command: SQLITE3 };
    let [alone, sampled] = interleave(15, [&|| work.alone(), &|| work.recorded(&["--heap=512K"])])?;
    let heaptrack = || under_heaptrack(bench, PEER, SQLITE3).map(Run::lasting);
    let [before_heaptrack, heaptrack] = interleave(SLOW_PEER_ROUNDS, [&|| work.alone(), &heaptrack])?;
    let row = slowdown_row(with_time("sqlite3", &alone) + ", `--heap=512K`", &sampled, &alone)
        .against("heaptrack, which cannot sample", slowdown(&heaptrack, &before_heaptrack))
        .target(AtMost(1.03));
    Ok([row].into_iter().chain(loss_rows("sqlite3", &[&sampled])).collect())
}

pub fn compiler(bench: &Bench) -> Result<Vec<Row>> {
    let source = "#include <regex>\nbool has(const char *text) { return std::regex_search(text, std::regex(text)); }\n";
    std::fs::write(bench.path("search.cc"), source)?;
    bench.run(&["g++", "-O2", "-E", "search.cc", "-o", "search.ii"])?;
    let cc1plus = bench.run(&["g++", "-print-prog-name=cc1plus"])?;
    let command = [cc1plus.trim(), "-fpreprocessed", "-quiet", "-O2", "search.ii", "-o", "search.s"];
    Ok(vec![added_row("`g++ -O2`: added by `--heap`", added(bench, RAW_PEER, &command)?, 0.5)])
}
