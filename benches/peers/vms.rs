//! What the frames of Java and Node cost, and how well they agree with each runtime's own profiler.

use anyhow::{Context, Result};

use crate::bench::{Bench, WALLPROF, WORKLOADS};
use crate::rounds::interleave;
use crate::runs::{PERF_WITHOUT_STACKS, Work, loss_rows, slowdown, slowdown_row, with_time};
use crate::table::Target::AtMost;
use crate::table::{Row, Unit};

const AGREEMENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/agreement.py");

/// A runtime's own profiler.
struct Peer {
    name: &'static str,
    language: &'static str,
    /// What turns it on, as the workloads take it from their environment.
    setting: &'static str,
}

const FLIGHT_RECORDER: Peer = Peer {
    name: "Flight Recorder",
    language: "java",
    setting: "JAVA_FLAGS=-XX:StartFlightRecording=filename=peer.jfr,settings=profile",
};
const CPU_PROF: Peer =
    Peer { name: "--cpu-prof", language: "node", setting: "NODE_FLAGS=--cpu-prof --cpu-prof-name=peer.cpuprofile" };

pub struct Program {
    name: &'static str,
    /// A script of tests/workloads, and its arguments.
    script: (&'static str, &'static [&'static str]),
    rounds: usize,
    peer: Peer,
}

pub const JAVAC: Program = Program { name: "javac", script: ("javac_build", &[]), rounds: 9, peer: FLIGHT_RECORDER };
pub const JETTY: Program =
    Program { name: "Jetty", script: ("http_load", &["jetty", "4"]), rounds: 5, peer: FLIGHT_RECORDER };
pub const TSC: Program = Program { name: "tsc", script: ("tsc_check", &[]), rounds: 15, peer: CPU_PROF };
pub const EXPRESS: Program =
    Program { name: "Express", script: ("http_load", &["express", "3"]), rounds: 7, peer: CPU_PROF };

impl Program {
    fn script_path(&self) -> String {
        format!("{WORKLOADS}/{}", self.script.0)
    }

    pub fn cost(&self, bench: &Bench) -> Result<Vec<Row>> {
        let path = self.script_path();
        let command = [&["sh", &path], self.script.1].concat();
        let work = Work { bench, command: &command };
        // The first run fetches the program, or unpacks its input.
        work.alone()?;
        let [alone, ours, theirs, floor] = interleave(
            self.rounds,
            [&|| work.alone(), &|| work.recorded(&[]), &|| work.under(&["env", self.peer.setting]), &|| {
                work.under_perf(PERF_WITHOUT_STACKS)
            }],
        )?;
        let peak = bench.peak_memory(&[&[WALLPROF, "record", "-q", "-o", "run.data", "--"], &command[..]].concat())?;
        let [lost, _] = loss_rows(self.name, &[&ours]);
        Ok(vec![
            slowdown_row(with_time(self.name, &alone), &ours, &alone)
                .against(self.peer.name, slowdown(&theirs, &alone))
                .target(AtMost(1.03)),
            Row::new("the same: beside sampling alone", Unit::Factor, slowdown(&ours, &alone))
                .against("perf without stacks", slowdown(&floor, &alone)),
            Row::new("the same: recorder's memory, with its rings", Unit::Bytes, peak).target(AtMost(200e6)),
            lost,
        ])
    }

    pub fn agreement(&self, bench: &Bench) -> Result<Vec<Row>> {
        let path = self.script_path();
        let command = [&["sh", &path], self.script.1].concat();
        bench.run(&command)?;
        let figures = bench.run(&[&["python3", AGREEMENT, WALLPROF, self.peer.language], &command[..]].concat())?;
        eprint!("{}", bench.last_stderr());
        let figures: serde_json::Value = serde_json::from_str(&figures)?;
        let row = |what: String, unit, key: &str| {
            anyhow::Ok(Row::new(what, unit, figures[key].as_f64().with_context(|| format!("there is no {key}"))?))
        };
        Ok(vec![
            row(format!("{}: samples that are truncated", self.name), Unit::Fraction, "truncated")?
                .target(AtMost(0.02)),
            row("the same: with a frame that has no name".into(), Unit::Fraction, "unnamed")?,
            row(format!("the same: of the ten hottest, shared with {}", self.peer.name), Unit::Count, "shared")?,
            row("the same: over 3 standard errors apart".into(), Unit::Count, "beyond_error")?,
            row("the same: those that builtins do not explain".into(), Unit::Count, "unexplained")?,
            row("the same: largest gap in share".into(), Unit::Fraction, "largest_gap")?,
        ])
    }
}
