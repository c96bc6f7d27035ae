//! The flags that say whom to record and which events, shared by the commands that capture.

use super::values::{self, Ids};
use crate::capture::event_names::{EventSpec, Pmus, split_list};
use crate::capture::{Cgroup, LaunchError, Target};
use crate::record::{Subject, Whom};
use crate::views::console::tell;
use anyhow::{Result, bail};
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// Attach to running processes and their descendants, until they end or Ctrl-C
    #[arg(short, long, value_name = "PID,…", num_args = 1.., value_parser = values::ids)]
    pid: Vec<Ids>,
    /// Every thread on every CPU, the kernel's too; with CMD, until that ends
    #[arg(short, long, conflicts_with = "pid")]
    all_cpus: bool,
    /// The threads in a cgroup (version 2) or below it; with CMD, until that ends
    #[arg(long, value_name = "PATH", conflicts_with_all = ["pid", "all_cpus"])]
    cgroup: Option<PathBuf>,
    /// Stop after this long, such as 10 (seconds), 500ms or 2m; a command that is still running is then ended
    #[arg(short = 'd', value_name = "TIME", value_parser = values::time)]
    seconds: Option<Duration>,
    /// The command to run
    #[arg(value_name = "CMD", trailing_var_arg = true, conflicts_with = "pid")]
    command: Vec<OsString>,
}

impl TargetArgs {
    /// The pids of `-p`, in the order given and without repeats.
    pub fn pids(&self) -> Vec<u32> {
        let mut seen = HashSet::new();
        self.pid.iter().flatten().copied().filter(|&pid| seen.insert(pid)).collect()
    }

    /// The first word of the command.
    pub fn program(&self) -> Option<&OsStr> {
        self.command.first().map(OsString::as_os_str)
    }

    /// Fails on `--heap 512K -- CMD`, where the size was taken for the command although a flag or `--` follows it.
    pub fn refuse_stray_heap_size(&self, heap: Option<Option<u64>>) -> Result<()> {
        if let (Some(None), [first, second, ..]) = (heap, &self.command[..])
            && second.as_encoded_bytes().starts_with(b"-")
            && let Some(size) = first.to_str().filter(|word| values::size(word).is_ok())
        {
            bail!("--heap takes its size after an equals sign; write --heap={size}");
        }
        Ok(())
    }

    /// Forks the command or finds the processes. A command does not run until the subject is released.
    pub fn prepare(&self) -> Result<Subject> {
        Subject::prepare(&self.whom()?, self.seconds)
    }

    pub fn whom(&self) -> Result<Whom> {
        Ok(match (&self.cgroup, &self.command[..], &self.pids()[..]) {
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

/// The events that the values of `-e` name. Each value may be a list.
pub fn parse_events(lists: &[String]) -> Result<Vec<EventSpec>> {
    if lists.is_empty() {
        return Ok(Vec::new());
    }
    let pmus = Pmus::system();
    let names = lists.iter().flat_map(|list| split_list(list.trim_end().trim_end_matches(',')));
    pmus.parse_all(names)
}

/// If the error is that the target could not be run, prints it and gives the status that a shell would (126 or 127).
pub fn with_launch_status(result: Result<ExitCode>) -> Result<ExitCode> {
    result.or_else(|error| {
        let error = error.downcast::<LaunchError>()?;
        tell(&error.to_string());
        Ok(ExitCode::from(error.exit_status()))
    })
}
