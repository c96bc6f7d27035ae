//! `wallprof report`.

use super::input::{DEFAULT_FILE, Input, progress};
use super::values::{self, choice};
use crate::profile::{Profile, Shape};
use crate::query::{
    self, CallTree, Callbacks, EventColumns, EventTable, Filter, GroupBy, HeapHistory, Label, Limits, Measure, Order,
    Quality, Query, ResidentHistory, Slowest, Split, Table,
};
use crate::views::caveats::{self, caveats};
use crate::views::console::to_stdout;
use crate::views::text::{Style, bytes, escape};
use crate::views::tree::Direction;
use crate::views::{critical_path, events, heap_history, json, locks, resident_history, slowest, summary, table, tree};
use anyhow::{Result, ensure};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

const TEXT_TABLE_LIMITS: Limits = Limits { rows: 40, min_percent: 0.0 };
const TEXT_PATH_LIMITS: Limits = Limits { rows: 15, min_percent: 0.5 };
const SUMMED_BY_NAME: &str = "Processes are summed by name; --label command keeps them apart.\n";
const TEXT_TREE_LIMITS: Limits = Limits { rows: 200, min_percent: 1.0 };
const NO_TABLE_OF_EVENTS: [&str; 6] =
    ["tree", "callers", "heap_over_time", "memory_over_time", "slowest", "critical_path"];
const HEAP_SPANS: usize = 20;
const MOST_HEAP_SPANS: usize = 10_000;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("view").args(["by", "tree", "callers", "heap_over_time", "memory_over_time"]))]
pub struct Args {
    /// Show a table with a row for each of these
    #[arg(long, value_name = "KEY", value_parser = choice(GroupBy::ALL.map(|by| (by.name(), by))))]
    by: Option<GroupBy>,
    /// Show the call tree of each process
    #[arg(long)]
    tree: bool,
    /// Show who called this function, and who called them
    #[arg(long, value_name = "FUNC")]
    callers: Option<String>,
    /// Show the heap's size over time, beside peak RSS; -n sets the number of rows [default: 20]
    #[arg(long, conflicts_with_all = ["metric", "sort", "min_percent", "columns", "critical_path"])]
    heap_over_time: bool,
    /// Show the resident size over time, and each process's peak; -n sets the number of rows [default: 20]
    #[arg(long, conflicts_with_all = ["metric", "sort", "min_percent", "columns", "critical_path"])]
    memory_over_time: bool,
    /// List the N longest spans, system calls, waits or callbacks (-m wall), or all for 0; with --critical-path, follow the N longest spans
    #[arg(long, value_name = "N", value_parser = values::count)]
    #[arg(conflicts_with_all = ["heap_over_time", "memory_over_time", "wakers"])]
    slowest: Option<usize>,
    /// Write JSON, with all rows unless a limit is given
    #[arg(long)]
    json: bool,
    /// Order a table by this column [default: self]
    #[arg(long, value_name = "COLUMN", conflicts_with_all = ["tree", "callers"])]
    #[arg(value_parser = choice([("self", Order::Own), ("total", Order::Total)]))]
    sort: Option<Order>,
    /// Show at most this many rows, or all for 0 [default: 40 in a table, 200 in a tree]
    #[arg(short = 'n', long, value_name = "ROWS", value_parser = values::count)]
    limit: Option<usize>,
    /// Hide rows whose total is under this share [default: 0 in a table, 1 in a tree]
    #[arg(long, value_name = "PERCENT", value_parser = values::share)]
    min_percent: Option<f64>,
    /// In a tree of waits, go on with the stack that ended each wait
    #[arg(long, requires = "tree", conflicts_with_all = ["by", "callers"])]
    wakers: bool,
    /// How a tree names processes; those with the same label are summed [default: command, or name if there are many]
    #[arg(long, requires = "tree", conflicts_with_all = ["by", "callers"], value_parser = choice(Label::NAMES))]
    label: Option<Label>,
    /// Show these metrics too, each with what its callees add
    #[arg(long, value_name = "METRIC,…", value_delimiter = ',')]
    columns: Vec<String>,
    /// Show a table with a column for each sampled event, and their ratios, such as instructions per cycle
    #[arg(long, conflicts_with_all = NO_TABLE_OF_EVENTS)]
    events: bool,
    /// As --events, with a column for one metric divided by another (repeatable)
    #[arg(long, value_name = "METRIC/METRIC", conflicts_with_all = NO_TABLE_OF_EVENTS)]
    ratio: Vec<String>,
    /// Measure wall time along the chain of wakers that ends the run, or the thread or spans that the filters choose
    #[arg(long, conflicts_with_all = ["metric", "wakers"])]
    critical_path: bool,
    #[command(flatten)]
    input: Input,
}

