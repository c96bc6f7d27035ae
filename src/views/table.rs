//! `report --by KEY` as text.

use super::grid::{Align, Grid};
use super::text::{Ink, Style, bytes, clip_middle, count, counted, duration, escape, quantity, share};
use crate::query::{Amount, FEW_SAMPLES, FileFigures, GroupBy, LockFigures, Measure, Table, TableRow};

type Cell = Box<dyn Fn(&TableRow) -> String>;

pub fn render(table: &Table, style: Style) -> String {
    let heading = match quantity(table.apart.weight, table.measure.unit()) {
        _ if table.apart.weight == 0 => heading(&table.measure, table.total, style),
        idle => {
            let text = format!("{}, and {idle} idle", describe_total(&table.measure, whole(table)));
            style.paint(Ink::Bold, &text) + "\n\n"
        }
    };
    if table.total.weight == 0 && table.columns.is_empty() {
        return heading;
    }
    let columns = columns(table);
    let mut grid = Grid::with_headings(columns.iter().map(|(heading, align, _)| (*heading, *align)));
    for row in &table.rows {
        grid.push(if row.is_set_apart() { Ink::Dim } else { Ink::Plain }, columns.iter().map(|(.., cell)| cell(row)));
    }
    if table.hidden_rows > 0 {
        let rest = TableRow { name: hidden_name(table.hidden_rows), own: table.hidden, ..TableRow::default() };
        let cells = columns.iter().enumerate().map(|(index, (_, align, cell))| {
            // Hidden rows that are set apart have no share.
            let figures = usize::from(table.apart.weight > 0)..2;
            if figures.contains(&index) || *align == Align::Name { cell(&rest) } else { String::new() }
        });
        grid.push(Ink::Dim, cells);
    }
    let is_rough = table.rows.iter().any(|row| row.own.is_rough() || row.total.is_rough()) || table.hidden.is_rough();
    heading + &grid.render(style) + &rough_legend(is_rough, style) + &super::locks::details(table, style)
}

/// What shares are shares of.
fn whole(table: &Table) -> Amount {
    Amount { weight: table.total.weight.saturating_sub(table.apart.weight), ..table.total }
}

