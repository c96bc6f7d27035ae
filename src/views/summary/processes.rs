//! The summary's tree of processes.

use super::parts::Summary;
use super::waits::describe;
use crate::profile::WaitReason;
use crate::query::{self, Measure, ProcessGroup, Result, ThreadTimes, WaitCause, WokenBy};
use crate::views::grid::{Align, Grid};
use crate::views::text::{Ink, Style, clip_middle, count, counted, duration, escape};

const MAX_GROUPS: usize = 10;
const LABEL_WIDTH: usize = 48;

pub(super) fn render(summary: &Summary, style: Style) -> Result<String> {
    let groups = query::process_tree(summary.query, &summary.cpu, MAX_GROUPS)?;
    if groups.is_empty() || !summary.has(&Measure::Cpu) {
        return Ok(String::new());
    }
    let rows = rows(&groups, style.width.map_or(LABEL_WIDTH, |width| (width / 3).min(LABEL_WIDTH)));
    let remarks: Vec<String> = rows.iter().map(|(_, times)| remark(summary, times)).collect();
    let last_heading = if rows.iter().any(|(_, times)| known_cause(times).is_some()) { "mostly on" } else { "" };
    let figures = ["life", "cpu", "runq", "wait"].map(|heading| (heading, Align::Right));
    let headings = [("process", Align::Left)].into_iter().chain(figures).chain([(last_heading, Align::Left)]);
    let mut grid = Grid::with_headings(headings);

    let has_waits = summary.has(&Measure::Wait);
    for ((label, times), remark) in rows.into_iter().zip(remarks) {
        let measured = |time: u64, is_measured: bool| match time {
            _ if !is_measured => "-".into(),
            0 => "0".into(),
            time => duration(time),
        };
        let (life, cpu) = (measured(times.life, times.life > 0), measured(times.cpu, true));
        let (runqueue, wait) = (measured(times.runqueue, has_waits), measured(times.wait, has_waits));
        grid.push(Ink::Plain, [label, life, cpu, runqueue, wait, remark]);
    }
    Ok(grid.render(style))
}

fn rows<'g, 'p>(groups: &'g [ProcessGroup<'p>], label_width: usize) -> Vec<(String, &'g ThreadTimes<'p>)> {
    let mut rows = Vec::new();
    let mut indents: Vec<&str> = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let (branch, indent) = match group.is_last {
            _ if group.depth == 0 => ("", ""),
            true => ("└─ ", "   "),
            false => ("├─ ", "│  "),
        };
        indents.truncate(group.depth);
        let label = match group.processes as u64 {
            processes if group.label.is_empty() => format!("[{}]", counted(processes, "more process")),
            1 => group.label.clone(),
            processes => format!("{} × {}", count(processes), group.label),
        };
        let width = label_width.saturating_sub(3 * group.depth).max(label_width / 2).max(8);
        rows.push((indents.concat() + branch + &clip_middle(&escape(&label), width), &group.main));
        indents.push(indent);
        if group.others.threads > 0 {
            let has_children = groups.get(index + 1).is_some_and(|next| next.depth > group.depth);
            let threads = counted(group.others.threads as u64, "more thread");
            rows.push((
                format!("{}{} + {threads}", indents.concat(), if has_children { "│" } else { " " }),
                &group.others,
            ));
        }
    }
    rows
}

fn known_cause<'p>(times: &ThreadTimes<'p>) -> Option<WaitCause<'p>> {
    times.main_cause().filter(|cause| cause.reason != WaitReason::Unknown || cause.waker != WokenBy::Unknown)
}

fn remark(summary: &Summary, times: &ThreadTimes) -> String {
    if times.parked > times.wait / 2 {
        return "waiting for work".into();
    }
    let cause = known_cause(times).map(|cause| describe(summary.query.catalog, cause));
    let no_samples = (times.samples == 0 && cause.is_none()).then(|| "(no samples)".into());
    cause.into_iter().chain(no_samples).collect::<Vec<String>>().join(" ")
}
