//! `wallprof doctor`.

use crate::record::doctor::{Check, Diagnosis, Finding, diagnose};
use crate::views::doctor::{Report, Row};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Diagnosis { checks, can_record, settings } = diagnose();
    let report = Report { checks: checks.into_iter().map(row).collect(), can_record, settings };
    let out = &mut std::io::stdout().lock();
    if args.json { report.write_json(out) } else { report.write_text(out) }?;
    Ok(if can_record { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn row(Check { name, source, finding: Finding { status, detail, fix } }: Check) -> Row {
    Row { name, source, status: status.name(), detail, fix }
}