/// The heading, alignment and content of each column. The name comes last, since it can be very long.
fn columns(table: &Table) -> Vec<(&str, Align, Cell)> {
    let (whole, unit) = (whole(table), table.measure.unit());
    let own_share = move |row: &TableRow| if row.is_set_apart() { "idle".into() } else { share(row.own, whole) };
    let has_callees = table.by.has_callees();
    let optional = |id: Option<u32>| id.map_or_else(|| "-".into(), |id| id.to_string());
    let mut columns: Vec<(&str, Align, Cell)> = vec![
        (if has_callees { "self" } else { "share" }, Align::Right, Box::new(own_share)),
        (table.measure.name(), Align::Right, Box::new(move |row| quantity(row.own.weight, unit))),
    ];
    let mut add = |heading, align, cell: Cell| columns.push((heading, align, cell));
    if has_callees && table.has_totals && table.measure != Measure::Calls {
        add("total", Align::Right, Box::new(move |row| share(row.total, whole)));
    }
    for (index, measure) in table.columns.iter().enumerate() {
        let unit = measure.unit();
        add(measure.name(), Align::Right, Box::new(move |row| quantity(row.cells[index].total, unit)));
    }
    match table.by {
        GroupBy::Function => add("module", Align::Left, Box::new(module_with_line)),
        GroupBy::Line => add("line", Align::Left, Box::new(short_source)),
        GroupBy::Process | GroupBy::Thread => {
            if matches!(table.measure, Measure::Cpu | Measure::Event(_)) {
                let samples =
                    |row: &TableRow| if row.own.samples == 0 { "none".into() } else { count(row.own.samples) };
                add("samples", Align::Right, Box::new(samples));
            }
            add("pid", Align::Right, Box::new(move |row| optional(row.pid)));
            if table.by == GroupBy::Thread {
                add("tid", Align::Right, Box::new(move |row| optional(row.tid)));
            }
        }
        GroupBy::Span => {
            if table.rows.iter().any(|row| row.total.weight != row.own.weight) {
                add("with nested", Align::Right, Box::new(move |row| quantity(row.total.weight, unit)));
            }
            let figures = |row: &TableRow| row.span.unwrap_or_default();
            let time = |time: Option<u64>| time.map_or_else(|| "-".into(), duration);
            add("calls", Align::Right, Box::new(|row| row.span.map_or_else(|| "-".into(), |all| count(all.calls))));
            add("p50", Align::Right, Box::new(move |row| time(figures(row).p50)));
            add("p99", Align::Right, Box::new(move |row| time(figures(row).p99)));
            add("max", Align::Right, Box::new(move |row| time(figures(row).max)));
        }
        GroupBy::Lock => {
            let of_lock = |cell: fn(&LockFigures) -> String| -> Cell {
                Box::new(move |row| row.lock.as_deref().map(cell).unwrap_or_default())
            };
            let holder = |lock: &LockFigures| clip_middle(lock.holder.as_deref().unwrap_or("-"), 40).into();
            if table.measure != Measure::Switches {
                add("waits", Align::Right, of_lock(|lock| count(lock.waits)));
            }
            add("kind", Align::Left, of_lock(|lock| lock.kind.into()));
            add("held in", Align::Left, of_lock(holder));
        }
        GroupBy::File => {
            let of_file = |cell: fn(&FileFigures) -> Option<String>| -> Cell {
                Box::new(move |row| row.file.as_deref().and_then(cell).unwrap_or("-".into()))
            };
            if table.measure != Measure::Syscalls {
                add("calls", Align::Right, of_file(|file| Some(count(file.calls))));
            }
            if table.measure != Measure::SyscallTime {
                add("time", Align::Right, of_file(|file| Some(duration(file.time))));
            }
            add("read", Align::Right, of_file(|file| (!file.lacks_bytes).then(|| bytes(file.read_bytes))));
            add("written", Align::Right, of_file(|file| (!file.lacks_bytes).then(|| bytes(file.written_bytes))));
        }
        GroupBy::Syscall => {
            let figures = |row: &TableRow| row.syscall.unwrap_or_default();
            let others: [(_, _, Cell); 3] = [
                (Measure::Syscalls, "calls", Box::new(move |row| count(figures(row).calls))),
                (Measure::SyscallErrors, "failed", Box::new(move |row| count(figures(row).errors))),
                (Measure::SyscallTime, "time", Box::new(move |row| duration(figures(row).time))),
            ];
            for (_, heading, cell) in others.into_iter().filter(|(measure, ..)| *measure != table.measure) {
                add(heading, Align::Right, cell);
            }
        }
        _ => {}
    }
    let heading = if table.by == GroupBy::Line { "function" } else { table.by.name() };
    add(heading, Align::Name, Box::new(|row| row.function.as_ref().unwrap_or(&row.name).clone()));
    columns
}

/// The last two parts of the path are enough to find a file. JSON has all of it.
pub(super) fn short_source(row: &TableRow) -> String {
    let Some((file, line)) = &row.source else { return "-".into() };
    let start = file.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
    format!("{}:{line}", &file[start..])
}

pub(super) fn hidden_name(rows: usize) -> String {
    format!("[{} more]", count(rows as u64))
}

/// The whole that percentages are parts of.
pub(super) fn describe_total(measure: &Measure, total: Amount) -> String {
    let amount = format!("{}: {}", escape(measure.name()), quantity(total.weight, measure.unit()));
    match (measure, total.samples) {
        // An imported total may be counted, and not sampled.
        (Measure::Event(_), 0) if total.weight > 0 => amount,
        (Measure::Cpu | Measure::Event(_), 0) => format!("{amount}, no samples"),
        (Measure::Cpu | Measure::Event(_), samples) => format!("{amount}, {}", counted(samples, "sample")),
        _ => amount,
    }
}

pub(super) fn heading(measure: &Measure, total: Amount, style: Style) -> String {
    style.paint(Ink::Bold, &describe_total(measure, total)) + if total.weight == 0 { "\n" } else { "\n\n" }
}

pub(super) fn rough_legend(is_needed: bool, style: Style) -> String {
    if !is_needed {
        return String::new();
    }
    style.paint(Ink::Dim, &format!("~ rests on fewer than {FEW_SAMPLES} samples")) + "\n"
}

/// A function has a line only where its name may not tell it from others in its module.
fn module_with_line(row: &TableRow) -> String {
    let module = row.module.as_deref().unwrap_or_default();
    row.source.as_ref().map_or_else(|| module.into(), |(_, line)| format!("{module}:{line}"))
}
