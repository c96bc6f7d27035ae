//! `wallprof view`, and the page that `export -f html` shares with it.

use super::input::{Filters, Input, progress};
use crate::profile::Profile;
use crate::query::{Filter, Measure, Query};
use crate::symbols::Finder;
use crate::views::console::print_caveats;
use crate::views::text::escape;
use crate::views::viewer::{self, Recording, Server, browser, sources};
use anyhow::{Context, Result, ensure};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(mut_arg("more", |more| more.help(
    "A second recording, to compare with the first; with --exe, further gmon.out files, which are summed"
)))]
pub struct Args {
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, value_parser = super::values::number(0..=u16::MAX))]
    port: u16,
    /// Look for source files in this folder first (repeatable)
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let server = Server::bind(args.port)?;
    let mut page = Vec::new();
    viewer::write(&recordings(&args.input, None, Some(&args.source_dir))?, &mut page)?;
    writeln!(io::stdout(), "{}", server.address())?;
    if !args.no_open
        && let Err(problem) = browser::open(&server.launch_address())
    {
        let port = server.port();
        let advice = format!("forward the port with `ssh -L {port}:127.0.0.1:{port}`, or use `export -o page.html`");
        print_caveats(&[format!("no browser was opened: {problem}"), format!("from another machine, {advice}")]);
    }
    let _ = writeln!(io::stderr(), "Serving to this machine only. Ctrl-C stops it; an open page goes on working.");
    server.serve(&page)
}

/// Opens one recording, or two for a diff, and encodes them for the page. With `source_folders`, the text of their
/// source files is included.
pub fn recordings(
    input: &Input,
    preferred: Option<Measure>,
    source_folders: Option<&[PathBuf]>,
) -> Result<Vec<Recording>> {
    for folder in source_folders.unwrap_or_default() {
        ensure!(folder.is_dir(), "{}, which --source-dir names, is not a folder", folder.display());
    }
    let finder = Finder::new(&input.symbols)?;
    let files = input.open_one_or_two(&finder)?;
    let shared = Measure::first_shared(&Vec::from_iter(files.iter().map(|(_, profile)| &profile.catalog)))?;
    let preferred = preferred.or(shared);
    let encode = |path: &Path, profile: &Profile, filters: &Filters| -> Result<Recording> {
        let (opening, measure) = (filters.query(profile)?, filters.measure(profile, preferred.clone())?);
        let only_time = Filter { time: opening.filter.time.clone(), ..Filter::default() };
        let query = Query::new(profile, only_time)?.with_progress(progress());
        let sources = source_folders.map(|folders| sources::find(query.catalog, &finder, folders));
        // The folder stays out of a page that may be mailed.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Recording::new(&query, &opening, &name, &measure, sources)?)
    };
    let recordings = files.iter().map(|(path, profile)| match encode(path, profile, &input.filters) {
        failed @ Err(_) if files.len() > 1 => failed.with_context(|| path.display().to_string()),
        recording => recording,
    });
    let recordings = recordings.collect();
    print_caveats(&Vec::from_iter(finder.take_problems().iter().map(|line| escape(line).into_owned())));
    recordings
}
