//! What all commands that read a file share: the file, where its names come from, and the filter flags.

use super::import_progress::open_with_progress;
use super::values::{self, Ids};
use crate::formats::Options;
use crate::profile::{InterpreterFolder, Profile};
use crate::query::{Filter, Measure, Query, TimeSpan};
use crate::symbols::Finder;
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use regex::Regex;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub const DEFAULT_FILE: &str = "wallprof.data";

#[derive(clap::Args)]
pub struct Input {
    /// The file to read; `-` is the standard input
    #[arg(default_value = DEFAULT_FILE)]
    pub file: PathBuf,
    /// Further gmon.out files, which are summed with the first
    #[arg(value_name = "MORE")]
    more: Vec<PathBuf>,
    /// The program that wrote a gmon.out, for its names and lines
    #[arg(long, value_name = "PROGRAM")]
    exe: Vec<PathBuf>,
    /// A folder of binaries and debug files, found by build id; or a file from nm, or a System.map, for gmon.out and
    /// /proc/profile (repeatable)
    #[arg(long, value_name = "PATH")]
    pub symbols: Vec<PathBuf>,
    #[command(flatten)]
    pub filters: Filters,
}

/// `--exe` and `--symbols` for commands that read several files, which may come from different builds.
#[derive(clap::Args)]
pub struct NamesForEach {
    /// The program that wrote a gmon.out: once for all files, or once for each in their order
    #[arg(long, value_name = "PROGRAM")]
    exe: Vec<PathBuf>,
    /// A folder of binaries and debug files, found by build id (repeatable); or a file from nm, or a System.map: once
    /// for all files, or once for each
    #[arg(long, value_name = "PATH")]
    symbols: Vec<PathBuf>,
}

impl NamesForEach {
    /// Returns what opens each of `count` files, given its place among them.
    pub fn opener(&self, count: usize) -> Result<impl Fn(usize, &Path) -> Result<Profile>> {
        let finder = Finder::new(&self.symbols)?;
        let lists = Vec::from_iter(self.symbols.iter().filter(|path| !path.is_dir()).cloned());
        Ok(move |index: usize, path: &Path| {
            let own = |all: &[PathBuf]| if all.len() == count { vec![all[index].clone()] } else { all.into() };
            let options = Options {
                executables: own(&self.exe),
                symbols: own(&lists),
                finder: finder.clone(),
                ..Options::default()
            };
            open_with_progress(path, &[], &options)
        })
    }
}

fn metric_help() -> String {
    let names = Vec::from_iter(Measure::BUILT_IN.iter().map(Measure::name));
    format!("What to measure: {}, or a sampled event [default: cpu]", names.join(", "))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    #[arg(short, long, value_name = "NAME", help = metric_help())]
    pub metric: Option<String>,
    /// Keep these processes
    #[arg(long, value_name = "PID,…", value_parser = values::ids)]
    pid: Vec<Ids>,
    #[command(flatten)]
    pub shared: SharedFilters,
    /// In tables and the summary, leave costs with wrappers such as `operator new`, `xmalloc` and Go's runtime
    #[arg(long)]
    keep_wrappers: bool,
}

/// The filters that `trace` has too. `--pid` is not among them, since in `trace` that flag names the target.
#[derive(clap::Args)]
pub struct SharedFilters {
    /// Keep these threads
    #[arg(long, value_name = "TID,…", value_parser = values::ids)]
    tid: Vec<Ids>,
    /// Keep the processes and threads with these names
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    comm: Vec<String>,
    /// Keep this span from the start: 1.5..3, 200ms.., ..2s, MARK..MARK, or MARK for that mark up to the next
    #[arg(long, value_name = "A..B")]
    time: Option<TimeSpan>,
    /// Keep only what happened inside spans that took longer than this, such as 28ms
    #[arg(long, value_name = "DURATION", value_parser = values::span_time)]
    slower_than: Option<u64>,
    /// Keep only stacks that hold a matching function
    #[arg(long, value_name = "REGEX", value_parser = values::pattern)]
    focus: Option<Regex>,
    /// Drop stacks that hold a matching function
    #[arg(long, value_name = "REGEX", value_parser = values::pattern)]
    ignore: Option<Regex>,
    /// Leave out waits for work, such as an event loop's or a thread pool's
    #[arg(long)]
    no_idle: bool,
    /// Hide kernel frames, and give their cost to the user function that entered the kernel
    #[arg(long)]
    no_kernel: bool,
    /// Show the interpreter's own frames among script frames
    #[arg(long)]
    pub interpreter: bool,
}

