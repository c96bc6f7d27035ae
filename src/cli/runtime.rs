//! `wallprof runtime`.

use crate::capture::preload::{LINK_FLAGS, STATIC_LIBRARY};
use anyhow::{Context, Result};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(
    after_help = "It prints what to add to the link line:\n  cc -static main.o $(wallprof runtime -o libwallprof.a)"
)]
pub struct Args {
    /// Where to write the library
    #[arg(short, long, value_name = "FILE", default_value = "libwallprof.a")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let advice = || format!("cannot write {:?}; choose another place with -o FILE", args.output);
    crate::record::ensure_no_recorder_writes(&args.output)?;
    std::fs::write(&args.output, STATIC_LIBRARY).with_context(advice)?;
    writeln!(std::io::stdout(), "{} {LINK_FLAGS}", args.output.display())?;
    Ok(ExitCode::SUCCESS)
}
