//! What feeds `wallprof top`.
//!
//! The feed records the target on the calling thread, and splits the recording into intervals that each open alone.
//! They go through a short queue to a second thread, where `views/top/` queries and shows them. While the screen is
//! up, a launched command's own output is diverted, so that it neither spoils the screen nor takes the keys.

mod command_output;
mod feed;

use crate::capture::{Request, Target};
use crate::query::{Limits, command_line};
use crate::record::{SourceChoice, Subject};
use crate::views::top::{Terminal, View, Window, print_tables, show_screen};
use anyhow::{Context, Result, anyhow};
use command_output::CommandOutput;
use feed::Feed;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

const SCREEN_WINDOW: Duration = Duration::from_secs(5);
/// With this many intervals queued, the recorder waits for a stalled reader, and counts what it loses meanwhile.
const QUEUED_INTERVALS: usize = 8;

/// What to record, and how to show it at first.
pub struct Settings {
    pub folds_interpreter: bool,
    pub request: Request,
    pub source: SourceChoice,
    /// The length of an interval.
    pub every: Duration,
    /// How far back the figures go, if the user chose it.
    pub window: Option<Duration>,
    /// A recorder that outgrows this many bytes is replaced.
    pub max_memory: u64,
    pub view: View,
    /// These bound printed tables. The screen scrolls instead.
    pub limits: Limits,
}

fn describe(subject: &Subject) -> String {
    match &subject.target {
        Target::Launched(_) => command_line(&subject.command),
        Target::Running(pids) => format!("pid {}", Vec::from_iter(pids.iter().map(u32::to_string)).join(", ")),
        Target::Cgroup(cgroup) => format!("cgroup {}", cgroup.path.display()),
        Target::Machine => "all CPUs".into(),
    }
}

/// Shows the subject that `prepare` gives until it is over or the user quits, and returns the status to exit with.
pub fn run(settings: Settings, prepare: impl FnOnce() -> Result<Subject>) -> Result<u8> {
    let Settings { request, source, every, window, max_memory, view, limits, folds_interpreter } = settings;
    let has_screen = Terminal::is_available();
    let (mut subject, output) = match has_screen {
        true => CommandOutput::divert(prepare).map(|(subject, output)| (subject, Some(output)))?,
        false => (prepare()?, None),
    };
    let window =
        Window::new(window.unwrap_or(if has_screen { SCREEN_WINDOW } else { every }), every, folds_interpreter);
    let (sender, intervals) = sync_channel(QUEUED_INTERVALS);
    let feed = Feed { request, source, every, max_memory, intervals: sender, is_unwatched: Default::default() };
    let (title, audience) = (describe(&subject), feed.audience());

    // The thread is scoped, so that the terminal is restored before any error or panic of ours ends the process.
    let status = std::thread::scope(|scope| {
        let show = move || {
            let _audience = audience;
            match has_screen {
                true => show_screen(title, window, view, intervals, limits),
                false => print_tables(&title, window, &view, intervals, limits).map(|()| false),
            }
        };
        // The thread starts before the recorder does, since it would otherwise inherit the recorder's real-time
        // priority.
        let showing = std::thread::Builder::new().name("view".into()).spawn_scoped(scope, show);
        let showing = showing.context("cannot start a thread; raise `ulimit -u`")?;
        let ending = feed.run(&mut subject)?;
        let has_quit = showing.join().map_err(|_| anyhow!("the thread that shows the figures crashed"))??;
        Ok(if has_quit { 0 } else { ending.shell_status() })
    });
    output.into_iter().for_each(CommandOutput::print);
    status
}
