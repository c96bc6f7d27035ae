//! `stacks`: what every thread is doing at one moment, as text or JSON.

use super::script::frames;
use super::text::{Ink, Style, counted, escape};
use super::{caveats, json, trace};
use crate::profile::{Catalog, StackId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;
use std::io::{self, Write};

/// The most threads that a line names, and the most lines without a holder that a group has.
const MOST_NAMED: usize = 8;

pub struct Moment<'a> {
    pub catalog: &'a Catalog,
    pub threads: Vec<ThreadNow>,
    /// Lists of tids, in which each waits for the next and the last for the first.
    pub deadlocks: Vec<Vec<u32>>,
    pub warnings: Vec<String>,
}

pub struct ThreadNow {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// Its process's command line.
    pub process: String,
    pub state: &'static str,
    pub waits_for: Option<String>,
    pub holder: HeldBy,
    /// The words that lead from what it waits for to the holder.
    pub relation: &'static str,
    pub kernel_function: Option<String>,
    pub stack: StackId,
    /// Why it has no stack.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum HeldBy {
    Unknown,
    Live(u32),
    /// The id of a thread that has ended, or that was left behind by a fork.
    Absent(u32),
}

impl ThreadNow {
    fn label(&self) -> String {
        format!("{} [{}]", self.name, self.tid)
    }

    fn live_holder(&self) -> Option<u32> {
        if let HeldBy::Live(tid) = self.holder { Some(tid) } else { None }
    }

    fn activity(&self, by_tid: &FxHashMap<u32, &Self>) -> String {
        let mut text = self.waits_for.as_ref().map_or(self.state.into(), |what| format!("waits for {what}"));
        let relation = self.relation;
        match self.holder {
            HeldBy::Live(tid) => {
                let holder = by_tid.get(&tid).map_or(format!("[{tid}], outside these processes"), |it| it.label());
                text += &format!(", {relation} {holder}");
            }
            HeldBy::Absent(id) => text += &format!(", {relation} [{id}], which has ended or was left behind by a fork"),
            HeldBy::Unknown => {}
        }
        if let Some(function) = &self.kernel_function {
            text += &format!(", uninterruptibly in {function}");
        }
        if let Some(problem) = &self.problem {
            text += &format!("; no stack: {problem}");
        }
        text
    }
}

pub fn write_json(moment: &Moment, out: &mut impl Write) -> io::Result<()> {
    let threads = moment.threads.iter().map(|thread| {
        json!({
            "pid": thread.pid,
            "tid": thread.tid,
            "comm": thread.name,
            "state": thread.state,
            "waits_for": thread.waits_for,
            "holder": thread.live_holder(),
            "absent_holder": if let HeldBy::Absent(id) = thread.holder { Some(id) } else { None },
            "problem": thread.problem,
            "stack": Vec::from_iter(frames(moment.catalog, thread.stack)),
        })
    });
    let Moment { deadlocks, warnings, .. } = moment;
    json::write_line(&json!({"threads": Vec::from_iter(threads), "deadlocks": deadlocks, "warnings": warnings}), out)
}

pub fn write_text(moment: &Moment, style: Style, out: &mut impl Write) -> io::Result<()> {
    let by_tid = FxHashMap::from_iter(moment.threads.iter().map(|thread| (thread.tid, thread)));
    let processes = FxHashSet::from_iter(moment.threads.iter().map(|thread| thread.pid)).len();
    let (threads, processes) = (counted(by_tid.len() as u64, "thread"), counted(processes as u64, "process"));
    let verdict = match moment.deadlocks.len() {
        0 => "no deadlock found".into(),
        count => counted(count as u64, "deadlock"),
    };
    writeln!(out, "{}", style.paint(Ink::Bold, &format!("{threads} in {processes}, {verdict}")))?;
    for cycle in &moment.deadlocks {
        writeln!(out, "\n{}", style.paint(Ink::Warning, "Deadlock"))?;
        for thread in cycle.iter().map(|tid| by_tid[tid]) {
            writeln!(out, "  {}", escape(&format!("{}: {}", thread.label(), thread.activity(&by_tid))))?;
        }
    }
    for (stack, members) in groups(moment) {
        writeln!(out, "\n{}", style.paint(Ink::Bold, &escape(&heading(&members))))?;
        for line in activities(&members, &by_tid) {
            writeln!(out, "  {}", escape(&line))?;
        }
        out.write_all(stack.as_bytes())?;
    }
    out.write_all(caveats::render(&moment.warnings, style).as_bytes())
}

/// The threads that have each key, in the order in which the keys first come.
fn group_by<'a>(threads: &[&'a ThreadNow], key: impl Fn(&ThreadNow) -> String) -> Vec<(String, Vec<&'a ThreadNow>)> {
    let (mut groups, mut places) = (Vec::new(), FxHashMap::default());
    for &thread in threads {
        let place = *places.entry(key(thread)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(thread);
    }
    groups
}

/// Each stack as text, with its threads. First come deadlocked threads, then those with a holder, the holders, the
/// running ones, and the rest.
fn groups<'a>(moment: &'a Moment) -> Vec<(String, Vec<&'a ThreadNow>)> {
    let holders = FxHashSet::from_iter(moment.threads.iter().filter_map(ThreadNow::live_holder));
    let mut threads = Vec::from_iter(&moment.threads);
    threads.sort_by_cached_key(|thread| {
        let is_deadlocked = moment.deadlocks.iter().any(|cycle| cycle.contains(&thread.tid));
        let (has_holder, is_holder) = (thread.holder != HeldBy::Unknown, holders.contains(&thread.tid));
        [is_deadlocked, has_holder, is_holder, thread.waits_for.is_none(), true].iter().position(|&is_so| is_so)
    });
    group_by(&threads, |thread| frames(moment.catalog, thread.stack).map(|frame| trace::frame_line(&frame)).collect())
}

fn heading(members: &[&ThreadNow]) -> String {
    let (first, count) = (members[0], counted(members.len() as u64, "thread"));
    match members {
        _ if members.iter().all(|it| it.pid == first.pid) => format!("{count} of {} [{}]", first.process, first.pid),
        _ if members.iter().all(|it| it.process == first.process) => format!("{count} of {}", first.process),
        _ => count,
    }
}

/// A line for each thing that the threads of a group do. One that names a holder is never left out.
fn activities(members: &[&ThreadNow], by_tid: &FxHashMap<u32, &ThreadNow>) -> Vec<String> {
    let (mut lines, mut left_out) = (Vec::new(), 0);
    for (activity, alike) in group_by(members, |thread| thread.activity(by_tid)) {
        if lines.len() >= MOST_NAMED && alike[0].holder == HeldBy::Unknown {
            left_out += alike.len();
            continue;
        }
        let names = Vec::from_iter(alike.iter().take(MOST_NAMED).map(|thread| thread.label())).join(", ");
        lines.push(match alike.len().saturating_sub(MOST_NAMED) {
            0 => format!("{names}: {activity}"),
            more => format!("{names} and {more} more: {activity}"),
        });
    }
    lines.extend((left_out > 0).then(|| format!("and {left_out} more; --json lists all")));
    lines
}
