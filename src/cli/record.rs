//! `wallprof record`.

use super::recording::RecordingArgs;
use super::spans::SpanArgs;
use super::target::{self, TargetArgs};
use super::values;
use crate::capture::Request;
use crate::capture::preload::{Runtime, RuntimeRequest};
use crate::record::control::Server;
use crate::record::{ControlledFile, OutputFile, Recorder, SharedFile, StreamCopy, uprobe_request};
use crate::views::console::tell;
use anyhow::{Result, anyhow, bail};
use regex::Regex;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    recording: RecordingArgs,
    /// Record every allocation with its stack, or sample one in about every BYTES bytes
    #[arg(long, value_name = "BYTES", require_equals = true, value_parser = values::sample_bytes)]
    heap: Option<Option<u64>>,
    /// With --heap, also record the objects that Python takes from its own pools
    #[arg(long, requires = "heap", conflicts_with = "no_scripts")]
    small_objects: bool,
    /// Check every new program under ptrace, so that none that needs uprobes for --heap is missed
    #[arg(long, requires = "heap")]
    uprobes: bool,
    /// Count the calls of a program that was built with -pg, or those to the matching functions of any program
    #[arg(long, value_name = "REGEX", require_equals = true, value_parser = values::pattern)]
    calls: Option<Option<Regex>>,
    /// Record where and why the goroutines of Go programs wait; it needs root, and costs microseconds a wait
    #[arg(long)]
    goroutines: bool,
    #[command(flatten)]
    spans: SpanArgs,
    /// Leave waits out, for the least cost
    #[arg(long)]
    no_waits: bool,
    /// Where to save the recording; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "wallprof.data")]
    output: PathBuf,
    /// Listen here for `wallprof ctl`, or for the program itself
    #[arg(long, value_name = "PATH", conflicts_with = "goroutines")]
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

pub fn run(args: Args) -> Result<ExitCode> {
    target::with_launch_status(record(args))
}

fn record(args: Args) -> Result<ExitCode> {
    let (heap, counts_pg) = (args.heap.map(Option::unwrap_or_default), matches!(args.calls, Some(None)));
    args.target.refuse_stray_heap_size(args.heap)?;
    let is_attaching = !args.target.pids().is_empty();
    if is_attaching && counts_pg {
        bail!("nothing can be preloaded into a running process; name the functions to count with --calls=REGEX");
    }
    if is_attaching && args.small_objects {
        bail!("--small-objects needs a command to launch; for -p, start the program with PYTHONMALLOC=malloc");
    }
    args.spans.check(&args.target)?;
    let in_process = RuntimeRequest { heap, small_objects: args.small_objects, calls: counts_pg };
    let request = Request {
        runtime: (!is_attaching && (heap.is_some() || counts_pg))
            .then(|| Runtime::prepare(in_process, args.target.program()))
            .transpose()?,
        uprobes: uprobe_request(heap, args.calls.flatten(), args.goroutines, args.uprobes, args.spans.spans),
        without_waits: args.no_waits,
        without_switches: args.no_waits,
        ..args.recording.request()?
    };
    let mut subject = args.target.prepare()?;
    let server = args.socket.as_deref().map(Server::bind).transpose()?;
    let (mut output, file) = OutputFile::create(&args.output)?;
    let file = SharedFile::new(file);
    let (copy, writer): (_, Box<dyn Write + Send>) = if output.is_stream() && !args.quiet {
        let (copy, writer) = StreamCopy::of(file.clone());
        (Some(copy), Box::new(writer))
    } else {
        (None, Box::new(file.clone()))
    };
    let mut recorder = Recorder::start(&subject, args.recording.source, &request, writer)?;
    if let Some(server) = &server {
        server.serve(Arc::new(ControlledFile::new(&mut recorder, file, args.paused)?))?;
    }
    if args.quiet || subject.command.is_empty() {
        recorder.notes.iter().for_each(|note| tell(note));
    }
    subject.release()?;
    if let Some(notice) = output.publish().unwrap_or_else(|error| Some(format!("{error:#}"))) {
        tell(&notice);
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
    let saved = output.ensure_saved().map(|notice| notice.iter().for_each(|notice| tell(notice)));
    // The error is turned into plain text, so that `main` does not take a closed pipe for success.
    written.map_err(|error| anyhow!("{error:#}. What was written before that is in {:?}", output.path()))?;
    saved?;
    if !args.quiet {
        let recording = copy.map_or_else(|| Ok(output.read_back()?), StreamCopy::into_file);
        let printed =
            recording.and_then(|file| super::report::print_summary_after_recording(file, output.saved_path()));
        if let Err(error) = printed {
            tell(&format!("the recording is written, but has no summary: {error:#}"));
        }
    }
    Ok(ExitCode::from(ending.shell_status()))
}
