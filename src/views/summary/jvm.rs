//! The summary's lines on a JVM. Its collector and compilers spread their cost over many stacks, so no other line shows it.

use super::parts::{Line, Summary, lead};
use crate::profile::WaitReason;
use crate::query::{self, Amount, Result, percent};
use crate::views::text::{duration, percentage, share};

/// A cost under this percentage of the whole is not worth a line.
const LEAST_SHARE: f64 = 0.5;
const SHOWN_THREADS: usize = 3;

/// The time for which the JVM held its program's threads up.
pub(super) fn stops(summary: &Summary) -> Result<Vec<Line>> {
    let (mut lines, whole) = (Vec::new(), summary.query.duration());
    let reasons = [
        (WaitReason::Collector, "waited for the garbage collector"),
        (WaitReason::Safepoint, "stood at other safepoints"),
    ];
    for (reason, what) in reasons {
        let stops = query::stops(summary.query, reason)?;
        if stops.wall > 0 && percent(stops.wall, whole) >= LEAST_SHARE {
            let (part, longest, sum) =
                (percentage(stops.wall, whole), duration(stops.longest), duration(stops.blocked));
            let text = format!("threads {what} in {part} of the wall time; longest {longest}, sum over threads {sum}");
            lines.push(lead(reason.name(), duration(stops.wall), text));
        }
    }
    Ok(lines)
}

pub(super) fn own_threads(summary: &Summary) -> Result<Vec<Line>> {
    let (threads, whole) = (query::own_threads_of_jvm(summary.query, &summary.cpu)?, summary.cpu.total);
    let is_notable = |amount: &Amount| amount.weight > 0 && percent(amount.weight, whole.weight) >= LEAST_SHARE;
    let total: Amount = threads.iter().map(|(_, amount)| *amount).sum();
    let shown = threads.iter().take(SHOWN_THREADS).filter(|(_, amount)| is_notable(amount));
    let parts = shown.map(|(name, amount)| format!("    {} {}", name.trim_end_matches('#'), share(*amount, whole)));
    let text = format!("{} of the CPU time is its own threads'{}", share(total, whole), String::from_iter(parts));
    Ok(Vec::from_iter(is_notable(&total).then(|| lead("JVM", duration(total.weight), text))))
}
