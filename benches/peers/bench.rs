//! Runs and measures commands in a scratch folder that holds the workloads.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tempfile::TempDir;

pub const WALLPROF: &str = env!("CARGO_BIN_EXE_wallprof");
const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");

/// What the `with_rusage` workload measured, in nanoseconds and bytes.
#[derive(Clone, Copy, Deserialize)]
pub struct Cost {
    wall: f64,
    cpu: f64,
    pub peak_rss: f64,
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

    fn command(&self, words: &[&str]) -> Result<Command> {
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
        self.run(&[tool, &["./with_rusage"], command].concat())?;
        Ok(serde_json::from_slice(&fs::read(self.path("rusage.json"))?)?)
    }

    /// Watches through /proc, which disturbs the command: take no wall time from this run.
    pub fn footprint(&self, words: &[&str]) -> Result<Footprint> {
        let mut child = self.command(words)?.stdout(Stdio::null()).spawn()?;
        let process = PathBuf::from(format!("/proc/{}", child.id()));
        let (mut memory, mut thread_times) = (0, std::collections::BTreeMap::new());
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            memory = memory
                .max(resident_bytes_outside_rings(&fs::read_to_string(process.join("smaps")).unwrap_or_default()));
            for task in fs::read_dir(process.join("task")).into_iter().flatten().flatten() {
                let schedstat = fs::read_to_string(task.path().join("schedstat")).unwrap_or_default();
                let nanoseconds = schedstat.split(' ').next().and_then(|word| word.parse::<f64>().ok());
                thread_times.extend(nanoseconds.map(|time| (task.file_name(), time / 1e9)));
            }
            std::thread::sleep(Duration::from_millis(2));
        };
        ensure!(status.success(), "{words:?} failed: {}", self.last_stderr());
        Ok(Footprint { memory: memory as f64, cpu_seconds: thread_times.values().sum() })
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

/// Runs every contender once a round, so that a machine whose speed drifts treats them alike.
/// Each round starts with a different one. Returns each contender's results.
pub fn interleave<T, const N: usize>(rounds: usize, contenders: [&dyn Fn() -> Result<T>; N]) -> Result<[Vec<T>; N]> {
    let mut results = std::array::from_fn(|_| Vec::new());
    for round in 0..rounds {
        for index in (0..N).map(|turn| (round + turn) % N) {
            results[index].push(contenders[index]()?);
        }
    }
    Ok(results)
}

/// NaN if there is no value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
