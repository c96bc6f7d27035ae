//! How many events a second the recorder sustains, and so how many busy cores it can serve.
//!
//! A small machine cannot make events that fast. So the recorder is stopped while a real target fills its ring, and
//! then the target is stopped while the recorder replays the ring. The busiest of its threads sets the rate.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::bench::{Bench, WALLPROF, cpu_seconds_by_thread};
use crate::rounds::scaled;
use crate::table::{Row, Unit};

const REPLAYS: usize = 8;
const FILLING: Duration = Duration::from_millis(100);
/// The recorder meets most of the target's code in this time.
const WARMING_UP: Duration = Duration::from_secs(1);
/// The file is written twice a second.
const UNTIL_WRITTEN: Duration = Duration::from_millis(700);

/// A recorder and its target, which never ends by itself.
struct Recording<'a> {
    bench: &'a Bench,
    recorder: Child,
    target: u32,
}

impl<'a> Recording<'a> {
    fn start(bench: &'a Bench, threads: usize, flags: &[&str], command: &[&str]) -> Result<Self> {
        let record = [WALLPROF, "record", "-q", "--source", "bpf", "--keep-timers", "--buffer-size", "256M"];
        let tell_pid = ["-o", "run.data", "--", "sh", "-c", r#"echo $$ > target.pid; exec "$@""#, "sh"];
        fs::write(bench.path("target.pid"), "")?;
        let mut recorder = bench.command(&[&record, flags, &tell_pid, command].concat())?;
        let mut recorder =
            recorder.env("WALLPROF_UNWIND_THREADS", threads.to_string()).stdout(Stdio::null()).spawn()?;
        loop {
            sleep(Duration::from_millis(20));
            ensure!(recorder.try_wait()?.is_none(), "the recorder ended: {}", bench.last_stderr());
            if let Ok(target) = fs::read_to_string(bench.path("target.pid"))?.trim().parse() {
                return Ok(Self { bench, recorder, target });
            }
        }
    }

    fn signal(&self, signal: &str, pid: u32) -> Result<()> {
        self.bench.run(&["sh", "-c", &format!("kill -{signal} {pid}")]).map(drop)
    }

    fn await_idle_recorder(&self) {
        let used = || cpu_seconds_by_thread(self.recorder.id()).values().sum::<f64>();
        let mut before = f64::NEG_INFINITY;
        while used() - before > 1e-3 {
            before = used();
            sleep(Duration::from_millis(50));
        }
    }

    /// The events in the file so far, and each of the recorder's threads' CPU time. The target must be stopped.
    fn progress(&self, events: &str) -> Result<(f64, BTreeMap<u32, f64>)> {
        sleep(UNTIL_WRITTEN);
        self.await_idle_recorder();
        let info = self.bench.json(&["info", "run.data"])?;
        ensure!(info["lost_events"] == 0 && info["dropped_stacks"] == 0, "the ring overflowed");
        let count = info.pointer(events).and_then(|count| count.as_f64()).context("no events were recorded")?;
        Ok((count, cpu_seconds_by_thread(self.recorder.id())))
    }

    /// `events` is the place of their count in the JSON of `info`.
    fn events_a_second(&self, events: &str) -> Result<f64> {
        sleep(WARMING_UP);
        self.signal("STOP", self.target)?;
        let (count_before, cpu_before) = self.progress(events)?;
        for _ in 0..scaled(REPLAYS) {
            self.signal("STOP", self.recorder.id())?;
            self.signal("CONT", self.target)?;
            sleep(FILLING);
            self.signal("STOP", self.target)?;
            self.signal("CONT", self.recorder.id())?;
            self.await_idle_recorder();
        }
        let (count, cpu) = self.progress(events)?;
        let busiest =
            cpu.iter().map(|(tid, seconds)| seconds - cpu_before.get(tid).unwrap_or(&0.0)).fold(0.0, f64::max);
        Ok((count - count_before) / busiest)
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        let _ = self.signal("KILL", self.target);
        let _ = self.signal("CONT", self.recorder.id());
        let _ = self.recorder.wait();
    }
}

pub fn replay(bench: &Bench) -> Result<Vec<Row>> {
    const FOREVER: &str = "1000000000000";
    let varied: &[&str] = &["./many_stacks", "5000", "40", "1", "20000", FOREVER];
    let sample = |threads| Recording::start(bench, threads, &["-F", "20000"], varied)?.events_a_second("/samples");
    let (alone, helped) = (sample(1)?, sample(2)?);
    let syscalls = Recording::start(bench, 1, &["--syscalls"], &["./syscall_storm", FOREVER])?
        .events_a_second("/metrics/syscalls")?;
    let count = |what, count: f64| Row::new(what, Unit::Count, count);
    Ok(vec![
        count("replay, copies of 5,000 stacks of 46 frames: samples a second", alone),
        count("the same: busy cores served at 999 Hz", alone / 999.0),
        count("the same, unwinding on 2 threads", helped / 999.0).against("on 1", alone / 999.0),
        count("replay, known stacks: system calls a second", syscalls),
        count("the same: cores served that each make 100,000 calls a second", syscalls / 1e5),
    ])
}
