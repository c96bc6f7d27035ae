//! `wallprof stat`.

use super::target::{self, TargetArgs, tell};
use crate::capture::perf::{Count, Counters};
use crate::record::Ending;
use crate::views::text::{self, escape};
use anyhow::{Context, Result};
use serde_json::json;
use std::fmt::Write as _;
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

struct Outcome {
    command: Vec<String>,
    wall: u64,
    counts: Vec<Count>,
    ending: Ending,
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
        std::fs::File::create(path).with_context(|| format!("cannot write {path:?}; choose another place with -o"))
    };
    let file = args.output.as_ref().map(create).transpose()?;
    let start = Instant::now();
    subject.release()?;
    while subject.target.is_wide() && !subject.is_over() {
        subject.wait(&[], Duration::from_millis(100));
        counters.follow_cpus().into_iter().for_each(tell);
    }
    subject.wait_until_over();
    let (wall, counts) = (start.elapsed().as_nanos() as u64, counters.finish());
    let outcome = Outcome { wall, counts, ending: subject.end(), command: subject.command };
    let printed = if args.json { format!("{:#}\n", to_json(&outcome)) } else { to_text(&outcome) };
    match file {
        Some(mut file) => file.write_all(printed.as_bytes()).context("cannot write the counts; free some space")?,
        None => drop(std::io::stderr().write_all(printed.as_bytes())),
    }
    Ok(ExitCode::from(outcome.ending.shell_status()))
}

fn to_json(outcome: &Outcome) -> serde_json::Value {
    let counter = |count: &Count| {
        json!({
            "name": count.name,
            "unit": if count.is_time { "nanoseconds" } else { "count" },
            "value": count.value.as_ref().ok(),
            "missing_because": count.value.as_ref().err(),
            "coverage": count.value.is_ok().then_some(count.coverage),
            "user_only": count.user_only,
        })
    };
    json!({
        "command": outcome.command,
        "exit": outcome.ending.exit,
        "wall_ns": outcome.wall,
        "usage": outcome.ending.usage,
        "counters": Vec::from_iter(outcome.counts.iter().map(counter)),
    })
}

fn remark(count: &Count, outcome: &Outcome) -> String {
    let Ok(value) = count.value else { return String::new() };
    let ratio = |name: &str| {
        let base = outcome.counts.iter().find(|count| count.name == name)?.value.clone().ok()?;
        (base > 0).then(|| value as f64 / base as f64)
    };
    let derived = match count.name.as_str() {
        _ if count.is_time => Some(format!("{:.2} CPUs used", value as f64 / outcome.wall as f64)),
        "instructions" => ratio("cycles").map(|ratio| format!("{ratio:.2} a cycle")),
        "branch-misses" => ratio("branches").map(|ratio| format!("{:.2}% of branches", ratio * 100.0)),
        _ => None,
    };
    let scaled = (count.coverage < 0.999).then(|| format!("scaled from {:.0}% of the time", count.coverage * 100.0));
    let mode = count.user_only.then(|| "user mode only".into());
    Vec::from_iter([derived, scaled, mode].into_iter().flatten()).join("; ")
}

fn to_text(outcome: &Outcome) -> String {
    let mut rows = vec![(text::duration(outcome.wall), "wall".to_owned(), String::new())];
    if let Some(usage) = outcome.ending.usage {
        let mut add = |value, name: &str, remark| rows.push((value, name.into(), remark));
        add(text::duration(usage.user_ns), "user", String::new());
        add(text::duration(usage.system_ns), "system", String::new());
        let preempted = format!("{} preempted", text::count(usage.involuntary_switches));
        add(text::count(usage.voluntary_switches + usage.involuntary_switches), "switches", preempted);
        add(
            text::count(usage.minor_faults + usage.major_faults),
            "faults",
            format!("{} major", text::count(usage.major_faults)),
        );
        add(text::bytes(usage.peak_rss_bytes), "peak RSS", "of the largest process".into());
    }
    let mut missing: Vec<(&str, Vec<&str>)> = Vec::new();
    for count in &outcome.counts {
        let value = match &count.value {
            Ok(value) if count.is_time => text::duration(*value),
            Ok(value) => text::count(*value),
            Err(cause) => {
                match missing.iter_mut().find(|(known, _)| known == cause) {
                    Some((_, names)) => names.push(&count.name),
                    None => missing.push((cause, vec![&count.name])),
                }
                "-".into()
            }
        };
        rows.push((value, escape(&count.name).into(), remark(count, outcome)));
    }
    let mut out = match outcome.ending.exit {
        Some(exit) => format!("\n{}    {}\n\n", escape(&outcome.command.join(" ")), text::exit(exit)),
        None => "\n".into(),
    };
    for (value, name, remark) in rows {
        let _ = writeln!(out, "{}", format!("{value:>16}  {name:<18} {remark}").trim_end());
    }
    for (cause, names) in missing {
        let _ = write!(out, "\n{} not counted: {cause}.\n", escape(&names.join(", ")));
    }
    out
}
