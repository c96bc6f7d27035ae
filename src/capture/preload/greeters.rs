//! The threads that have greeted us and are not clients yet.

use super::identify::{Claim, Search};
use super::layout::{SLOTS, flag, slot, slot_field, state};
use super::memory::Memory;
use super::rings::Run;
use super::slots;
use crate::events::{Greeting, Origin, ReportSink, Reporter};

/// How long a greeting may wait for its thread to become known, in nanoseconds.
const PATIENCE: u64 = 200_000_000;

/// What a thread has written in its slot, and the records that wait until we know who it is.
pub struct Greeter {
    pub slot: usize,
    pub runs: Vec<Run>,
    pub founder: usize,
    /// Its cookie rises with each greeting.
    pub claim: Claim,
    flags: u64,
    greeting: Greeting,
    /// When we first tried to find its thread.
    pub since: Option<u64>,
}

impl Greeter {
    pub fn read(memory: &Memory, slot: usize) -> Self {
        let field = |field| memory.get(slot_field(slot, field));
        let (flags, own_code) = (field(slot::FLAGS), field(slot::CODE_START)..field(slot::CODE_END));
        let greeting = Greeting { own_code, sees_heap: flags & flag::SEES_HEAP != 0 };
        let (founder, claim) = (field(slot::FOUNDER) as usize % SLOTS, Claim::in_slot(memory, slot));
        Self { slot, runs: Vec::new(), founder, claim, flags, greeting, since: None }
    }

    /// Joins the thread by its own id, which works even after it has ended. `sibling` is of the same program.
    pub fn join_by_id(&self, sibling: Option<Reporter>, reporters: &mut dyn ReportSink) -> Option<(u32, Reporter)> {
        let origin = match self.flags & !flag::SEES_HEAP {
            flag::AFTER_EXEC => Origin::Exec,
            flag::AFTER_FORK => Origin::Fork,
            flag::IN_PROGRAM => Origin::Beside(sibling?),
            _ => return None,
        };
        Some((self.claim.tid, reporters.join_late(self.claim.tid, origin, &self.greeting)?))
    }

    /// Looks for the thread among the live ones. `taken` says which of those have greeted us before.
    pub fn join_by_search(
        &self,
        search: &mut Search,
        taken: impl Fn(u32) -> bool,
        time: u64,
        reporters: &mut dyn ReportSink,
    ) -> Option<(u32, Reporter)> {
        let (tid, pid) = search.identify(&self.claim, reporters, taken)?;
        Some((tid, reporters.join(time, pid, tid, &self.greeting)))
    }

    /// Tells the thread to stop writing, and returns true, if it has stayed unknown for too long. Its slot
    /// stays claimed, since we cannot know when it ends.
    pub fn refuse_if_overdue(&mut self, memory: &Memory, now: u64) -> bool {
        let is_overdue = now.saturating_sub(*self.since.get_or_insert(now)) >= PATIENCE;
        if is_overdue {
            memory.set(slot_field(self.slot, slot::STATE), state::REFUSED);
            slots::wake(memory, self.slot);
        }
        is_overdue
    }
}
