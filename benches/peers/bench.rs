//! Runs and measures commands in a scratch folder that holds the workloads.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tempfile::TempDir;

/// A link in the scratch folder, to the binary that cargo built or to the one that `WALLPROF_BENCH_BINARY` names.
pub const WALLPROF: &str = "./wallprof";
pub const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");

/// What the `with_rusage` workload measured, in nanoseconds and bytes.
#[derive(Clone, Copy, Deserialize)]
pub struct Cost {
    wall: f64,
    cpu: f64,
    pub peak_rss: f64,
    pub switches: f64,
}

impl Cost {
    pub fn seconds(&self) -> f64 {
        self.wall / 1e9
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.cpu / 1e9
    }
}

/// A process's own cost, without its children's.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// Peak resident bytes, ring mappings apart.
    pub memory: f64,
    pub cpu_seconds: f64,
}

pub struct Bench {
    folder: TempDir,
}

impl Bench {
    pub fn new() -> Result<Self> {
        let bench = Self { folder: TempDir::new()? };
        let binary = std::env::var_os("WALLPROF_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_wallprof").into());
        let binary = fs::canonicalize(&binary).with_context(|| format!("cannot find {}", binary.display()))?;
        std::os::unix::fs::symlink(binary, bench.path(WALLPROF))?;
        bench.run(&["sh", &format!("{WORKLOADS}/build"), "."])?;
        fs::copy(format!("{WORKLOADS}/query.sql"), bench.path("query.sql"))?;
        Ok(bench)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn describe_machine(&self) -> String {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let ask =
            |words: &[&str]| self.run(words).map_or_else(|_| format!("no {}", words[0]), |text| text.trim().into());
        let (cpus, kernel, user) = (ask(&["nproc"]), ask(&["uname", "-r"]), ask(&["id", "-un"]));
        let (model, perf) = (model.map_or("unknown CPU", |(_, name)| name), ask(&["perf", "--version"]));
        format!("{cpus} × {model}, Linux {kernel}, as {user}, {perf}")
    }

    pub fn command(&self, words: &[&str]) -> Result<Command> {
        let mut command = Command::new(words[0]);
        // perf keeps copies of binaries under HOME.
        command.args(&words[1..]).current_dir(self.folder.path()).env("HOME", self.folder.path());
        command.env_remove("DEBUGINFOD_URLS");
        command.stdin(Stdio::null()).stderr(File::create(self.path("stderr"))?);
        Ok(command)
    }

    pub fn last_stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("stderr")).unwrap_or_default()).into()
    }

    /// The time that the last command gave for its own work, in a line `elapsed SECONDS`.
    pub fn printed_seconds(&self) -> Option<f64> {
        self.last_stderr().lines().find_map(|line| line.strip_prefix("elapsed ")?.parse().ok())
    }

    /// Returns stdout.
    pub fn run(&self, words: &[&str]) -> Result<String> {
        let output = self.command(words)?.output().with_context(|| format!("cannot run {}", words[0]))?;
        ensure!(output.status.success(), "{words:?} failed: {}", self.last_stderr());
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    pub fn json(&self, arguments: &[&str]) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.run(&[&[WALLPROF], arguments, &["--json"]].concat())?)?)
    }

    pub fn cost(&self, command: &[&str]) -> Result<Cost> {
        self.cost_under(&[], command)
    }

    /// The cost of `command` alone while `tool` runs it, so without the tool's start and end.
    pub fn cost_under(&self, tool: &[&str], command: &[&str]) -> Result<Cost> {
        Ok(self.costs_under(tool, command)?.1)
    }

    /// The cost of `tool` with the `command` that it runs, and that of the command alone.
    pub fn costs_under(&self, tool: &[&str], command: &[&str]) -> Result<(Cost, Cost)> {
        self.run(&[&["./with_rusage", "-o", "whole.json"], tool, &["./with_rusage"], command].concat())?;
        Ok((self.read_cost("whole.json")?, self.last_cost()?))
    }

    /// That of the last measured command, without its tool.
    pub fn last_cost(&self) -> Result<Cost> {
        self.read_cost("rusage.json")
    }

    fn read_cost(&self, name: &str) -> Result<Cost> {
        Ok(serde_json::from_slice(&fs::read(self.path(name))?)?)
    }

    /// Runs a command, and calls `look` with its pid again and again. That disturbs it: take no wall time from this.
    fn watch(&self, words: &[&str], mut look: impl FnMut(u32)) -> Result<()> {
        let mut child = self.command(words)?.stdout(Stdio::null()).spawn()?;
        while child.try_wait()?.is_none() {
            look(child.id());
            std::thread::sleep(Duration::from_millis(2));
        }
        ensure!(child.wait()?.success(), "{words:?} failed: {}", self.last_stderr());
        Ok(())
    }

    pub fn footprint(&self, words: &[&str]) -> Result<Footprint> {
        let (mut memory, mut thread_times) = (0, BTreeMap::new());
        self.watch(words, |pid| {
            let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
            memory = memory.max(resident_bytes_outside_rings(&smaps));
            thread_times.extend(cpu_seconds_by_thread(pid));
        })?;
        Ok(Footprint { memory: memory as f64, cpu_seconds: thread_times.values().sum() })
    }

    /// A process's peak resident bytes, with its rings. `Cost::peak_rss` would give a child's if that was larger.
    pub fn peak_memory(&self, words: &[&str]) -> Result<f64> {
        let mut peak = None;
        self.watch(words, |pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
            peak = peak.max(line.and_then(|kibibytes| kibibytes.trim().parse::<u64>().ok()));
        })?;
        Ok((peak.context("it ended before its memory was read")? << 10) as f64)
    }

    /// The size of a file, which is then removed so that no later run pays for writing it back.
    pub fn take_size(&self, name: &str) -> Result<f64> {
        let size = fs::metadata(self.path(name))?.len();
        fs::remove_file(self.path(name))?;
        Ok(size as f64)
    }
}

pub fn resident_bytes_outside_rings(smaps: &str) -> u64 {
    let (mut total, mut is_left_out, mut listed_until) = (0, false, 0);
    for line in smaps.lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("Rss:") if !is_left_out => {
                total += words.next().and_then(|word| word.parse::<u64>().ok()).unwrap_or(0) << 10
            }
            Some(range) if !range.ends_with(':') => {
                // A mapping that grows while the file is read is listed again and again.
                let mut bounds = range.split('-').map(|hex| u64::from_str_radix(hex, 16).unwrap_or(0));
                let is_repeat = bounds.next() < Some(listed_until);
                listed_until = listed_until.max(bounds.next().unwrap_or(0));
                is_left_out = is_repeat || line.ends_with("[perf_event]") || line.ends_with("bpf-map");
            }
            _ => {}
        }
    }
    total
}

/// The CPU time so far of each of a process's live threads.
pub fn cpu_seconds_by_thread(pid: u32) -> BTreeMap<u32, f64> {
    let read = |task: fs::DirEntry| {
        let nanoseconds: f64 =
            fs::read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()?;
        Some((task.file_name().to_str()?.parse().ok()?, nanoseconds / 1e9))
    };
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().filter_map(read).collect()
}
