//! `report --json`. The field names are promises: add, but never change.

use super::table::hidden_name;
use crate::profile::Unit;
use crate::query::{
    Amount, CallTree, Cell, EventRow, EventTable, GroupBy, HeapHistory, Limits, LockSite, Measure, Place, Table,
    TableRow, escape_json,
};
use serde::Serialize;
use std::borrow::Cow;
use std::io::{self, Write};

#[derive(Serialize)]
struct Report<'a> {
    metric: &'a str,
    unit: Unit,
    total: u64,
    samples: u64,
    warnings: &'a [String],
    rows: Vec<Row<'a>>,
    #[serde(flatten)]
    extra: Fields,
}

pub type Fields = serde_json::Map<String, serde_json::Value>;

#[derive(Default, Serialize)]
struct Row<'a> {
    name: Cow<'a, str>,
    #[serde(rename = "self")]
    own: u64,
    /// Unknown for a table's hidden rows, whose totals overlap.
    total: Option<u64>,
    self_samples: u64,
    total_samples: Option<u64>,
    few_samples: bool,
    #[serde(flatten)]
    extra: serde_json::Map<String, serde_json::Value>,
}

impl<'a> Row<'a> {
    fn new(name: impl Into<Cow<'a, str>>, own: Amount, total: Option<Amount>) -> Self {
        Self {
            name: name.into(),
            own: own.weight,
            total: total.map(|total| total.weight),
            self_samples: own.samples,
            total_samples: total.map(|total| total.samples),
            few_samples: total.unwrap_or(own).is_rough(),
            ..Self::default()
        }
    }

    fn with_columns<'m>(self, cells: impl Iterator<Item = (&'m Measure, Cell)>) -> Self {
        let figures = |cell: Cell| serde_json::json!({"self": cell.own, "total": cell.total});
        let columns: serde_json::Map<_, _> =
            cells.map(|(measure, cell)| (measure.name().into(), figures(cell))).collect();
        self.with("columns", (!columns.is_empty()).then_some(columns))
    }

    fn with(mut self, field: &str, value: Option<impl Into<serde_json::Value>>) -> Self {
        self.extra.extend(value.map(|value| (field.into(), value.into())));
        self
    }
}

pub fn write_table(table: &Table, warnings: &[String], out: &mut dyn Write) -> io::Result<()> {
    write_table_with(table, warnings, Fields::new(), out)
}

/// As [`write_table`], with further fields beside the rows.
pub fn write_table_with(table: &Table, warnings: &[String], extra: Fields, out: &mut dyn Write) -> io::Result<()> {
    let mut rows: Vec<Row> = table
        .rows
        .iter()
        .map(|row| {
            with_object(table_row(row), table.by, row).with_columns(table.columns.iter().zip(row.cells.iter().copied()))
        })
        .map(|row| if table.has_totals { row } else { Row { total: None, total_samples: None, ..row } })
        .collect();
    if table.hidden_rows > 0 {
        rows.push(Row::new(hidden_name(table.hidden_rows), table.hidden, None).with("hidden", Some(table.hidden_rows)));
    }
    write_report(&table.measure, table.total, warnings, rows, extra, out)
}

/// The table of the first measure, with all measures in each row's `columns`, and their `ratios`.
pub fn write_events(table: &EventTable, warnings: &[String], out: &mut dyn Write) -> io::Result<()> {
    let columns = &table.columns;
    let with_figures = |json: Row<'_>, row: &EventRow, has_totals: bool| {
        let cells = columns.measures.iter().zip(row.own.iter().zip(&row.total)).map(|(measure, (own, total))| {
            let (total, known) = (has_totals.then_some(total), columns.coverage_of(measure) != Some(0.0));
            let cell = serde_json::json!({
                "self": known.then_some(own.weight), "total": total.filter(|_| known).map(|total| total.weight),
                "self_samples": own.samples, "total_samples": total.map(|total| total.samples),
            });
            (measure.name().to_owned(), cell)
        });
        let ratios = columns.ratios.iter().map(|ratio| {
            let own = columns.quotient(ratio, &row.own, row.is_unsampled());
            let total = columns.quotient(ratio, &row.total, row.is_unsampled()).filter(|_| has_totals);
            let cell = serde_json::json!({
                "self": own.map(|own| own.value), "self_few_samples": own.map(|own| own.is_rough),
                "total": total.map(|total| total.value), "total_few_samples": total.map(|total| total.is_rough),
            });
            (ratio.name.clone(), cell)
        });
        let mut extra = json.extra;
        extra.insert("columns".into(), Fields::from_iter(cells).into());
        extra.insert("ratios".into(), Fields::from_iter(ratios).into());
        let total = has_totals.then(|| row.total[0]);
        Row { extra, ..Row::new(json.name.into_owned(), row.own[0], total) }
    };
    let mut rows =
        Vec::from_iter(table.rows.iter().map(|row| with_figures(table_row(&row.label), row, table.has_totals)));
    if table.hidden_rows > 0 {
        let json = Row { name: hidden_name(table.hidden_rows).into(), ..Row::default() };
        rows.push(with_figures(json.with("hidden", Some(table.hidden_rows)), &table.hidden, false));
    }
    let events = columns.measures.iter().zip(&columns.totals).map(|(measure, total)| {
        let coverage = columns.coverage_of(measure);
        let weight = (coverage != Some(0.0)).then_some(total.weight);
        let (name, unit) = (measure.name(), measure.unit());
        serde_json::json!({"name": name, "unit": unit, "total": weight, "samples": total.samples, "coverage": coverage})
    });
    let ratios = columns.ratios.iter().map(|ratio| {
        let (all, name) =
            (columns.quotient(ratio, &columns.totals, false), |index: usize| columns.measures[index].name());
        serde_json::json!({
            "name": ratio.name, "numerator": name(ratio.numerator), "denominator": name(ratio.denominator),
            "factor": ratio.factor, "value": all.map(|all| all.value), "few_samples": all.map(|all| all.is_rough),
        })
    });
    let extra = Fields::from_iter([("columns".into(), events.collect()), ("ratios".into(), ratios.collect())]);
    write_report(&columns.measures[0], columns.totals[0], warnings, rows, extra, out)
}

