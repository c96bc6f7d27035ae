//! `wallprof export`, and the table of its formats.

mod graphs;
mod html;

use super::input::{Input, choice, percentage, print_caveats, to_stdout};
use crate::formats::proc_profile::ProcProfile;
use crate::formats::{folded, gmon, pprof};
use crate::profile::{Process, ProcessId};
use crate::query::{CallTree, Label, Measure, Query, Split, Tracks, Weights, command_line};
use crate::views::caveats::caveats;
use crate::views::flamegraph;
use anyhow::{Context, Result, bail};
use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

struct Format {
    name: &'static str,
    /// How the names of its files end. `--per-process` uses the first.
    endings: &'static [&'static str],
    write: fn(&Export, &mut dyn Write) -> Result<()>,
}

/// Its files have a name of their own, and each needs an executable.
const GMON: &str = "gmon";

const FORMATS: &[Format] = &[
    Format { name: html::NAME, endings: &[".html", ".htm"], write: html::refuse_per_process },
    Format { name: "folded", endings: &[".folded", ".collapsed"], write: write_folded },
    // Before `flamegraph`, which takes every other `.svg`.
    Format { name: "dot", endings: &[".dot", ".gv", ".dot.svg", ".png", ".pdf"], write: graphs::write_dot },
    Format { name: "flamegraph", endings: &[".svg"], write: write_flamegraph },
    Format { name: GMON, endings: &["gmon.out"], write: write_gmon },
    Format { name: "pprof", endings: &[".pb.gz", ".pprof"], write: write_pprof },
    Format { name: "callgrind", endings: &[".callgrind", "callgrind.out"], write: graphs::write_callgrind },
    Format { name: "firefox", endings: &[".json", ".json.gz"], write: graphs::write_firefox },
    Format {
        name: "perfetto",
        endings: &[".pftrace", ".pftrace.gz", ".perfetto-trace", ".perfetto"],
        write: graphs::write_perfetto,
    },
    Format { name: "proc-profile", endings: &[".proc-profile"], write: write_proc_profile },
];

/// What goes into one output file.
#[derive(Clone, Copy)]
struct Export<'a> {
    query: &'a Query<'a>,
    /// Of the chosen metric, and of `process` alone if that is set.
    weights: &'a Weights,
    process: Option<ProcessId>,
    /// One for each process of the catalog.
    labels: &'a [String],
    caveats: &'a [String],
    others: &'a OnceCell<Vec<Weights>>,
    tracks: &'a OnceCell<Tracks>,
    output: &'a Path,
    wakers: bool,
    min_percent: f64,
}

impl Export<'_> {
    fn tree(&self) -> CallTree {
        self.query.call_tree(self.weights, self.labels)
    }

    /// The recording's other metrics, of all processes.
    fn other_weights(&self) -> Result<&[Weights]> {
        if self.others.get().is_none() {
            let mut measures = Measure::available(self.query.catalog);
            measures.retain(|measure| *measure != self.weights.measure);
            let others = measures.iter().map(|measure| self.query.weights(measure)).collect::<Result<_, _>>()?;
            self.others.get_or_init(|| others);
        }
        Ok(self.others.get().map_or(&[], Vec::as_slice))
    }

    fn title(&self) -> String {
        match (self.process, &self.query.catalog.runs[..]) {
            (Some(process), _) => self.labels[process.index()].clone(),
            (None, [run]) if !run.command.is_empty() => command_line(&run.command),
            (None, _) => "wallprof".into(),
        }
    }
}

fn write_folded(export: &Export, out: &mut dyn Write) -> Result<()> {
    Ok(folded::write(&export.tree(), out)?)
}

fn write_flamegraph(export: &Export, out: &mut dyn Write) -> Result<()> {
    export.query.require_stacks("a flame graph")?;
    Ok(flamegraph::write(&export.tree(), &export.title(), export.caveats, out)?)
}

fn write_pprof(export: &Export, out: &mut dyn Write) -> Result<()> {
    let weights = &Vec::from_iter(std::iter::once(export.weights).chain(export.other_weights()?));
    let Export { query, process, labels, caveats, .. } = *export;
    let content = pprof::Content { weights, process, labels: Some(labels), comments: caveats };
    Ok(pprof::write(&pprof::build(query, &content), out)?)
}

fn write_proc_profile(export: &Export, out: &mut dyn Write) -> Result<()> {
    Ok(ProcProfile::of_recording(export.query, export.weights)?.write(out)?)
}

