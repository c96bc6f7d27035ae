//! The summary's lines on where the wall time went: the critical path, the waits, and what slowed the run from outside.

use super::parts::{Line, Summary, item, lead, site};
use crate::profile::{Catalog, WaitReason};
use crate::query::{self, Amount, LongWait, Measure, Query, Result, State, WaitCause, WokenBy, percent};
use crate::views::caveats::UNSEEN_WAKEUPS;
use crate::views::text::{clip_middle, duration, percentage, share};

const PATH_PARTS: usize = 4;
const OBJECT_WIDTH: usize = 48;
/// Less than this is within the resolution of /proc/stat, or the cost of starting.
const NOTICEABLE: u64 = 50_000_000;

/// A path needs wakers. And a machine has no last thread that the others were holding up.
pub(super) fn has_path(summary: &Summary) -> Result<bool> {
    let is_of_machine = summary.query.catalog.runs.iter().any(|run| run.recorded.machine);
    Ok(summary.has(&Measure::Wait) && !is_of_machine && query::has_wakers(summary.query)?)
}

/// The largest parts of the critical path, if there is one.
fn path_parts<'q>(summary: &Summary<'q>) -> Result<Vec<((State, LongWait<'q>), Amount)>> {
    let query = summary.query;
    if !has_path(summary)? {
        return Ok(Vec::new());
    }
    let total = summary.total(&Measure::CriticalPath)?;
    let mut parts = query::path_parts(query, PATH_PARTS)?;
    parts.retain(|(_, time)| percent(time.weight, total) >= 2.0);
    Ok(parts)
}

/// Whether a server's critical path says anything: it does if a script ran the server and a load that it held up.
pub(super) fn has_telling_path(summary: &Summary) -> Result<bool> {
    let query = summary.query;
    if query.catalog.runs.iter().any(|run| run.command.is_empty()) || query.filter.no_idle || !query::has_wakers(query)?
    {
        return Ok(false);
    }
    let (idle, rest) = query::idle_part_of_path(query)?;
    Ok(idle < rest / 4)
}

pub(super) fn critical_path(summary: &Summary) -> Result<Vec<Line>> {
    let parts = path_parts(summary)?;
    if parts.is_empty() {
        return Ok(Vec::new());
    }
    let total = summary.query.weights(&Measure::CriticalPath)?.total;
    let mut lines = vec![lead("wall", duration(total.weight), "went to these, along the critical path")];
    for ((state, part), time) in parts {
        let figure = share(time, total);
        match state {
            State::Blocked(_) => lines.extend(wait_lines(summary, figure, &part)),
            _ => lines.push(item(figure, format!("{}: {}", program(&part), state.name()))),
        }
    }
    Ok(lines)
}

pub(super) fn waits(summary: &Summary) -> Result<Vec<Line>> {
    let blocked = if summary.has(&Measure::Wait) { summary.total(&Measure::Wait)? } else { 0 };
    if blocked == 0 {
        return Ok(Vec::new());
    }
    let on_path = path_parts(summary)?;
    let limits = match on_path.is_empty() {
        _ if summary.quality.has_unseen_wakeups => format!("; {UNSEEN_WAKEUPS}"),
        true => String::new(),
        false => "; idle ones are not listed".into(),
    };
    let mut lines = vec![lead("wait", duration(blocked), format!("over all threads{limits}"))];
    let mut waits = query::long_waits(summary.query, usize::MAX)?;
    let longest = waits.first().map_or(0, |(_, time)| time.weight);
    let is_disk = |wait: &LongWait| wait.cause.reason == WaitReason::Disk;
    waits.retain(|(wait, time)| {
        percent(time.weight, longest) >= if is_disk(wait) { 0.1 } else { 1.0 }
            && on_path.iter().all(|((_, said), _)| said != wait)
    });
    let mut shown = if on_path.is_empty() { 3 } else { 2 };
    // Other waits may be idleness, but a wait for the disk never is, so the longest of those is always shown.
    // Every JVM reads its own files, so there it does not take the place of a lock.
    if let Some(disk) = waits.iter().position(|(wait, _)| is_disk(wait)).filter(|&rank| rank >= shown) {
        shown += usize::from(waits[shown - 1].0.is_jvm_lock);
        waits.swap(disk, shown - 1);
    }
    for (wait, time) in waits.iter().take(shown) {
        lines.extend(wait_lines(summary, duration(time.weight), wait));
    }
    Ok(lines)
}

/// The lines for one wait. If the first would be too long, the file and the waker get lines of their own.
fn wait_lines(summary: &Summary, figure: String, wait: &LongWait) -> Vec<Line> {
    let what = format!("{}: {}", program(wait), what(summary.query.catalog, wait.cause, true));
    // The file's name comes last, and must not be the part that is clipped.
    let (what, object) = match what.split_once(" (").filter(|_| what.len() > summary.text_width) {
        Some((syscall, object)) => {
            (syscall.to_owned(), Some(format!("on {}", object.strip_suffix(')').unwrap_or(object))))
        }
        None => (what, None),
    };
    let waker = waker(wait.cause).map(|waker| match &wait.waker_site[..] {
        [] => waker,
        functions => format!("{waker} in {}", site(summary, functions)),
    });
    let at = (!wait.site.is_empty()).then(|| format!("at {}", site(summary, &wait.site)));
    let (first, waker) = match waker {
        Some(waker) if what.len() + waker.len() + 2 <= summary.text_width => (format!("{what}, {waker}"), None),
        waker => (what, waker),
    };
    let more = object.into_iter().chain(at).chain(waker).map(|text| item(String::new(), format!("  {text}")));
    [item(figure, first)].into_iter().chain(more).collect()
}

fn program(wait: &LongWait) -> String {
    format!("{} {}", clip_middle(wait.program, 20), wait.subcommand).trim_end().into()
}

/// A wait's cause in words, such as `pipe read, woken by git`.
pub(super) fn describe(catalog: &Catalog, cause: WaitCause) -> String {
    [what(catalog, cause, false)].into_iter().chain(waker(cause)).collect::<Vec<_>>().join(", ")
}

fn what(catalog: &Catalog, cause: WaitCause, with_syscall: bool) -> String {
    let mut text = cause.reason.name().to_owned();
    if let Some(number) = cause.syscall.filter(|_| with_syscall && !cause.reason.is_pause()) {
        text += &format!(" in {}", crate::syscalls::name(number));
    }
    match &*catalog[cause.object] {
        "" => text,
        object => format!("{text} ({})", short_path(object)),
    }
}

/// A long path loses its first folders, since the file's name says most.
pub(super) fn short_path(path: &str) -> String {
    let tail = path.match_indices('/').map(|(slash, _)| &path[slash..]).find(|tail| tail.len() < OBJECT_WIDTH - 12);
    match tail {
        Some(tail) if path.len() > OBJECT_WIDTH - 12 => format!("…{tail}"),
        _ => clip_middle(path, OBJECT_WIDTH).into_owned(),
    }
}

fn waker(cause: WaitCause) -> Option<String> {
    Some(match cause.waker {
        WokenBy::Unknown => return None,
        WokenBy::Timer if cause.reason == WaitReason::Timer => return None,
        WokenBy::Timer => "woken by a timer".into(),
        WokenBy::Interrupt => "woken by an interrupt".into(),
        WokenBy::Outside => "woken from outside".into(),
        WokenBy::Thread(name) => format!("woken by its thread {name}"),
        WokenBy::Process(name, subcommand) => format!("woken by {name} {subcommand}").trim_end().into(),
    })
}

/// Lines on what slowed the run from outside. The figures cover the whole run, so they are left out if there is a
/// filter.
pub(super) fn interference(summary: &Summary) -> Result<Vec<Line>> {
    let run = match &summary.query.catalog.runs[..] {
        [run] if !summary.query.filter.is_partial() => run,
        _ => return Ok(Vec::new()),
    };
    let measured = run.interference;
    let large = |time: Option<u64>, whole, least| time.filter(|&t| t >= NOTICEABLE && percent(t, whole) >= least);
    let mut lines = Vec::new();
    if let Some(time) = large(measured.throttled_ns, run.duration, 1.0) {
        lines.push(lead("throttled", duration(time), "by the cgroup's CPU limit, summed over CPUs; it shows as runq"));
    }
    let wanted = measured.machine_busy_ns.unwrap_or(0).saturating_add(measured.steal_ns.unwrap_or(0));
    if let Some(time) = large(measured.steal_ns, wanted, 5.0) {
        let text = format!("the hypervisor withheld {} of this machine's CPU time", percentage(time, wanted));
        lines.push(lead("steal", duration(time), text));
    }
    if let Some(time) = large(measured.recorder_cpu_ns, run.duration, 10.0) {
        let text = format!("of CPU for recording, {} of one core", percentage(time, run.duration));
        lines.push(lead("wallprof", duration(time), text));
    }
    Ok(lines)
}

/// What one part of the critical path was, and its call site.
pub fn path_row(query: &Query, state: State, part: &LongWait) -> (String, String) {
    let doing = match state {
        State::Blocked(_) => [what(query.catalog, part.cause, true)].into_iter().chain(waker(part.cause)).collect(),
        State::Cpu if part.site.is_empty() => vec!["cpu, with no user stack".to_owned()],
        _ => vec![state.name().to_owned()],
    };
    let names: Vec<_> = part.site.iter().map(|&id| clip_middle(&query.functions[id].name, 56)).collect();
    (format!("{}: {}", program(part), doing.join(", ")), names.join(" < "))
}
