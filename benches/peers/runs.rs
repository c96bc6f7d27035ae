//! One run of some work: alone, under wallprof or under a peer. And the rows that compare rounds of such runs.

use anyhow::{Context, Result};

use crate::bench::{Bench, WALLPROF};
use crate::rounds::{Estimate, interleave, median};
use crate::table::Target::AtMost;
use crate::table::{Row, Unit};

/// Without `--no-bpf-event`, perf idles for a second at its end.
pub const PERF_SAMPLES: &[&str] = &["perf", "record", "--no-bpf-event", "-F", "999", "--call-graph", "dwarf"];
/// What the timer's interrupts alone cost.
pub const PERF_WITHOUT_STACKS: &[&str] = &["perf", "record", "--no-bpf-event", "-F", "999"];
const PERF_SYSCALLS: &[&str] =
    &["perf", "record", "-e", "raw_syscalls:sys_enter,raw_syscalls:sys_exit", "--call-graph", "dwarf"];
/// For peers that take many times as long as the work, and so differ from us by far more than the noise.
pub const SLOW_PEER_ROUNDS: usize = 1;

/// What one run took and left. Figures are NaN for a peer that cannot run here.
#[derive(Clone, Copy, Default)]
pub struct Run {
    /// The work's own time, without the tool's start and end.
    pub seconds: f64,
    /// The CPU seconds of the tool's own threads, from its start to its end.
    pub tool_cpu: f64,
    pub file_size: f64,
    /// The system calls that wallprof counted, or the samples that perf kept.
    pub events: f64,
    /// Events, stacks and processes that wallprof says it lost.
    pub lost: f64,
    /// Events whose stack does not reach its root.
    pub truncated: f64,
}

impl Run {
    pub fn lasting(seconds: f64) -> Self {
        Self { seconds, ..Self::default() }
    }
}

/// A command to measure. It may print `elapsed SECONDS`, to leave its setting up out of its time.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub bench: &'a Bench,
    pub command: &'a [&'a str],
}

impl Work<'_> {
    pub fn alone(&self) -> Result<Run> {
        self.under(&[])
    }

    pub fn under(&self, tool: &[&str]) -> Result<Run> {
        let (whole, work) = self.bench.costs_under(tool, self.command)?;
        let seconds = self.bench.printed_seconds().unwrap_or(work.seconds());
        Ok(Run { tool_cpu: whole.cpu_seconds() - work.cpu_seconds(), ..Run::lasting(seconds) })
    }

    /// Leaves the recording in `run.data`.
    pub fn recorded(&self, flags: &[&str]) -> Result<Run> {
        let run = self.under(&[&[WALLPROF, "record", "-q", "-o", "run.data"], flags, &["--"]].concat())?;
        let info = self.bench.json(&["info", "run.data"])?;
        let count = |name| info[name].as_f64().with_context(|| format!("`info` gave no {name}"));
        Ok(Run {
            file_size: count("bytes")?,
            events: info["metrics"]["syscalls"].as_f64().unwrap_or(0.0),
            lost: count("lost_events")? + count("dropped_stacks")? + count("missed_processes")?,
            truncated: count("truncated_stacks")?,
            ..run
        })
    }

    /// `perf` is a `perf record` with its events.
    pub fn under_perf(&self, perf: &[&str]) -> Result<Run> {
        let measure = || {
            let run = self.under(&[perf, &["-o", "peer.data", "--"]].concat())?;
            // Its last line ends with "(1234 samples) ]".
            let said = self.bench.last_stderr();
            let samples = said.rsplit_once(" samples)").and_then(|(start, _)| start.rsplit('(').next()?.parse().ok());
            anyhow::Ok(Run {
                file_size: self.bench.take_size("peer.data")?,
                events: samples.unwrap_or(f64::NAN),
                ..run
            })
        };
        Ok(measure().unwrap_or_else(unavailable))
    }

    /// The rows for `--syscalls`: its slowdown beside perf's, and what it adds to each call in time and in the file.
    pub fn syscall_rows(&self, name: &str, ours: &[Run], alone: &[Run]) -> Result<[Row; 3]> {
        let [before_perf, perf] = interleave(SLOW_PEER_ROUNDS, [&|| self.alone(), &|| self.under_perf(PERF_SYSCALLS)])?;
        let calls = median(ours.iter().map(|run| run.events));
        // perf has an event for each end of a call.
        let kept = median(perf.iter().map(|run| run.events)) / (2.0 * calls);
        let peer = if kept.is_nan() { "perf".into() } else { format!("perf, keeping {:.0}%", kept * 100.0) };
        let size = |runs: &[Run], calls: f64| median(runs.iter().map(|run| run.file_size)) / calls;
        Ok([
            slowdown_row(format!("{name}, `--syscalls`"), ours, alone).against(&peer, slowdown(&perf, &before_perf)),
            Row::new(format!("the same: added to each of {} calls", Unit::Count.show(calls)), Unit::Seconds, {
                added(ours, alone, calls)
            }),
            Row::new("the same: file, a call", Unit::Bytes, size(ours, calls))
                .against("perf, a call that it kept", size(&perf, kept * calls)),
        ])
    }
}

pub fn unavailable(reason: anyhow::Error) -> Run {
    eprintln!("a peer was left out: {reason:#}");
    Run { file_size: f64::NAN, events: f64::NAN, ..Run::lasting(f64::NAN) }
}

/// How many times as long the runs took as the bare runs of their rounds.
pub fn slowdown(runs: &[Run], alone: &[Run]) -> Estimate {
    Estimate::of(runs.iter().zip(alone).map(|(run, alone)| run.seconds / alone.seconds))
}

/// The seconds added to each of `events`.
pub fn added(runs: &[Run], alone: &[Run], events: f64) -> Estimate {
    Estimate::of(runs.iter().zip(alone).map(|(run, alone)| (run.seconds - alone.seconds) / events))
}

pub fn slowdown_row(what: impl Into<String>, runs: &[Run], alone: &[Run]) -> Row {
    Row::new(what, Unit::Factor, slowdown(runs, alone)).recorder_cpu(median(runs.iter().map(|run| run.tool_cpu)))
}

/// What the runs lack, summed over all rounds.
pub fn loss_rows(name: &str, runs: &[&[Run]]) -> [Row; 2] {
    let runs = runs.concat();
    let (lost, truncated) = (runs.iter().map(|run| run.lost), runs.iter().map(|run| run.truncated));
    [
        (format!("{name}, all rounds: events or stacks lost"), lost.sum::<f64>()),
        ("the same: truncated stacks".into(), truncated.sum()),
    ]
    .map(|(what, count)| Row::new(what, Unit::Count, count).target(AtMost(0.0)))
}

/// The work's name with its usual time, which puts the recorder's CPU time in proportion.
pub fn with_time(name: &str, alone: &[Run]) -> String {
    format!("{name} ({})", Unit::Seconds.show(median(alone.iter().map(|run| run.seconds))))
}
