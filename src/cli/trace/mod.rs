//! `wallprof trace`.
//!
//! A live trace is an ordinary recording into a file that has no name. A thread of its own reads that back and prints
//! it, so the recorder never waits for a terminal.

mod args;

pub use args::Args;

use super::input::{print_caveats, progress};
use super::target::{self, tell};
use crate::capture::{CallRequest, Request};
use crate::profile::{Follower, Profile};
use crate::query::{CallFilter, Filter, Measure, Query, Tracer};
use crate::record::backlog::{self, BacklogReader};
use crate::record::{Ending, Recorder, Subject};
use crate::views::caveats::caveats;
use crate::views::trace::{Printer, summary};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

type Output = Box<dyn Write + Send>;

const CANNOT_PRINT: &str = "cannot print the trace; free some space, or choose another place with -o FILE";

pub fn run(args: Args) -> Result<ExitCode> {
    let filter = args.call_filter()?;
    match &args.input {
        Some(path) => print_file(&args, path, filter).map(|()| ExitCode::SUCCESS),
        None => target::with_launch_status(trace(&args, filter)),
    }
}

fn open_output(args: &Args) -> Result<Output> {
    Ok(match &args.output {
        None if args.input.is_none() => Box::new(io::stderr()),
        Some(path) if path != Path::new("-") => {
            let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
            if args.input.as_ref().and_then(identity).is_some_and(|input| Some(input) == identity(path)) {
                bail!("{path:?} is the recording itself; give -o another file");
            }
            let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
            Box::new(file.with_context(|| format!("cannot write {path:?}; choose another place with -o FILE"))?)
        }
        _ => Box::new(io::stdout()),
    })
}

fn print_file(args: &Args, path: &Path, filter: CallFilter) -> Result<()> {
    let profile = crate::formats::open_with(path, &crate::symbols::Finder::new(&args.symbols)?)?;
    let has_calls = profile.catalog.runs.iter().any(|run| run.recorded.syscalls);
    ensure!(has_calls, "{} holds no system calls; record them with `wallprof record --syscalls`", path.display());
    let query = Query::new(&profile, args.file_filter())?.with_progress(progress());
    print_caveats(&caveats(&query, &query.quality(&[Measure::Syscalls])?));
    let out = open_output(args)?;
    if args.summary {
        return print_summary(args, &query, &filter, out);
    }
    let mut printer = Printer::new(out, args.layout());
    Tracer::new(filter, args.kernel_stacks)
        .replay(&query, |step| printer.print(query.catalog, &step).context(CANNOT_PRINT))?;
    printer.flush().context(CANNOT_PRINT)
}

fn print_summary(args: &Args, query: &Query, filter: &CallFilter, mut out: Output) -> Result<()> {
    let layout = args.layout();
    let text = summary::render(query.catalog, &query.call_summary(filter, layout.depth)?, layout, args.sites);
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).context(CANNOT_PRINT)
}

fn trace(args: &Args, filter: CallFilter) -> Result<ExitCode> {
    ensure!(
        !Filter { pids: Vec::new(), ..args.file_filter() }.is_partial(),
        "--tid, --comm, --time, --focus and --ignore need a recording; make one with `record --syscalls`, and give -i FILE"
    );
    let mut subject = args.target.prepare()?;
    let spool = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR to a writable folder")?;
    let (ending, printed) = match args.summary {
        true => trace_then_sum(args, filter, &mut subject, spool)?,
        false => trace_aloud(args, filter, &mut subject, spool)?,
    };
    match printed {
        Err(error) if !super::is_closed_pipe(&error) => Err(error),
        _ => Ok(ExitCode::from(ending.shell_status())),
    }
}

fn start(args: &Args, filter: &CallFilter, subject: &Subject, out: impl Write + Send + 'static) -> Result<Recorder> {
    let calls = CallRequest {
        only: filter.only.clone(),
        buffer_bytes: args.buffer_bytes.unwrap_or(0),
        pending: !args.summary,
        without_stacks: args.layout().depth == 0,
    };
    let request = Request {
        without_waits: false,
        frequency: 0,
        events: Vec::new(),
        period: None,
        buffer_size: args.buffer_size,
        syscalls: Some(calls),
        copy_stacks: false,
        runtime: None,
        uprobes: None,
    };
    Recorder::start(subject, args.source, &request, out)
}

fn follow(recorder: Recorder, subject: &mut Subject) -> Result<(Ending, Result<()>)> {
    subject.release()?;
    if subject.command.is_empty() {
        tell("tracing; Ctrl-C ends it");
    }
    let (ending, spooled) = recorder.follow(subject);
    let advice = "cannot keep the trace in a temporary file; free some space, or set TMPDIR to another folder";
    Ok((ending, spooled.map_err(|error| anyhow!("{advice}: {}", error.root_cause()))))
}

fn trace_then_sum(args: &Args, filter: CallFilter, subject: &mut Subject, spool: File) -> Result<(Ending, Result<()>)> {
    let out = open_output(args)?;
    let (ending, spooled) = follow(start(args, &filter, subject, spool.try_clone()?)?, subject)?;
    let printed = spooled.and_then(|()| {
        let profile = Profile::from_file(spool)?;
        let query = Query::new(&profile, Filter::default())?.with_progress(progress());
        print_caveats(&caveats(&query, &query.quality(&[Measure::Syscalls])?));
        print_summary(args, &query, &filter, out)
    });
    Ok((ending, printed))
}

fn trace_aloud(args: &Args, filter: CallFilter, subject: &mut Subject, spool: File) -> Result<(Ending, Result<()>)> {
    let (writer, backlog) = backlog::new(spool);
    let (printer, tracer) =
        (Printer::new(open_output(args)?, args.layout()), Tracer::new(filter.clone(), args.kernel_stacks));
    // Before the recorder starts, whose priority it would inherit.
    let printing = std::thread::Builder::new().name("print".into()).spawn(|| print_backlog(backlog, tracer, printer));
    let printing = printing.context("cannot start a thread; raise `ulimit -u`")?;
    let mut recorder = start(args, &filter, subject, writer)?;
    recorder.write_promptly();
    let early_notes = recorder.notes.clone();
    early_notes.iter().for_each(|note| tell(note));
    let (ending, spooled) = follow(recorder, subject)?;
    while !printing.is_finished() {
        if subject.is_interrupted_within(Duration::from_millis(2)) {
            return Ok((ending, Ok(())));
        }
    }
    let notes = printing.join().map_err(|_| anyhow!("the thread that prints the trace crashed"))?;
    notes.iter().flatten().filter(|note| !early_notes.contains(note)).for_each(|note| tell(note));
    Ok((ending, notes.and(spooled)))
}

/// Returns the recording's notes.
fn print_backlog(backlog: BacklogReader, mut tracer: Tracer, mut printer: Printer<Output>) -> Result<Vec<String>> {
    let (mut follower, mut notes) = (Follower::new()?, Vec::new());
    for bytes in backlog {
        let (catalog, rows) = follower.read(&bytes?)?;
        let printed = tracer.advance(catalog, rows, |step| printer.print(catalog, &step));
        printed.and_then(|()| printer.flush()).context(CANNOT_PRINT)?;
        notes = catalog.runs.iter().flat_map(|run| run.notes.clone()).collect();
    }
    Ok(notes)
}
