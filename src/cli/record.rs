//! `wallprof record`.

use super::target::{self, TargetArgs, tell};
use crate::capture::preload::{Runtime, RuntimeRequest};
use crate::capture::{CallRequest, Request};
use crate::record::{OutputFile, Recorder, SourceChoice, uprobe_request};
use anyhow::{Result, anyhow, bail};
use regex::Regex;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// CPU samples a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// Also sample an event, such as cycles, page-faults, r01c2 or cpu/event=0x3c/ (repeatable)
    #[arg(short, long, value_name = "EVENT")]
    event: Vec<String>,
    /// Take a sample of each -e event every PERIOD events
    #[arg(short = 'c', long = "count", value_name = "PERIOD", requires = "event", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    period: Option<u64>,
    /// Record every system call, with its stack, duration and result
    #[arg(long)]
    syscalls: bool,
    /// Keep the first BYTES of each buffer that a system call reads or writes
    #[arg(short = 's', long = "string-limit", value_name = "BYTES", requires = "syscalls", value_parser = clap::value_parser!(u16).range(..=4096))]
    buffer_bytes: Option<u16>,
    /// Record every allocation with its stack, or sample one in about every BYTES bytes
    #[arg(long, value_name = "BYTES", require_equals = true, value_parser = parse_sample_bytes)]
    heap: Option<Option<u64>>,
    /// Check every new program under ptrace, so that none that needs uprobes for --heap is missed
    #[arg(long, requires = "heap")]
    uprobes: bool,
    /// Count the calls of a program that was built with -pg, or those to the matching functions of any program
    #[arg(long, value_name = "REGEX", require_equals = true)]
    calls: Option<Option<Regex>>,
    /// Copy every stack, even one that was seen before
    #[arg(long, hide = true)]
    copy_stacks: bool,
    /// Where to save the recording; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "wallprof.data")]
    output: PathBuf,
    /// Memory for events on their way from the kernel, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = target::parse_size)]
    buffer_size: Option<u64>,
    /// Where events come from
    #[arg(long, value_enum, default_value_t)]
    source: SourceChoice,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    target: TargetArgs,
}

fn parse_sample_bytes(text: &str) -> Result<u64, &'static str> {
    Some(target::parse_size(text)?).filter(|&bytes| bytes <= 1 << 30).ok_or("give at most 1G; 512K is usual")
}

pub fn run(args: Args) -> Result<ExitCode> {
    target::with_launch_status(record(args))
}

fn record(args: Args) -> Result<ExitCode> {
    let events = target::parse_events(&args.event)?;
    let (heap, counts_pg) = (args.heap.map(Option::unwrap_or_default), matches!(args.calls, Some(None)));
    let is_attaching = !args.target.pid.is_empty();
    if is_attaching && counts_pg {
        bail!("nothing can be preloaded into a running process; name the functions to count with --calls=REGEX");
    }
    let in_process = RuntimeRequest { heap, calls: counts_pg };
    let request = Request {
        frequency: args.frequency,
        events,
        period: args.period,
        buffer_size: args.buffer_size,
        syscalls: args
            .syscalls
            .then(|| CallRequest { buffer_bytes: args.buffer_bytes.unwrap_or(0), ..CallRequest::default() }),
        copy_stacks: args.copy_stacks,
        runtime: (!is_attaching && (heap.is_some() || counts_pg)).then(|| Runtime::prepare(in_process)).transpose()?,
        uprobes: uprobe_request(heap, args.calls.flatten(), args.uprobes),
    };
    let mut subject = args.target.prepare()?;
    let (mut output, file) = OutputFile::create(&args.output)?;
    let recorder = Recorder::start(&subject, args.source, &request, file)?;
    if args.quiet || subject.command.is_empty() {
        recorder.notes.iter().for_each(|note| tell(note));
    }
    subject.release()?;
    if let Err(error) = output.publish() {
        tell(&format!("{error:#}"));
    }
    if !args.quiet && subject.command.is_empty() {
        tell("recording; Ctrl-C ends it");
    }
    let (ending, written) = recorder.follow(&mut subject);
    // As plain text, so that a closed pipe is not taken for success.
    written.map_err(|error| anyhow!("{error:#}. What was written before that is in {:?}", args.output))?;
    if let Some(path) = output.readable_path().filter(|_| !args.quiet)
        && let Err(error) = super::report::print_summary_after_recording(path)
    {
        tell(&format!("the recording is saved, but has no summary: {error:#}"));
    }
    Ok(ExitCode::from(ending.shell_status()))
}
