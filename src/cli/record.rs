//! `wallprof record`.

use super::recording::RecordingArgs;
use super::target::{self, TargetArgs, tell};
use crate::capture::Request;
use crate::capture::preload::{Runtime, RuntimeRequest};
use crate::record::control::Server;
use crate::record::{ControlledFile, OutputFile, Recorder, SharedFile, uprobe_request};
use anyhow::{Result, anyhow, bail};
use regex::Regex;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    recording: RecordingArgs,
    /// Record every allocation with its stack, or sample one in about every BYTES bytes
    #[arg(long, value_name = "BYTES", require_equals = true, value_parser = parse_sample_bytes)]
    heap: Option<Option<u64>>,
    /// Check every new program under ptrace, so that none that needs uprobes for --heap is missed
    #[arg(long, requires = "heap")]
    uprobes: bool,
    /// Count the calls of a program that was built with -pg, or those to the matching functions of any program
    #[arg(long, value_name = "REGEX", require_equals = true)]
    calls: Option<Option<Regex>>,
    /// Where to save the recording; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "wallprof.data")]
    output: PathBuf,
    /// Listen here for `wallprof ctl`, or for the program itself
    #[arg(long, value_name = "PATH", conflicts_with_all = ["heap", "calls"])]
    socket: Option<PathBuf>,
    /// Record nothing until `start` comes through the socket
    #[arg(long, requires = "socket")]
    paused: bool,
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
    let (heap, counts_pg) = (args.heap.map(Option::unwrap_or_default), matches!(args.calls, Some(None)));
    let is_attaching = !args.target.pid.is_empty();
    if is_attaching && counts_pg {
        bail!("nothing can be preloaded into a running process; name the functions to count with --calls=REGEX");
    }
    let in_process = RuntimeRequest { heap, calls: counts_pg };
    let request = Request {
        runtime: (!is_attaching && (heap.is_some() || counts_pg)).then(|| Runtime::prepare(in_process)).transpose()?,
        uprobes: uprobe_request(heap, args.calls.flatten(), args.uprobes),
        ..args.recording.request()?
    };
    let mut subject = args.target.prepare()?;
    let server = args.socket.as_deref().map(Server::bind).transpose()?;
    let (mut output, file) = OutputFile::create(&args.output)?;
    let file = SharedFile::new(file);
    let mut recorder = Recorder::start(&subject, args.recording.source, &request, file.clone())?;
    if let Some(server) = &server {
        server.serve(Arc::new(ControlledFile::new(&mut recorder, file, args.paused)?))?;
    }
    if args.quiet || subject.command.is_empty() {
        recorder.notes.iter().for_each(|note| tell(note));
    }
    subject.release()?;
    if let Err(error) = output.publish() {
        tell(&format!("{error:#}"));
    }
    if !args.quiet && subject.command.is_empty() {
        tell(if args.paused {
            "paused; `wallprof ctl start` records, and Ctrl-C ends it"
        } else {
            "recording; Ctrl-C ends it"
        });
    }
    let (ending, written) = recorder.follow(&mut subject);
    drop(server);
    // As plain text, so that a closed pipe is not taken for success.
    written.map_err(|error| anyhow!("{error:#}. What was written before that is in {:?}", args.output))?;
    if let Some(path) = output.readable_path().filter(|_| !args.quiet)
        && let Err(error) = super::report::print_summary_after_recording(path)
    {
        tell(&format!("the recording is saved, but has no summary: {error:#}"));
    }
    Ok(ExitCode::from(ending.shell_status()))
}
