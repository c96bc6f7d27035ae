//! `wallprof ctl`.

use crate::record::OutputFile;
use crate::record::control::{Client, Status};
use crate::views::console::tell;
use crate::views::json;
use crate::views::text::escape;
use anyhow::{Context, Result, bail};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub const DEFAULT_SOCKET: &str = "/run/wallprof.sock";

#[derive(clap::Args)]
pub struct Args {
    /// The socket of `wallprof daemon` or `wallprof record --socket`
    #[arg(long, value_name = "PATH", global = true, default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Switch recording on
    Start,
    /// Switch recording off, and keep the data
    Stop,
    /// Drop the data
    Reset,
    /// Save the data as a recording, while recording goes on
    Dump {
        /// Then drop what was saved, so that the next dump follows on from this one
        #[arg(long)]
        reset: bool,
        /// Where to save it, or - for stdout; an earlier one is kept as FILE.old
        #[arg(short, long, value_name = "FILE", default_value = "wallprof.data")]
        output: PathBuf,
    },
    /// Stop, drop the data, and give the memory back
    Free,
    /// Name this moment, for --time
    Mark { name: String },
    /// Say whether recording is on, and how much data is kept
    Status {
        /// As JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn connect(socket: impl AsRef<Path>) -> Result<Client> {
    Ok(Client::connect(socket)?.on_delay(tell))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut client = connect(&args.socket)?;
    match args.action {
        Action::Start => client.start()?.notes.iter().for_each(|note| tell(note)),
        Action::Stop => drop(client.stop()?),
        Action::Reset => drop(client.reset()?),
        Action::Free => drop(client.free()?),
        Action::Mark { name } => drop(client.mark(&name)?),
        Action::Dump { reset, output } => dump(&mut client, reset, &output)?,
        Action::Status { json: true } => json::write_line(&client.status()?, &mut io::stdout())?,
        Action::Status { json: false } => print_status(&client.status()?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn dump(client: &mut Client, reset: bool, path: &Path) -> Result<()> {
    if path == Path::new("-") {
        if io::stdout().is_terminal() {
            bail!("a recording is not text; redirect stdout, or give -o a file");
        }
        return client.dump(reset, &mut io::stdout().lock()).map(drop);
    }
    let (mut output, mut file) = OutputFile::create(path)?;
    let saved = client.dump_and_save(reset, &mut file, |file| {
        // Some file systems report a full disk only on a sync, and the profiler is about to drop its copy.
        if reset && file.metadata()?.is_file() {
            file.sync_data().context("cannot write the dump; the profiler keeps the data")?;
        }
        output.publish().map(|notice| notice.iter().for_each(|notice| tell(notice)))
    });
    saved.map(drop)
}

fn print_status(status: &Status) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{}, {} bytes kept", status.state.name(), status.buffer_bytes)?;
    status.notes.iter().try_for_each(|note| writeln!(out, "{}", escape(note)))
}