impl Args {
    fn has_view(&self) -> bool {
        self.by.is_some() || self.tree || self.callers.is_some() || !self.columns.is_empty()
    }

    /// The summary covers all metrics in a fixed form, so any flag that shapes a table asks for one.
    fn wants_summary(&self) -> bool {
        let has_view = self.has_view() || self.critical_path;
        let shapes_rows = self.sort.is_some() || self.limit.is_some() || self.min_percent.is_some();
        !(has_view || shapes_rows || self.json || self.input.filters.metric.is_some())
    }

    fn columns(&self, query: &Query) -> query::Result<Vec<Measure>> {
        let names = self.columns.iter().filter(|name| !name.trim().is_empty());
        names.map(|name| Measure::find(query.catalog, Some(name))).collect()
    }

    fn slowest(&self) -> Option<usize> {
        self.slowest.map(|count| if count == 0 { usize::MAX } else { count })
    }

    fn history_spans(&self) -> usize {
        self.limit.map_or(HEAP_SPANS, |rows| if rows == 0 { MOST_HEAP_SPANS } else { rows.min(MOST_HEAP_SPANS) })
    }

    fn limits(&self, for_text: Limits) -> Limits {
        let default = if self.json { Limits::NONE } else { for_text };
        Limits {
            rows: self.limit.map_or(default.rows, |rows| if rows == 0 { usize::MAX } else { rows }),
            min_percent: self.min_percent.unwrap_or(default.min_percent),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let profile = args.input.open()?;
    let query = args.input.filters.query_of_slowest(&profile, args.slowest().filter(|_| args.critical_path))?;
    to_stdout(|out| write_report(&args, &query, Style::of(&io::stdout()), out))?;
    Ok(ExitCode::SUCCESS)
}

fn write_report(args: &Args, query: &Query, style: Style, out: &mut dyn Write) -> Result<()> {
    if args.memory_over_time {
        return write_resident_history(args, query, style, out);
    }
    if args.heap_over_time {
        return write_heap_history(args, query, style, out);
    }
    if let Some(count) = args.slowest().filter(|_| !args.critical_path) {
        return write_slowest(args, query, count, style, out);
    }
    if args.events || !args.ratio.is_empty() {
        return write_events(args, query, style, out);
    }
    if args.wants_summary() {
        return Ok(out.write_all(summary::render(query, style)?.as_bytes())?);
    }
    let preferred = match args.by {
        _ if args.critical_path => Some(Measure::CriticalPath),
        Some(GroupBy::Span) => Some(Measure::SpanTime),
        Some(GroupBy::Syscall) => Some(Measure::Syscalls),
        Some(GroupBy::Reason | GroupBy::Lock) => Some(Measure::Wait),
        Some(GroupBy::File) => Some(Measure::SyscallTime),
        _ => args.wakers.then_some(Measure::Wait),
    };
    let lacks_syscalls = query.catalog.runs.iter().all(|run| !run.recorded.syscalls);
    if args.by == Some(GroupBy::File) && args.input.filters.metric.is_none() && lacks_syscalls {
        anyhow::bail!(
            "calls and bytes by file need `record --syscalls`; `--metric wait` gives the time waited without it"
        );
    }
    let measure = args.input.filters.measure(query.profile, preferred)?;
    let warnings = || Quality::new(query, std::slice::from_ref(&measure)).map(|quality| caveats(query, &quality));
    let columns = args.columns(query)?;
    let text = if args.critical_path && !args.has_view() && !args.json {
        critical_path::render(query, args.limits(TEXT_PATH_LIMITS), style)?
    } else if args.tree || args.callers.is_some() {
        let sums_names =
            args.label.is_none() && args.callers.is_none() && !args.json && query::has_too_many_commands(query);
        let labels = if sums_names { Label::Name } else { args.label.unwrap_or_default() }.all(query.catalog);
        let tree_of = |measure, split| {
            let weights = query.weights_split(measure, split)?;
            match &args.callers {
                Some(function) if query.shape() != Shape::Stacks => {
                    CallTree::of_callers(query, &query::calls_of(query, measure, function)?, function)
                }
                Some(function) => CallTree::of_callers(query, &weights, function),
                None => query.require_stacks("--tree").map(|()| CallTree::new(query, &weights, &labels)),
            }
        };
        let mut tree = tree_of(&measure, if args.wakers { Split::Waker } else { Split::None })?;
        for column in &columns {
            tree.add_column(tree_of(column, Split::None)?);
        }
        let direction = if args.callers.is_some() { Direction::Callers } else { Direction::Callees };
        let limits = args.limits(TEXT_TREE_LIMITS);
        if args.json {
            return Ok(json::write_tree(&tree, limits, &warnings()?, out)?);
        }
        tree::render(&tree, direction, limits, style) + if sums_names { SUMMED_BY_NAME } else { "" }
    } else {
        let mut table = Table::new(query, &measure, args.by.unwrap_or(GroupBy::Function))?;
        for column in &columns {
            table.add_column(Table::new(query, column, table.by)?);
        }
        let default_order = if args.json { Order::Own } else { Order::OwnThenCallers };
        let warnings = [warnings()?, locks::caveats(query, &table)?].concat();
        table.arrange(args.sort.unwrap_or(default_order), args.limits(TEXT_TABLE_LIMITS));
        if args.json && args.critical_path && !args.has_view() {
            return Ok(json::write_table_with(&table, &warnings, critical_path::processes_json(query)?, out)?);
        }
        if args.json {
            return Ok(json::write_table(&table, &warnings, out)?);
        }
        return Ok(out.write_all((caveats::render(&warnings, style) + &table::render(&table, style)).as_bytes())?);
    };
    Ok(out.write_all((caveats::render(&warnings()?, style) + &text).as_bytes())?)
}

fn write_events(args: &Args, query: &Query, style: Style, out: &mut dyn Write) -> Result<()> {
    let first = args.input.filters.metric.as_deref().map(|name| Measure::find(query.catalog, Some(name)));
    let columns = EventColumns::new(query, first.transpose()?, &args.columns(query)?, &args.ratio)?;
    let mut warnings = caveats(query, &Quality::new(query, &columns.measures)?);
    let (by, order) = (args.by.unwrap_or(GroupBy::Function), args.sort.unwrap_or(Order::Own));
    let table = EventTable::new(query, columns, by, order, args.limits(TEXT_TABLE_LIMITS))?;
    warnings.extend(events::caveats(&table));
    if args.json {
        return Ok(json::write_events(&table, &warnings, out)?);
    }
    Ok(out.write_all((caveats::render(&warnings, style) + &events::render(&table, style)).as_bytes())?)
}

fn write_slowest(args: &Args, query: &Query, count: usize, style: Style, out: &mut dyn Write) -> Result<()> {
    ensure!(
        !args.has_view() && args.sort.is_none() && args.limit.is_none() && args.min_percent.is_none(),
        "--slowest lists single events, and takes no flags for tables or trees; for those, use --slower-than DURATION"
    );
    let (list, saturated, note) = match Callbacks::new(query, args.input.filters.metric.as_deref(), count)? {
        Some(Callbacks { slowest, saturated, replaces_spans }) => {
            let note = replaces_spans.then(|| "the file has no spans, so these are its event loops' callbacks".into());
            (slowest, Some(saturated), note)
        }
        None => {
            let held = query.measures();
            let preferred = [Measure::SpanTime, Measure::SyscallTime].into_iter().find(|one| held.contains(one));
            let measure = args.input.filters.measure(query.profile, preferred.or(Some(Measure::Wait)))?;
            let list = Slowest::new(query, &measure, count)?;
            (list, None, slowest::blocked_loop(query, query::stretches_that_matter(query)?))
        }
    };
    let mut warnings = caveats(query, &Quality::new(query, &[list.measure.clone(), Measure::Wait])?);
    warnings.extend(slowest::unranked(&list).into_iter().chain(note));
    if args.json {
        return slowest::write_json(query, &list, saturated.as_ref(), &warnings, out);
    }
    let text = slowest::render(query, &list, saturated.as_ref(), style);
    Ok(out.write_all((caveats::render(&warnings, style) + &text).as_bytes())?)
}

fn write_heap_history(args: &Args, query: &Query, style: Style, out: &mut dyn Write) -> Result<()> {
    let measure = Measure::find(query.catalog, Some(Measure::PeakBytes.name()))?;
    query.allows(&measure)?;
    let warnings = caveats(query, &Quality::new(query, &[measure])?);
    let history = HeapHistory::new(query, args.history_spans())?;
    if args.json {
        return Ok(json::write_heap_history(&history, &warnings, out)?);
    }
    Ok(out.write_all((caveats::render(&warnings, style) + &heap_history::render(&history, style)).as_bytes())?)
}

fn write_resident_history(args: &Args, query: &Query, style: Style, out: &mut dyn Write) -> Result<()> {
    query.allows(&Measure::ResidentBytes)?;
    let warnings = caveats(query, &Quality::new(query, &[])?);
    let history = ResidentHistory::new(query, args.history_spans())?;
    ensure!(
        !history.processes.is_empty(),
        "no resident size was measured{}; short processes need `record --memory`, and older or imported files have none",
        if query.filter.is_partial() { " for what the filter keeps" } else { "" }
    );
    if args.json {
        return Ok(json::write_line(&resident_history::to_json(query, &history, &warnings), out)?);
    }
    let text = resident_history::render(query, &history, style);
    Ok(out.write_all((caveats::render(&warnings, style) + &text).as_bytes())?)
}

/// Writes to stderr, since stdout belongs to the target. A closed stderr is no error, so that the caller can still
/// pass on the target's exit status.
pub fn print_summary_after_recording(recording: File, saved_as: Option<&Path>) -> Result<()> {
    let mut profile = Profile::from_file(recording)?;
    profile.catalog.fold_interpreter();
    let query = Query::new(&profile, Filter::default())?.with_progress(progress());
    let mut text = format!("\n{}", summary::render(&query, Style::of(&io::stderr()))?);
    if let Some(name) = saved_as.map(Path::to_string_lossy) {
        let file = if name == DEFAULT_FILE { String::new() } else { format!(" {}", shell_word(&name)) };
        let next = format!("wallprof view{file}  or  wallprof report{file} --tree");
        text += &format!("\n{}\n", escape(&format!("saved {name} ({}). Next: {next}", bytes(profile.bytes))));
    }
    let _ = io::stderr().write_all(text.as_bytes());
    Ok(())
}

fn shell_word(word: &str) -> String {
    let is_plain = word.chars().all(|character| character.is_alphanumeric() || "/._-+,:@".contains(character));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
