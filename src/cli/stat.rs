//! `wallprof stat`.

use super::target::{self, TargetArgs};
use crate::capture::perf::{Count, Counters};
use crate::record::ensure_no_recorder_writes;
use crate::views::console::tell;
use crate::views::stat::{Counter, Outcome, to_json, to_text};
use crate::views::text::escape_json;
use anyhow::{Context, Result};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

const DEFAULT_EVENTS: &str = "task-clock,page-faults,cpu-migrations,cycles,instructions,branches,branch-misses";

#[derive(clap::Args)]
pub struct Args {
    /// Count these events, and not the usual ones (repeatable)
    #[arg(short, long, value_name = "EVENT")]
    event: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print to a file, and not to stderr
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    target::with_launch_status(stat(args))
}

fn stat(mut args: Args) -> Result<ExitCode> {
    let mut subject = args.target.prepare()?;
    if args.event.is_empty() {
        args.event.push(DEFAULT_EVENTS.into());
        // A launched command's switches come from its resource usage, which needs no privilege.
        args.event.extend((subject.command.is_empty() || subject.target.is_wide()).then(|| "context-switches".into()));
    }
    let mut counters = Counters::open(&subject.target, &target::parse_events(&args.event)?)?;
    counters.notes.iter().for_each(|note| tell(note));
    let create = |path: &PathBuf| {
        ensure_no_recorder_writes(path)?;
        std::fs::File::create(path).with_context(|| format!("cannot write {path:?}; choose another place with -o"))
    };
    let file = args.output.as_ref().map(create).transpose()?;
    counters.start();
    let start = Instant::now();
    subject.release()?;
    while subject.target.is_wide() && !subject.is_over() {
        subject.wait(&[], Duration::from_millis(100));
        counters.follow_cpus().into_iter().for_each(tell);
    }
    subject.wait_until_over();
    let (wall, counts) = (start.elapsed().as_nanos() as u64, counters.finish());
    let (counts, ending) = (counts.into_iter().map(counter).collect(), subject.end());
    let outcome = Outcome { command: subject.command, wall, counts, exit: ending.exit, usage: ending.usage };
    let printed = if args.json { escape_json(format!("{:#}\n", to_json(&outcome))) } else { to_text(&outcome) };
    match file {
        Some(mut file) => file.write_all(printed.as_bytes()).context("cannot write the counts; free some space")?,
        None => drop(std::io::stderr().write_all(printed.as_bytes())),
    }
    Ok(ExitCode::from(ending.shell_status()))
}

fn counter(Count { spec, value, coverage, user_only, only_on }: Count) -> Counter {
    Counter {
        name: spec.name,
        is_time: spec.is_clock,
        value,
        coverage,
        user_only,
        modes: (spec.user, spec.kernel),
        is_machine_wide: spec.is_machine_wide,
        only_on,
        scale: spec.scale.map(|scale| (scale.factor, scale.unit)),
    }
}
