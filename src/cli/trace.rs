//! `wallprof trace`.

mod args;

pub use args::Args;

use super::input::progress;
use super::target;
use crate::capture::{HOST, SyscallRequest};
use crate::live::trace::{CANNOT_PRINT, LiveTrace, Output};
use crate::query::{Filter, Measure, Quality, Query, SyscallFilter, SyscallSummary, Tracer};
use crate::record::{ensure_no_recorder_writes, scratch_file};
use crate::views::caveats::caveats;
use crate::views::console::{is_closed_pipe, print_caveats};
use crate::views::trace::{Printer, summary};
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::ExitCode;

pub fn run(args: Args) -> Result<ExitCode> {
    let filter = args.syscall_filter()?;
    match &args.input {
        Some(path) => print_file(&args, path, filter).map(|()| ExitCode::SUCCESS),
        None => {
            ensure_host_has(&filter)?;
            target::with_launch_status(trace(&args, filter))
        }
    }
}

/// arm64 lacks system calls such as `open`, and a trace that waited for one would look as if the program made none.
fn ensure_host_has(filter: &SyscallFilter) -> Result<()> {
    let Some(only @ [first, ..]) = filter.only.as_deref() else { return Ok(()) };
    ensure!(
        only.iter().any(|&id| HOST.abis.iter().any(|abi| abi.has(id))),
        "{} has no system call {}; give the newer one that stands in for it, or a class such as %file or %poll",
        HOST.title,
        crate::syscalls::name(*first)
    );
    Ok(())
}

fn open_output(args: &Args) -> Result<Output> {
    Ok(match &args.output {
        None if args.input.is_none() => Box::new(io::stderr()),
        Some(path) if path != Path::new("-") => {
            let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
            if args.input.as_ref().and_then(identity).is_some_and(|input| Some(input) == identity(path)) {
                bail!("{path:?} is the recording itself; give -o another file");
            }
            ensure_no_recorder_writes(path)?;
            let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
            Box::new(file.with_context(|| format!("cannot write {path:?}; choose another place with -o FILE"))?)
        }
        _ => Box::new(io::stdout()),
    })
}

fn print_file(args: &Args, path: &Path, filter: SyscallFilter) -> Result<()> {
    let profile = crate::formats::open_with(path, &crate::symbols::Finder::new(&args.symbols)?)?;
    let profile = args.filters.prepare(profile);
    let has_syscalls = profile.catalog.runs.iter().any(|run| run.recorded.syscalls);
    ensure!(has_syscalls, "{} holds no system calls; record them with `wallprof record --syscalls`", path.display());
    let query = Query::new(&profile, args.file_filter())?.with_progress(progress());
    print_caveats(&caveats(&query, &Quality::new(&query, &[Measure::Syscalls])?));
    let out = open_output(args)?;
    if args.summary {
        return print_summary(args, &query, &filter, out);
    }
    let mut printer = Printer::new(out, args.layout());
    Tracer::new(filter, args.kernel_stacks)
        .replay(&query, |step| printer.print(query.catalog, &step).context(CANNOT_PRINT))?;
    printer.flush().context(CANNOT_PRINT)
}

fn print_summary(args: &Args, query: &Query, filter: &SyscallFilter, mut out: Output) -> Result<()> {
    let layout = args.layout();
    let text = summary::render(query.catalog, &SyscallSummary::new(query, filter, layout.depth)?, layout, args.sites);
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).context(CANNOT_PRINT)
}

fn trace(args: &Args, filter: SyscallFilter) -> Result<ExitCode> {
    ensure!(
        !Filter { pids: Vec::new(), ..args.file_filter() }.is_partial(),
        "--tid, --comm, --time, --slower-than, --focus, --ignore and --no-idle need a recording; \
         make one with `record --syscalls`, and give -i FILE"
    );
    let mut subject = args.target.prepare()?;
    let spool = scratch_file()?;
    let syscalls = SyscallRequest {
        only: filter.only.clone(),
        buffer_bytes: args.buffer_bytes.unwrap_or(0),
        pending: !args.summary,
        without_stacks: args.layout().depth == 0,
    };
    let (source, buffer_size, layout) = (args.source, args.buffer_size, args.layout());
    let folds_interpreter = !args.filters.interpreter;
    let (live, out) = (LiveTrace { syscalls, source, buffer_size, spool, folds_interpreter }, open_output(args)?);
    let (ending, printed) = match args.summary {
        true => live.record_then_read(&mut subject, |profile| {
            let query = Query::new(profile, Filter::default())?.with_progress(progress());
            print_caveats(&caveats(&query, &Quality::new(&query, &[Measure::Syscalls])?));
            print_summary(args, &query, &filter, out)
        })?,
        false => {
            live.print_as_recorded(&mut subject, Tracer::new(filter, args.kernel_stacks), Printer::new(out, layout))?
        }
    };
    match printed {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(ExitCode::from(ending.shell_status())),
    }
}
