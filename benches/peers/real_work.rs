//! What recording costs real servers, builds and tools, beside perf and heaptrack.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;

use crate::bench::{Bench, WORKLOADS};
use crate::rounds::interleave;
use crate::runs::{
    PERF_SAMPLES, Run, SLOW_PEER_ROUNDS, Work, loss_rows, slowdown, slowdown_row, unavailable, with_time,
};
use crate::table::Row;
use crate::table::Target::AtMost;

/// The most slowdown that is allowed by default, with `--syscalls` and with `--heap`.
const FOR_SERVERS: [f64; 3] = [1.07, 1.8, 1.3];
const FOR_BUILDS: [f64; 3] = [1.05, 1.2, 1.4];
const WITH_MEMORY: f64 = 1.15;

/// A script of tests/workloads.
struct Script {
    name: &'static str,
    file: &'static str,
    rounds: usize,
    targets: [f64; 3],
    /// With `--syscalls`, the most seconds and bytes for each call.
    targets_for_a_call: Option<(f64, f64)>,
    heaptracked: Heaptracked,
}

/// heaptrack follows no children, so it is put in front of the programs that do the work.
enum Heaptracked {
    /// This leaves out the clients, which favours heaptrack.
    Server(&'static str),
    /// Each program that this driver starts. heaptrack 1.4 hangs while it names cc1plus's frames, so they stay raw.
    Compiler(&'static str),
}

pub fn redis(bench: &Bench) -> Result<Vec<Row>> {
    let script = Script {
        name: "Redis, 200,000 requests",
        file: "redis_load",
        rounds: 9,
        targets: FOR_SERVERS,
        targets_for_a_call: Some((0.65e-6, 6.0)),
        heaptracked: Heaptracked::Server("redis-server"),
    };
    script.measure(bench)
}

pub fn memcached(bench: &Bench) -> Result<Vec<Row>> {
    let script = Script {
        name: "memcached, 4 threads and 8 clients",
        file: "memcached_load",
        rounds: 5,
        targets: FOR_SERVERS,
        targets_for_a_call: None,
        heaptracked: Heaptracked::Server("memcached"),
    };
    script.measure(bench)
}

pub fn small_build(bench: &Bench) -> Result<Vec<Row>> {
    let script = Script {
        name: "C build, 451 processes",
        file: "small_build",
        rounds: 7,
        targets: FOR_BUILDS,
        targets_for_a_call: None,
        heaptracked: Heaptracked::Compiler("gcc"),
    };
    let mut rows = script.measure(bench)?;
    rows.extend(script.measure_memory(bench)?);
    Ok(rows)
}

pub fn cxx_build(bench: &Bench) -> Result<Vec<Row>> {
    let script = Script {
        name: "C++ build, 4 files of GoogleTest",
        file: "cxx_build",
        rounds: 5,
        targets: FOR_BUILDS,
        targets_for_a_call: None,
        heaptracked: Heaptracked::Compiler("g++"),
    };
    script.measure(bench)
}

impl Script {
    fn measure_memory(&self, bench: &Bench) -> Result<Vec<Row>> {
        let work = Work { bench, command: &["sh", &format!("{WORKLOADS}/{}", self.file)] };
        let [alone, memory] = interleave(self.rounds, [&|| work.alone(), &|| work.recorded(&["--memory"])])?;
        let name = format!("{}, `--memory`", self.name.split(',').next().unwrap_or(self.name));
        let losses = Vec::from_iter(loss_rows(&name, &[&memory]));
        Ok([slowdown_row(name, &memory, &alone).target(AtMost(WITH_MEMORY))].into_iter().chain(losses).collect())
    }

    fn measure(&self, bench: &Bench) -> Result<Vec<Row>> {
        let work = Work { bench, command: &["sh", &format!("{WORKLOADS}/{}", self.file)] };
        // The first run fills the page cache, and a build writes its sources.
        work.alone()?;
        let [alone, default, syscalls, heap, perf] = interleave(
            self.rounds,
            [
                &|| work.alone(),
                &|| work.recorded(&[]),
                &|| work.recorded(&["--syscalls"]),
                &|| work.recorded(&["--heap"]),
                &|| work.under_perf(PERF_SAMPLES),
            ],
        )?;
        let under_heaptrack = || Ok(self.heaptracked.run(work).unwrap_or_else(unavailable));
        let [before_heaptrack, heaptrack] = interleave(SLOW_PEER_ROUNDS, [&|| work.alone(), &under_heaptrack])?;
        let [for_default, for_syscalls, for_heap] = self.targets.map(AtMost);
        let name = self.name.split(',').next().unwrap_or(self.name);
        let [with_syscalls, mut time, mut size] = work.syscall_rows(name, &syscalls, &alone)?;
        if let Some((seconds, bytes)) = self.targets_for_a_call {
            (time, size) = (time.target(AtMost(seconds)), size.target(AtMost(bytes)));
        }
        let mut rows = vec![
            slowdown_row(with_time(self.name, &alone), &default, &alone)
                .against("perf", slowdown(&perf, &alone))
                .target(for_default),
            with_syscalls.target(for_syscalls),
            time,
            size,
            slowdown_row(format!("{name}, `--heap`"), &heap, &alone)
                .against("heaptrack", slowdown(&heaptrack, &before_heaptrack))
                .target(for_heap),
        ];
        rows.extend(loss_rows(name, &[&default, &syscalls, &heap]));
        Ok(rows)
    }
}

impl Heaptracked {
    /// Runs the work with a script of the program's name first on the PATH.
    fn run(&self, work: Work) -> Result<Run> {
        work.bench.run(&["heaptrack", "--version"])?;
        let folder = tempfile::tempdir_in(work.bench.path(""))?;
        let output = format!("{}/$$", folder.path().display());
        let (program, command) = match self {
            Self::Server(server) => (server, format!("heaptrack -o {output} {server}")),
            Self::Compiler(driver) => (driver, format!("{driver} -wrapper heaptrack,--raw,-o,{output}")),
        };
        let script = folder.path().join(program);
        fs::write(&script, format!("#!/bin/sh\nPATH=${{PATH#*:}}\nexec {command} \"$@\"\n"))?;
        fs::set_permissions(&script, Permissions::from_mode(0o755))?;
        work.under(&["env", &format!("PATH={}:{}", folder.path().display(), std::env::var("PATH")?)])
    }
}

pub fn find(bench: &Bench) -> Result<Vec<Row>> {
    let work = Work { bench, command: &["find", "/usr", "-name", "no such file"] };
    work.alone()?;
    let [alone, ours] = interleave(11, [&|| work.alone(), &|| work.recorded(&["--syscalls"])])?;
    let [slowdown, time, size] = work.syscall_rows(&with_time("`find /usr`", &alone), &ours, &alone)?;
    Ok([slowdown.target(AtMost(1.5)), time, size].into_iter().chain(loss_rows("`find /usr`", &[&ours])).collect())
}
