//! `wallprof diff`.

use super::input::{Filters, NamesForEach};
use super::values::{count, percentage};
use crate::query::{CallTree, Diff, Label, Measure, Quality, Query, Weights};
use crate::record::{is_same_file, write_file};
use crate::views::caveats::caveats;
use crate::views::console::{print_caveats, to_stdout};
use crate::views::diff;
use crate::views::text::Style;
use anyhow::{Context, Result, ensure};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// The exit status for a regression. It differs from 1 and 2, so that CI can tell it from a comparison that could not
/// be made.
const REGRESSION: u8 = 3;
const DEFAULT_ROWS: usize = 25;

#[derive(clap::Args)]
pub struct Args {
    /// The recording from before the change
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The recording from after it
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Show this many functions; 0 is all [default: 25, or all with --json]
    #[arg(short = 'n', long, value_name = "N", value_parser = count)]
    limit: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a differential flame graph, as SVG
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Exit with 3 if the total grew by more than this, and noise does not explain it
    #[arg(long, value_name = "PCT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// How much two runs of the same work may differ, apart from sampling [default: 10 for times, else 0]
    #[arg(long, value_name = "PCT", value_parser = percentage)]
    tolerance: Option<f64>,
    #[command(flatten)]
    names: NamesForEach,
    #[command(flatten)]
    filters: Filters,
}

/// One of the two recordings, with the weights of the metric that is compared.
struct Side<'p> {
    query: Query<'p>,
    weights: Weights,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (paths, stdio) = ([&args.before, &args.after], Path::new("-"));
    ensure!(paths != [stdio; 2], "only one of the two can be the standard input");
    if let Some(output) = &args.output {
        ensure!(output != stdio, "the standard output takes the table; name a file with -o");
        let is_input = paths.iter().any(|path| is_same_file(path, output));
        ensure!(!is_input, "{} is a file being read; name another with -o", output.display());
    }
    let open = args.names.opener(paths.len())?;
    let profiles = [open(0, paths[0])?, open(1, paths[1])?].map(|profile| args.filters.shared.prepare(profile));
    let shared = Measure::first_shared(&profiles.each_ref().map(|profile| &profile.catalog))?;
    let mut notes = Vec::new();
    let mut side = |index: usize| -> Result<Side> {
        let query = args.filters.query(&profiles[index])?;
        let measure = args.filters.measure(&profiles[index], shared.clone())?;
        let lacks = caveats(&query, &Quality::new(&query, std::slice::from_ref(&measure))?);
        notes.extend(lacks.iter().map(|line| format!("{}: {line}", ["A", "B"][index])));
        Ok(Side { weights: query.weights(&measure)?, query })
    };
    let mut side = |index: usize| side(index).with_context(|| paths[index].display().to_string());
    let sides = [side(0)?, side(1)?];
    notes.extend(mismatches(&sides));
    if args.fail_above.is_some() {
        require_a_fair_test(&sides, paths)?;
    }
    let diff = Diff::new(sides.each_ref().map(|side| (&side.query, &side.weights)), args.tolerance)?;
    notes.extend(diff::busy_machine(&diff));
    let exceeded = args.fail_above.filter(|&percent| diff.exceeds(percent));

    if let Some(output) = &args.output {
        sides.iter().try_for_each(|side| side.query.require_stacks("a flame graph"))?;
        let title = format!("{} → {}", paths[0].display(), paths[1].display());
        let labels = labels(&sides);
        let tree = |index: usize, weights| CallTree::new(&sides[index].query, weights, &labels[index]);
        let trees = [0, 1].map(|index| tree(index, &sides[index].weights));
        let delays = [0, 1].map(|index| tree(index, &diff.delays[index].weights));
        write_file(output, |out| Ok(diff::write_flamegraph(&diff, &trees, &delays, &title, &notes, out)?))?;
    }
    let limit = args.limit.unwrap_or(if args.json { 0 } else { DEFAULT_ROWS });
    let limit = if limit == 0 { usize::MAX } else { limit };
    let printed = to_stdout(|out| match args.json {
        true => Ok(diff::write_json(&diff, limit, exceeded.is_some(), &notes, out)?),
        false => Ok(out.write_all(diff::render(&diff, limit, Style::of(&io::stdout())).as_bytes())?),
    });
    if !args.json {
        print_caveats(&notes);
    }
    // A closed pipe counts as success, which must not hide a regression.
    let Some(percent) = exceeded else { return printed.map(|()| ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "wallprof: regression above {percent}%: {}", diff::headline(&diff));
    Ok(ExitCode::from(REGRESSION))
}

/// Fails if the files cannot show a regression, since a gate that passes for lack of data would hide every one.
fn require_a_fair_test(sides: &[Side; 2], paths: [&PathBuf; 2]) -> Result<()> {
    for (side, path) in sides.iter().zip(paths) {
        let is_complete = side.query.profile.is_complete();
        ensure!(is_complete, "{} is unfinished or damaged, so --fail-above cannot judge; record again", path.display());
    }
    if let Some(focus) = &sides[0].query.filter.focus {
        let is_found = |Side { query, weights }: &Side| {
            weights.total.weight > 0 || query.functions.iter().any(|(_, function)| focus.is_match(&function.name))
        };
        ensure!(sides.iter().any(is_found), "--focus `{focus}` matches no function of either file; check its name");
    }
    Ok(())
}

/// Notes on differences that come from how the files were recorded, and not from the program.
fn mismatches(sides: &[Side; 2]) -> Vec<String> {
    let [before, after] = sides.each_ref().map(|side| &side.query.catalog.runs);
    let mut notes = Vec::new();
    if before.len() != after.len() {
        notes.push(format!("the files sum different numbers of runs: {} and {}", before.len(), after.len()));
    }
    if before.iter().any(|run| run.recorded.kernel) != after.iter().any(|run| run.recorded.kernel) {
        notes.push("only one file has kernel stacks, so time in the kernel is under different names".into());
    }
    notes
}

/// Processes go by name, since arguments often differ. If each file's largest program is missing from the other, the
/// two are taken as builds of one.
fn labels(sides: &[Side; 2]) -> [Vec<String>; 2] {
    let mut labels = sides.each_ref().map(|side| Label::Name.all(side.query.catalog));
    let largest = |index: usize| {
        let Side { query, weights } = &sides[index];
        let (process, _) = weights.by_process(query.catalog).into_iter().max_by_key(|(_, part)| part.total.weight)?;
        Some(labels[index][process.index()].clone()).filter(|name| !labels[1 - index].contains(name))
    };
    if let (Some(old), Some(new)) = (largest(0), largest(1)) {
        labels[0].iter_mut().filter(|name| **name == old).for_each(|name| name.clone_from(&new));
    }
    labels
}
