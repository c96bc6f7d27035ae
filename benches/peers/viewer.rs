//! How soon the viewer draws a large recording, and how soon it answers a zoom.

use std::fs::File;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::bench::{Bench, WALLPROF};
use crate::rounds::median;
use crate::table::Target::AtMost;
use crate::table::{Row, Unit};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/viewer.mjs");
const STACKS: usize = 100_000;
/// The script's name for a figure, its row and its target.
type Figure = (&'static str, &'static str, f64);
const FIGURES: &[Figure] = &[
    ("draw", "open and draw", 2.0),
    ("flame", "first flame graph", 2.0),
    ("frame", "zoom to a frame", 0.05),
    ("flameRange", "zoom to a time range, flame graph", 0.05),
    ("overviewRange", "zoom to a time range, overview", 0.05),
];
const FIGURES_OF_TEN_MILLION: &[Figure] = &[("draw", "open and draw", 5.0)];
const RUNS: usize = 5;

pub fn large_recordings(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (millions, figures) in [(1, FIGURES), (10, FIGURES_OF_TEN_MILLION)] {
        let events = millions * 1_000_000;
        // A few generated stacks are never sampled, or have the same names.
        wallprof::write_synthetic_recording(File::create(bench.path("stacks.data"))?, events, STACKS + STACKS / 100)?;
        let stacks = bench.run(&[WALLPROF, "export", "stacks.data", "-f", "folded"])?.lines().count();
        ensure!(stacks >= STACKS, "the recording has only {stacks} distinct stacks");
        // Each round makes four calls, and as a rule two waits.
        let rounds = (events / 4).to_string();
        bench.run(&[WALLPROF, "record", "-q", "--syscalls", "-o", "calls.data", "--", "./ping_pong", &rounds])?;

        for (file, what) in
            [("stacks.data", "samples in 100,000 stacks"), ("calls.data", "system calls with their waits")]
        {
            rows.extend(measure(bench, file, &format!("{millions} million {what}"), figures)?);
        }
    }
    Ok(rows)
}

fn measure(bench: &Bench, file: &str, what: &str, figures: &[Figure]) -> Result<Vec<Row>> {
    let export = bench.cost(&[WALLPROF, "export", file, "-o", "page.html"])?;
    let steps = if figures.len() > 1 { "zoom" } else { "open" };
    let run = || Ok(serde_json::from_str(&bench.run(&["node", SCRIPT, "page.html", steps])?)?);
    let runs = (0..RUNS).map(|_| run()).collect::<Result<Vec<Value>>>()?;
    let mut rows = vec![
        Row::new(format!("viewer, {what}: export"), Unit::Seconds, export.seconds()),
        Row::new("the same: page", Unit::Bytes, bench.take_size("page.html")?),
    ];
    rows.extend(figures.iter().map(|&(field, name, target)| {
        let seconds = median(runs.iter().filter_map(|run| run[field].as_f64()));
        Row::new(format!("the same: {name}"), Unit::Seconds, seconds).target(AtMost(target))
    }));
    Ok(rows)
}
