//! `wallprof daemon`, and the hidden command that it runs as its recorder.

use super::continuous;
use super::ctl::DEFAULT_SOCKET;
use super::recording::RecordingArgs;
use super::spans::SpanArgs;
use super::target::{self, TargetArgs};
use super::values;
use crate::capture::{Request, Target};
use crate::live::continuous::Continuous;
use crate::live::daemon::{Daemon, Limits, SlowDumps, record_for_daemon};
use crate::record::control::{Controlled, Server};
use crate::record::{SpanLimits, Subject, Whom, uprobe_request};
use crate::views::console::tell;
use anyhow::Result;
use regex::Regex;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen for `wallprof ctl`
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Start recording at once
    #[arg(long)]
    start: bool,
    /// Keep only the latest data, such as 60s or 10m of it
    #[arg(long, value_name = "TIME", value_parser = values::time, conflicts_with = "every")]
    keep: Option<Duration>,
    /// The most data to keep; past it the oldest goes, and dumps say so
    #[arg(long, value_name = "SIZE", default_value = "32M", value_parser = values::size)]
    max_size: u64,
    /// Replace a recorder whose tables of stacks, names and processes outgrow this
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = values::size)]
    max_memory: u64,
    /// Record waits too, with their stacks and wakers; --spans implies it
    #[arg(long)]
    waits: bool,
    /// Record allocations through uprobes: all of them, or one in about every BYTES bytes
    #[arg(long, value_name = "BYTES", require_equals = true, value_parser = values::sample_bytes)]
    #[arg(conflicts_with_all = ["all_cpus", "cgroup"])]
    heap: Option<Option<u64>>,
    /// Count the calls to the matching functions
    #[arg(long, value_name = "REGEX", value_parser = values::pattern, conflicts_with_all = ["all_cpus", "cgroup"])]
    calls: Option<Regex>,
    #[command(flatten)]
    spans: SpanArgs,
    /// Save a dump whenever a span has taken longer than this, such as 500ms
    #[arg(long, value_name = "TIME", value_parser = values::time, requires = "spans", conflicts_with = "every")]
    dump_slower_than: Option<Duration>,
    /// Where those dumps go
    #[arg(long, value_name = "DIR", default_value = ".", requires = "dump_slower_than")]
    dump_dir: PathBuf,
    /// The least time between two of them; a slow span that ends meanwhile is in the next
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = values::period, requires = "dump_slower_than")]
    dump_gap: Duration,
    #[command(flatten)]
    recording: RecordingArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    continuous: continuous::Args,
}

/// A daemon's own arguments, and the processes that its target came to.
#[derive(clap::Args)]
#[group(skip)]
pub struct RecorderArgs {
    #[arg(long)]
    attach: Vec<u32>,
    #[command(flatten)]
    daemon: Args,
}

impl Args {
    fn limits(&self) -> Limits {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let gap = nanoseconds(self.dump_gap);
        let spans = self.dump_slower_than.map(|time| SpanLimits { slower_than: nanoseconds(time), gap });
        Limits { keep: self.keep, bytes: self.max_size, recorder_memory: self.max_memory, spans }
    }

    fn request(&self) -> Result<Request> {
        self.target.refuse_stray_heap_size(self.heap)?;
        let spans = &self.spans.spans;
        let uprobes =
            uprobe_request(self.heap.map(Option::unwrap_or_default), self.calls.clone(), false, true, spans.clone());
        Ok(Request { without_waits: !self.waits && spans.is_empty(), uprobes, ..self.recording.request()? })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    target::with_launch_status(serve(&args))
}

fn serve(args: &Args) -> Result<ExitCode> {
    // A mistake in the flags should show now, and not on the day when something is slow.
    args.request()?;
    args.spans.check(&args.target)?;
    let slow_dumps = args.dump_slower_than.map(|_| SlowDumps::new(&args.dump_dir)).transpose()?;
    let mut subject = args.target.prepare()?;
    let server = Server::bind(&args.socket)?;
    let pids = match &subject.target {
        Target::Launched(pid) => std::slice::from_ref(pid),
        Target::Running(pids) => pids,
        Target::Cgroup(_) | Target::Machine => &[],
    };
    let daemon = Daemon::new(std::env::args_os().skip(2).collect(), pids, args.limits(), slow_dumps);
    if args.start {
        daemon.start()?;
        daemon.status().notes.iter().for_each(|note| tell(note));
    }
    server.serve(daemon.clone())?;
    let continuous =
        args.continuous.settings().map(|settings| Continuous::start(settings, &args.socket)).transpose()?;
    subject.release()?;
    subject.wait_until_dismissed();
    drop(continuous);
    drop(server);
    daemon.free()?;
    subject.end();
    Ok(ExitCode::SUCCESS)
}

/// Runs in the daemon's child process, which attaches to the daemon's target and never launches one.
pub fn run_recorder(RecorderArgs { attach, daemon: args }: RecorderArgs) -> Result<ExitCode> {
    let prepare = || {
        let whom = match args.target.whom()? {
            Whom::Wide(target, _) => Whom::Wide(target, Vec::new()),
            Whom::Command(_) | Whom::Processes(_) => Whom::Processes(attach),
        };
        Ok((Subject::prepare(&whom, None)?, args.request()?))
    };
    record_for_daemon(prepare(), args.recording.source, args.limits()).map(|()| ExitCode::SUCCESS)
}
