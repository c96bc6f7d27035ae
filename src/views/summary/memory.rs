//! The summary's lines on resident memory: its size over time, and with `--memory` what touched it.

use super::parts::{Line, Summary, item, lead, site};
use crate::query::{self, Measure, ResidentHistory, Result, percent, program_name};
use crate::views::resident_history::sparkline;
use crate::views::text::{bytes, counted, duration};

const SPANS: usize = 20;
const MOST_SITES: usize = 4;
const LEAST_PERCENT: f64 = 3.0;

pub(super) fn memory(summary: &Summary) -> Result<Vec<Line>> {
    let query = summary.query;
    let history = ResidentHistory::new(query, SPANS)?;
    let Some(largest) = history.processes.first() else { return Ok(Vec::new()) };
    let mut text = format!("{} resident, highest at {}", sparkline(&history), duration(history.peak_time));
    if history.processes.len() + history.unmeasured > 1 {
        let (count, name) = (history.processes.len() as u64, program_name(&query.catalog[largest.process]));
        text += &format!("; sum of {}, most {} in {name}", counted(count, "process"), bytes(largest.peak_bytes));
    }
    let mut lines = vec![lead("memory", bytes(history.peak_bytes), text)];
    if !summary.has(&Measure::ResidentBytes) {
        return Ok(lines);
    }
    let (peak, end) = (query.weights(&Measure::PeakResidentBytes)?, query.weights(&Measure::ResidentBytes)?);
    if history.processes.len() > 1 {
        lines.push(item(bytes(peak.total.weight), "at their own peaks, of which".into()));
    }
    let at_end = query::top_sites(query, &end, usize::MAX);
    for (rank, (functions, amount)) in query::top_sites(query, &peak, MOST_SITES).into_iter().enumerate() {
        if rank > 0 && percent(amount.weight, peak.total.weight) < LEAST_PERCENT {
            break;
        }
        let kept = at_end.iter().find(|site| site.0 == functions).map_or(0, |site| site.1.weight);
        let fate = match percent(kept, amount.weight) {
            _ if kept == 0 => " (given back)".into(),
            90.0..=110.0 => String::new(),
            _ => format!(" ({} at the end)", bytes(kept)),
        };
        lines.push(item(bytes(amount.weight), format!("in {}{fate}", site(summary, &functions))));
    }
    Ok(lines)
}
