//! `wallprof merge`.

use super::input::NamesForEach;
use crate::formats;
use crate::record::write_file_with_mode;
use crate::views::console::{print_caveats, to_stdout};
use anyhow::{Result, ensure};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The files to sum, in any format that wallprof reads; `-` is the standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The recording to write, which may be one of the files; `-` is the standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    names: NamesForEach,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.output == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "a recording is not text; name a file with -o, or use a pipe");
        to_stdout(|out| merge(&args, out))?;
    } else {
        // As private as the recordings that it is made of.
        write_file_with_mode(&args.output, 0o600, |out| merge(&args, out))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn merge(Args { files, names, .. }: &Args, out: &mut dyn Write) -> Result<()> {
    ensure!(files.iter().filter(|path| *path == Path::new("-")).count() < 2, "only one file can be the standard input");
    let open = names.opener(files.len())?;
    print_caveats(&formats::merge::write(files, open, out)?);
    Ok(())
}
