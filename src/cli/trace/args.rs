//! The flags of `wallprof trace`.

use crate::capture::system;
use crate::cli::input::SharedFilters;
use crate::cli::target::TargetArgs;
use crate::cli::values;
use crate::query::{Filter, SyscallFilter};
use crate::record::SourceChoice;
use crate::views::trace::{Clock, Layout};
use anyhow::{Error, Result};
use clap::ArgAction;
use std::path::PathBuf;

/// How many frames make a call site in the summary. Whole stacks would split one line of code into a site for each way
/// to reach it.
const SITE_DEPTH: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    /// Print the calls of a recording that `record --syscalls` made
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["command", "seconds", "buffer_bytes", "buffer_size", "source"])]
    pub input: Option<PathBuf>,
    /// With -i, find debug files in this folder, by build id (repeatable)
    #[arg(long, value_name = "PATH", requires = "input")]
    pub symbols: Vec<PathBuf>,
    /// Where to print; `-` is stdout [default: stderr, or stdout with -i]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Keep these calls: names, classes such as %file, or all but those after a `!` (repeatable)
    #[arg(short = 'e', long = "trace", value_name = "CALL,…")]
    calls: Vec<String>,
    /// Keep the calls that take longer than this, such as 10 (milliseconds), 50us or 1s
    #[arg(long, value_name = "TIME", value_parser = values::syscall_time)]
    duration: Option<u64>,
    /// Keep the calls that fail
    #[arg(short = 'Z', long)]
    failure: bool,
    /// Show the first BYTES of each buffer that is read or written
    #[arg(short = 's', long = "string-limit", value_name = "BYTES", value_parser = values::string_limit)]
    pub buffer_bytes: Option<u16>,
    /// Print no calls, but their counts and times at the end, by call and by call site
    #[arg(short = 'c', long)]
    pub summary: bool,
    /// How many call sites the summary lists
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = values::count, requires = "summary")]
    pub sites: usize,
    /// Show no stacks
    #[arg(long, conflicts_with_all = ["max_stack", "kernel_stacks"])]
    no_stacks: bool,
    /// Show the innermost N frames of a stack [default: all, or 6 with --summary]
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_stack: Option<usize>,
    /// For a call that blocked, also show where in the kernel it waited longest
    #[arg(long, conflicts_with_all = ["summary", "no_kernel"])]
    pub kernel_stacks: bool,
    /// Start each line with the local time of day; -tt adds microseconds, and -ttt gives seconds since 1970
    #[arg(short = 't', action = ArgAction::Count)]
    timestamps: u8,
    /// Print lines of JSON
    #[arg(long)]
    json: bool,
    /// Memory for events on their way from the kernel, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub buffer_size: Option<u64>,
    /// Where events come from
    #[arg(long, value_enum, default_value_t)]
    pub source: SourceChoice,
    /// strace's flags for what is always on: children, durations, stacks and the files behind descriptors
    #[arg(short = 'f', visible_short_aliases = ['T', 'k', 'y'], action = ArgAction::Count)]
    always_on: u8,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten, next_help_heading = "Filters for -i, besides --pid")]
    pub filters: SharedFilters,
}

impl Args {
    pub fn layout(&self) -> Layout {
        let usual = if self.summary { SITE_DEPTH } else { usize::MAX };
        let depth = if self.no_stacks { 0 } else { self.max_stack.unwrap_or(usual) };
        Layout { json: self.json, depth, clock: Clock::new(self.timestamps, system::zone_offset) }
    }

    pub fn syscall_filter(&self) -> Result<SyscallFilter> {
        let only = (!self.calls.is_empty()).then(|| crate::syscalls::select(&self.calls)).transpose();
        Ok(SyscallFilter { only: only.map_err(Error::msg)?, longer_than: self.duration, failures_only: self.failure })
    }

    pub fn file_filter(&self) -> Filter {
        self.filters.filter(&self.target.pids())
    }
}
