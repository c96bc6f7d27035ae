//! `wallprof export`.

use super::input::Input;
use super::values::{choice, percentage};
use super::view::recordings;
use crate::formats::export::{Cache, Export, FLAMEGRAPH, FORMATS, Format, HTML, format_by_ending};
use crate::query::{Label, Measure, Quality, Split, has_too_many_commands};
use crate::record::{is_same_file, write_file};
use crate::views::caveats::caveats;
use crate::views::console::{print_caveats, to_stdout};
use crate::views::viewer;
use anyhow::{Context, Result, bail};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The format to write [default: by the ending of OUT]
    #[arg(short, long, value_parser = choice(FORMATS.iter().map(|format| (format.name, format))))]
    format: Option<&'static Format>,
    /// The file to write; `-` is the standard output
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    /// Make OUT a folder with a file for each process
    #[arg(long)]
    per_process: bool,
    /// How to name processes; those with the same label are summed [default: command; name in a flame graph of many]
    #[arg(long, value_parser = choice(Label::NAMES))]
    label: Option<Label>,
    /// Go on from each wait with the stack that ended it
    #[arg(long)]
    wakers: bool,
    /// Measure wall time along the chain of wakers that ends the run; --pid, --tid and --comm choose its last thread
    #[arg(long, conflicts_with_all = ["metric", "wakers"])]
    critical_path: bool,
    /// For dot: leave out functions with less than this share
    #[arg(long, value_name = "PCT", default_value = "0.5", value_parser = percentage)]
    min_percent: f64,
    /// For html: put the text of the source files into the page, for all who get it
    #[arg(long)]
    with_source: bool,
    /// Look for source files in this folder first (repeatable)
    #[arg(long, value_name = "DIR", requires = "with_source")]
    source_dir: Vec<PathBuf>,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = args.format.map_or_else(|| format_by_ending(&args.output), Ok)?;
    let is_to_stdout = args.output == Path::new("-");
    if args.per_process && is_to_stdout {
        bail!("--per-process writes several files; name a folder with -o");
    }
    if !is_to_stdout && args.input.files().any(|file| is_same_file(&args.output, file)) {
        bail!("{} is the file being read; name another with -o", args.output.display());
    }
    if format.name == HTML && !args.per_process {
        return write_page(&args);
    }

    let profile = args.input.open()?;
    let query = args.input.filters.query(&profile)?;
    let measure = args.input.filters.measure(
        &profile,
        args.critical_path.then_some(Measure::CriticalPath).or(args.wakers.then_some(Measure::Wait)),
    )?;
    let weights = query.weights_split(&measure, if args.wakers { Split::Waker } else { Split::None })?;
    let mut caveats = caveats(&query, &Quality::new(&query, std::slice::from_ref(&measure))?);
    if weights.entries.is_empty() {
        caveats.push("the metric's total is zero, so there are no stacks to export".into());
    }
    let sums_names =
        format.name == FLAMEGRAPH && args.label.is_none() && !args.per_process && has_too_many_commands(&query);
    if sums_names {
        caveats.push("processes are summed by program, since there are many; --label command keeps them apart".into());
    }
    print_caveats(&caveats);

    let labels = if sums_names { Label::Name } else { args.label.unwrap_or_default() }.all(query.catalog);
    let export = Export {
        query: &query,
        weights: &weights,
        process: None,
        labels: &labels,
        caveats: &caveats,
        cache: &Cache::default(),
        output: &args.output,
        wakers: args.wakers,
        min_percent: args.min_percent,
    };
    if args.per_process {
        write_per_process(format, export, &args.output)?;
    } else if is_to_stdout {
        to_stdout(|out| format.write(&export, out))?;
    } else {
        write_file(&args.output, |out| format.write(&export, out))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_per_process(format: &Format, export: Export, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    format.for_each_process(export, |name, export| write_file(&folder.join(name), |out| format.write(export, out)))
}

/// The page holds every metric and process, and perhaps two recordings, so it starts from the files and not from one
/// metric's weights.
fn write_page(args: &Args) -> Result<ExitCode> {
    let preferred = args.critical_path.then_some(Measure::CriticalPath).or(args.wakers.then_some(Measure::Wait));
    let recordings = recordings(&args.input, preferred, args.with_source.then_some(&args.source_dir))?;
    if args.input.filters.picks_within_time() {
        print_caveats(&["the page opens with these filters, but holds all processes and stacks".into()]);
    }
    if args.output.as_os_str() == "-" {
        to_stdout(|out| Ok(viewer::write(&recordings, out)?))?;
    } else {
        write_file(&args.output, |out| Ok(viewer::write(&recordings, out)?))?;
    }
    Ok(ExitCode::SUCCESS)
}
