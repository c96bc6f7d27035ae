//! The page's table of waits. Each site says what `query` makes of it: whether it is idle, which waits are like it, and
//! which lock or file it is for.

use super::columns::Kind::{Amount, Time};
use super::columns::{Numbering, SitedRows};
use super::encoder::Encoder;
use crate::profile::{ThreadId, Wait, Waker};
use crate::query::{FunctionId, LockName, LockStacks, LongWait, Result, WaitKey, WokenBy, awaited_file, program_name};
use crate::syscalls;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

const KEYS: [&str; 12] = [
    "stack",
    "thread",
    "reason",
    "isIdle",
    "kind",
    "wakerKind",
    "waker",
    "wakerStack",
    "file",
    "lock",
    "waiter",
    "holder",
];

/// The lists that sites refer to.
struct Kinds<'q> {
    stacks: LockStacks<'q>,
    /// Each with whether it is idle.
    waits: Numbering<Option<(LongWait<'q>, bool)>>,
    locks: Numbering<Option<LockName<'q>>>,
    /// A program, and the functions in which it waits for a lock or lets go of one.
    lock_sites: Numbering<(&'q str, Vec<FunctionId>)>,
}

impl<'q> Kinds<'q> {
    fn site(&mut self, encoder: &mut Encoder<'q>, key: &WaitKey, is_idle: bool) -> [u32; KEYS.len()] {
        let (query, catalog) = (encoder.query, encoder.query.catalog);
        let [waker_kind, waker, waker_stack] = match key.waker {
            Waker::Unknown => [0; 3],
            Waker::Interrupt => [1, 0, 0],
            Waker::Timer => [2, 0, 0],
            Waker::Outside => [3, 0, 0],
            Waker::Thread(thread, stack) => [4, thread.0, encoder.node(stack)],
        };
        let kind = self.waits.id(Some((LongWait::of(query, key), is_idle)));
        let file = awaited_file(query, key).map_or(0, |name| encoder.files.id(name.into()));
        let lock = self.locks.id(self.stacks.lock(key));
        let mut site = |thread: ThreadId, stack| {
            let program = program_name(&catalog[catalog[thread].process]);
            if lock == 0 { 0 } else { self.lock_sites.id((program, self.stacks.site(stack))) }
        };
        let waiter = site(key.thread, key.stack);
        let holder = if let Waker::Thread(thread, stack) = key.waker { site(thread, stack) } else { 0 };
        let (stack, thread, reason) = (encoder.node(key.stack), key.thread.0, key.reason as u32);
        [stack, thread, reason, is_idle.into(), kind, waker_kind, waker, waker_stack, file, lock, waiter, holder]
    }
}

pub fn add_waits(encoder: &mut Encoder) -> Result<()> {
    let (query, mut sites) = (encoder.query, FxHashMap::default());
    let idle = query.idle_waits()?;
    let (waits, locks, lock_sites) = Default::default();
    let mut kinds = Kinds { stacks: LockStacks::new(query), waits, locks, lock_sites };
    let mut rows =
        SitedRows::new(KEYS, [("start", Time), ("blocked", Amount), ("runqueue", Amount), ("switches", Amount)]);
    query.for_each_row(|row: &Wait| {
        // Later waits stay, since the critical path is walked from the end of the run.
        if row.start.saturating_add(row.blocked).saturating_add(row.runqueue) >= query.time_window().0 {
            let site = sites.entry(WaitKey::of(row)).or_insert_with_key(|key| kinds.site(encoder, key, idle.has(key)));
            rows.push(*site, [row.start, row.blocked, row.runqueue, row.switches.into()]);
        }
    })?;
    rows.add_to(encoder.tables, "waits");

    let mut path_parts = Numbering::default();
    let waits = Vec::from_iter(kinds.waits.values.into_iter().flatten().map(|(wait, is_idle)| {
        let part = path_parts.id(Some(wait.clone().on_path()));
        describe_wait(encoder, &wait, is_idle, part)
    }));
    encoder.list("waits", [Value::Null].into_iter().chain(waits));
    let locks = kinds.locks.values.into_iter().map(|lock| {
        let LockName { name, kind, owner } = lock?;
        Some(json!({"name": name, "kind": kind.name(), "owner": owner, "maySignal": kind.may_signal()}))
    });
    encoder.list("locks", locks);
    let lock_sites = kinds.lock_sites.values.iter();
    encoder.list("lockSites", lock_sites.map(|(program, site)| json!({"program": program, "site": numbers(site)})));
    Ok(())
}

fn numbers(functions: &[FunctionId]) -> Vec<u32> {
    functions.iter().map(|id| id.0).collect()
}

fn describe_wait(encoder: &Encoder, wait: &LongWait, is_idle: bool, path_part: u32) -> Value {
    let task = |program: &str, subcommand: &str| format!("{program} {subcommand}").trim_end().to_owned();
    let waker = match wait.cause.waker {
        WokenBy::Unknown => String::new(),
        WokenBy::Interrupt => "an interrupt".into(),
        WokenBy::Timer => "a timer".into(),
        WokenBy::Outside => "a task outside".into(),
        WokenBy::Thread(name) if name == wait.program => "another thread".into(),
        WokenBy::Thread(name) => format!("its thread {name}"),
        WokenBy::Process(program, subcommand) => task(program, subcommand),
    };
    json!({
        "program": task(wait.program, wait.subcommand), "reason": wait.cause.reason as u32, "isIdle": is_idle,
        "call": wait.cause.syscall.map(syscalls::name).unwrap_or_default(),
        "object": &*encoder.query.catalog[wait.cause.object], "site": numbers(&wait.site), "waker": waker,
        "isWokenByThread": matches!(wait.cause.waker, WokenBy::Thread(_) | WokenBy::Process(..)),
        "wakerSite": numbers(&wait.waker_site), "pathPart": path_part,
    })
}
