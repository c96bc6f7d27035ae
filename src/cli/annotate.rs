//! `wallprof annotate`

use super::input::Input;
use crate::query::{Annotation, Quality};
use crate::symbols::Finder;
use crate::views::annotation_files::Files;
use crate::views::console::to_stdout;
use crate::views::text::{Style, escape_json};
use crate::views::{annotation, caveats};
use anyhow::{Result, ensure};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The function's name, or a part that no other name has
    #[arg(value_name = "FUNC")]
    function: String,
    /// Rows without cost to show around each row that has some
    #[arg(short = 'C', long, value_name = "N", default_value_t = 5, value_parser = super::values::count)]
    context: usize,
    /// Show every line and instruction
    #[arg(long, conflicts_with = "context")]
    all: bool,
    /// Look for source files in this folder first (repeatable)
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Print JSON, with every line and instruction
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    for folder in &args.source_dir {
        ensure!(folder.is_dir(), "{}, which --source-dir names, is not a folder", folder.display());
    }
    let finder = Finder::new(&args.input.symbols)?;
    let profile = args.input.open_with(&finder)?;
    let (catalog, query) = (&profile.catalog, args.input.filters.query(&profile)?);
    let measure = args.input.filters.measure(&profile, None)?;
    let mut files = Files::new(catalog, finder);
    let weights = query.weights(&measure)?;
    let mut annotation =
        Annotation::new(&query, &weights, &args.function, |module, start| files.instructions(module, start))?;
    files.add_sources(&mut annotation, &args.source_dir);

    let mut warnings = caveats::caveats(&query, &Quality::new(&query, &[measure])?);
    warnings.extend(files.into_warnings());
    let style = Style::of(&io::stdout());
    let text = if args.json {
        escape_json(format!("{}\n", annotation::to_json(&annotation, catalog, &warnings)))
    } else {
        let context = (!args.all).then_some(args.context);
        caveats::render(&warnings, style) + &annotation::render(&annotation, catalog, context, style)
    };
    to_stdout(|out| Ok(out.write_all(text.as_bytes())?))?;
    Ok(ExitCode::SUCCESS)
}
