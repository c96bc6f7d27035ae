//! `diff` as a table, as JSON and as a flame graph. The JSON's field names are promises: add, but never change.

use super::grid::{Align, Grid};
use super::text::{Ink, Style, counted, escape, quantity};
use super::{flamegraph, json};
use crate::profile::Unit;
use crate::query::{CallTree, Change, Diff, Place, TreeRow};
use serde_json::{Value, json};
use std::cmp::Ordering;
use std::io::{self, Write};

/// A change with its sign, and with `~` if it is within noise.
fn amount(change: Change, unit: Unit) -> String {
    let sign = match change.after.cmp(&change.before) {
        Ordering::Less => "-",
        Ordering::Equal => "",
        Ordering::Greater => "+",
    };
    format!("{}{sign}{}", if change.is_noise() { "~" } else { "" }, quantity(change.size(), unit))
}

fn ratio(change: Change) -> String {
    match change {
        _ if change.size() == 0 => String::new(),
        Change { before: 0, .. } => "new".into(),
        Change { after: 0, .. } => "gone".into(),
        _ => format!("{:+.1}%", change.percent()),
    }
}

fn describe(change: Change, unit: Unit) -> String {
    let (before, after) = (quantity(change.before, unit), quantity(change.after, unit));
    let noise = if change.is_noise() { ", within noise" } else { "" };
    match change.size() {
        0 => format!("{before} → {after}, no change"),
        _ => format!("{before} → {after}, {}, {}{noise}", amount(change, unit), ratio(change)),
    }
}

pub fn headline(diff: &Diff) -> String {
    format!("{}: {}", escape(diff.measure.name()), describe(diff.total, diff.measure.unit()))
}

/// A note for each file in which waiting for other programs is a notable part of the metric.
pub fn busy_machine(diff: &Diff) -> impl Iterator<Item = String> {
    let sides = [("A", diff.total.before), ("B", diff.total.after)].into_iter().zip(&diff.delays);
    sides.filter(|((_, total), delays)| delays.foreign > (total / 20).max(2_000_000)).map(|((side, _), delays)| {
        let time = quantity(delays.foreign, Unit::Nanoseconds);
        format!("{side}: threads waited {time} for CPUs that the program did not hold; what that explains is noise")
    })
}

pub fn render(diff: &Diff, limit: usize, style: Style) -> String {
    let unit = diff.measure.unit();
    let mut text = style.paint(Ink::Bold, &headline(diff)) + "\n";
    if !diff.rows.iter().any(|row| row.is_real()) {
        text += "no function changed beyond noise\n";
    }
    let changed = Vec::from_iter(diff.rows.iter().filter(|row| row.own.size() > 0 || row.total.size() > 0));
    if changed.is_empty() {
        return text;
    }
    let figures = ["self A", "self B", "change", "", "total change", ""].map(|heading| (heading, Align::Right));
    let names = [("", Align::Left), ("module", Align::Left), ("function", Align::Name)];
    let mut grid = Grid::with_headings(figures.into_iter().take(if diff.has_totals { 6 } else { 4 }).chain(names));
    let (shown, hidden) = changed.split_at(limit.min(changed.len()));
    for row in shown {
        let deciding = if row.own.is_real() { row.own } else { row.total };
        let (ink, verdict) = match (row.is_real(), deciding.is_regression(), unit == Unit::Nanoseconds) {
            (false, ..) => (Ink::Dim, "noise"),
            (_, true, is_time) => (Ink::Warning, if is_time { "slower" } else { "more" }),
            (_, false, is_time) => (Ink::Plain, if is_time { "faster" } else { "less" }),
        };
        let own = [row.own.before, row.own.after].map(|weight| quantity(weight, unit));
        let changes = [row.own, row.total].into_iter().flat_map(|change| [amount(change, unit), ratio(change)]);
        let changes = changes.take(if diff.has_totals { 4 } else { 2 });
        let names = [verdict.into(), row.module.clone().unwrap_or_default(), row.name.clone()];
        grid.push(ink, own.into_iter().chain(changes).chain(names));
    }
    text += &format!("\n{}", grid.render(style));
    if !hidden.is_empty() {
        let (more, real) = (counted(hidden.len() as u64, "more function"), hidden.iter().filter(|row| row.is_real()));
        text += &format!("[{more}, {} beyond noise; `-n 0` shows all]\n", real.count());
    }
    if shown.iter().any(|row| row.own.is_noise() || row.total.is_noise()) {
        text += &style.paint(Ink::Dim, "\n~ within what sampling and the variation between runs explain");
        text += "\n";
    }
    text
}

fn change_json(change: Change) -> Value {
    let (before, after) = (change.before, change.after);
    let difference = (i128::from(after) - i128::from(before)).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    json!({"before": before, "after": after, "change": difference, "percent": change.percent(),
        "margin": change.margin, "significant": change.is_real()})
}

pub fn write_json(
    diff: &Diff,
    limit: usize,
    failed: bool,
    warnings: &[String],
    out: &mut impl Write,
) -> io::Result<()> {
    let rows = diff.rows.iter().take(limit).map(|row| {
        let total = diff.has_totals.then(|| change_json(row.total));
        json!({"name": row.name, "module": row.module, "self": change_json(row.own), "total": total})
    });
    let report = json!({"metric": diff.measure.name(), "unit": diff.measure.unit(), "total": change_json(diff.total),
        "failed": failed, "warnings": warnings, "rows": Value::from_iter(rows)});
    json::write_line(&report, out)
}

/// Draws the second recording's flame graph, with each frame coloured by how it changed.
pub fn write_flamegraph(
    diff: &Diff,
    trees: &[CallTree; 2],
    delays: &[CallTree; 2],
    title: &str,
    caveats: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let unit = diff.measure.unit();
    let (change_at, vanished) = diff.along(trees, delays);
    let mut notes = vec![headline(diff), "widths are B's; red grew, blue shrank, grey is within noise".into()];
    if vanished > 0 {
        notes.push(format!("{} of A is in stacks that B lacks; swap the files to see them", quantity(vanished, unit)));
    }
    notes.extend_from_slice(caveats);
    let paint = |row: &TreeRow| {
        let change = row.node.map(&change_at).or((row.place == Place::Process).then_some(diff.total));
        change
            .map_or((NEUTRAL.into(), String::new()), |change| (colour(change), format!("; {}", describe(change, unit))))
    };
    flamegraph::write_painted(&trees[1], title, &notes, &paint, out)
}

const NEUTRAL: &str = "#dddddd";

fn colour(change: Change) -> String {
    let pale = (205.0 - 115.0 * change.size() as f64 / change.before.max(change.after).max(1) as f64) as u8;
    match change {
        _ if !change.is_real() => NEUTRAL.into(),
        _ if change.is_regression() => format!("#ff{pale:02x}{pale:02x}"),
        _ => format!("#{pale:02x}{pale:02x}ff"),
    }
}
