//! `wallprof info`.

use super::input::Input;
use crate::views::console::to_stdout;
use crate::views::info::Info;
use crate::views::text::Style;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

pub fn run(Args { json, input }: Args) -> anyhow::Result<ExitCode> {
    let profile = input.open()?;
    let query = input.filters.query(&profile)?;
    let measures = match input.filters.metric {
        Some(_) => vec![input.filters.measure(&profile, None)?],
        None => query.measures(),
    };
    let info = Info::new(&query, measures)?;
    let style = Style::of(&io::stdout());
    to_stdout(|out| Ok(if json { info.write_json(out) } else { out.write_all(info.render(style).as_bytes()) }?))?;
    Ok(ExitCode::SUCCESS)
}
