//! Sums files of any format into one recording, which holds the runs of all of them.

use crate::profile::{Profile, Run, Shape, Unit};
use crate::query::{Measure, escape};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};

/// Writes the sum, and returns notes on what it lacks. `open` is given each file's index and path in turn, so that
/// only one is open at a time. Files whose figures cannot be summed are refused.
pub fn write(
    files: &[PathBuf],
    open: impl Fn(usize, &Path) -> Result<Profile>,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let (mut keys, mut notes, mut shapes) = (HashSet::new(), Vec::new(), Vec::new());
    // Each metric's unit, and how many files hold it.
    let mut metrics: BTreeMap<String, (Unit, usize)> = BTreeMap::new();
    let (mut imported, mut recorded) = (BTreeSet::new(), BTreeSet::new());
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
            let kind = if matches!(measure, Measure::Event(_)) { &mut imported } else { &mut recorded };
            kind.insert(metric.to_owned());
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
    let unsummed = Vec::from_iter(imported.intersection(&recorded).map(String::as_str));
    if !unsummed.is_empty() {
        let names = unsummed.join(", ");
        notes.push(format!(
            "imported files add nothing to a recording's {names}; export every file with -f pprof first"
        ));
    }
    Ok(notes)
}
