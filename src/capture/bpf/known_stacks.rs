//! The table of stacks that the probes recognise, and what each id stands for.

use super::layout::{self, FIRST_KNOWN_ID, KNOWN_SETS, KNOWN_WAYS};
use super::maps::SharedArray;
use super::pattern;
use crate::capture::Sink;
use crate::events::{KnownStack, RawRegisters, Segment, StackCopy, Unwound};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A call that began before its stack was replaced may still end with its id.
const KEPT_AFTER_REPLACEMENT: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
struct Key {
    owner: u64,
    ip: u64,
    sp: u64,
}

struct UserStack {
    stack: KnownStack,
    generation: u64,
    registers: RawRegisters,
}

enum Meaning {
    User(Box<UserStack>),
    Kernel(Box<[u64]>),
}

struct Entry {
    key: Key,
    meaning: Meaning,
    words: Vec<(u64, u64)>,
    shape: u32,
    index: usize,
}

pub struct KnownStacks {
    table: SharedArray<layout::KnownStack>,
    /// Of each entry of the table; zero where it is empty.
    ids: Vec<u32>,
    entries: FxHashMap<u32, Entry>,
    /// Ids that left the table, each with how far the probes had written by then.
    replaced: VecDeque<(u32, Option<u64>)>,
    last_id: u32,
}

impl KnownStacks {
    pub const LEN: usize = KNOWN_SETS * KNOWN_WAYS;

    pub fn new(table: SharedArray<layout::KnownStack>) -> Self {
        let (entries, replaced) = Default::default();
        Self { table, ids: vec![0; Self::LEN], entries, replaced, last_id: FIRST_KNOWN_ID }
    }

    pub fn learn_user_stack(&mut self, owner: u64, registers: &RawRegisters, unwound: &Unwound) {
        let mut words = unwound.words.to_vec();
        words.sort_unstable();
        words.dedup();
        let key = Key { owner, ip: registers.ip(), sp: registers.sp() };
        let mask = unwound.used_registers & !(1 << RawRegisters::IP | 1 << RawRegisters::SP);
        let stack = UserStack { stack: unwound.stack, generation: unwound.generation, registers: *registers };
        self.add(key, words, mask, Meaning::User(Box::new(stack)));
    }

    /// `place` is the probe's key for it: the call's number, and flags above that.
    pub fn learn_kernel_stack(&mut self, place: u64, chain: &[u64], stack: &[u8]) {
        if let Some(words) = pattern::return_addresses(chain, stack, place as u32 != layout::NO_CALL) {
            self.add(Key { owner: 0, ip: place, sp: 0 }, words, 0, Meaning::Kernel(chain.into()));
        }
    }

    fn add(&mut self, key: Key, words: Vec<(u64, u64)>, register_mask: u32, meaning: Meaning) {
        let first = layout::place(key.owner ^ key.ip ^ key.sp << 17, KNOWN_SETS) * KNOWN_WAYS;
        let set = &self.ids[first..first + KNOWN_WAYS];
        // Many copies of one stack arrive before the probes hear of the first.
        let is_same = |entry: &Entry| entry.key == key && entry.words == words;
        if set.iter().filter_map(|id| self.entries.get(id)).any(is_same) {
            return;
        }
        let Some(mut described) = pattern::describe(key.sp, &words) else { return };
        (described.owner, described.ip, described.sp, described.register_mask) =
            (key.owner, key.ip, key.sp, register_mask);
        if let Meaning::User(user) = &meaning {
            described.registers = user.registers.values;
        }
        let addresses = |words: &[(u64, u64)]| Vec::from_iter(words.iter().map(|word| word.0));
        let mut neighbours = set.iter().filter_map(|id| self.entries.get(id));
        let twin = neighbours.find(|entry| entry.key == key && addresses(&entry.words) == addresses(&words));
        let shape = twin.map_or(self.last_id, |twin| twin.shape);
        described.shape = shape;
        let oldest = first + (0..KNOWN_WAYS).min_by_key(|&way| set[way]).unwrap_or(0);
        self.remove(oldest);
        // The probes return an id as a positive `int`.
        self.last_id = if self.last_id == i32::MAX as u32 { FIRST_KNOWN_ID } else { self.last_id + 1 };
        self.ids[oldest] = self.last_id;
        self.entries.insert(self.last_id, Entry { key, meaning, words, shape, index: oldest });
        self.table.publish(oldest, self.last_id, &described);
    }

    fn remove(&mut self, index: usize) {
        self.table.withdraw(index);
        self.replaced.extend(Some((std::mem::take(&mut self.ids[index]), None)).filter(|(id, _)| *id != 0));
    }

    /// Forgets the replaced stacks that no record can mention any more.
    pub fn forget_replaced(&mut self, read: u64, written: u64) {
        self.replaced.iter_mut().rev().take_while(|id| id.1.is_none()).for_each(|id| id.1 = Some(written));
        while self.replaced.len() > KEPT_AFTER_REPLACEMENT
            && let Some((id, _)) = self.replaced.pop_front_if(|(_, position)| position.is_some_and(|at| at <= read))
        {
            self.entries.remove(&id);
        }
    }

    pub fn kernel_chain(&self, id: u32) -> &[u64] {
        match self.entries.get(&id) {
            Some(Entry { meaning: Meaning::Kernel(chain), .. }) => chain,
            _ => &[],
        }
    }

    /// The probes cannot see a library being replaced. But they have checked the words, so we can unwind those again.
    #[inline]
    pub fn user_stack(&mut self, id: u32, head: &layout::Head, sink: &mut dyn Sink) -> Option<KnownStack> {
        let Entry { meaning: Meaning::User(user), words, index, .. } = self.entries.get_mut(&id)? else { return None };
        if user.generation == sink.generation(head.pid) {
            return Some(user.stack);
        }
        let segment = |(index, word): (usize, &(u64, u64))| Segment { address: word.0, offset: index * 8, len: 8 };
        let segments: Vec<_> = words.iter().enumerate().map(segment).collect();
        let bytes: Vec<_> = words.iter().flat_map(|word| word.1.to_le_bytes()).collect();
        let copy = StackCopy { registers: &user.registers, segments: &segments, bytes: &bytes };
        let unwound = sink.unwind(head.time, head.pid, head.tid, &copy);
        (user.stack, user.generation) = (unwound.stack, unwound.generation);
        let (stack, index) = (user.stack, *index);
        if self.ids[index] == id {
            self.remove(index);
        }
        Some(stack)
    }
}
