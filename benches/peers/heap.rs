//! What `--heap` costs, beside heaptrack.

use anyhow::Result;

use crate::bench::{Bench, WALLPROF, interleave, median};
use crate::recording::FLAT;
use crate::table::Target::{AtMost, RatioAtMost};
use crate::table::{Row, Unit};

const OURS: &[&str] = &[WALLPROF, "record", "--heap", "-o", "run.data", "--"];
const SAMPLED: &[&str] = &[WALLPROF, "record", "--heap=512K", "-o", "run.data", "--"];
const PEER: &[&str] = &["heaptrack", "-o", "run.heaptrack"];
/// heaptrack 1.4 hangs while it names cc1plus's frames. This leaves that work out, which favours heaptrack.
const RAW_PEER: &[&str] = &["heaptrack", "--raw", "-o", "run.heaptrack"];
const ROUNDS: usize = 5;
/// A few percent are hard to tell from noise.
const SLOWDOWN_ROUNDS: usize = 21;
const PAIRS: f64 = 2e6;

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
    let command = &["sqlite3", ":memory:", ".read query.sql"];
    let under = |tool| Ok(bench.cost_under(tool, command)?.seconds());
    let plain = &[WALLPROF, "record", "-o", "run.data", "--"];
    let [alone, plain, sampled] = interleave(SLOWDOWN_ROUNDS, [&|| under(&[]), &|| under(plain), &|| under(SAMPLED)])?;
    let slowdown = |times: &[f64]| median(times.iter().zip(&alone).map(|(time, alone)| time / alone - 1.0));
    Ok(vec![
        added_row("sqlite3: added by `--heap`", added(bench, PEER, command)?, 0.5),
        Row::new("sqlite3: slowdown with `--heap=512K`", Unit::Fraction, slowdown(&sampled))
            .against("without `--heap`", slowdown(&plain))
            .target(AtMost(0.05)),
    ])
}

pub fn compiler(bench: &Bench) -> Result<Vec<Row>> {
    let source = "#include <regex>\nbool has(const char *text) { return std::regex_search(text, std::regex(text)); }\n";
    std::fs::write(bench.path("search.cc"), source)?;
    bench.run(&["g++", "-O2", "-E", "search.cc", "-o", "search.ii"])?;
    let cc1plus = bench.run(&["g++", "-print-prog-name=cc1plus"])?;
    let command = [cc1plus.trim(), "-fpreprocessed", "-quiet", "-O2", "search.ii", "-o", "search.s"];
    Ok(vec![added_row("`g++ -O2`: added by `--heap`", added(bench, RAW_PEER, &command)?, 0.5)])
}
