//! `wallprof top`.

use super::target::{self, TargetArgs};
use super::values::{self, choice};
use crate::capture::{Request, SyscallRequest};
use crate::live::top::{self, Settings};
use crate::query::{GroupBy, Limits, Measure, Order};
use crate::record::SourceChoice;
use crate::views::top::View;
use anyhow::{Result, ensure};
use std::process::ExitCode;
use std::time::Duration;

static MEASURES: [Measure; 8] = {
    use Measure::*;
    [Cpu, Wait, Runqueue, Wall, Switches, Syscalls, SyscallTime, SyscallErrors]
};

/// `top` records no spans.
fn keys() -> impl Iterator<Item = (&'static str, GroupBy)> {
    GroupBy::ALL.into_iter().filter(|&by| by != GroupBy::Span).map(|by| (by.name(), by))
}

#[derive(clap::Args)]
pub struct Args {
    /// What to measure at first [default: cpu, or what suits --by]
    #[arg(short, long, value_name = "NAME", value_parser = choice(MEASURES.iter().map(|each| (each.name(), each))))]
    metric: Option<&'static Measure>,
    /// What the rows are at first
    #[arg(long, value_name = "KEY", default_value = "function", value_parser = choice(keys()))]
    by: GroupBy,
    /// How often the figures change
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::period)]
    every: Duration,
    /// How far back the figures go [default: 5s, or one interval without a terminal]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    window: Option<Duration>,
    /// The rows of a printed table
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = values::count)]
    limit: usize,
    /// Hide kernel frames, and give their cost to the user function that entered the kernel
    #[arg(long)]
    no_kernel: bool,
    /// Leave out waits for work
    #[arg(long)]
    no_idle: bool,
    /// Show the interpreter's own frames among script frames
    #[arg(long)]
    interpreter: bool,
    /// Record system calls too, which slows each one
    #[arg(long)]
    syscalls: bool,
    /// CPU samples a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = values::number(1..=100_000_u64))]
    frequency: u64,
    /// Memory for events on their way from the kernel, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer_size: Option<u64>,
    /// Replace a recorder whose tables of stacks, names and processes outgrow this
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = values::size)]
    max_memory: u64,
    /// Where events come from
    #[arg(long, value_enum, default_value_t)]
    source: SourceChoice,
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    fn view(&self) -> Result<View> {
        let (measure, no_kernel) = (self.metric.unwrap_or(&Measure::Cpu).clone(), self.no_kernel);
        let mut view = View {
            measure,
            by: self.by,
            order: Order::OwnThenCallers,
            no_kernel,
            no_idle: self.no_idle,
            task: None,
            callers_of: None,
        };
        if self.metric.is_none() {
            view.set_grouping(self.by);
        }
        ensure!(
            view.is_answerable(),
            "`{}` has no table --by {}; leave out --metric",
            view.measure.name(),
            self.by.name()
        );
        Ok(view)
    }

    fn request(&self, view: &View) -> Request {
        Request {
            frequency: self.frequency,
            events: Vec::new(),
            period: None,
            buffer_size: self.buffer_size,
            without_waits: false,
            without_switches: false,
            syscalls: (self.syscalls || view.measure.is_of_syscalls()).then(SyscallRequest::default),
            memory: false,
            copy_stacks: false,
            without_scripts: false,
            keeps_timers: false,
            runtime: None,
            uprobes: None,
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let view = args.view()?;
    let Args { source, every, window, max_memory, .. } = args;
    let limits = Limits { rows: args.limit, min_percent: 0.0 };
    let (request, folds_interpreter) = (args.request(&view), !args.interpreter);
    let settings = Settings { request, source, every, window, max_memory, view, limits, folds_interpreter };
    target::with_launch_status(top::run(settings, || args.target.prepare()).map(ExitCode::from))
}
