//! `stacks`: what every thread is doing at one moment, as text or JSON.

use super::script::frames;
use super::text::{Ink, Style, counted, escape};
use super::{caveats, json, trace};
use crate::profile::{Catalog, StackId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;
use std::io::{self, Write};

/// A group of equal threads names this many of them.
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
            writeln!(out, "  {}", escape(&format!("{} {}", thread.label(), thread.activity(&by_tid))))?;
        }
    }
    for Group { members, activity, stack } in groups(moment, &by_tid) {
        writeln!(out, "\n{}", style.paint(Ink::Bold, &escape(&heading(&members))))?;
        write!(out, "  {}\n{stack}", escape(&activity))?;
    }
    out.write_all(caveats::render(&moment.warnings, style).as_bytes())
}

/// Threads that do the same thing at the same place.
struct Group<'a> {
    members: Vec<&'a ThreadNow>,
    activity: String,
    stack: String,
}

/// First come deadlocked threads, then those with a holder, the holders, the running ones, and the rest.
fn groups<'a>(moment: &'a Moment, by_tid: &FxHashMap<u32, &ThreadNow>) -> Vec<Group<'a>> {
    let mut members: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for thread in &moment.threads {
        let stack = String::from_iter(frames(moment.catalog, thread.stack).map(|frame| trace::frame_line(&frame)));
        members.entry((thread.activity(by_tid), stack)).or_default().push(thread);
    }
    let holders = FxHashSet::from_iter(moment.threads.iter().filter_map(ThreadNow::live_holder));
    let rank = |thread: &&ThreadNow| {
        let is_deadlocked = moment.deadlocks.iter().any(|cycle| cycle.contains(&thread.tid));
        let reasons = [
            is_deadlocked,
            thread.holder != HeldBy::Unknown,
            holders.contains(&thread.tid),
            thread.waits_for.is_none(),
        ];
        (reasons.iter().position(|&holds| holds).unwrap_or(reasons.len()), thread.tid)
    };
    let groups = members.into_iter().map(|((activity, stack), members)| Group { members, activity, stack });
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|group| group.members.iter().map(rank).min());
    groups
}

fn heading(members: &[&ThreadNow]) -> String {
    let first = members[0];
    let mut names = Vec::from_iter(members.iter().take(MOST_NAMED).map(|thread| thread.label())).join(", ");
    if members.len() > MOST_NAMED {
        names += &format!(" and {} more", members.len() - MOST_NAMED);
    }
    let count = if members.len() > 1 { format!("{} threads: ", members.len()) } else { String::new() };
    match members {
        _ if members.iter().all(|it| it.pid == first.pid) => {
            format!("{count}{names} in {} [{}]", first.process, first.pid)
        }
        _ if members.iter().all(|it| it.process == first.process) => format!("{count}{names} in {}", first.process),
        _ => format!("{count}{names}"),
    }
}
