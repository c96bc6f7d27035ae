//! `wallprof completions`.

use crate::views::console::to_stdout;
use clap_complete::Shell;
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "For one bash session:\n  source <(wallprof completions bash)")]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(Args { shell }: Args, mut definition: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator panics on a write error, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "wallprof", &mut script);
    to_stdout(|out| Ok(out.write_all(&script)?))?;
    Ok(ExitCode::SUCCESS)
}
