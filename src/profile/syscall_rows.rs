//! System calls on their way to a file, with all that they repeat kept once.
//!
//! A server makes the same few calls on the same descriptors millions of times. So a call is only its two times and the
//! index of a [`Pattern`], which has the rest. Patterns share their data in turn, as several calls name one file.

use super::{StackId, Syscall, ThreadId};
use rustc_hash::FxBuildHasher;
use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;

/// A block has at most this many calls, and also ends once its data is this long. It becomes one chunk of the file.
pub const CALLS_PER_BLOCK: usize = 1 << 16;
const DATA_PER_BLOCK: usize = 4 << 20;
/// Calls join their block in groups of this many. The target pushes a block out of the CPU's cache, and the look-ups of
/// a group wait for memory side by side.
const GROUP_LEN: usize = 32;

/// All that a [`Syscall`] says but its times and its data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pattern {
    pub thread: ThreadId,
    pub stack: StackId,
    pub number: u32,
    pub result: Option<i64>,
    pub calls: u32,
    pub errors: u32,
    pub switches: u32,
    pub arguments: [u64; 6],
}

impl Pattern {
    /// Leaves out the fields that nearly always follow from the others.
    #[inline]
    fn hash_with(&self, data_hash: u32) -> u32 {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let [a, b, c, d, e, f] = self.arguments;
        let (site, kind) = (pair(self.thread.0, self.stack.0), pair(self.number, self.switches));
        FxBuildHasher.hash_one((a, b, c, d, e, f, site, kind, self.result.unwrap_or(0), data_hash)) as u32
    }
}

/// Guesses the index of a thing in a block from its hash. It takes one look and never grows, whatever the target does.
/// A thing that has lost its slot to another is just stored again.
#[derive(Clone, Debug, Default, PartialEq)]
struct Guesses {
    /// The high half of a hash, and an index. It is empty until the first is noted.
    slots: Vec<(u16, u16)>,
}

const _: () = assert!(CALLS_PER_BLOCK - 1 <= u16::MAX as usize);

impl Guesses {
    const SLOTS: usize = 1 << 15;

    #[inline]
    fn get(&self, hash: u32) -> Option<u32> {
        let &(high, index) = self.slots.get(hash as usize % Self::SLOTS)?;
        (u32::from(high) == hash >> 16).then_some(index.into())
    }

    #[inline]
    fn note(&mut self, hash: u32, index: u32) {
        if self.slots.is_empty() {
            self.slots = vec![(0, 0); Self::SLOTS];
        }
        self.slots[hash as usize % Self::SLOTS] = ((hash >> 16) as u16, index as u16);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub start: u64,
    pub duration: u64,
    pub pattern: u32,
}

/// A call that has yet to join a block.
#[derive(Clone, Debug, PartialEq)]
struct NewCall {
    start: u64,
    duration: u64,
    pattern: Pattern,
    /// Where its data is in the group's bytes.
    data: Range<usize>,
    data_hash: u32,
    hash: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Group {
    calls: Vec<NewCall>,
    bytes: Vec<u8>,
}

/// Calls that share patterns. Patterns and data are in the order of their first use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub calls: Vec<Call>,
    /// Each with the index of its data.
    pub patterns: Vec<(Pattern, u32)>,
    /// Where each piece of data starts and ends in `bytes`.
    pub data: Vec<(u32, u32)>,
    pub bytes: Vec<u8>,
    pattern_indexes: Guesses,
    data_indexes: Guesses,
}

impl Block {
    fn add(&mut self, group: &Group) {
        // Each of these loops is short and follows one link, so that many of its turns are under way at once.
        let (mut guesses, mut data) = ([None; GROUP_LEN], [&[][..]; GROUP_LEN]);
        for (guess, call) in guesses.iter_mut().zip(&group.calls) {
            *guess = self.pattern_indexes.get(call.hash);
        }
        for (data, guess) in data.iter_mut().zip(guesses) {
            *data =
                guess.and_then(|index| self.patterns.get(index as usize)).map_or(&[], |known| self.data_at(known.1));
        }
        for ((guess, data), call) in guesses.iter_mut().zip(data).zip(&group.calls) {
            let is_pattern = |index: u32| self.patterns[index as usize].0 == call.pattern;
            *guess = guess.filter(|&index| is_pattern(index) && *data == group.bytes[call.data.clone()]);
        }
        for (guess, call) in guesses.into_iter().zip(&group.calls) {
            let pattern = guess.unwrap_or_else(|| self.intern_pattern(call, &group.bytes[call.data.clone()]));
            self.calls.push(Call { start: call.start, duration: call.duration, pattern });
        }
    }

