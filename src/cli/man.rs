//! `wallprof man`.

use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::ExitCode;

const DESCRIPTION: &str = "wallprof records where unmodified programs spend wall time and memory: on the CPU, waiting, \
    in system calls, in the kernel and in the allocator. It follows every process and thread.\n\n\
    `wallprof record -- CMD` saves wallprof.data and prints a summary; `wallprof report` and `wallprof export` read \
    that file. `wallprof doctor` says what this machine allows.\n\n\
    The manual starts at docs/guide.md in the source, which the Debian package puts under /usr/share/doc/wallprof.";

#[derive(clap::Args)]
pub struct Args {
    /// The folder for wallprof.1 and a page for each subcommand, such as ~/.local/share/man/man1
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

pub fn run(Args { output }: Args, definition: clap::Command) -> Result<ExitCode> {
    std::fs::create_dir_all(&output)
        .and_then(|()| clap_mangen::generate_to(definition.long_about(DESCRIPTION), &output))
        .with_context(|| format!("cannot write man pages into {output:?}; choose another folder with -o DIR"))?;
    Ok(ExitCode::SUCCESS)
}
