//! The flags that say whom to record and which events, shared by the commands that capture.

use crate::capture::perf::event_names::{EventSpec, Pmus, split_list};
use crate::capture::{Cgroup, LaunchError, Target};
use crate::record::{Subject, Whom};
use crate::views::text::escape;
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// Attach to running processes and their descendants, until they end or Ctrl-C
    #[arg(short, long, value_name = "PID,…", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    pub pid: Vec<u32>,
    /// Every thread on every CPU, the kernel's too; with CMD, until that ends
    #[arg(short, long, conflicts_with = "pid")]
    all_cpus: bool,
    /// The threads in a cgroup (version 2) or below it; with CMD, until that ends
    #[arg(long, value_name = "PATH", conflicts_with_all = ["pid", "all_cpus"])]
    cgroup: Option<PathBuf>,
    /// Stop after this long; a command that is still running is then ended
    #[arg(short = 'd', value_name = "SECONDS", value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// The command to run
    #[arg(value_name = "CMD", trailing_var_arg = true, conflicts_with = "pid")]
    command: Vec<OsString>,
}

impl TargetArgs {
    pub fn prepare(&self) -> Result<Subject> {
        Subject::prepare(&self.whom()?, self.seconds)
    }

    pub fn whom(&self) -> Result<Whom> {
        Ok(match (&self.cgroup, &self.command[..], &self.pid[..]) {
            (Some(path), command, _) => Whom::Wide(Target::Cgroup(Cgroup::open(path)?), command.into()),
            (_, command, _) if self.all_cpus => Whom::Wide(Target::Machine, command.into()),
            (_, [], []) => {
                bail!("no target; give a command after `--`, running processes with -p PID, --cgroup PATH or -a")
            }
            (_, [], pids) => Whom::Processes(pids.into()),
            (_, command, _) => Whom::Command(command.into()),
        })
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("give a positive number of seconds, such as 10 or 0.5")
}

pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let units = [("ms", 0.001), ("", 1.0), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let unit = units.into_iter().find(|unit| unit.0 == &text[number.len()..]);
    let time = unit.and_then(|unit| Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit.1).ok());
    time.filter(|time| !time.is_zero()).ok_or("give a time such as 500ms, 60s, 10m or 2h")
}

pub fn parse_period(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(100)..=Duration::from_secs(3600);
    parse_time(text).ok().filter(|time| range.contains(time)).ok_or("give a time from 100ms to 1h, such as 10s")
}

/// Bytes, with K, M or G for powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let digits = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let shift = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let size = digits.trim().parse::<u64>().ok().zip(shift).and_then(|(count, shift)| count.checked_mul(1 << shift));
    size.filter(|&size| size > 0).ok_or("give a size such as 4096, 512K or 64M")
}

pub fn parse_events(lists: &[String]) -> Result<Vec<EventSpec>> {
    if lists.is_empty() {
        return Ok(Vec::new());
    }
    let pmus = Pmus::system();
    lists.iter().flat_map(|list| split_list(list)).map(|name| pmus.parse(name)).collect()
}

/// A line on stderr. Unlike `eprintln!`, it does not panic when stderr is closed.
pub fn tell(message: &str) {
    let _ = writeln!(std::io::stderr(), "wallprof: {}", escape(message));
}

/// A command that cannot be run gives a shell's status, and not that of our own failures.
pub fn with_launch_status(result: Result<ExitCode>) -> Result<ExitCode> {
    result.or_else(|error| {
        let error = error.downcast::<LaunchError>()?;
        tell(&error.to_string());
        Ok(ExitCode::from(error.exit_status()))
    })
}
