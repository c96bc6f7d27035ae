//! What the daemon costs while it is off, over many starts, and while it runs for long.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::bench::{Bench, WALLPROF, resident_bytes_outside_rings};
use crate::recording::FLAT;
use crate::rounds::scaled;
use crate::table::Target::{AtMost, RatioAtMost};
use crate::table::{Row, Unit};

const CYCLES: usize = 500;
const USUAL_SECONDS: usize = 10;

struct Daemon<'a> {
    bench: &'a Bench,
    process: Child,
}

impl<'a> Daemon<'a> {
    fn start(bench: &'a Bench, arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(WALLPROF);
        command.args(["daemon", "--socket", "s"]).args(arguments).current_dir(bench.path(""));
        let daemon = Self { bench, process: command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()? };
        let listens = |_: &u32| daemon.ctl("status").inspect_err(|_| sleep(Duration::from_millis(20))).is_ok();
        (0..250).find(listens).context("the daemon does not listen")?;
        Ok(daemon)
    }

    fn ctl(&self, command: &str) -> Result<String> {
        self.bench.run(&[WALLPROF, "ctl", "--socket", "s", command])
    }

    /// Its own and its recorder's.
    fn pids(&self) -> Result<Vec<u64>> {
        let status = self.bench.json(&["ctl", "--socket", "s", "status"])?;
        // For the thread that answered to end.
        sleep(Duration::from_millis(50));
        Ok(["pid", "recorder_pid"].iter().filter_map(|name| status[name].as_u64()).collect())
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = self.bench.run(&["sh", "-c", &format!("kill {}", self.process.id())]);
        let _ = self.process.wait();
    }
}

fn memory(pids: &[u64]) -> f64 {
    let smaps = |pid| fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
    pids.iter().map(|pid| resident_bytes_outside_rings(&smaps(pid)) as f64).sum()
}

fn entries(pids: &[u64], folder: &str) -> Vec<std::path::PathBuf> {
    let listings = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/{folder}")));
    listings.flatten().flatten().map(|entry| entry.path()).collect()
}

/// The seconds on a CPU, and the times that a thread got one.
fn activity(pids: &[u64]) -> [f64; 2] {
    entries(pids, "task").iter().fold([0.0; 2], |[seconds, runs], task| {
        let line = fs::read_to_string(task.join("schedstat")).unwrap_or_default();
        let field = |index| line.split_whitespace().nth(index).and_then(|word| word.parse().ok()).unwrap_or(f64::NAN);
        [seconds + field(0) / 1e9, runs + field(2)]
    })
}

pub fn cycles(bench: &Bench) -> Result<Vec<Row>> {
    let daemon = Daemon::start(bench, &["--", "./cpu_split", "100000000"])?;
    let pids = daemon.pids()?;
    let held = || (entries(&pids, "fd").len() + entries(&pids, "task").len()) as f64;
    let (off, held_at_first, [_, runs]) = (memory(&pids), held(), activity(&pids));
    sleep(Duration::from_secs(scaled(USUAL_SECONDS) as u64));
    let wake_ups = activity(&pids)[1] - runs;
    let count = scaled(CYCLES);
    for _ in 0..count {
        daemon.ctl("start").and_then(|_| daemon.ctl("free"))?;
    }
    let grown = memory(&daemon.pids()?) - off;
    Ok(vec![
        Row::new("daemon, off: memory", Unit::Bytes, off).target(AtMost(10e6)),
        Row::new("daemon, off: wake-ups", Unit::Count, wake_ups).target(AtMost(0.0)),
        Row::new(format!("daemon, {count} start/free cycles: memory gained"), Unit::Bytes, grown).target(AtMost(5e6)),
        Row::new("the same: descriptors and threads gained", Unit::Count, held() - held_at_first).target(AtMost(0.0)),
    ])
}

pub fn soak(bench: &Bench) -> Result<Vec<Row>> {
    let daemon = Daemon::start(bench, &["-F", "99", "--", "./cpu_split", "100000000"])?;
    let off = memory(&daemon.pids()?);
    daemon.ctl("start")?;
    let (pids, usual) = (daemon.pids()?, scaled(USUAL_SECONDS) as u64);
    let [before, _] = activity(&pids);
    sleep(Duration::from_secs(usual));
    let early = memory(&pids);
    sleep(Duration::from_secs(9 * usual));
    let (late, share) = (memory(&pids), (activity(&pids)[0] - before) / (10 * usual) as f64);
    daemon.ctl("free")?;
    Ok(vec![
        Row::new(format!("daemon at 99 Hz for {} s: share of a CPU", 10 * usual), Unit::Fraction, share)
            .target(AtMost(0.01)),
        Row::new("the same: memory", Unit::Bytes, late).target(AtMost(100e6)),
        Row::new("the same: growth", Unit::Bytes, late).against("after a tenth", early).target(RatioAtMost(FLAT)),
        Row::new("the same: memory above off, after `free`", Unit::Bytes, memory(&daemon.pids()?) - off)
            .target(AtMost(5e6)),
    ])
}
