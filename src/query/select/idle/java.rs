//! What a wait in a JVM could be.
//!
//! Java's pools often run a second loop as one of their tasks, which selects on sockets or takes further tasks. Its
//! wait is not the outermost, so it needs other evidence. And a pool that always has tasks never waits for one, so its
//! outermost wait may be for a connection that another of its threads must give back.

use super::kinds::WaitKind;
use crate::profile::{Catalog, Language, StackNode, ThreadId, Wait, WaitReason, Waker};
use crate::query::Result;
use crate::query::amount::add;
use crate::query::select::functions::{FunctionId, Functions};
use crate::query::select::jvm::{JvmStack, JvmWait};
use crate::query::tally::{Tallies, Tally, ThreadStack};
use rustc_hash::FxHashSet;

/// A loop takes its next task itself, or in a method that it calls.
const LOOP_DEPTH: usize = 2;

/// The Java methods that were seen to call a method named `run`, as those do that carry out tasks.
pub struct Dispatchers(FxHashSet<FunctionId>);

impl Dispatchers {
    pub fn new(catalog: &Catalog, functions: &Functions) -> Self {
        let method = |node: &StackNode| {
            let is_java = |id: &FunctionId| catalog[functions[*id].module].language == Some(Language::Java);
            functions.of(node.frame).first().copied().filter(is_java)
        };
        let nodes = if functions.has_jvm { &catalog.stacks[..] } else { &[] };
        let runs = nodes.iter().filter(|node| method(node).is_some_and(|id| functions[id].name.ends_with(".run")));
        Self(runs.filter_map(|node| method(&catalog[node.caller])).collect())
    }

    fn takes_task(&self, stack: &JvmStack) -> bool {
        stack.own_methods().take(LOOP_DEPTH).any(|id| self.0.contains(&id))
    }

    /// `None` if the rules for any program apply.
    pub fn kind(&self, stack: &JvmStack, reason: WaitReason) -> Option<WaitKind> {
        let awaited = match (reason, stack.awaited()) {
            (WaitReason::Poll, _) => return stack.selects().then_some(WaitKind::Dispatch),
            (WaitReason::Timer, Some(JvmWait::Sleep)) if !stack.is_in_task() => return None,
            (WaitReason::Lock | WaitReason::Timer, Some(awaited)) => awaited,
            _ => return None,
        };
        Some(match awaited {
            JvmWait::Internal | JvmWait::Work => WaitKind::Standby,
            JvmWait::Monitor | JvmWait::Lock | JvmWait::ReadWriteLock | JvmWait::Mutex => WaitKind::Lock,
            JvmWait::HeldUp | JvmWait::FullQueue => WaitKind::Delay,
            JvmWait::Barrier | JvmWait::Join | JvmWait::Future | JvmWait::Sleep if stack.is_in_task() => {
                WaitKind::Delay
            }
            JvmWait::EmptyQueue if self.takes_task(stack) => WaitKind::Dispatch,
            JvmWait::EmptyQueue | JvmWait::Condition | JvmWait::Parked => WaitKind::Event,
            JvmWait::Semaphore | JvmWait::Barrier | JvmWait::Join | JvmWait::Future => WaitKind::Input,
            JvmWait::Sleep => WaitKind::Sleep,
        })
    }
}

/// The threads and stacks at which a pool's threads mostly wait for each other, to hand back what they share.
/// `pools` has each thread's pool.
pub fn turns(
    catalog: &Catalog,
    functions: &Functions,
    tallies: &Tallies,
    pools: &[usize],
    dispatchers: &Dispatchers,
) -> Result<FxHashSet<ThreadStack>> {
    let mut times: Tally<ThreadStack, [u64; 2]> = Tally::default();
    if functions.has_jvm {
        tallies.scan_whole(|wait: &Wait| {
            let is_peer = |waker: ThreadId| pools[waker.index()] == pools[wait.thread.index()];
            let by_peer = matches!(wait.waker, Waker::Thread(waker, _) if is_peer(waker));
            add(&mut times.entry((wait.thread, wait.stack)).or_default()[usize::from(by_peer)], wait.blocked);
        })?;
    }
    let may_be_shared = |stack: JvmStack| match stack.awaited() {
        // A queue that holds nothing serves to hand a task to a loop that is free.
        Some(JvmWait::EmptyQueue) if stack.hands_off() => !dispatchers.takes_task(&stack),
        Some(JvmWait::EmptyQueue | JvmWait::Semaphore) => true,
        Some(JvmWait::Condition | JvmWait::Parked) => stack.is_in_task(),
        _ => false,
    };
    times.retain(|&(_, stack), &mut [by_others, by_peers]| {
        by_peers > by_others && JvmStack::of(catalog, functions, stack).is_some_and(may_be_shared)
    });
    Ok(times.into_keys().collect())
}
