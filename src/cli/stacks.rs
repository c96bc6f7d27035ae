//! `wallprof stacks`.

use super::values;
use crate::live::stacks::explain;
use crate::record::take_snapshot;
use crate::views::console::to_stdout;
use crate::views::stacks::{write_json, write_text};
use crate::views::text::Style;
use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The process to look at, with its descendants
    #[arg(short, long, value_name = "PID", value_parser = values::number(1..=i32::MAX as u32))]
    pid: u32,
    /// Show the frames of a script's interpreter too
    #[arg(long)]
    interpreter: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut snapshot = take_snapshot(args.pid)?;
    if !args.interpreter {
        snapshot.profile.catalog.fold_interpreter();
    }
    let moment = explain(&snapshot)?;
    let style = Style::of(&std::io::stdout());
    to_stdout(|out| Ok(if args.json { write_json(&moment, out) } else { write_text(&moment, style, out) }?))?;
    Ok(ExitCode::SUCCESS)
}
