//! `wallprof trace` on a live target.
//!
//! A live trace is an ordinary recording into a file that has no name. A thread of its own reads that back and prints
//! it, so the recorder never waits for a terminal.

use crate::capture::{Request, SyscallRequest};
use crate::profile::{Follower, InterpreterFolder, Profile};
use crate::query::Tracer;
use crate::record::backlog::{self, BacklogReader};
use crate::record::{CannotWrite, Ending, Recorder, SourceChoice, Subject};
use crate::views::console::tell;
use crate::views::trace::Printer;
use anyhow::{Context, Result, anyhow};
use std::fs::File;
use std::io::Write;
use std::time::Duration;

/// Where the text of a trace goes.
pub type Output = Box<dyn Write + Send>;

pub const CANNOT_PRINT: &str = "cannot print the trace; free some space, or choose another place with -o FILE";

/// A trace that is ready to start. Its methods fail if it cannot start. Otherwise they return how the subject ended,
/// beside any later error.
pub struct LiveTrace {
    pub syscalls: SyscallRequest,
    pub source: SourceChoice,
    pub buffer_size: Option<u64>,
    /// An empty temporary file, for the recording.
    pub spool: File,
    pub folds_interpreter: bool,
}

impl LiveTrace {
    /// Records until the subject is over, and only then hands the whole recording to `read`.
    pub fn record_then_read(
        self,
        subject: &mut Subject,
        read: impl FnOnce(&Profile) -> Result<()>,
    ) -> Result<(Ending, Result<()>)> {
        let Self { syscalls, source, buffer_size, spool, folds_interpreter } = self;
        let recorder = start(subject, source, &request(syscalls, buffer_size), spool.try_clone()?)?;
        let (ending, spooled) = follow(recorder, subject)?;
        let open_and_read = |()| {
            let mut profile = Profile::from_file(spool)?;
            if folds_interpreter {
                profile.catalog.fold_interpreter();
            }
            read(&profile)
        };
        Ok((ending, spooled.and_then(open_and_read)))
    }

    /// Prints each system call soon after it happens. Once the subject is over, Ctrl-C skips what is still unprinted.
    pub fn print_as_recorded(
        self,
        subject: &mut Subject,
        tracer: Tracer,
        printer: Printer<Output>,
    ) -> Result<(Ending, Result<()>)> {
        let Self { syscalls, source, buffer_size, spool, folds_interpreter } = self;
        let (writer, backlog) = backlog::new(spool);
        // The thread starts before the recorder does, since it would otherwise inherit the recorder's real-time
        // priority.
        let folder = folds_interpreter.then(InterpreterFolder::default);
        let printing =
            std::thread::Builder::new().name("print".into()).spawn(|| print_backlog(backlog, folder, tracer, printer));
        let printing = printing.context("cannot start a thread; raise `ulimit -u`")?;
        let mut recorder = start(subject, source, &request(syscalls, buffer_size), writer)?;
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
}

/// Asks for system calls and no samples.
fn request(syscalls: SyscallRequest, buffer_size: Option<u64>) -> Request {
    Request {
        without_waits: false,
        without_switches: false,
        frequency: 0,
        events: Vec::new(),
        period: None,
        buffer_size,
        without_scripts: syscalls.without_stacks,
        syscalls: Some(syscalls),
        memory: false,
        copy_stacks: false,
        keeps_timers: false,
        runtime: None,
        uprobes: None,
    }
}

fn start(
    subject: &Subject,
    source: SourceChoice,
    request: &Request,
    out: impl Write + Send + 'static,
) -> Result<Recorder> {
    Recorder::start(subject, source, request, out).map_err(blame_temporary_folder)
}

/// Rewords an error in writing the recording. The recorder's own advice is about `-o`, which here names the text and
/// not the recording.
fn blame_temporary_folder(error: anyhow::Error) -> anyhow::Error {
    if !error.is::<CannotWrite>() {
        return error;
    }
    let advice = "free some space, or set TMPDIR to another folder";
    anyhow!("cannot keep the trace in a temporary file in {:?}; {advice}: {}", std::env::temp_dir(), error.root_cause())
}

fn follow(recorder: Recorder, subject: &mut Subject) -> Result<(Ending, Result<()>)> {
    subject.release()?;
    if subject.command.is_empty() {
        tell("tracing; Ctrl-C ends it");
    }
    let (ending, spooled) = recorder.follow(subject);
    Ok((ending, spooled.map_err(blame_temporary_folder)))
}

/// Prints the recording as it is written, until the recorder ends. Returns the recording's notes.
fn print_backlog(
    backlog: BacklogReader,
    mut folder: Option<InterpreterFolder>,
    mut tracer: Tracer,
    mut printer: Printer<Output>,
) -> Result<Vec<String>> {
    let (mut follower, mut notes) = (Follower::new()?, Vec::new());
    for bytes in backlog {
        let (catalog, rows) = follower.read(&bytes?)?;
        folder.iter_mut().for_each(|folder| folder.fold(catalog, |_| false));
        let catalog = &*catalog;
        let printed = tracer.advance(catalog, rows, |step| printer.print(catalog, &step));
        printed.and_then(|()| printer.flush()).context(CANNOT_PRINT)?;
        notes = catalog.runs.iter().flat_map(|run| run.notes.clone()).collect();
    }
    Ok(notes)
}
