//! `wallprof top`.
//!
//! The recorder cuts its recording into intervals that each open alone. Another thread keeps the last few, and queries
//! them as `report` would a file.

mod command_output;
mod feed;
mod screen;
mod terminal;
mod view;
mod window;

use super::input::{choice, to_stdout};
use super::target::{self, TargetArgs, parse_period, parse_time};
use crate::capture::{CallRequest, Request, Target};
use crate::query::{GroupBy, Limits, Measure, Order, command_line};
use crate::record::{SourceChoice, Subject};
use crate::views::text::Style;
use crate::views::top::Page;
use anyhow::{Context, Result, anyhow, ensure};
use command_output::CommandOutput;
use feed::{Feed, Interval};
use screen::Screen;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;
use terminal::Terminal;
use view::View;
use window::{Snapshot, Window};

const SCREEN_WINDOW: Duration = Duration::from_secs(5);
/// Past this the recorder waits for a stalled reader, and counts what it loses meanwhile.
const QUEUED_INTERVALS: usize = 8;

static MEASURES: [Measure; 8] = {
    use Measure::*;
    [Cpu, Wait, Runqueue, Wall, Switches, Syscalls, SyscallTime, SyscallErrors]
};

#[derive(clap::Args)]
pub struct Args {
    /// What to measure at first [default: cpu, or what suits --by]
    #[arg(short, long, value_name = "NAME", value_parser = choice(MEASURES.iter().map(|each| (each.name(), each))))]
    metric: Option<&'static Measure>,
    /// What the rows are at first
    #[arg(long, value_name = "KEY", default_value = "function", value_parser = choice(GroupBy::ALL.map(|by| (by.name(), by))))]
    by: GroupBy,
    /// How often the figures change
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_period)]
    every: Duration,
    /// How far back the figures go [default: 5s, or one interval without a terminal]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    window: Option<Duration>,
    /// The rows of a printed table
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Hide kernel frames, and give their cost to the user function that entered the kernel
    #[arg(long)]
    no_kernel: bool,
    /// Record system calls too, which slows each one
    #[arg(long)]
    syscalls: bool,
    /// CPU samples a second
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 999, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// Memory for events on their way from the kernel, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = target::parse_size)]
    buffer_size: Option<u64>,
    /// Replace a recorder whose tables of stacks, names and processes outgrow this
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = target::parse_size)]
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
        let mut view =
            View { measure, by: self.by, order: Order::OwnThenCallers, no_kernel, task: None, callers_of: None };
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
            syscalls: (self.syscalls || view.measure.is_of_syscalls()).then(CallRequest::default),
            copy_stacks: false,
            runtime: None,
            uprobes: None,
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    target::with_launch_status(top(&args))
}

fn describe(subject: &Subject) -> String {
    match &subject.target {
        Target::Launched(_) => command_line(&subject.command),
        Target::Running(pids) => format!("pid {}", Vec::from_iter(pids.iter().map(u32::to_string)).join(", ")),
        Target::Cgroup(cgroup) => format!("cgroup {}", cgroup.path.display()),
        Target::Machine => "all CPUs".into(),
    }
}

fn top(args: &Args) -> Result<ExitCode> {
    let (view, has_screen) = (args.view()?, Terminal::is_available());
    let (mut subject, output) = match has_screen {
        true => CommandOutput::divert(|| args.target.prepare()).map(|(subject, output)| (subject, Some(output)))?,
        false => (args.target.prepare()?, None),
    };
    let window = Window::new(args.window.unwrap_or(if has_screen { SCREEN_WINDOW } else { args.every }), args.every);
    let limits = Limits { rows: args.limit, min_percent: 0.0 };
    let (sender, intervals) = sync_channel(QUEUED_INTERVALS);
    let Args { source, every, max_memory, .. } = *args;
    let feed = Feed {
        request: args.request(&view),
        source,
        every,
        max_memory,
        intervals: sender,
        is_unwatched: Default::default(),
    };
    let (title, audience) = (describe(&subject), feed.audience());

    // A scope, so that the terminal is restored before any error or panic of ours ends the process.
    let status = std::thread::scope(|scope| {
        let show = move || {
            let _audience = audience;
            match has_screen {
                true => show_screen(Screen::new(title, window, view)?, intervals, limits),
                false => print_tables(&title, window, &view, intervals, limits).map(|()| false),
            }
        };
        // Before the recorder starts, whose priority it would inherit.
        let showing = std::thread::Builder::new().name("view".into()).spawn_scoped(scope, show);
        let showing = showing.context("cannot start a thread; raise `ulimit -u`")?;
        let ending = feed.run(&mut subject)?;
        let has_quit = showing.join().map_err(|_| anyhow!("the thread that shows the figures crashed"))??;
        Ok(if has_quit { ExitCode::SUCCESS } else { ExitCode::from(ending.shell_status()) })
    });
    output.into_iter().for_each(CommandOutput::print);
    status
}

fn print(page: &Page) -> Result<()> {
    to_stdout(|out| Ok(out.write_all(page.as_text(Style::of(&io::stdout())).as_bytes())?))
}

/// Returns whether the user quit.
fn show_screen(mut screen: Screen, intervals: Receiver<Interval>, limits: Limits) -> Result<bool> {
    screen.run(&intervals)?;
    let has_quit = screen.has_quit;
    screen.into_last_page(limits)?.as_ref().map(print).transpose()?;
    Ok(has_quit)
}

fn print_tables(
    title: &str,
    mut window: Window,
    view: &View,
    intervals: Receiver<Interval>,
    limits: Limits,
) -> Result<()> {
    intervals.iter().try_for_each(|interval| {
        window.add(interval);
        print(&Snapshot::page(window.snapshot()?.as_ref(), title, view, limits)?)
    })
}
