//! `export -f html`. The page holds every metric and process, and perhaps two recordings, so it starts from the
//! files and not from one metric's weights.

use super::{Args, Export, write_file};
use crate::cli::input::{print_caveats, to_stdout};
use crate::cli::view::recordings;
use crate::query::Measure;
use crate::views::viewer;
use anyhow::{Result, bail};
use std::io::Write;
use std::process::ExitCode;

pub const NAME: &str = "html";

pub fn refuse_per_process(_: &Export, _: &mut dyn Write) -> Result<()> {
    bail!("one page holds every process and filters by itself; leave out --per-process")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let preferred = args.critical_path.then_some(Measure::CriticalPath).or(args.wakers.then_some(Measure::Wait));
    let recordings = recordings(&args.input, preferred, args.with_source.then_some(&args.source_dir))?;
    if args.input.filters.picks_tasks_or_stacks() {
        print_caveats(&["the page opens with these filters, but holds all processes and stacks".into()]);
    }
    if args.output.as_os_str() == "-" {
        to_stdout(|out| Ok(viewer::write(&recordings, out)?))?;
    } else {
        write_file(&args.output, |out| Ok(viewer::write(&recordings, out)?))?;
    }
    Ok(ExitCode::SUCCESS)
}
