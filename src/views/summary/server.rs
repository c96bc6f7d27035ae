//! What the summary says of a server: the waits that delay its work, its pools, and its idle time.

use super::parts::{Line, Summary, item, lead, name};
use super::waits::short_path;
use crate::profile::{WaitReason, Waker};
use crate::query::{self, FunctionId, Measure, Pool, PoolWait, PoolWaker, Result, percent, program_name};
use crate::views::grid::{Align, Grid};
use crate::views::text::{Ink, Style, clip, count, counted, duration, escape, percentage};
use std::collections::BTreeSet;
use unicode_width::UnicodeWidthStr;

pub(super) const SHOWN_WAITS: usize = 4;
const SHOWN_POOLS: usize = 8;
const LABEL_WIDTH: usize = 40;
/// A wait under this percentage of the longest one is not listed.
pub(super) const LEAST_WAIT: f64 = 2.0;
const LEAST_DISK_WAIT: f64 = 0.1;
/// A process that is busy for less than this percentage of the recording does nothing.
const STILL: f64 = 0.1;
/// A second holder is named if it caused this percentage of a wait.
const LEAST_HOLDER: f64 = 10.0;

/// The figures that the parts on a server share.
pub(super) struct Server<'s> {
    summary: &'s Summary<'s>,
    pools: Vec<Pool>,
    waits: Vec<PoolWait>,
    total: Pool,
}

impl<'s> Server<'s> {
    pub fn new(summary: &'s Summary<'s>) -> Result<Self> {
        let (pools, mut total) = (query::pools(summary.query, &summary.cpu)?, Pool::default());
        pools.iter().for_each(|pool| total.absorb(pool));
        Ok(Self { summary, pools, waits: query::pool_waits(summary.query)?, total })
    }

    /// Whether it used a tenth of a CPU. Below that, CPU time explains no slowness.
    pub fn is_cpu_notable(&self) -> bool {
        self.total.cpu > self.summary.query.duration() / 10
    }

    /// The time in waits that delay work, and the lines on them.
    pub fn delays(&self) -> Result<(u64, Vec<Line>)> {
        let mut waits = Vec::from_iter(self.waits.iter().filter(|wait| !wait.is_idle));
        let serving = BTreeSet::from_iter(self.pools.iter().filter(|pool| pool.serves).map(|pool| pool.id));
        waits.sort_by_key(|wait| !serving.contains(&wait.pool));
        let (delayed, first) = (self.total.delayed, waits.first().map_or(0, |wait| wait.blocked));
        let mut lines = vec![match percentage(delayed, self.total.busy()) {
            _ if delayed == 0 => lead("delayed", "0".into(), "no thread was seen to wait while it had work"),
            share => lead("delayed", duration(delayed), format!("waiting with work in hand, {share} of the busy time")),
        }];
        // The disk gets slower under load, so the longest wait for it is shown even if it is short.
        let disk = waits.iter().position(|wait| wait.reason == WaitReason::Disk);
        for (rank, wait) in waits.into_iter().enumerate() {
            let share = percent(wait.blocked, first.max(self.total.cpu));
            if rank < SHOWN_WAITS && share >= LEAST_WAIT || Some(rank) == disk && share >= LEAST_DISK_WAIT {
                lines.extend(self.wait_lines(wait));
            }
        }
        lines.extend(self.blind_spot()?.iter().map(|&text| item(String::new(), text.into())));
        Ok((delayed, lines))
    }

