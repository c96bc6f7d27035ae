//! `report --slowest`, as text and as JSON. The JSON's field names are promises: add, but never change.

use super::grid::{Align, Grid};
use super::json::write_line;
use super::script::{frames, waker_json};
use super::table::rough_legend;
use super::text::{Ink, Style, clip, clip_middle, count, counted, duration, escape, quantity, seconds};
use crate::profile::{StackId, Unit, WaitReason, Waker};
use crate::query::{
    Culprit, FEW_SAMPLES, FunctionId, Measure, Query, Result, SlowEvent, Slowest, State, Stretch, Times,
    lists_callbacks_unasked, trail,
};
use serde_json::{Value, json};
use std::io::Write;

const STACK_DEPTH: usize = 8;
const NAME_WIDTH: usize = 56;

fn noun(measure: &Measure) -> &'static str {
    match measure {
        Measure::SpanTime => "span",
        Measure::SyscallTime => "system call",
        Measure::Wall | Measure::Cpu => "callback",
        _ => "wait",
    }
}

/// The command that lists these stretches of event loops.
pub fn list_callbacks(query: &Query, stretches: &[Stretch]) -> &'static str {
    if lists_callbacks_unasked(query, stretches) { "report --slowest 5" } else { "report --slowest 5 -m wall" }
}

/// A note for a list of other events, if a callback blocked an event loop.
pub fn blocked_loop(query: &Query, mut stretches: Vec<Stretch>) -> Option<String> {
    stretches.retain(Stretch::blocks);
    let longest = stretches.iter().max_by_key(|stretch| stretch.duration)?;
    let (name, time) = (clip_middle(&query.functions[longest.callback].name, NAME_WIDTH), duration(longest.duration));
    let command = list_callbacks(query, &stretches);
    Some(format!("{} held up an event loop for {time}; `{command}` lists such callbacks", escape(&name)))
}

/// A caveat, if some events could not be ranked.
pub fn unranked(slowest: &Slowest) -> Option<String> {
    let events = counted(slowest.in_totals, noun(&slowest.measure));
    (slowest.in_totals > 0).then(|| format!("the list leaves out {events}, of which a full buffer left only totals"))
}

/// `saturated` has the stretches in which an event loop ran many callbacks without a pause.
pub fn render(query: &Query, slowest: &Slowest, saturated: Option<&Slowest>, style: Style) -> String {
    let (noun, metric) = (noun(&slowest.measure), slowest.measure.name());
    let listed = if slowest.events.len() == 1 { String::new() } else { count(slowest.events.len() as u64) + " " };
    let all = counted(slowest.candidates, noun) + if saturated.is_some() { " that took 1 ms or more" } else { "" };
    let mut text = match slowest.events.is_empty() {
        true => style.paint(Ink::Bold, &format!("{metric}: no {noun} to list")) + "\n",
        false => {
            style.paint(Ink::Bold, &format!("{metric}: the {listed}slowest of {all}"))
                + "\n\n"
                + &table(query, slowest, style)
        }
    };
    if let Some(saturated) = saturated.filter(|saturated| !saturated.events.is_empty()) {
        let heading = "saturated: the loop ran one callback after another, too closely for samples to tell them apart";
        text += &format!("\n{}\n\n{}", style.paint(Ink::Bold, heading), table(query, saturated, style));
    }
    let mut events = slowest.events.iter().chain(saturated.into_iter().flat_map(|saturated| &saturated.events));
    text += &rough_legend(events.any(|event| event.culprit.as_ref().is_some_and(is_rough)), style);
    text + &slowest.events.first().map_or_else(String::new, |longest| next_step(query, longest, style))
}

