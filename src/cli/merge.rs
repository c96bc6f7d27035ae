//! `wallprof merge`.

use super::export::write_file_with_mode;
use super::input::{NamesForEach, print_caveats, to_stdout};
use crate::profile::{Run, Shape, Unit};
use crate::query::{Measure, escape};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The files to sum, in any format that wallprof reads; `-` is the standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The recording to write, which may be one of the files; `-` is the standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    names: NamesForEach,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.output == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "a recording is not text; name a file with -o, or use a pipe");
        to_stdout(|out| merge(&args, out))?;
    } else {
        // As private as the recordings that it is made of.
        write_file_with_mode(&args.output, 0o600, |out| merge(&args, out))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn merge(Args { files, names, .. }: &Args, out: &mut dyn Write) -> Result<()> {
    ensure!(files.iter().filter(|path| *path == Path::new("-")).count() < 2, "only one file can be the standard input");
    let open = names.opener(files.len())?;
    let (mut keys, mut notes, mut shapes) = (HashSet::new(), Vec::new(), Vec::new());
    // Each one's unit, and how many files hold it.
    let mut metrics: BTreeMap<String, (Unit, usize)> = BTreeMap::new();
    for (index, path) in files.iter().enumerate() {
        let (profile, name) = (open(index, path)?, path.display().to_string());
        for measure in Measure::available(&profile.catalog) {
            let (unit, holders) = metrics.entry(measure.name().into()).or_insert((measure.unit(), 0));
            let metric = measure.name();
            ensure!(
                *unit == measure.unit(),
                "{name} holds `{metric}` in another unit than an earlier file; leave it out"
            );
            *holders += 1;
        }
        shapes.extend(profile.catalog.runs.iter().map(Run::shape));
        ensure!(
            !(shapes.contains(&Shape::Stacks) && shapes.contains(&Shape::Edges)),
            "{name}: stacks and callgrind's costs of calls cannot be summed; export every file with -f callgrind first"
        );
        if !profile.is_complete() {
            notes.push(format!("{} is unfinished or damaged, and so the sum is too", escape(&name)));
        }
        profile.append_to(&mut keys, out).with_context(|| format!("cannot copy {name}"))?;
    }
    let partial = Vec::from_iter(metrics.iter().filter(|(_, held)| held.1 < files.len()).map(|(name, _)| escape(name)));
    if !partial.is_empty() {
        notes.push(format!("only some of the files hold {}", partial.join(", ")));
    }
    print_caveats(&notes);
    Ok(())
}