    /// What this recording cannot show of a delay, and how to see that.
    fn blind_spot(&self) -> Result<&'static [&'static str]> {
        let summary = self.summary;
        let has_peers =
            |wait: &PoolWait| wait.wakers.iter().any(|one| one.waker != Waker::Timer) || wait.wakers.is_empty();
        let is_event_loop = |wait: &PoolWait| wait.is_idle && wait.reason == WaitReason::Poll && wait.count > 1;
        let has_event_loop = self.waits.iter().any(|wait| is_event_loop(wait) && has_peers(wait));
        let has_goroutines = query::runs_goroutines(summary.query)?;
        // Waits and CPU time that fill a quarter of the recording are an answer already.
        let is_explained = self.total.delayed.saturating_add(self.total.cpu) > summary.query.duration() / 4;
        let is_stuck = |wait: &PoolWait| wait.is_lock && wait.count == 0 && wait.blocked > summary.query.duration() / 2;
        Ok(if self.waits.iter().any(is_stuck) {
            &[
                "a wait for a lock began before the recording; `wallprof stacks -p PID` names its holder, and any deadlock",
            ]
        } else if has_goroutines && !summary.has(&Measure::GoroutineWait) {
            &["a goroutine that waits leaves its thread idle; record with --goroutines to see its waits"]
        } else if has_event_loop && !(is_explained || has_goroutines || summary.has(&Measure::Syscalls)) {
            &[
                "an event loop awaits requests and replies in one call, so a slow upstream server counts as idle time;",
                "record with --syscalls to time each upstream's replies",
            ]
        } else {
            &[]
        })
    }

    /// Whether it did nothing at all. It may be stuck, and then its idle waits are the answer.
    pub fn is_still(&self) -> bool {
        // Many idle threads must not hide one that works, so the measure is the length of the recording.
        percent(self.total.busy(), self.summary.query.duration()) < STILL
    }

    pub fn idle(&self) -> Vec<Line> {
        let (total, mut lines) = (&self.total, Vec::new());
        if total.idle > 0 {
            lines.push(lead("idle", duration(total.idle), "waiting for work; --no-idle leaves it out of any report"));
            let shown = if self.is_still() { SHOWN_WAITS } else { 0 };
            let idle = self.waits.iter().filter(|wait| wait.is_idle);
            lines.extend(idle.take(shown).flat_map(|wait| self.wait_lines(wait)));
        }
        if total.unknown > 0 {
            lines.push(lead("unknown", duration(total.unknown), "in waits without a stack, which may be idle or not"));
        }
        lines
    }

    fn wait_lines(&self, wait: &PoolWait) -> Vec<Line> {
        let mut what = if wait.is_lock { "lock" } else { wait.reason.name() }.to_owned();
        match wait.syscall.filter(|_| !wait.is_lock).map(crate::syscalls::name) {
            // To the kernel, a condition variable is a lock too.
            Some(syscall) if wait.reason == WaitReason::Lock => what = format!("blocked in {syscall}"),
            Some(_) if wait.reason.is_pause() => {}
            Some(syscall) => what += &format!(" in {syscall}"),
            None => {}
        }
        let mut object = self.objects(wait).filter(|_| wait.is_lock || wait.reason != WaitReason::Lock);
        if let Some(name) = object.take_if(|name| name.width() < LABEL_WIDTH && (wait.is_lock || wait.count <= 1)) {
            what += &if wait.is_lock { format!(" {name}") } else { format!(" ({name})") };
        }
        if wait.count > 1 {
            what += &format!(", {} of {} on average", counted(wait.count, "wait"), duration(wait.blocked / wait.count));
        }
        let room = self.summary.text_width.saturating_sub(what.width() + 2).clamp(LABEL_WIDTH / 2, LABEL_WIDTH);
        let first = item(duration(wait.blocked), format!("{}: {what}", clip(&self.label_of(wait.pool), room)));
        let at = (!wait.trail.is_empty()).then(|| self.with_trail("  at".into(), &wait.trail));
        let wakers = wait.wakers.iter().take(if wait.is_lock { 2 } else { 1 });
        let wakers = wakers.filter(|waker| percent(waker.blocked, wait.blocked) >= LEAST_HOLDER);
        let more = object
            .map(|name| format!("  on {name}"))
            .into_iter()
            .chain(at)
            .chain(wakers.filter_map(|waker| self.waker_line(wait, waker)));
        [first].into_iter().chain(more.map(|text| item(String::new(), text))).collect()
    }

    /// The lock, file or peer that was waited for.
    fn objects(&self, wait: &PoolWait) -> Option<String> {
        let names = Vec::from_iter(wait.objects.iter().map(|&object| &*self.summary.query.catalog[object]));
        // An inode number tells people nothing.
        let first = *names.first().filter(|name| !name.starts_with("pipe:[") && !name.starts_with("anon_inode:"))?;
        let peer = first.split_once("->").and_then(|(_, peer)| peer.strip_suffix(']'));
        let is_shared = |peer: &&str| names.iter().all(|name| name.ends_with(&format!("->{peer}]")));
        Some(match (names.len(), peer.filter(is_shared)) {
            (1, _) => short_path(first),
            (all, Some(peer)) => format!("{} connections to {peer}", count(all as u64)),
            (all, None) => format!("{} and {} more", short_path(first), count(all as u64 - 1)),
        })
    }

    fn waker_line(&self, wait: &PoolWait, waker: &PoolWaker) -> Option<String> {
        let who = match (waker.waker, waker.pool) {
            (_, Some(pool)) if pool == wait.pool => "by another of them".into(),
            // A filter can leave out the waker, and its pool with it.
            (Waker::Thread(thread, _), Some(pool)) if self.pools.iter().all(|other| other.id != pool) => {
                let catalog = self.summary.query.catalog;
                let (program, tid) = (program_name(&catalog[catalog[thread].process]), catalog[thread].tid);
                format!("by {}", clip(&format!("{program}/{tid}"), LABEL_WIDTH))
            }
            (_, Some(pool)) => format!("by {}", clip(&self.label_of(pool), LABEL_WIDTH)),
            (Waker::Timer, _) if wait.reason == WaitReason::Timer => return None,
            (Waker::Timer, _) => "by a timer".into(),
            (Waker::Outside, _) => "from outside".into(),
            _ => return None,
        };
        let is_holder = waker.pool.is_some() && (wait.is_lock || wait.reason == WaitReason::Gil);
        let part = (percent(waker.blocked, wait.blocked) < 90.0).then(|| percentage(waker.blocked, wait.blocked));
        let part = part.map_or_else(String::new, |part| format!(" for {part} of it"));
        let text = format!("  {} {who}{part}", if is_holder { "held" } else { "woken" });
        // Every holder lets go through the same function of a library.
        let query = self.summary.query;
        let is_plumbing = |step: &Option<FunctionId>| step.is_some_and(|id| query.functions[id].is_plumbing);
        let trail = match &waker.trail[..] {
            [] => return Some(text),
            [first, rest @ ..] if is_holder && is_plumbing(first) && !rest.is_empty() => rest,
            trail => trail,
        };
        Some(self.with_trail(text + if is_holder { ", released in" } else { ", in" }, trail))
    }

    /// Appends as many functions as fit the line.
    fn with_trail(&self, start: String, trail: &[Option<FunctionId>]) -> String {
        format!("{start} {}", self.trail_within(trail, self.summary.text_width.saturating_sub(start.width() + 1)))
    }

    fn trail_within(&self, trail: &[Option<FunctionId>], width: usize) -> String {
        let mut names = Vec::from_iter(trail.iter().map(|step| step.map_or("…".into(), |id| name(self.summary, id))));
        // The C library's function alone says too little.
        let least = trail.iter().skip(1).position(Option::is_some).map_or(1, |own| own + 2);
        while names.len() > least && (names.join(" < ").width() > width || trail[names.len() - 1].is_none()) {
            names.pop();
        }
        names.join(" < ")
    }

    fn label_of(&self, id: usize) -> String {
        self.pools.iter().find(|pool| pool.id == id).map_or_else(|| "another thread".into(), label)
    }

    pub fn pool_table(&self, style: Style) -> String {
        let has_unknown = self.total.unknown > 0;
        let figures = ["threads", "busy", "cpu", "runq", "delayed", "idle"].into_iter();
        let figures = figures.chain(has_unknown.then_some("unknown")).map(|heading| (heading, Align::Right));
        let last = if self.total.idle > 0 { "waits for work at" } else { "" };
        let mut grid =
            Grid::with_headings([("pool", Align::Left)].into_iter().chain(figures).chain([(last, Align::Left)]));
        let width = style.width.unwrap_or(usize::MAX);
        let label_width = (width / 3).min(LABEL_WIDTH);
        let mut push = |label: &str, pool: &Pool, place: String| {
            let time = |time| if time == 0 { "0".into() } else { duration(time) };
            let busy = if pool.life > 0 { percentage(pool.busy().min(pool.life), pool.life) } else { "-".into() };
            let idle = if self.summary.query.filter.no_idle { "-".into() } else { time(pool.idle) };
            let label = clip(&escape(label), label_width).into_owned();
            let cells =
                [label, count(pool.threads as u64), busy, time(pool.cpu), time(pool.runqueue), time(pool.delayed)];
            grid.push(
                Ink::Plain,
                cells.into_iter().chain([idle]).chain(has_unknown.then(|| time(pool.unknown))).chain([place]),
            );
        };
        let shown = if self.pools.len() > SHOWN_POOLS { SHOWN_POOLS - 1 } else { self.pools.len() };
        for pool in &self.pools[..shown] {
            let wait = self.waits.iter().find(|wait| wait.is_idle && wait.pool == pool.id);
            let room = width.saturating_sub(label_width + 56);
            push(&label(pool), pool, wait.map_or_else(String::new, |wait| self.trail_within(&wait.trail, room)));
        }
        if shown < self.pools.len() {
            let mut rest = Pool::default();
            self.pools[shown..].iter().for_each(|pool| rest.absorb(pool));
            push(&format!("[{} more pools]", self.pools.len() - shown), &rest, String::new());
        }
        if self.pools.is_empty() { String::new() } else { grid.render(style) }
    }
}

fn label(pool: &Pool) -> String {
    if pool.role.is_empty() { pool.program.clone() } else { format!("{}/{}", pool.program, pool.role) }
}