fn table(query: &Query, slowest: &Slowest, style: Style) -> String {
    let (noun, mut text) = (noun(&slowest.measure), String::new());
    let figures = ["start", "duration", "cpu", "runq", "wait", "tid"].map(|heading| (heading, Align::Right));
    let last = if slowest.measure == Measure::Wait { "reason" } else { noun };
    let mut grid = Grid::with_headings(figures.into_iter().chain([(last, Align::Name)]));
    for event in &slowest.events {
        let part =
            |pick: fn(Times) -> u64| event.times.map_or("-".into(), |all| quantity(pick(all), Unit::Nanoseconds));
        let [cpu, runqueue, wait] = [part(|all| all.cpu), part(|all| all.runqueue), part(|all| all.wait)];
        let (start, tid) = (seconds(event.start), query.catalog[event.thread].tid.to_string());
        let name = match event.callbacks {
            Some(calls @ 2..) => format!("at least {} callbacks, mostly {}", count(calls), event.name),
            _ => event.name.clone(),
        };
        grid.push(Ink::Plain, [start, duration(event.duration), cpu, runqueue, wait, tid, name]);
    }
    let grid = grid.render(style);
    let mut lines = grid.split_inclusive('\n');
    text.extend(lines.next());
    let mut above = Vec::new();
    for (line, event) in lines.zip(&slowest.events) {
        let places = places(query, event);
        let repeats = !places.is_empty() && places == above;
        let what = what(query, event) + if repeats { ", as above" } else { "" };
        text += line;
        for detail in [&what].into_iter().chain(if repeats { &[][..] } else { &places }) {
            text.extend([&*clip(&format!("    {detail}"), style.width.unwrap_or(usize::MAX)), "\n"]);
        }
        above = places;
    }
    text
}

fn is_rough(culprit: &Culprit) -> bool {
    culprit.state == State::Cpu && culprit.time.is_some() && culprit.samples < FEW_SAMPLES
}

/// The largest part of an event in words, such as `40.1 ms waiting: lock in futex (store_lock)`. It is escaped.
fn what(query: &Query, event: &SlowEvent) -> String {
    let subject = event.subject.as_deref();
    let missing = event.times.map_or(0, |all| unrecorded(event, all));
    let gap =
        if missing > event.duration / 10 { format!("{} not recorded; ", duration(missing)) } else { String::new() };
    let Some(culprit) = &event.culprit else {
        let what = match event.times {
            Some(all) => format!("{} on a CPU, with no sample", duration(all.cpu)),
            None => "no sample, and waits were not recorded".into(),
        };
        return format!("{gap}{what}{}", on(subject));
    };
    let doing = doing(query, culprit, subject);
    let amount = culprit.time.map_or_else(|| counted(culprit.samples, "sample"), duration);
    format!("{gap}{}{amount} {doing}", if is_rough(culprit) { "~" } else { "" })
}

fn on(object: Option<&str>) -> String {
    object.map_or_else(String::new, |object| format!(" ({object})"))
}

pub(super) fn doing(query: &Query, culprit: &Culprit, subject: Option<&str>) -> String {
    match culprit.cause {
        Some((cause, _)) => {
            let call = cause.syscall.map(crate::syscalls::name).filter(|name| name != cause.reason.name());
            let call = call.map_or_else(String::new, |name| format!(" in {name}"));
            let object = escape(&query.catalog[cause.object]);
            let object = Some(&*object).filter(|object| !object.is_empty()).or(subject);
            format!("waiting: {}{call}{}", cause.reason.name(), on(object))
        }
        None if culprit.state == State::Runqueue => format!("on the run queue{}", on(subject)),
        None => format!("on a CPU{}", on(subject)),
    }
}

