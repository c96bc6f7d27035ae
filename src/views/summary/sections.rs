//! The summary's lines on each thing that was recorded. A section that has nothing to say gives no lines.

use super::memory::memory;
use super::parts::{Line, Section, Summary, item, lead, name, site};
use super::waits::short_path;
use crate::profile::{Marker, Usage};
use crate::query::{
    self, EventColumns, FunctionId, GroupBy, HeapHistory, HotFunction, Measure, Query, Result, Table, Weights, percent,
};
use crate::views::text::{bytes, count, counted, duration, percentage, quantity, share};
use crate::views::{events, heap_history};

/// The sections that follow those on time, for any kind of program.
pub(super) const SECTIONS: &[Section] = &[syscalls, heap, memory, calls, switches, counters, usage];

const HEAP_SPANS: usize = 20;

pub(super) fn cpu(summary: &Summary) -> Result<Vec<Line>> {
    if !summary.has(&Measure::Cpu) {
        return Ok(Vec::new());
    }
    let query = summary.query;
    let weights = &summary.cpu;
    let total = weights.total;
    if total.samples == 0 {
        let why = if query.filter.is_partial() { "match the filter" } else { "were taken; run longer, or raise -F" };
        return Ok(vec![lead("cpu", duration(total.weight), format!("no samples {why}"))]);
    }
    let mut text = counted(total.samples, "sample");
    // Without kernel frames, every stack would look like user time.
    if !query.filter.no_kernel {
        for (layer, amount) in query::own_by_layer(query, weights) {
            text += &format!("    {} {}", layer.name(query.catalog), share(amount, total));
        }
    }
    let mut lines = vec![lead("cpu", duration(total.weight), text)];
    lines.extend(hot_functions(summary, weights, 4));
    lines.extend(cost_of_recording(query).map(|cost| item(String::new(), format!("these include {cost}"))));
    Ok(lines)
}

/// Set if the recording slowed the program in its own code, where samples cannot tell the two apart.
pub fn cost_of_recording(query: &Query) -> Option<&'static str> {
    let is_costly = query.catalog.runs.iter().any(|run| run.recorded.heap || run.recorded.calls);
    is_costly.then_some("the cost of recording allocations or calls")
}

/// What a reader must know of a function that is not the program's, if it is among the hottest.
pub fn remark(query: &Query, id: FunctionId) -> Option<&'static str> {
    const RUN_OUR_PROBES: [&str; 3] = ["trace_syscall_", "syscall_trace_enter", "bpf_trace_run"];
    let (function, runs) = (&query.functions[id], &query.catalog.runs);
    if function.module == Marker::Unsampled.module() {
        Some(match runs.iter().any(|run| !run.recorded.kernel && run.cpu_period > 0) {
            true => "in the kernel, or in very short processes",
            false => "no sample fell in it, as in very short processes",
        })
    } else if function.module == Marker::KernelUnsampled.module() {
        Some("`wallprof doctor` says how to allow it")
    } else {
        let is_ours = function.kind.is_kernel() && RUN_OUR_PROBES.iter().any(|start| function.name.starts_with(start));
        (is_ours && runs.iter().any(|run| run.recorded.syscalls)).then_some("the cost of --syscalls")
    }
}

pub(super) fn goroutines(summary: &Summary) -> Result<Vec<Line>> {
    if !summary.has(&Measure::GoroutineWait) {
        return Ok(Vec::new());
    }
    let (query, measure) = (summary.query, Measure::GoroutineWait);
    let table = Table::new(query, &measure, GroupBy::Reason)?;
    let reasons = table.rows.iter().take(3).map(|row| format!("    {} {}", row.name, share(row.own, table.total)));
    let mut lines =
        vec![lead("goroutines", duration(table.total.weight), format!("waited{}", String::from_iter(reasons)))];
    for (functions, amount) in query::top_sites(query, &query.weights(&measure)?, 3) {
        lines.push(item(duration(amount.weight), site(summary, &functions)));
    }
    Ok(lines)
}