    /// Looks again, since an earlier call of the group may have added the pattern.
    fn intern_pattern(&mut self, call: &NewCall, data: &[u8]) -> u32 {
        let entry = (call.pattern, self.intern_data(data, call.data_hash));
        self.pattern_indexes.get(call.hash).filter(|&index| self.patterns[index as usize] == entry).unwrap_or_else(
            || {
                let index = self.patterns.len() as u32;
                self.patterns.push(entry);
                self.pattern_indexes.note(call.hash, index);
                index
            },
        )
    }

    fn intern_data(&mut self, data: &[u8], hash: u32) -> u32 {
        let known = self.data_indexes.get(hash).filter(|&index| self.data_at(index) == data);
        known.unwrap_or_else(|| {
            let (index, start) = (self.data.len() as u32, self.bytes.len() as u32);
            self.bytes.extend_from_slice(data);
            self.data.push((start, self.bytes.len() as u32));
            self.data_indexes.note(hash, index);
            index
        })
    }

    #[inline]
    fn data_at(&self, index: u32) -> &[u8] {
        let (start, end) = self.data[index as usize];
        &self.bytes[start as usize..end as usize]
    }

    fn row(&self, &Call { start, duration, pattern }: &Call) -> Syscall {
        let (pattern, data) = self.patterns[pattern as usize];
        let Pattern { thread, stack, number, result, calls, errors, switches, arguments } = pattern;
        let data = self.data_at(data).into();
        Syscall { start, thread, stack, number, duration, result, calls, errors, switches, arguments, data }
    }

    fn emptied(&self) -> Self {
        Self {
            calls: room_for(&self.calls),
            patterns: room_for(&self.patterns),
            data: room_for(&self.data),
            bytes: room_for(&self.bytes),
            ..Self::default()
        }
    }
}

/// An empty list that has room for a little more than `like`.
pub(super) fn room_for<T>(like: &[T]) -> Vec<T> {
    Vec::with_capacity(like.len() + like.len() / 4)
}

/// A list of system calls. Adding one allocates nothing, as a rule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SyscallRows {
    full: Vec<Block>,
    open: Block,
    group: Group,
}

impl SyscallRows {
    #[inline]
    pub fn push(&mut self, row: Syscall<impl AsRef<[u8]>>) {
        let Syscall { start, thread, stack, number, duration, result, calls, errors, switches, arguments, data } = row;
        let pattern = Pattern { thread, stack, number, result, calls, errors, switches, arguments };
        let (data, group) = (data.as_ref(), &mut self.group);
        let (data_hash, range) =
            (FxBuildHasher.hash_one(data) as u32, group.bytes.len()..group.bytes.len() + data.len());
        group.bytes.extend_from_slice(data);
        group.calls.push(NewCall {
            start,
            duration,
            pattern,
            data: range,
            data_hash,
            hash: pattern.hash_with(data_hash),
        });
        if group.calls.len() == GROUP_LEN {
            self.end_group();
        }
    }

    fn end_group(&mut self) {
        if self.open.calls.len() + self.group.calls.len() > CALLS_PER_BLOCK || self.open.bytes.len() >= DATA_PER_BLOCK {
            self.full.push(std::mem::take(&mut self.open));
        }
        self.open.add(&self.group);
        self.group.calls.clear();
        self.group.bytes.clear();
    }

    pub fn count(&self) -> usize {
        self.full.iter().chain([&self.open]).map(|block| block.calls.len()).sum::<usize>() + self.group.calls.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Syscall> {
        self.blocks().flat_map(|block| (0..block.calls.len()).map(move |index| block.row(&block.calls[index])))
    }

    /// Removes the rows that `is_taken` picks, and returns them.
    pub fn take_if(&mut self, is_taken: impl FnMut(&Syscall) -> bool) -> Vec<Syscall> {
        let (taken, kept): (Vec<_>, Vec<_>) = std::mem::take(self).iter().partition(is_taken);
        self.extend(kept);
        taken
    }

    /// An unfinished group makes a block of its own.
    pub(super) fn blocks(&self) -> impl Iterator<Item = Cow<'_, Block>> {
        let mut last = Block::default();
        last.add(&self.group);
        let blocks = self.full.iter().chain([&self.open]).map(Cow::Borrowed).chain([Cow::Owned(last)]);
        blocks.filter(|block| !block.calls.is_empty())
    }

    /// Leaves an empty list with room for as many rows again.
    pub(super) fn take(&mut self) -> Self {
        self.end_group();
        let next = Self { open: self.full.first().unwrap_or(&self.open).emptied(), ..Self::default() };
        std::mem::replace(self, next)
    }
}

impl Extend<Syscall> for SyscallRows {
    fn extend<I: IntoIterator<Item = Syscall>>(&mut self, rows: I) {
        rows.into_iter().for_each(|row| self.push(row));
        self.end_group();
    }
}
