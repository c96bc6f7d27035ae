//! `trace --summary`: a table by system call, and one by call site with its stack.

use super::{Layout, stacks};
use crate::profile::{Catalog, StackId};
use crate::query::{SyscallStats, SyscallSummary};
use crate::syscalls::errno_name;
use crate::views::grid::{Align, Grid};
use crate::views::script::frames;
use crate::views::text::{Ink, Style, count, counted, duration, escape_json};
use serde_json::{Map, Value, json};

fn grid(rows: &[SyscallStats]) -> String {
    let numbers = ["calls", "errors", "total", "min", "mean", "p99", "max"].map(|heading| (heading, Align::Right));
    let mut grid =
        Grid::with_headings([("syscall", Align::Left)].into_iter().chain(numbers).chain([("", Align::Left)]));
    for row in rows {
        let times = [Some(row.total), row.min, Some(row.mean()), row.p99, row.max];
        let times = times.map(|time| time.map_or("-".into(), duration));
        let errors = row.errnos.iter().map(|&(errno, calls)| format!("{} {}", count(calls), errno_name(errno)));
        let remarks = Vec::from_iter(errors.chain(row.example.iter().map(|example| format!("e.g. {example}"))));
        let counts = [row.name.to_string(), count(row.calls), count(row.errors)];
        grid.push(Ink::Plain, counts.into_iter().chain(times).chain([remarks.join(", ")]));
    }
    grid.render(Style::default())
}

/// The summary as text or JSON. `most_sites` limits only the text.
pub fn render(catalog: &Catalog, summary: &SyscallSummary, layout: Layout, most_sites: usize) -> String {
    if layout.json {
        let all = |rows: &[SyscallStats]| Vec::from_iter(rows.iter().map(|row| to_json(catalog, row, layout)));
        let sites = if layout.depth > 0 { all(&summary.by_site) } else { Vec::new() };
        return escape_json(json!({"calls": all(&summary.by_syscall), "sites": sites}).to_string() + "\n");
    }
    let sum = |of: fn(&SyscallStats) -> u64| summary.by_syscall.iter().map(of).fold(0, u64::saturating_add);
    let (calls, timed) = (sum(|row| row.calls), sum(|row| row.timed));
    let (errors, total) = (count(sum(|row| row.errors)), duration(sum(|row| row.total)));
    let mut text = format!("{}, {errors} failed, {total}\n", counted(calls, "call"));
    if timed < calls {
        let rest = counted(calls - timed, "call");
        text += &format!("min, p99, max and errnos leave out the {rest} that found the buffer full\n");
    }
    if calls == 0 {
        return text;
    }
    text += &format!("\n{}", grid(&summary.by_syscall));
    if layout.depth == 0 || most_sites == 0 {
        return text;
    }
    let shown = &summary.by_site[..most_sites.min(summary.by_site.len())];
    text += &match summary.by_site.len() {
        all if all > shown.len() => {
            format!("\nby call site, {} of {} (--sites N shows more)\n", shown.len(), count(all as u64))
        }
        _ => "\nby call site\n".into(),
    };
    let stacks = std::iter::once(StackId::EMPTY).chain(shown.iter().map(|site| site.stack));
    for (line, stack) in grid(shown).split_inclusive('\n').zip(stacks) {
        text += line;
        text.extend(frames(catalog, stack).take(layout.depth).map(|frame| stacks::line(&frame)));
    }
    text
}

fn to_json(catalog: &Catalog, row: &SyscallStats, layout: Layout) -> Value {
    let errnos: Map<_, _> = row.errnos.iter().map(|&(errno, calls)| (errno_name(errno).into(), calls.into())).collect();
    let mut object = json!({
        "name": row.name, "calls": row.calls, "errors": row.errors, "timed_calls": row.timed, "total": row.total,
        "min": row.min, "mean": row.mean(), "p99": row.p99, "max": row.max, "errnos": errnos, "example": row.example,
    });
    if row.stack != StackId::EMPTY {
        object["stack"] = json!(Vec::from_iter(frames(catalog, row.stack).take(layout.depth)));
    }
    object
}
