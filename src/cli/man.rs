//! `wallprof man`.

use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for wallprof.1 and a page for each subcommand, such as ~/.local/share/man/man1
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn run(Args { output }: Args, definition: clap::Command) -> Result<ExitCode> {
    std::fs::create_dir_all(&output)
        .and_then(|()| clap_mangen::generate_to(definition, &output))
        .with_context(|| format!("cannot write man pages into {output:?}; choose another folder with -o DIR"))?;
    Ok(ExitCode::SUCCESS)
}
