//! The table of stacks that the probes recognise, and what each id stands for.

use super::evidence::{Anchors, Evidence, Reads};
use super::layout::{self, FIRST_KNOWN_ID, Head, KNOWN_MOVED, KNOWN_SETS, KNOWN_WAYS};
use super::maps::SharedArray;
use super::pattern::{self, Base, Check, Spot};
use crate::capture::Sink;
use crate::capture::system::page_size;
use crate::events::KnownStack;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many replaced stacks are remembered. A system call that began before its stack was replaced may still end with
/// that id.
const KEPT_AFTER_REPLACEMENT: usize = 2048;

/// A moved stack costs a record more. So at every this many uses, the process at hand gets an entry of its own.
const MOVED_USES_PER_ENTRY: u32 = 64;

/// A position in each of the two rings whose records mention stacks.
type Positions = [u64; 2];

/// What a probe looks a stack up by. A kernel stack has no program and no depth.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    program: u64,
    ip: u64,
    /// The distance from the top of the stack to the stack pointer.
    depth: u64,
}

struct UserStack {
    evidence: Evidence,
    /// What the evidence was unwound to.
    stack: KnownStack,
    /// Where the stack was last used: the stamp of the mappings, the anchors, and what it was there.
    last_use: (u64, Anchors, KnownStack),
    moved_uses: u32,
}

/// What an id stands for: an unwound user stack, or the return addresses of a kernel stack.
enum Meaning {
    User(Box<UserStack>),
    Kernel(Box<[u64]>),
}

struct Entry {
    key: Key,
    meaning: Meaning,
    /// What the probes compare. Each value is less its base, so the list is the same wherever the stack is.
    checks: Vec<Check>,
    /// Entries with the same shape compare the same addresses, so a probe reads those only once.
    shape: u32,
    /// Its place in the table.
    index: usize,
}

/// The probes' table, and our copy of what is in it. A key leads to a set of a few entries, of which the one that
/// was used longest ago is replaced.
pub struct KnownStacks {
    table: SharedArray<layout::KnownStack>,
    tags: SharedArray<[u16; KNOWN_WAYS]>,
    /// When each entry was last used, by a clock that ticks whenever one is added.
    used_at: Vec<u64>,
    additions: u64,
    /// The id in each entry of the table, or zero where that is empty.
    ids: Vec<u32>,
    entries: FxHashMap<u32, Entry>,
    /// Ids that left the table, each with how far the probes had written by then.
    replaced: VecDeque<(u32, Option<Positions>)>,
    last_id: u32,
}

impl KnownStacks {
    pub const LEN: usize = KNOWN_SETS * KNOWN_WAYS;

    pub fn new(table: SharedArray<layout::KnownStack>, tags: SharedArray<[u16; KNOWN_WAYS]>) -> Self {
        let (entries, replaced) = Default::default();
        Self {
            table,
            tags,
            used_at: vec![0; Self::LEN],
            additions: 0,
            ids: vec![0; Self::LEN],
            entries,
            replaced,
            last_id: FIRST_KNOWN_ID,
        }
    }

    /// Lets the probes recognise a stack of process `pid` by what unwinding it has read. `top` is the top of its stack.
    pub fn learn_user_stack(
        &mut self,
        program: u64,
        top: u64,
        reads: Reads,
        stack: KnownStack,
        pid: u32,
        sink: &dyn Sink,
    ) {
        let key = Key { program, ip: reads.ip, depth: top.wrapping_sub(reads.registers.sp()) };
        self.add_user_stack(key, Evidence::gather(reads, true, pid, sink), stack, sink.mappings_stamp(pid));
    }

    fn add_user_stack(&mut self, mut key: Key, evidence: Evidence, stack: KnownStack, stamp: u64) {
        if evidence.can_move() {
            key.ip %= page_size() as u64;
        }
        let (sp, checks) = (evidence.stack_pointer(), evidence.checks.clone());
        let user = UserStack { last_use: (stamp, evidence.anchors, stack), evidence, stack, moved_uses: 0 };
        self.add(key, sp, checks, Meaning::User(Box::new(user)));
    }

    /// Lets the probes recognise a kernel stack. `place` is their key for it: the system call's number, and flags above
    /// that.
    pub fn learn_kernel_stack(&mut self, place: u64, chain: &[u64], stack: &[u8]) {
        if let Some(words) = pattern::return_addresses(chain, stack, place as u32 != layout::NO_SYSCALL) {
            let check = |(offset, value)| Check { spot: Spot::Stack(offset as i64), value, base: Base::Fixed };
            let checks = words.into_iter().map(check).collect();
            self.add(Key { program: 0, ip: place, depth: 0 }, 0, checks, Meaning::Kernel(chain.into()));
        }
    }

