//! `wallprof stacks`: says from a snapshot what each thread waits for, who holds that, and which threads are deadlocked.

mod deadlocks;
mod futexes;

use crate::capture::snapshot::{Awaited, Holder, SeenThread};
use crate::profile::{Loss, Sample, StackId, Wait, WaitReason};
use crate::query::{Filter, JvmWait, LockKind, Query, process_label};
use crate::record::Snapshot;
use crate::views::stacks::{HeldBy, Moment, ThreadNow};
use anyhow::Result;
use rustc_hash::FxHashMap;

const UNKNOWN_JAVA_HOLDERS: &str = "the holders of Java's monitors and locks are not read, so no deadlock among them is \
                                    found; `jcmd PID Thread.print -l` names them";

pub fn explain(Snapshot { profile, threads: seen }: &Snapshot) -> Result<Moment<'_>> {
    let (catalog, query) = (&profile.catalog, Query::new(profile, Filter::default())?);
    let (mut stacks, mut waits, mut warnings) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
    profile.for_each(|sample: &Sample| _ = stacks.insert(catalog[sample.thread].tid, sample.stack))?;
    profile.for_each(|wait: &Wait| _ = waits.insert(catalog[wait.thread].tid, *wait))?;
    profile.for_each(|loss: &Loss| warnings.push(catalog[loss.reason].to_string()))?;
    let labels = FxHashMap::from_iter(catalog.processes.iter().map(|process| (process.pid, process_label(process))));

    let (mut threads, mut stuck_behind) = (Vec::new(), FxHashMap::default());
    for thread in seen {
        let (pid, tid, wait) = (thread.task.pid, thread.task.tid, waits.get(&thread.task.tid));
        let described = wait.map(|wait| describe(thread, wait, &query));
        let (waits_for, relation, holder) =
            described.map_or((None, "", Holder::Unknown), |(what, relation, holder)| (Some(what), relation, holder));
        let has_timeout = matches!(&thread.awaited, Awaited::Futex(futex) if futex.has_timeout);
        if let (Holder::Thread(holder), true, false) = (holder, thread.has_stayed, has_timeout) {
            stuck_behind.insert(tid, holder);
        }
        threads.push(ThreadNow {
            pid,
            tid,
            name: String::from_utf8_lossy(&thread.task.name).into(),
            process: labels.get(&pid).cloned().unwrap_or_default(),
            state: state_name(thread.state),
            waits_for: waits_for.filter(|_| !matches!(thread.state, 'T' | 't')),
            holder: match holder {
                Holder::Thread(tid) | Holder::Process(tid) => HeldBy::Live(tid),
                Holder::Absent(id) => HeldBy::Absent(id),
                Holder::Unknown => HeldBy::Unknown,
            },
            relation,
            kernel_function: thread.kernel_function.clone(),
            stack: wait.map(|wait| wait.stack).or(stacks.get(&tid).copied()).unwrap_or(StackId::EMPTY),
            problem: thread.problem.clone(),
        });
    }
    let is_for_java_lock = |wait: &&Wait| {
        matches!(futexes::awaited_in_jvm(wait, &query), Some(JvmWait::Monitor | JvmWait::Lock | JvmWait::ReadWriteLock))
    };
    warnings.extend(waits.values().find(is_for_java_lock).map(|_| UNKNOWN_JAVA_HOLDERS.into()));
    Ok(Moment { catalog, threads, deadlocks: deadlocks::cycles(&stuck_behind), warnings })
}

/// What the thread waits for, the words that lead from that to its holder, and the holder.
fn describe(thread: &SeenThread, wait: &Wait, query: &Query) -> (String, &'static str, Holder) {
    let what = match (&thread.awaited, wait.reason) {
        (Awaited::FileLock(_), _) => "file lock",
        (_, WaitReason::PipeRead) => "data in",
        (_, WaitReason::PipeWrite) => "room in",
        (_, WaitReason::Poll) => "events",
        (_, WaitReason::Unknown) => "something unknown",
        (_, reason) => reason.name(),
    };
    let what = format!("{what} {}", query.catalog[wait.object]).trim_end().to_owned();
    match &thread.awaited {
        _ if wait.reason == WaitReason::Gil => (wait.reason.name().into(), "", Holder::Unknown),
        _ if wait.reason == WaitReason::Collector => ("the garbage collector".into(), "", Holder::Unknown),
        _ if wait.reason == WaitReason::Safepoint => ("the end of a safepoint".into(), "", Holder::Unknown),
        _ if wait.reason == WaitReason::Timer => (what, "", Holder::Unknown),
        Awaited::Futex(futex) => match futexes::describe(futex, wait, query) {
            (LockKind::Join, what, holder) => (what, "which is", holder),
            (_, what, holder) => (what, "held by", holder),
        },
        &Awaited::FileLock(holder) => (what, "held by", holder),
        &Awaited::Child(holder) => (what, "which is", holder),
        &Awaited::Pipe(holder) => (what, "whose other end is with", holder),
        Awaited::Other => (what, "", Holder::Unknown),
    }
}

fn state_name(letter: char) -> &'static str {
    match letter {
        'R' => "running",
        'D' => "uninterruptible",
        'T' => "stopped",
        't' => "traced",
        _ => "sleeping",
    }
}