impl SharedFilters {
    /// The profile as it is to be shown. Of the interpreter's frames, those that a pattern names stay.
    pub fn prepare(&self, mut profile: Profile) -> Profile {
        if !self.interpreter {
            let is_named = |name: &str| self.focus.iter().chain(&self.ignore).any(|pattern| pattern.is_match(name));
            InterpreterFolder::default().fold(&mut profile.catalog, is_named);
        }
        profile
    }

    pub fn filter(&self, pids: &[u32]) -> Filter {
        Filter {
            pids: pids.into(),
            tids: self.tid.concat(),
            comms: self.comm.clone(),
            time: self.time.clone(),
            slower_than: self.slower_than,
            slowest_spans: None,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            no_idle: self.no_idle,
            no_kernel: self.no_kernel,
            keep_wrappers: false,
        }
    }
}

impl Input {
    pub fn open(&self) -> Result<Profile> {
        self.open_with(&Finder::new(&self.symbols)?)
    }

    pub fn open_with(&self, finder: &Finder) -> Result<Profile> {
        self.open_summed(&self.file, &self.more, finder)
    }

    fn open_summed(&self, first: &Path, more: &[PathBuf], finder: &Finder) -> Result<Profile> {
        Ok(self.filters.shared.prepare(open_with_progress(first, more, &self.options(finder))?))
    }

    /// Two files are kept apart, to be compared, unless `--exe` says that they are gmon.out files to sum.
    pub fn open_one_or_two(&self, finder: &Finder) -> Result<Vec<(&Path, Profile)>> {
        if self.more.len() != 1 || !self.exe.is_empty() {
            return Ok(vec![(&self.file, self.open_with(finder)?)]);
        }
        ensure!(self.files().any(|path| path != "-"), "only one of the two can be the standard input");
        self.files().map(|path| Ok((path, self.open_summed(path, &[], finder)?))).collect()
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(&self.file).chain(&self.more).map(PathBuf::as_path)
    }

    fn options(&self, finder: &Finder) -> Options {
        Options {
            executables: self.exe.clone(),
            symbols: self.symbols.clone(),
            finder: finder.clone(),
            ..Options::default()
        }
    }
}

impl Filters {
    pub fn query<'p>(&self, profile: &'p Profile) -> Result<Query<'p>> {
        self.query_of_slowest(profile, None)
    }

    /// As [`Self::query`], inside only so many of the longest spans.
    pub fn query_of_slowest<'p>(&self, profile: &'p Profile, slowest_spans: Option<usize>) -> Result<Query<'p>> {
        let filter =
            Filter { keep_wrappers: self.keep_wrappers, slowest_spans, ..self.shared.filter(&self.pid.concat()) };
        Ok(Query::new(profile, filter)?.with_progress(progress()))
    }

    /// Whether a filter other than `--time` may leave events out.
    pub fn picks_within_time(&self) -> bool {
        Filter { time: None, ..self.shared.filter(&self.pid.concat()) }.is_partial()
    }

    /// The measure that `--metric` names, or else `preferred`, or else the file's default.
    pub fn measure(&self, profile: &Profile, preferred: Option<Measure>) -> Result<Measure> {
        Ok(Measure::find(&profile.catalog, self.metric.as_deref().or(preferred.as_ref().map(Measure::name)))?)
    }
}

/// Draws a bar on a terminal once the work has proved long.
pub fn progress() -> impl Fn(usize, usize) {
    let started = Instant::now();
    let bar: RefCell<Option<ProgressBar>> = RefCell::default();
    move |done, all| {
        let mut bar = bar.borrow_mut();
        if done == all {
            bar.take().inspect(ProgressBar::finish_and_clear);
        } else if started.elapsed() > Duration::from_millis(500) {
            let new_bar = || {
                let style = ProgressStyle::with_template("reading {bar:40} {percent}%");
                ProgressBar::new(all as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            };
            bar.get_or_insert_with(new_bar).set_position(done as u64);
        }
    }
}
