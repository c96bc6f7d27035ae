//! `report --memory-over-time`, as text and as JSON.

use super::grid::{Align, Grid};
use super::text::{Ink, Style, bytes, counted, duration, escape};
use crate::query::{Query, ResidentHistory, process_label};
use serde_json::{Value, json};

const BAR_WIDTH: f64 = 40.0;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_PROCESSES: usize = 10;

fn scaled(size: u64, history: &ResidentHistory, full: f64) -> usize {
    (size as f64 / history.peak_bytes.max(1) as f64 * full).round() as usize
}

pub(super) fn sparkline(history: &ResidentHistory) -> String {
    history.rows.iter().map(|row| LEVELS[scaled(row.highest_bytes, history, 7.0)]).collect()
}

pub fn render(query: &Query, history: &ResidentHistory, style: Style) -> String {
    let (right, left) = (Align::Right, Align::Left);
    let mut spans = Grid::with_headings([("until", right), ("highest", right), ("final", right), ("", left)]);
    // Before the first reading the size is unknown, and after the last exit there is none.
    let known = |size| if size == 0 { "-".into() } else { bytes(size) };
    for row in &history.rows {
        let bar = "█".repeat(scaled(row.highest_bytes, history, BAR_WIDTH));
        spans.push(Ink::Plain, [duration(row.end), known(row.highest_bytes), known(row.final_bytes), bar]);
    }
    let mut processes =
        Grid::with_headings([("peak", right), ("at", right), ("last", right), ("pid", right), ("process", left)]);
    for sizes in history.processes.iter().take(MOST_PROCESSES) {
        let process = &query.catalog[sizes.process];
        let (peak, last) = (bytes(sizes.peak_bytes), known(sizes.final_bytes.unwrap_or(0)));
        let label = escape(&process_label(process)).into_owned();
        processes.push(Ink::Plain, [peak, duration(sizes.peak_time), last, process.pid.to_string(), label]);
    }
    let mut text = format!("peak resident size {} at {}", bytes(history.peak_bytes), duration(history.peak_time));
    if history.processes.len() > 1 {
        text += ", summed over processes; shared pages count for each";
    }
    text += &format!("\n{}\n{}", spans.render(style), processes.render(style));
    if let more @ 1.. = history.processes.len().saturating_sub(MOST_PROCESSES) {
        text += &format!("{more} more; choose one with --pid or --comm, or list all with --json\n");
    }
    if history.unmeasured > 0 {
        let count = counted(history.unmeasured as u64, "process");
        let has_memory = query.catalog.runs.iter().all(|run| run.recorded.memory);
        let remedy = if has_memory { "" } else { "; `record --memory` measures them" };
        text += &format!("{count} had no reading, as short ones often do{remedy}\n");
    }
    text
}

pub fn to_json(query: &Query, history: &ResidentHistory, warnings: &[String]) -> Value {
    let processes = history.processes.iter().map(|sizes| {
        let process = &query.catalog[sizes.process];
        json!({
            "pid": process.pid, "name": process.name, "peak_bytes": sizes.peak_bytes, "peak_time": sizes.peak_time,
            "final_bytes": sizes.final_bytes,
        })
    });
    json!({
        "peak_bytes": history.peak_bytes, "peak_time": history.peak_time, "warnings": warnings, "rows": history.rows,
        "processes": Value::from_iter(processes), "unmeasured_processes": history.unmeasured,
    })
}