pub fn write_heap_history(history: &HeapHistory, warnings: &[String], out: &mut dyn Write) -> io::Result<()> {
    let mut report = serde_json::to_value(history)?;
    report["warnings"] = warnings.into();
    write_line(&report, out)
}

/// Adds the fields of a lock or a file. A file's figures are null if they were not recorded.
fn with_object<'a>(json: Row<'a>, by: GroupBy, row: &TableRow) -> Row<'a> {
    let sites = |sites: &[LockSite]| {
        let site = |it: &LockSite| serde_json::json!({"program": it.program, "stack": it.functions, "self": it.weight});
        Some(Vec::from_iter(sites.iter().map(site)))
    };
    let (file, whole) = (row.file.as_deref(), row.file.as_deref().filter(|file| !file.lacks_bytes));
    match &row.lock {
        Some(lock) => json
            .with("kind", Some(lock.kind))
            .with("waits", Some(lock.waits))
            .with("idle", Some(lock.is_idle))
            .with("holder", lock.holder.as_deref().or(Some("-")))
            .with("waiters", sites(&lock.waiters))
            .with("holders", sites(&lock.holders)),
        None if by == GroupBy::File => json
            .with("calls", Some(file.map(|file| file.calls)))
            .with("errors", Some(file.map(|file| file.errors)))
            .with("time", Some(file.map(|file| file.time)))
            .with("read_bytes", Some(whole.map(|file| file.read_bytes)))
            .with("written_bytes", Some(whole.map(|file| file.written_bytes))),
        None => json,
    }
}

fn table_row(row: &TableRow) -> Row<'_> {
    Row::new(&row.name, row.own, Some(row.total))
        .with("module", row.module.as_deref())
        .with("function", row.function.as_deref())
        .with("file", row.source.as_ref().map(|source| &*source.0))
        .with("line", row.source.as_ref().map(|source| source.1))
        .with("pid", row.pid)
        .with("tid", row.tid)
        .with("calls", row.span.map(|figures| figures.calls))
        .with("p50", row.span.map(|figures| figures.p50))
        .with("p99", row.span.map(|figures| figures.p99))
        .with("max", row.span.map(|figures| figures.max))
        .with("calls", row.syscall.map(|figures| figures.calls))
        .with("errors", row.syscall.map(|figures| figures.errors))
        .with("time", row.syscall.map(|figures| figures.time))
}

/// Rows carry their depth instead of nesting, since JSON parsers refuse the depths that stacks reach.
pub fn write_tree(tree: &CallTree, limits: Limits, warnings: &[String], out: &mut dyn Write) -> io::Result<()> {
    let rows = tree.rows_by_weight(limits).map(|row| {
        let name: Cow<str> = if row.hidden > 0 { hidden_name(row.hidden).into() } else { row.name.into() };
        let kind = match row.place {
            Place::Process => "process",
            Place::User | Place::Script(_) => "user",
            Place::Kernel => "kernel",
            Place::Marker => "marker",
        };
        Row::new(name, row.own, Some(row.total))
            .with_columns(tree.columns.iter().filter_map(|(measure, cells)| Some((measure, cells[row.node?]))))
            .with("depth", Some(row.depth))
            .with("kind", Some(kind))
            .with("hidden", (row.hidden > 0).then_some(row.hidden))
    });
    write_report(&tree.measure, tree.total, warnings, rows.collect(), Fields::new(), out)
}

fn write_report(
    measure: &Measure,
    total: Amount,
    warnings: &[String],
    rows: Vec<Row>,
    extra: Fields,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (metric, unit) = (measure.name(), measure.unit());
    write_line(&Report { metric, unit, total: total.weight, samples: total.samples, warnings, rows, extra }, out)
}

/// One value on one line, which is safe to show on a terminal.
pub fn write_line(value: &impl Serialize, out: &mut (impl Write + ?Sized)) -> io::Result<()> {
    out.write_all(escape_json(serde_json::to_string(value)? + "\n").as_bytes())
}