/// A line for the stack that explains an event, and one for what ended its wait. They are escaped.
fn places(query: &Query, event: &SlowEvent) -> Vec<String> {
    let at =
        Some(site(query, event.explaining_stack())).filter(|site| !site.is_empty()).map(|site| format!("at {site}"));
    let waker = event.culprit.and_then(|culprit| culprit.cause).and_then(|(cause, waker)| match waker {
        Waker::Unknown => None,
        Waker::Timer if cause.reason == WaitReason::Timer => None,
        Waker::Timer => Some("woken by a timer".into()),
        Waker::Interrupt => Some("woken by an interrupt".into()),
        Waker::Outside => Some("woken by a process that was not recorded".into()),
        Waker::Thread(thread, stack) => {
            let (thread, site) = (&query.catalog[thread], site(query, stack));
            let at = if site.is_empty() { "" } else { " at " };
            Some(format!("woken by {}/{}{at}{site}", escape(&thread.name), thread.tid))
        }
    });
    at.into_iter().chain(waker).collect()
}

fn unrecorded(event: &SlowEvent, times: Times) -> u64 {
    [times.cpu, times.runqueue, times.wait].into_iter().fold(event.duration, u64::saturating_sub)
}

/// The program's innermost functions, after the one by which it entered the C library.
pub(super) fn site(query: &Query, stack: StackId) -> String {
    let name = |id: FunctionId| clip_middle(&escape(&query.functions[id].name), NAME_WIDTH).into_owned();
    let mut names = Vec::from_iter(trail(query, stack).into_iter().map(|step| step.map_or_else(|| "…".into(), name)));
    names.dedup();
    if names.len() > STACK_DEPTH {
        names.splice(STACK_DEPTH.., ["…".into()]);
        names.dedup();
    }
    names.join(" < ")
}

/// If another thread ended the longest event's wait, the flags that show what that one was doing.
fn next_step(query: &Query, longest: &SlowEvent, style: Style) -> String {
    let Some((_, Waker::Thread(..))) = longest.culprit.and_then(|culprit| culprit.cause) else { return String::new() };
    // Rounding outwards keeps the wake-up inside.
    let [start, end] = [longest.start, longest.start.saturating_add(longest.duration).saturating_add(999)].map(seconds);
    let tid = query.catalog[longest.thread].tid;
    let flags = format!("--critical-path --tid {tid} --time {start}..{end}");
    format!("\n{}\n", style.paint(Ink::Dim, &format!("To see what held up the first: report {flags}")))
}

pub fn write_json(
    query: &Query,
    slowest: &Slowest,
    saturated: Option<&Slowest>,
    warnings: &[String],
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let measure = &slowest.measure;
    let total: Result<u64> = query.weights(measure).map(|weights| weights.total.weight);
    let rows = |list: &Slowest| Value::from_iter(list.events.iter().map(|event| row_json(query, event)));
    let mut report = json!({
        "metric": measure.name(), "unit": measure.unit(), "total": total?, "events": slowest.candidates,
        "warnings": warnings, "rows": rows(slowest),
    });
    if let Some(saturated) = saturated {
        report["saturated"] = rows(saturated);
    }
    Ok(write_line(&report, out)?)
}

fn row_json(query: &Query, event: &SlowEvent) -> Value {
    let (catalog, times, culprit) = (query.catalog, event.times, event.culprit);
    let (thread, cause) = (&catalog[event.thread], culprit.and_then(|culprit| culprit.cause));
    let stack = |stack| Vec::from_iter(frames(catalog, stack));
    let mut row = json!({
        "name": event.name, "subject": event.subject, "start": event.start, "duration": event.duration,
        "cpu": times.map(|all| all.cpu), "runqueue": times.map(|all| all.runqueue), "wait": times.map(|all| all.wait),
        "pid": catalog[thread.process].pid, "tid": thread.tid, "comm": thread.name,
        "stack": stack(event.explaining_stack()), "entry_stack": stack(event.entry_stack),
        "state": culprit.map(|culprit| culprit.state.name()), "state_time": culprit.and_then(|culprit| culprit.time),
        "object": cause.map(|(cause, _)| &*catalog[cause.object]).filter(|object| !object.is_empty()),
        "waker": cause.and_then(|(_, waker)| waker_json(query, waker)),
    });
    if let Some(calls) = event.callbacks {
        row["callbacks"] = calls.into();
    }
    row
}