fn syscalls(summary: &Summary) -> Result<Vec<Line>> {
    if !summary.has(&Measure::Syscalls) {
        return Ok(Vec::new());
    }
    let table = Table::new(summary.query, &Measure::Syscalls, GroupBy::Syscall)?;
    let (failed, time) = (count(summary.total(&Measure::SyscallErrors)?), summary.total(&Measure::SyscallTime)?);
    let mut lines =
        vec![lead("syscalls", count(table.total.weight), format!("{failed} failed, {} in all", duration(time)))];
    for row in table.rows.iter().take(3) {
        let figures = row.syscall.unwrap_or_default();
        let failed = if figures.errors > 0 { format!(", {} failed", count(figures.errors)) } else { String::new() };
        lines.push(item(count(figures.calls), format!("{}{failed}, {}", row.name, duration(figures.time))));
    }
    let has_failures = table.rows.iter().any(|row| row.syscall.is_some_and(|figures| figures.errors > 0));
    if has_failures && let Some(failure) = query::commonest_failure(summary.query)? {
        let example = failure.example.map_or_else(String::new, |path| format!(", e.g. {}", short_path(&path)));
        let (call, errno) = (crate::syscalls::name(failure.number), crate::syscalls::errno_name(failure.errno));
        lines.insert(1, item(count(failure.calls), format!("{call} {errno}{example}")));
    }
    Ok(lines)
}

fn heap(summary: &Summary) -> Result<Vec<Line>> {
    if !summary.has(&Measure::AllocBytes) {
        return Ok(Vec::new());
    }
    let query = summary.query;
    let (allocated, leaked) = (query.weights(&Measure::AllocBytes)?, query.weights(&Measure::LeakedBytes)?);
    let peak = query.weights(&Measure::PeakBytes)?;
    let peaks = if peak.by_process(query.catalog).len() > 1 { "peaks sum to" } else { "peak" };
    let mut text = format!("in {}", counted(summary.total(&Measure::AllocCount)?, "allocation"));
    let knows_frees = summary.has(&Measure::LeakedBytes);
    if knows_frees {
        let temporary = count(summary.total(&Measure::Temporary)?);
        let (peak, leaked) = (bytes(peak.total.weight), bytes(leaked.total.weight));
        text += &format!(" ({temporary} temporary), {peaks} {peak}, leaked {leaked}");
    }
    let mut lines = vec![lead("heap", bytes(allocated.total.weight), text)];
    if knows_frees && allocated.total.weight > 0 {
        let history = HeapHistory::new(query, HEAP_SPANS)?;
        lines.push(item(bytes(history.peak_bytes), heap_history::brief(&history)));
    }
    for (weights, what) in [(&allocated, "allocated"), (&peak, "held at the peak"), (&leaked, "leaked")] {
        for (functions, amount) in query::top_sites(query, weights, 1) {
            lines.push(item(bytes(amount.weight), format!("{what} by {}", site(summary, &functions))));
        }
    }
    Ok(lines)
}

fn calls(summary: &Summary) -> Result<Vec<Line>> {
    if !summary.has(&Measure::Calls) {
        return Ok(Vec::new());
    }
    let table = Table::new(summary.query, &Measure::Calls, GroupBy::Function)?;
    let first =
        lead("calls", count(table.total.weight), format!("to {}", counted(table.rows.len() as u64, "function")));
    let top = table.rows.iter().take(3).map(|row| item(count(row.own.weight), row.name.clone()));
    Ok([first].into_iter().chain(top).collect())
}

fn switches(summary: &Summary) -> Result<Vec<Line>> {
    if !summary.has(&Measure::Switches) {
        return Ok(Vec::new());
    }
    let preempted = format!("of which {} preempted", count(query::preemptions(summary.query)?));
    Ok(vec![lead("switches", count(summary.total(&Measure::Switches)?), preempted)])
}

