//! What `report --by lock` says below its table, and what the tables of locks and of files cannot show.

use super::grid::{Align, Grid};
use super::text::{Ink, Style, clip_middle, escape, percentage, quantity};
use crate::profile::WaitReason;
use crate::query::{
    self, BesideLocks, Detail, GroupBy, LockSite, Measure, Query, Release, Result, Split, State, Table,
};

const DETAILED_LOCKS: usize = 5;
const SITES: usize = 3;
const NAME_WIDTH: usize = 56;

/// For the first few locks: where threads waited, and where their holders let go.
pub fn details(table: &Table, style: Style) -> String {
    let mut text = String::new();
    let locks = table.rows.iter().filter_map(|row| Some((row, row.lock.as_deref()?)));
    let large = locks
        .filter(|(row, lock)| !lock.is_idle && row.own.weight > 0 && row.own.weight >= table.rows[0].own.weight / 100);
    for (row, lock) in large.take(DETAILED_LOCKS) {
        let mut grid = Grid::new([Align::Right, Align::Right, Align::Left, Align::Name]);
        let mut add = |weight, what: &str, place: String| {
            let share = format!("  {}", percentage(weight, row.own.weight));
            grid.push(Ink::Plain, [share, quantity(weight, table.measure.unit()), what.into(), place]);
        };
        lock.waiters.iter().take(SITES).for_each(|it| add(it.weight, "waited in", site(it, "no stack")));
        lock.holders.iter().take(SITES).for_each(|it| add(it.weight, "held in", site(it, "until it exited")));
        lock.unheld
            .iter()
            .for_each(|&(release, weight)| add(weight, "held in", format!("- ({})", why_unknown(release))));
        text += &format!("\n{}\n{}", style.paint(Ink::Bold, &escape(&row.name)), grid.render(style));
    }
    text
}

fn site(site: &LockSite, without_functions: &str) -> String {
    let names = Vec::from_iter(site.functions.iter().map(|name| clip_middle(name, NAME_WIDTH)));
    let place = if names.is_empty() { without_functions.into() } else { names.join(" < ") };
    format!("{}: {place}", clip_middle(&site.program, 20))
}

fn why_unknown(release: Release) -> &'static str {
    match release {
        Release::Outside => "by a process that was not recorded",
        Release::Timeout => "the wait timed out",
        Release::Unseen => "no release was seen",
    }
}

fn lacks_probes(query: &Query) -> bool {
    query.catalog.runs.iter().any(|run| !run.source.contains("eBPF"))
}

/// A sentence for each thing that the recording lacks for a table of locks or of files, whatever its rows.
pub fn lasting_caveats(query: &Query, by: GroupBy) -> Result<Vec<String>> {
    let has_syscalls = query.catalog.runs.iter().any(|run| run.recorded.syscalls);
    let lines = match by {
        GroupBy::Lock => [
            lacks_probes(query)
                .then_some("holders are `-`: only eBPF sees who lets go of a lock (see `wallprof doctor`)"),
            (BesideLocks::new(query, &Measure::Wait)?.lacks_names)
                .then_some("an older wallprof made this file, and did not record which lock; record again"),
        ],
        _ => [
            (!has_syscalls).then_some("calls and bytes were not recorded; record with `--syscalls`"),
            (has_syscalls && query::has_queued_io(query)?)
                .then_some("I/O through io_uring or io_submit is not counted"),
        ],
    };
    Ok(lines.into_iter().flatten().map(String::from).collect())
}

/// A sentence for each thing that a table of locks or of files leaves out. Other tables have none.
pub fn caveats(query: &Query, table: &Table) -> Result<Vec<String>> {
    let (mut lines, amount) = (Vec::new(), |weight| quantity(weight, table.measure.unit()));
    match table.by {
        GroupBy::Lock => {
            if !table.rows.is_empty() {
                lines = lasting_caveats(query, table.by)?;
            }
            let others = BesideLocks::new(query, &table.measure)?.others;
            if !others.is_empty() {
                let parts = Vec::from_iter(others.iter().map(|(kind, &weight)| format!("{kind}s {}", amount(weight))));
                lines.push(format!("not locks, and left out: {}", parts.join(", ")));
            }
        }
        GroupBy::File => {
            if table.rows.iter().any(|row| row.file.as_ref().is_some_and(|file| file.lacks_bytes)) {
                lines.push(
                    "some calls' bytes were not recorded; those under [unknown] are missing from other rows".into(),
                );
            }
            lines.extend(lasting_caveats(query, table.by)?);
        }
        _ => return Ok(lines),
    }
    if !table.measure.is_of_syscalls() {
        let waits = query.weights_split(&table.measure, Split::Reason)?.entries.into_iter();
        let unseen = waits.filter(|entry| entry.detail == Detail::State(State::Blocked(WaitReason::Unknown)));
        let unseen = unseen.map(|entry| entry.amount).sum::<query::Amount>().weight;
        if unseen > table.total.weight / 100 {
            let why = if lacks_probes(query) { "; without eBPF, short waits are not looked at" } else { "" };
            lines.push(format!("waits of unknown cause ({}) are in no row{why}", amount(unseen)));
        }
    }
    Ok(lines)
}
