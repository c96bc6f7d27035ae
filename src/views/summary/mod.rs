//! The summary, which is the first screen after a recording: where the wall time went, then a few lines on each thing
//! that was recorded.
//!
//! It has three blocks: a header with the caveats, the tree of `processes`, and the `sections`. A section is a function
//! from the shared `Summary` to lines of topic, figure and text, and gives none if its data was not recorded. So a new
//! kind of data needs one function and one entry in `SECTIONS`. The sections on waiting are in `waits`. A `server` has
//! pools in place of the tree, and leads with what delayed its work.

mod findings;
mod jvm;
mod loops;
mod memory;
mod parts;
mod processes;
mod requests;
mod scripts;
mod sections;
mod server;
mod spans;
mod waits;

pub(super) use findings::findings;
pub(super) use sections::{cost_of_recording, remark};
pub(super) use waits::path_row;

use super::caveats::{self, caveats};
use super::grid::{Align, Grid};
use super::table::rough_legend;
use super::text::{self, Ink, Style, clip_middle, count, counted, duration, escape, percentage};
use crate::profile::LossKind;
use crate::query::{self, Measure, Quality, Query, Result, command_line, process_label};
use parts::{Line, Section, Summary, lines_of};
use sections::SECTIONS;
use server::Server;
use unicode_width::UnicodeWidthStr;

/// The width for files and pipes, which have none. Without it, one long name would spoil the layout.
const DEFAULT_WIDTH: usize = 140;
const TOPIC_AND_FIGURE_WIDTH: usize = 22;
/// A server's CPU time leads only if it is this many times its waits, since some of it is the work that was asked for.
const CPU_DISCOUNT: u64 = 4;
const SEPARATOR: &str = "    ";

impl Summary<'_> {
    fn header(&self) -> String {
        let (query, catalog) = (self.query, self.query.catalog);
        let processes = query.processes();
        let title = match (&catalog.runs[..], processes.first()) {
            ([run], _) if !run.command.is_empty() => command_line(&run.command),
            ([_], Some(&(first, _))) => process_label(&catalog[first]),
            ([run], None) if run.totals.is_some() => run.source.clone(),
            (runs, _) => counted(runs.len() as u64, "recording"),
        };
        let mut parts = vec![clip_middle(&escape(&title), 60).into_owned()];
        if let [run] = &catalog.runs[..] {
            parts.extend(run.exit.map(text::exit));
        }
        if query.duration() > 0 {
            parts.push(format!("wall {}", duration(query.duration())));
        }
        if self.has(&Measure::Cpu) {
            parts.push(format!("cpu {}", duration(self.cpu.total.weight)));
        }
        let (processes, threads) = query::task_counts(query);
        if processes > 0 || catalog.runs.iter().all(|run| run.totals.is_none()) {
            parts.push(format!("{}, {}", counted(processes, "process"), counted(threads, "thread")));
        }
        parts.join(SEPARATOR)
    }

    fn source(&self) -> String {
        let quality = &self.quality;
        let mut sources: Vec<&str> = self.query.catalog.runs.iter().map(|run| &*run.source).collect();
        sources.sort_unstable();
        sources.dedup();
        let stacks = match quality.stacks {
            0 => "none".into(),
            stacks => format!("{} complete", percentage(quality.complete_stacks(), stacks)),
        };
        let lost = count(quality.loss_count(LossKind::LostEvents));
        let mut parts =
            vec![format!("source: {}", sources.join(", ")), format!("stacks: {stacks}"), format!("lost: {lost}")];
        parts.extend(match query::stripped_modules(self.query, &self.cpu)[..] {
            [] => None,
            [name] => Some(format!("{name} is stripped (functions shown as {name}+0x…)")),
            [name, ref more @ ..] => Some(format!("{name} and {} more are stripped (shown as {name}+0x…)", more.len())),
        });
        if self.query.filter.is_partial() {
            parts.push("filtered".into());
        }
        escape(&parts.join(SEPARATOR)).into_owned()
    }
}