fn counters(summary: &Summary) -> Result<Vec<Line>> {
    let events: Vec<_> = summary.measures.iter().filter(|measure| matches!(measure, Measure::Event(_))).collect();
    let shown = if summary.has(&Measure::Cpu) || events.len() > 2 { 1 } else { 5 };
    let mut lines = Vec::new();
    for measure in events {
        let weights = summary.query.weights(measure)?;
        let samples = match weights.total.samples {
            0 if weights.total.weight > 0 => String::new(),
            0 => "no samples".into(),
            samples => counted(samples, "sample"),
        };
        lines.push(match query::coverage(summary.query.catalog, measure.name()) {
            Some(0.0) => lead(measure.name(), "-".into(), "it never had a counter"),
            coverage => {
                let scaled = coverage.and_then(events::scaled_from).map(|scaled| format!(", {scaled}"));
                let total = quantity(weights.total.weight, measure.unit());
                lead(measure.name(), total, samples + &scaled.unwrap_or_default())
            }
        });
        lines.extend(hot_functions(summary, &weights, shown));
    }
    if let Ok(columns) = EventColumns::new(summary.query, None, &[], &[])
        && !columns.ratios.is_empty()
    {
        for (index, ratio) in columns.ratios.iter().enumerate() {
            let figure = events::figure(ratio, columns.quotient(ratio, &columns.totals, false));
            lines.push(lead(if index == 0 { "ratios" } else { "" }, figure, columns.meaning(ratio)));
        }
        lines.push(item(String::new(), "for each function: wallprof report --events".into()));
    }
    Ok(lines)
}

/// The kernel's account of the run. It cannot follow a filter, so it is left out if there is one.
fn usage(summary: &Summary) -> Result<Vec<Line>> {
    let line = |usage: Usage| {
        let text = format!(
            "user {}, system {}, peak RSS {}, {} ({} major)",
            duration(usage.user_ns),
            duration(usage.system_ns),
            bytes(usage.peak_rss_bytes),
            counted(usage.minor_faults.saturating_add(usage.major_faults), "page fault"),
            count(usage.major_faults),
        );
        lead("rusage", duration(usage.user_ns.saturating_add(usage.system_ns)), text)
    };
    Ok(match &summary.query.catalog.runs[..] {
        [run] if !summary.query.filter.is_partial() => run.usage.map(line).into_iter().collect(),
        _ => Vec::new(),
    })
}

/// `31.0%  inflate < unpack (60.0% of it) < main`. Functions under 1% are left out, unless none is larger.
/// A dominant function that several callers share gets a line for each of them, since they are the answer.
fn hot_functions(summary: &Summary, weights: &Weights, limit: usize) -> Vec<Line> {
    let lines = |mut hot: HotFunction| {
        let mut text = name(summary, hot.function);
        if let Some(remark) = remark(summary.query, hot.function) {
            return vec![item(share(hot.own, weights.total), format!("{text} ({remark})"))];
        }
        if summary.query.functions[hot.function].kind.is_kernel() && !hot.callers.is_empty() {
            text += " < …";
        }
        hot.direct_callers.retain(|(_, part)| percent(part.weight, weights.total.weight) >= 2.0);
        if percent(hot.own.weight, weights.total.weight) >= 33.0 && hot.direct_callers.len() > 1 {
            let parts = hot.direct_callers.iter().map(|&(caller, part)| {
                item(String::new(), format!("{:>7} in {}", share(part, weights.total), name(summary, caller)))
            });
            return [item(share(hot.own, weights.total), name(summary, hot.function))]
                .into_iter()
                .chain(parts)
                .collect();
        }
        let mut through = hot.own.weight;
        for (caller, weight) in hot.callers {
            text += &format!(" < {}", name(summary, caller));
            if percent(weight, through) < 95.0 {
                text += &format!(" ({} of it)", percentage(weight, hot.own.weight));
                through = weight;
            }
        }
        vec![item(share(hot.own, weights.total), text)]
    };
    let hot = query::hot_functions(summary.query, weights, limit).into_iter().enumerate();
    hot.filter(|(rank, hot)| *rank == 0 || percent(hot.own.weight, weights.total.weight) >= 1.0)
        .flat_map(|(_, hot)| lines(hot))
        .collect()
}
