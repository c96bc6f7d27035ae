//! `wallprof kgmon`: BSD's command for the kernel's profile, as a client of the daemon.

use super::ctl::{DEFAULT_SOCKET, connect};
use crate::formats::gmon;
use crate::profile::Profile;
use crate::query::{Filter, Measure, Quality, Query};
use crate::record::control::State;
use crate::record::{scratch_file, write_file_with_mode};
use crate::views::caveats::caveats;
use crate::views::console::{print_caveats, to_stdout};
use anyhow::Result;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Start or resume profiling
    #[arg(short = 'b')]
    begin: bool,
    /// Stop profiling, and keep the data; it beats -b
    #[arg(short = 'h')]
    halt: bool,
    /// Write the kernel's profile to gmon.out, and its names to gmon.syms for `gprof -S`
    #[arg(short = 'p')]
    dump: bool,
    /// Clear the data, after -p
    #[arg(short = 'r')]
    reset: bool,
    /// Stop, and free the data, after -p; it beats -b
    #[arg(short = 'f')]
    free: bool,
    /// The socket of `wallprof daemon`
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
}

/// The daemon dumps and clears at one moment, so unlike kgmon we need not pause for it.
pub fn run(args: Args) -> Result<ExitCode> {
    let mut daemon = connect(&args.socket)?;
    let ends_off = args.halt || args.free;
    if ends_off && daemon.status()?.state == State::Running {
        daemon.stop()?;
    }
    if args.dump {
        daemon.dump_and_save(args.reset, &mut scratch_file()?, |file| save(file.try_clone()?))?;
    } else if args.reset {
        daemon.reset()?;
    }
    if args.free {
        daemon.free()?;
    }
    if args.begin && !ends_off && daemon.status()?.state != State::Running {
        print_caveats(&daemon.start()?.notes);
    }
    let state = if daemon.status()?.state == State::Running { "running" } else { "off" };
    to_stdout(|out| Ok(writeln!(out, "kgmon: kernel profiling is {state}.")?))?;
    Ok(ExitCode::SUCCESS)
}

fn save(recording: File) -> Result<()> {
    let profile = Profile::from_file(recording)?;
    let query = Query::new(&profile, Filter::default())?;
    let (file, symbols) = gmon::of_kernel(&query)?;
    print_caveats(&caveats(&query, &Quality::new(&query, &[Measure::Cpu])?));
    // Both show the kernel's addresses, which are a secret from other users.
    write_file_with_mode(Path::new("gmon.syms"), 0o600, |out| Ok(out.write_all(symbols.as_bytes())?))?;
    write_file_with_mode(Path::new("gmon.out"), 0o600, |out| Ok(file.write(out)?))
}