fn write_gmon(export: &Export, out: &mut dyn Write) -> Result<()> {
    let (query, catalog) = (export.query, export.query.catalog);
    let weights = |measure| -> Result<Weights> {
        let all = query.weights(measure)?;
        Ok(match export.process {
            Some(process) => all.of_process(catalog, process),
            None => all,
        })
    };
    // Call counts go into the arcs, whatever the metric.
    let cpu = (export.weights.measure == Measure::Calls).then(|| weights(&Measure::Cpu)).transpose()?;
    let (file, mut notes) =
        gmon::of_program(query, cpu.as_ref().unwrap_or(export.weights), &weights(&Measure::Calls)?.entries);
    if let Some(process) = export.process {
        notes.iter_mut().for_each(|note| *note = format!("pid {}: {note}", catalog[process].pid));
    }
    print_caveats(&notes);
    Ok(file.write(out)?)
}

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
    /// How to name processes; those with the same label are summed
    #[arg(long, default_value = "command", value_parser = choice(Label::NAMES))]
    label: Label,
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
    if format.name == html::NAME && !args.per_process {
        return html::run(&args);
    }

    let profile = args.input.open()?;
    let query = args.input.filters.query(&profile)?;
    let measure = args.input.filters.measure(
        &profile,
        args.critical_path.then_some(Measure::CriticalPath).or(args.wakers.then_some(Measure::Wait)),
    )?;
    let weights = query.weights_split(&measure, if args.wakers { Split::Waker } else { Split::None })?;
    let mut caveats = caveats(&query, &query.quality(std::slice::from_ref(&measure))?);
    if weights.entries.is_empty() {
        caveats.push("the metric's total is zero, so there are no stacks to export".into());
    }
    print_caveats(&caveats);

    let labels = args.label.all(query.catalog);
    let others = &OnceCell::new();
    let export = Export {
        query: &query,
        weights: &weights,
        process: None,
        labels: &labels,
        caveats: &caveats,
        others,
        tracks: &OnceCell::new(),
        output: &args.output,
        wakers: args.wakers,
        min_percent: args.min_percent,
    };
    if args.per_process {
        write_per_process(format, export, &args.output)?;
    } else if is_to_stdout {
        to_stdout(|out| (format.write)(&export, out))?;
    } else {
        write_file(&args.output, |out| (format.write)(&export, out))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn is_same_file(first: &Path, second: &Path) -> bool {
    let identity =
        |path: &Path| fs::metadata(path).ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    identity(first).is_some_and(|first| Some(first) == identity(second))
}

fn format_by_ending(path: &Path) -> Result<&'static Format> {
    let name = path.to_string_lossy();
    // Valgrind's files end in a pid, as in `callgrind.out.1234`.
    let name = name
        .trim_end_matches(|last: char| last.is_ascii_digit())
        .strip_suffix("callgrind.out.")
        .map_or(&*name, |_| "callgrind.out");
    FORMATS.iter().find(|format| format.endings.iter().any(|ending| name.ends_with(ending))).with_context(|| {
        let choices: Vec<_> = FORMATS.iter().map(|format| format!("{} ({})", format.name, format.endings[0])).collect();
        format!("choose a format with -f, or by the ending of -o: {}", choices.join(", "))
    })
}

fn write_per_process(format: &Format, export: Export, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let mut taken = HashSet::new();
    for (id, weights) in export.weights.by_process(export.query.catalog) {
        let process = &export.query.catalog[id];
        let name_with = |suffix: &str| match format.name {
            GMON => gmon::file_name(process, suffix),
            _ => file_stem(process) + suffix + format.endings[0],
        };
        if format.name == GMON && process.placeholder {
            continue;
        }
        let name = name_with(&if taken.insert(name_with("")) { String::new() } else { format!(".{}", id.index()) });
        let export = Export { weights: &weights, process: Some(id), ..export };
        write_file(&folder.join(name), |out| (format.write)(&export, out))?;
    }
    Ok(())
}

/// A process chooses its own name, so only harmless characters of it go into a path.
fn file_stem(process: &Process) -> String {
    let harmless =
        |character: char| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' };
    format!("{}-{}", process.pid, process.name.chars().take(64).map(harmless).collect::<String>())
}

/// Leaves the whole new file, or what was there before.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_file_with_mode(path, 0o666, write)
}

/// A file that exists keeps its own mode.
pub fn write_file_with_mode(path: &Path, mode: u32, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let fill = |file: &File| -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        write(&mut out)?;
        Ok(out.flush()?)
    };
    let replace = || -> Result<()> {
        let existing = fs::metadata(path).ok();
        // Devices and pipes must be written to, never replaced.
        if existing.as_ref().is_some_and(|file| !file.is_file()) || path.starts_with("/dev/fd") || path == "/dev/stdout"
        {
            return fill(&File::options().append(true).open(path)?);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let permissions = existing.map_or_else(|| Permissions::from_mode(mode), |file| file.permissions());
        let mut draft = tempfile::Builder::new();
        let draft = draft.prefix(".wallprof-").permissions(permissions).tempfile_in(path.parent().unwrap_or(&path));
        // The draft's own name would only confuse.
        let draft = draft.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => anyhow::anyhow!("its folder does not exist"),
            kind => std::io::Error::from(kind).into(),
        })?;
        fill(draft.as_file())?;
        draft.persist(&path).map_err(|failure| failure.error)?;
        Ok(())
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