/// Breaks a line between its parts.
fn wrap(line: &str, width: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for part in line.split(SEPARATOR) {
        match lines.last_mut() {
            Some(last) if last.width() + SEPARATOR.len() + part.width() <= width => last.extend([SEPARATOR, part]),
            _ => lines.push(text::clip(part, width).into_owned()),
        }
    }
    lines.join("\n")
}

pub fn render(query: &Query, style: Style) -> Result<String> {
    let style = Style { width: style.width.or(Some(DEFAULT_WIDTH)), ..style };
    let width = style.width.unwrap_or(DEFAULT_WIDTH);
    let text_width = width.saturating_sub(TOPIC_AND_FIGURE_WIDTH);
    let summary = Summary::new(query, Quality::new(query, &query.measures())?, text_width)?;
    let head =
        format!("{}\n{}\n", style.paint(Ink::Bold, &wrap(&summary.header(), width)), wrap(&summary.source(), width));
    // The source line and the wait section already tell of these two, so the notes leave them out.
    let unsaid = Quality { truncated_stacks: 0, has_unseen_wakeups: false, ..summary.quality.clone() };
    let notes = caveats::render(&caveats(query, &unsaid), style);

    if query.slow_spans.is_some_and(|found| found.slow == 0) {
        return Ok(head + &notes);
    }

    let (mut leading, table, mut rest) = match query::is_server(query)? {
        true => server_parts(&summary, style)?,
        false => (Vec::new(), processes::render(&summary, style)?, lines_of(&summary, OF_A_COMMAND)?),
    };
    let (loops, come_first) = loops::loops(&summary)?;
    let at = if come_first { 0 } else { leading.len() };
    leading.splice(at..at, loops);
    rest.extend(lines_of(&summary, SECTIONS)?);

    // One grid aligns the lines above the table with those below it.
    let (mut grid, split) = (Grid::new([Align::Left, Align::Right, Align::Left]), leading.len());
    let mut is_rough = false;
    for line in leading.into_iter().chain(rest) {
        is_rough |= line.figure.starts_with('~');
        grid.push(Ink::Plain, [line.topic, line.figure, line.text]);
    }
    let text = grid.render(style);
    let (above, below) = text.split_at(text.split_inclusive('\n').take(split).map(str::len).sum());
    let blocks = [head + &notes, above.into(), table, below.to_owned() + &rough_legend(is_rough, style)];
    Ok(blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n"))
}

/// The sections on time, for a command that ran to its end.
const OF_A_COMMAND: &[Section] = &[
    waits::critical_path,
    jvm::stops,
    waits::interference,
    spans::spans,
    sections::cpu,
    scripts::hottest,
    jvm::own_threads,
    waits::waits,
    sections::goroutines,
];

/// The lines that a server's summary leads with, its table, and the lines that follow that.
fn server_parts<'s>(summary: &'s Summary<'s>, style: Style) -> Result<(Vec<Line>, String, Vec<Line>)> {
    let server = Server::new(summary)?;
    let cpu = lines_of(summary, &[sections::cpu, scripts::hottest, jvm::own_threads])?;
    let cpu = (if server.is_cpu_notable() { summary.cpu.total.weight / CPU_DISCOUNT } else { 0 }, cpu);
    let mut parts = [requests::goroutines(summary)?, requests::upstreams(summary)?, server.delays()?, cpu];
    parts.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
    let mut leading = lines_of(summary, &[spans::spans, jvm::stops])?;
    leading.extend(parts.into_iter().flat_map(|(_, lines)| lines));
    let mut rest = server.idle();
    if server.is_still() {
        leading.splice(0..0, rest.drain(..));
    }
    // Inside spans, every pool is busy all the time.
    if summary.query.filter.picks_spans() {
        return Ok((leading, String::new(), rest));
    }
    if waits::has_telling_path(summary)? {
        rest.extend(waits::critical_path(summary)?);
    }
    rest.extend(waits::interference(summary)?);
    Ok((leading, server.pool_table(style), rest))
}
