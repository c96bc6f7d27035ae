//! Says what the threads of a Java program wait for, where the kernel sees only a futex.
//!
//! A wait's own stack tells a monitor, a sleep and a stalled allocation. It does not tell what a safepoint is for, so
//! that is settled when the wait ends, from what other threads did meanwhile ([`operations`]). The holder of a monitor
//! is settled later still ([`time_outs`]). The JVM's own threads keep the kernel's reasons.

mod marks;
mod operations;
mod time_outs;

use super::intervals::Cause;
use super::names::Locations;
use super::output::Output;
use super::stacks::Stacks;
use crate::profile::{JvmMark, LockHint, LossKind, StackId, TextId, Wait, WaitReason};
use crate::runtimes::hotspot::Roles;
use marks::Marks;
use operations::{Operations, Purpose};
use rustc_hash::FxHashMap;
pub use time_outs::TimeOuts;

const NO_SYMBOLS: &str =
    "libjvm.so has no symbol table, so waits for the collector, safepoints and monitors are not told apart";

/// What remains to be done when a wait ends.
#[derive(Clone, Copy)]
enum Unsettled {
    /// It is for the collector if a collection ran meanwhile. These are its whole stack and the user part, unmarked.
    Reason(StackId, StackId),
    Holder,
}

/// The thread of the event at hand, and the event's time.
#[derive(Clone, Copy)]
pub struct Moment {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
}

#[derive(Default)]
pub struct JvmWaits {
    pub time_outs: TimeOuts,
    /// By pid.
    operations: FxHashMap<u32, Operations>,
    /// By the stack that the wait's row has.
    unsettled: FxHashMap<StackId, Unsettled>,
    marks: Marks,
    has_told_of_symbols: bool,
}

impl JvmWaits {
    /// Refines the cause of a wait that begins at the last stack that was resolved.
    pub fn begin(
        &mut self,
        Moment { pid, tid, time }: Moment,
        cause: &mut Cause,
        stacks: &mut Stacks,
        locations: &mut Locations,
        output: &mut Output,
    ) {
        let (whole, user) = (cause.stack, stacks.last_user_stack());
        let roles = locations.jvm.of(user);
        if roles.has(Roles::REQUESTS) && !roles.has(Roles::SHAKES_HANDS) {
            let is_collection = roles.has(Roles::NEEDS_HEAP | Roles::RUNS_COLLECTOR);
            let purpose = if is_collection { Purpose::Collection } else { Purpose::Other };
            self.operations.entry(pid).or_default().begin_request(tid, time, purpose);
        }
        if cause.reason != WaitReason::Lock {
            return;
        }
        if roles.has(Roles::UNKNOWN) && !std::mem::replace(&mut self.has_told_of_symbols, true) {
            output.loss(time, LossKind::Other, 1, NO_SYMBOLS);
        }
        if roles.has(Roles::PARKS) {
            cause.object = TextId::default();
        }
        if roles.is_of_own_thread() {
            return;
        }
        let is_for_mutex = roles.has(Roles::TAKES_MUTEX) || cause.lock == LockHint::Mutex;
        let unsettled = Some(Unsettled::Reason(whole, user));
        let (reason, mark, unsettled) = match () {
            _ if roles.has(Roles::STOPS_AT_SAFEPOINT) => (WaitReason::Safepoint, Some(JvmMark::Safepoint), unsettled),
            _ if roles.has(Roles::ENTERS_MONITOR) => {
                (WaitReason::Lock, Some(JvmMark::Monitor), Some(Unsettled::Holder))
            }
            _ if roles.has(Roles::NEEDS_HEAP) && (roles.has(Roles::REQUESTS) || !is_for_mutex) => {
                (WaitReason::Collector, Some(JvmMark::Collector), None)
            }
            // It may have to queue behind a collection.
            _ if roles.has(Roles::REQUESTS) => (WaitReason::Safepoint, Some(JvmMark::Safepoint), unsettled),
            // A collection holds the heap's mutex from start to end.
            _ if roles.has(Roles::NEEDS_HEAP) => (WaitReason::Lock, None, unsettled),
            _ if roles.has(Roles::SLEEPS) => (WaitReason::Timer, None, None),
            _ => return,
        };
        cause.reason = reason;
        if reason != WaitReason::Lock {
            (cause.lock, cause.object) = Default::default();
        }
        cause.stack = mark.map_or(whole, |mark| self.marks.add(mark, whole, user, stacks, locations));
        self.unsettled.extend(unsettled.map(|unsettled| (cause.stack, unsettled)));
    }

    /// A thread was seen with a stack that has those roles, as it ran, blocked or woke another.
    pub fn note_stack(&mut self, Moment { pid, time, .. }: Moment, roles: Roles) {
        if roles.has(Roles::COLLECTS) {
            self.operations.entry(pid).or_default().note_collecting(time);
        }
    }

    /// Settles the last of `waits`, which has just ended.
    pub fn end(&mut self, at: Moment, waits: &mut [Wait], stacks: &mut Stacks, locations: &mut Locations) {
        let Some(wait) = waits.last_mut().filter(|wait| wait.reason != WaitReason::Traced) else { return };
        let has_blocked = matches!(wait.reason, WaitReason::Lock | WaitReason::Safepoint);
        let unsettled = self.unsettled.get(&wait.stack).copied().filter(|_| has_blocked);
        if let Some(operations) = self.operations.get_mut(&at.pid) {
            let woken = wait.start.saturating_add(wait.blocked);
            operations.end_request(at.tid, if wait.blocked > 0 { woken } else { at.time });
            if let Some(Unsettled::Reason(whole, user)) = unsettled
                && operations.collected_between(wait.start, woken)
            {
                let stack = self.marks.add(JvmMark::Collector, whole, user, stacks, locations);
                (wait.stack, wait.reason) = (stack, WaitReason::Collector);
                (wait.lock, wait.object) = Default::default();
            }
        }
        self.time_outs.follow(waits, matches!(unsettled, Some(Unsettled::Holder)));
    }

    pub fn retain_processes(&mut self, is_live: impl Fn(u32) -> bool) {
        self.operations.retain(|&pid, _| is_live(pid));
    }
}
