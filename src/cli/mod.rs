//! The command line, which only parses, calls and prints.
//!
//! Each subcommand is one file with an `Args`, whose doc comments are its `--help`, and a `run` that hands the work to
//! another folder. Flags that several subcommands share have files of their own: `input` (the file to read, and the
//! filters), `target` (whom to record) and `recording` (what to record). `values` has the grammars of times, sizes and
//! lists, so that each is written the same way everywhere. [`main`] turns an error into a message and an exit status.

mod annotate;
mod completions;
mod continuous;
mod ctl;
mod daemon;
mod diff;
mod doctor;
mod export;
mod import_progress;
mod info;
mod input;
mod kgmon;
mod man;
mod merge;
mod readprofile;
mod record;
mod recording;
mod report;
mod runtime;
mod script;
mod spans;
mod stacks;
mod stat;
mod target;
mod top;
mod trace;
mod values;
mod view;

use crate::views::console::is_closed_pipe;
use crate::views::text::escape;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

/// Says where a program's wall time and memory went.
#[derive(Parser)]
#[command(name = "wallprof", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a command or running processes, and print a summary
    Record(record::Args),
    /// Show a recording: its summary, a table or a call tree
    Report(report::Args),
    /// Open a recording in the browser, or compare two there
    View(view::Args),
    /// Show one function's source and assembly, with the cost of each line and instruction
    Annotate(annotate::Args),
    /// Write a recording as a flame graph or for another tool
    Export(export::Args),
    /// Say which functions got slower or faster between two recordings
    Diff(diff::Args),
    /// Sum recordings into one
    Merge(merge::Args),
    /// Print system calls as they happen, with their arguments, durations and stacks
    Trace(Box<trace::Args>),
    /// Show where time goes right now, in a live table
    Top(top::Args),
    /// Show where every thread of a running process is now, what it waits for, and any deadlock
    Stacks(stacks::Args),
    /// Write every event of a recording as a line of JSON
    Script(script::Args),
    /// Say what a recording holds and lacks
    Info(info::Args),
    /// Count events and resource usage, without stacks
    Stat(stat::Args),
    /// Wait, at no cost, to be told to record
    Daemon(Box<daemon::Args>),
    #[command(hide = true)]
    DaemonRecorder(Box<daemon::RecorderArgs>),
    /// Switch a daemon or a paused recording on and off, and take its data
    Ctl(ctl::Args),
    /// Switch the daemon on and off as BSD's kgmon does, and write the kernel's gmon.out
    Kgmon(kgmon::Args),
    /// List ticks by kernel function as util-linux's readprofile does, with modules
    Readprofile(readprofile::Args),
    /// Write the library that gives static programs heap profiles and call counts
    Runtime(runtime::Args),
    /// Say what this machine allows, and how to allow more
    Doctor(doctor::Args),
    /// Print the script with which a shell completes wallprof's subcommands and flags
    Completions(completions::Args),
    /// Write the man pages
    Man(man::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Record(args) => record::run(args),
            Self::Report(args) => report::run(args),
            Self::View(args) => view::run(args),
            Self::Annotate(args) => annotate::run(args),
            Self::Export(args) => export::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Merge(args) => merge::run(args),
            Self::Trace(args) => trace::run(*args),
            Self::Top(args) => top::run(args),
            Self::Stacks(args) => stacks::run(args),
            Self::Script(args) => script::run(args),
            Self::Info(args) => info::run(args),
            Self::Stat(args) => stat::run(args),
            Self::Daemon(args) => daemon::run(*args),
            Self::DaemonRecorder(args) => daemon::run_recorder(*args),
            Self::Ctl(args) => ctl::run(args),
            Self::Kgmon(args) => kgmon::run(args),
            Self::Readprofile(args) => readprofile::run(args),
            Self::Runtime(args) => runtime::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Completions(args) => completions::run(args, definition()),
            Self::Man(args) => man::run(args, definition()),
        }
    }
}

/// The subcommands that are meant for people. Completions would offer a hidden one too.
pub fn definition() -> clap::Command {
    let whole = Cli::command();
    let public = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let about = whole.get_about().cloned().unwrap_or_default();
    clap::Command::new("wallprof").version(env!("CARGO_PKG_VERSION")).about(about).subcommands(public)
}

/// These subcommands pass on their target's exit status, so their own failures need a status that targets rarely use,
/// as in `env`.
const WRAPPERS: [&str; 4] = ["record", "stat", "top", "trace"];
const WRAPPER_FAILURE: u8 = 125;
const FAILURE: u8 = 1;
const USAGE_FAILURE: u8 = 2;

/// A link to the program under one of these names runs that subcommand.
const LINK_NAMES: [&str; 2] = ["kgmon", "readprofile"];

/// The command line. If the program was started through such a link, the subcommand is put in.
fn arguments() -> Vec<OsString> {
    let mut words = Vec::from_iter(std::env::args_os());
    let program = words.first().and_then(|word| Path::new(word).file_name());
    if let Some(name) = LINK_NAMES.into_iter().find(|name| program.is_some_and(|program| program == *name)) {
        words.splice(..1, ["wallprof".into(), name.into()]);
    }
    words
}

/// Runs the program.
pub fn main() -> ExitCode {
    let words = arguments();
    let wraps = words.get(1).is_some_and(|word| WRAPPERS.iter().any(|name| word == name));
    let failure = |status| ExitCode::from(if wraps { WRAPPER_FAILURE } else { status });
    let matches = values::forgiving(Cli::command()).try_get_matches_from(words);
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { failure(USAGE_FAILURE) } else { ExitCode::SUCCESS };
        }
    };
    match cli.command.run() {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("{error:#}");
            let lines: Vec<_> = message.lines().map(escape).collect();
            // Unlike `eprintln!`, this does not panic when stderr is closed.
            let _ = writeln!(io::stderr(), "wallprof: {}", lines.join("\n"));
            failure(FAILURE)
        }
    }
}
