//! `report --events` as text, and the words for ratios and scaling that other views share.

use super::grid::{Align, Grid};
use super::table::{hidden_name, short_source};
use super::text::{Ink, Style, count, escape, percentage, quantity, share};
use crate::query::{Amount, EventColumns, EventRow, EventTable, GroupBy, Query, Quotient, Ratio, TableRow, coverage};

const ROUGH: &str = "~ rests on so few samples that it may be off by a fifth or more";

type LabelColumn = (&'static str, Align, fn(&TableRow) -> String);

pub fn render(table: &EventTable, style: Style) -> String {
    let columns = &table.columns;
    let labels = label_columns(table.by);
    let figures = columns.measures.iter().map(|measure| measure.name());
    let figures = figures.chain(columns.ratios.iter().map(|ratio| &*ratio.name));
    let first = match table.is_by_total {
        _ if !table.by.has_callees() => "share",
        true => "total",
        false => "self",
    };
    let headings = [first].into_iter().chain(figures).map(|heading| (heading, Align::Right));
    let mut grid = Grid::with_headings(headings.chain(labels.iter().map(|&(heading, align, _)| (heading, align))));
    let mut is_rough = false;
    let mut push = |ink, amounts: &[Amount], is_unsampled, names: Vec<String>| {
        let cells = cells(columns, amounts, is_unsampled);
        is_rough |= cells.iter().any(|cell| cell.starts_with('~'));
        grid.push(ink, cells.into_iter().chain(names));
    };
    let only_name = |name: String| [vec![String::new(); labels.len() - 1], vec![name]].concat();
    push(Ink::Bold, &columns.totals, false, only_name("[all]".into()));
    let amounts_of = |row: &'_ EventRow| if table.is_by_total { row.total.clone() } else { row.own.clone() };
    for row in &table.rows {
        push(
            Ink::Plain,
            &amounts_of(row),
            row.is_unsampled(),
            labels.iter().map(|label| label.2(&row.label)).collect(),
        );
    }
    let mut legend = Vec::from_iter(columns.ratios.iter().map(|it| format!("{}: {}", it.name, columns.meaning(it))));
    match table.hidden_rows {
        0 => {}
        // Totals overlap, so they have no sum.
        rows if table.is_by_total && table.by.has_callees() => legend.insert(0, hidden_name(rows)),
        rows => push(Ink::Dim, &table.hidden.own, false, only_name(hidden_name(rows))),
    }
    if table.by.has_callees() && table.has_totals && !table.is_by_total {
        legend.push("These are each row's own figures; --sort total adds those of its callees.".into());
    }
    legend.extend(is_rough.then(|| ROUGH.into()));
    let legend = String::from_iter(legend.iter().map(|line| style.paint(Ink::Dim, &escape(line)) + "\n"));
    grid.render(style) + if legend.is_empty() { "" } else { "\n" } + &legend
}

/// A sentence for each side of a ratio of which over a fifth is in no row, since the rows' ratios are then skewed.
pub fn caveats(table: &EventTable) -> Vec<String> {
    let columns = &table.columns;
    let is_divided = |index| columns.ratios.iter().any(|ratio| [ratio.numerator, ratio.denominator].contains(&index));
    let sentence = |(index, &part): (usize, &u64)| {
        let (name, whole) = (escape(columns.measures[index].name()), columns.totals[index].weight);
        (is_divided(index) && part > whole / 5).then(|| {
            format!("{} of {name} is [unsampled], which can skew its ratios in the other rows", percentage(part, whole))
        })
    };
    table.unsampled.iter().enumerate().filter_map(sentence).collect()
}

/// The share of the first measure, then each measure and each ratio.
fn cells(columns: &EventColumns, amounts: &[Amount], is_unsampled: bool) -> Vec<String> {
    let events = columns.measures.iter().zip(amounts).map(|(measure, amount)| match columns.coverage_of(measure) {
        Some(0.0) => "-".into(),
        // What no sample stands for is the counter's rest, and no estimate.
        _ if amount.is_rough() && !is_unsampled => format!("~{}", quantity(amount.weight, measure.unit())),
        _ => quantity(amount.weight, measure.unit()),
    });
    let ratios = columns.ratios.iter().map(|ratio| figure(ratio, columns.quotient(ratio, amounts, is_unsampled)));
    let first = if is_unsampled { Amount::exact(amounts[0].weight) } else { amounts[0] };
    [share(first, columns.totals[0])].into_iter().chain(events).chain(ratios).collect()
}

/// The columns that say what a row stands for. The name comes last, since it can be very long.
fn label_columns(by: GroupBy) -> Vec<LabelColumn> {
    fn id(id: Option<u32>) -> String {
        id.map_or_else(|| "-".into(), |id| id.to_string())
    }
    let pid: LabelColumn = ("pid", Align::Right, |row| id(row.pid));
    let mut columns: Vec<LabelColumn> = match by {
        GroupBy::Function => vec![("module", Align::Left, |row| row.module.clone().unwrap_or_default())],
        GroupBy::Line => vec![("line", Align::Left, short_source)],
        GroupBy::Process => vec![pid],
        GroupBy::Thread => vec![pid, ("tid", Align::Right, |row| id(row.tid))],
        _ => Vec::new(),
    };
    let heading = if by == GroupBy::Line { "function" } else { by.name() };
    columns.push((heading, Align::Name, |row| row.function.as_ref().unwrap_or(&row.name).clone()));
    columns
}

/// With two decimals, or none from 1,000 on. Rounding never turns something into nothing.
pub(super) fn number(value: f64) -> String {
    match value {
        999.995.. => count(value.round() as u64),
        _ if value > 0.0 && value < 0.005 => "<0.01".into(),
        _ => format!("{value:.2}"),
    }
}

pub(super) fn ratio_value(ratio: &Ratio, value: f64) -> String {
    number(value) + if ratio.is_percent { "%" } else { "" }
}

/// With `~` if it rests on few samples, and `-` if it is unknown.
pub(super) fn figure(ratio: &Ratio, quotient: Option<Quotient>) -> String {
    let Some(Quotient { value, is_rough }) = quotient else { return "-".into() };
    format!("{}{}", if is_rough { "~" } else { "" }, ratio_value(ratio, value))
}

/// A sentence for each ratio of the totals. They are not escaped.
pub fn overall_ratios(columns: &EventColumns) -> Vec<String> {
    let sentence = |ratio: &Ratio| {
        let quotient = columns.quotient(ratio, &columns.totals, false)?;
        let doubt = if quotient.is_rough { ", from few samples" } else { "" };
        Some(format!("{} in all: {}{doubt}", columns.meaning(ratio), figure(ratio, Some(quotient))))
    };
    columns.ratios.iter().filter_map(sentence).collect()
}

/// Rounding never turns a part of the time into all or nothing.
fn share_of_time(coverage: f64) -> Option<String> {
    (coverage > 0.0 && coverage < 0.999).then(|| format!("{:.0}%", (coverage * 100.0).clamp(1.0, 99.0)))
}

/// What stands beside a total that had a counter for only a part of the time.
pub(super) fn scaled_from(coverage: f64) -> Option<String> {
    share_of_time(coverage).map(|share| format!("scaled from {share} of the time"))
}

/// The caveats on events that had to share the hardware's counters.
pub(super) fn scaling(query: &Query) -> Vec<String> {
    let (mut scaled, mut missing, mut seen) = (Vec::new(), Vec::new(), std::collections::HashSet::new());
    let names = query.catalog.runs.iter().flat_map(|run| &run.counters).map(|time| &*time.metric);
    for name in names.filter(|name| seen.insert(*name)) {
        match coverage(query.catalog, name) {
            Some(0.0) => missing.push(name),
            coverage => scaled.extend(coverage.and_then(share_of_time).map(|share| format!("{name} {share}"))),
        }
    }
    let scaled = (!scaled.is_empty()).then(|| {
        format!(
            "events took turns on the counters, and are scaled up from this much of the time: {}",
            scaled.join(", ")
        )
    });
    let missing = (!missing.is_empty()).then(|| format!("not measured, for lack of a counter: {}", missing.join(", ")));
    scaled.into_iter().chain(missing).collect()
}
