//! `report --heap-over-time`, and its line in the summary.

use super::grid::{Align, Grid};
use super::text::{Ink, Style, bytes, duration};
use crate::query::HeapHistory;

const BAR_WIDTH: u64 = 40;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

fn scaled(size: u64, history: &HeapHistory, full: u64) -> usize {
    (size as f64 / history.peak_bytes.max(1) as f64 * full as f64).round() as usize
}

fn peak(history: &HeapHistory) -> String {
    let rss = history.peak_rss_bytes.map_or("-".into(), bytes);
    format!("at {}; peak RSS {rss}", duration(history.peak_time))
}

pub(super) fn brief(history: &HeapHistory) -> String {
    let levels = history.rows.iter().map(|row| LEVELS[scaled(row.highest_bytes, history, 7)]);
    format!("{} highest {}", levels.collect::<String>(), peak(history))
}

pub fn render(history: &HeapHistory, style: Style) -> String {
    let mut grid = Grid::with_headings([
        ("until", Align::Right),
        ("highest", Align::Right),
        ("final", Align::Right),
        ("", Align::Left),
    ]);
    for row in &history.rows {
        let bar = "█".repeat(scaled(row.highest_bytes, history, BAR_WIDTH));
        grid.push(Ink::Plain, [duration(row.end), bytes(row.highest_bytes), bytes(row.final_bytes), bar]);
    }
    let whose = if history.peak_rss_bytes.is_some() { " (of the largest process)" } else { "" };
    format!("peak heap {} {}{whose}\n{}", bytes(history.peak_bytes), peak(history), grid.render(style))
}