    fn add(&mut self, key: Key, sp: u64, mut checks: Vec<Check>, meaning: Meaning) {
        let Some(mut described) = pattern::describe(sp, &checks) else { return };
        described.word_mask = if let Meaning::User(user) = &meaning { user.evidence.word_mask } else { u64::MAX };
        for (check, difference) in checks.iter_mut().zip(described.differences) {
            let in_page = if let Base::Anchor(_) = check.base { check.value % page_size() as u64 } else { 0 };
            check.value = difference.wrapping_add(in_page);
        }
        let mixed = key.program ^ key.ip ^ key.depth << 17;
        let first = layout::place(mixed, KNOWN_SETS) * KNOWN_WAYS;
        let set = &self.ids[first..first + KNOWN_WAYS];
        let neighbours = || set.iter().filter_map(|id| self.entries.get(id)).filter(|entry| entry.key == key);
        // Many copies of one stack arrive before the probes hear of the first.
        if neighbours().any(|entry| entry.checks == checks) {
            return;
        }
        let offsets = |checks: &[Check]| Vec::from_iter(checks.iter().filter_map(Check::offset));
        let twin = neighbours().find(|entry| offsets(&entry.checks) == offsets(&checks));
        let shape = twin.map_or(self.last_id, |twin| twin.shape);
        (described.program, described.ip, described.depth, described.shape) = (key.program, key.ip, key.depth, shape);
        let oldest = (first..first + KNOWN_WAYS).min_by_key(|&index| self.used_at[index]).unwrap_or(first);
        self.remove(oldest);
        self.additions += 1;
        self.used_at[oldest] = self.additions;
        let mut tags = self.tags.get(first / KNOWN_WAYS);
        tags[oldest - first] = layout::tag(mixed);
        self.tags.set(first / KNOWN_WAYS, &tags);
        self.last_id = if self.last_id + 1 == KNOWN_MOVED { FIRST_KNOWN_ID } else { self.last_id + 1 };
        self.ids[oldest] = self.last_id;
        self.entries.insert(self.last_id, Entry { key, meaning, checks, shape, index: oldest });
        self.table.publish(oldest, self.last_id, &described);
    }

    fn remove(&mut self, index: usize) {
        self.table.withdraw(index);
        self.used_at[index] = 0;
        if let id @ 1.. = std::mem::take(&mut self.ids[index]) {
            self.replaced.push_back((id, None));
        }
    }

    /// Forgets the replaced stacks that no record can mention any more.
    pub fn forget_replaced(&mut self, read: Positions, written: Positions) {
        let is_read = |at: Positions| at[0] <= read[0] && at[1] <= read[1];
        self.replaced.iter_mut().rev().take_while(|id| id.1.is_none()).for_each(|id| id.1 = Some(written));
        while self.replaced.len() > KEPT_AFTER_REPLACEMENT
            && let Some((id, _)) = self.replaced.pop_front_if(|(_, position)| position.is_some_and(is_read))
        {
            self.entries.remove(&id);
        }
    }

    pub fn kernel_chain(&mut self, id: u32) -> &[u64] {
        let Some(Entry { meaning: Meaning::Kernel(chain), index, .. }) = self.entries.get(&id) else { return &[] };
        self.used_at[*index] = self.additions;
        chain
    }

    /// The stack with that id in the record's process. `moved` gives its anchors if they are not the entry's own.
    #[inline]
    pub fn user_stack(
        &mut self,
        id: u32,
        moved: Option<&Anchors>,
        head: &Head,
        sink: &mut dyn Sink,
    ) -> Option<KnownStack> {
        let Entry { meaning: Meaning::User(user), index, .. } = self.entries.get_mut(&id)? else { return None };
        self.used_at[*index] = self.additions;
        let (stamp, anchors) = (sink.mappings_stamp(head.pid), moved.unwrap_or(&user.evidence.anchors));
        if user.last_use.0 != stamp || user.last_use.1 != *anchors {
            let anchors = *anchors;
            let stack = user.meaning_in(head, &anchors, sink);
            if !stack.is_some_and(|stack| stack.is_whole) {
                // A copy may do better next time.
                let index = *index;
                if self.ids[index] == id {
                    self.remove(index);
                }
                return stack;
            }
            user.last_use = (stamp, anchors, stack?);
        }
        Some(user.last_use.2)
    }

    /// As `user_stack`, for a stack whose code is mapped elsewhere than where it was learnt.
    pub fn moved_stack(&mut self, moved: &layout::MovedStack, head: &Head, sink: &mut dyn Sink) -> Option<KnownStack> {
        let stack = self.user_stack(moved.id as u32, Some(&moved.anchors), head, sink)?;
        if let Entry { meaning: Meaning::User(user), key, .. } = self.entries.get_mut(&(moved.id as u32))? {
            user.moved_uses += 1;
            if user.moved_uses.is_multiple_of(MOVED_USES_PER_ENTRY) && stack == user.stack {
                let reads = user.evidence.moved_to(&moved.anchors);
                let key = Key { ip: reads.ip, ..*key };
                let evidence = Evidence::gather(reads, false, head.pid, sink);
                self.add_user_stack(key, evidence, stack, sink.mappings_stamp(head.pid));
            }
        }
        Some(stack)
    }
}

impl UserStack {
    /// The probes cannot see which files are mapped. But they have checked the words, so if other code lies at those
    /// addresses, the words are unwound again. `None` if that takes values that nobody has checked.
    #[inline(never)]
    fn meaning_in(&self, head: &Head, anchors: &Anchors, sink: &mut dyn Sink) -> Option<KnownStack> {
        if self.evidence.holds_in(head.pid, anchors, sink) {
            return Some(self.stack);
        }
        let reads = self.evidence.moved_to(anchors);
        let checked = reads.used_registers | reads.registers.mask_of_sp_and_ip();
        reads.as_copy(|copy| {
            let unwound = sink.unwind(head.time, head.pid, head.tid, copy);
            // A walk that has ended for lack of a word is right as far as it goes.
            let has_read_live = unwound.lacked_memory && unwound.stack.is_whole;
            (!has_read_live && unwound.used_registers & !checked == 0).then_some(unwound.stack)
        })
    }
}
