//! Finishes a stack whose copy ends before its root, from the memory of the live process.
//!
//! The thread has run on since the copy was made. Its outer frames are still the same as long as it has not returned
//! through the frames just inside the cut, so those are compared before and after reading.

use super::Host;
use crate::binary::{CodeMap, Memory, Registers, Stop, Walk, Word, unwind};
use crate::events::StackCopy;
use rustc_hash::FxHashMap;

const WINDOW: usize = 32 << 10;

/// An address, and the word that was there.
type Slot = (u64, u64);

/// The last two return addresses that a walk took from the copy.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cut([Option<Slot>; 2]);

/// A copy as memory, which remembers where the walk left it.
pub struct CopyMemory<'a> {
    pub copy: &'a StackCopy<'a>,
    pub cut: Cut,
    pub words: &'a mut Vec<Slot>,
}

impl Memory for CopyMemory<'_> {
    #[inline]
    fn read(&mut self, address: u64, purpose: Word) -> Option<u64> {
        let value = self.copy.word(address)?;
        self.words.push((address, value));
        if purpose == Word::ReturnAddress {
            self.cut.0 = [self.cut.0[1], Some((address, value))];
        }
        Some(value)
    }
}

/// What finished a thread's last cut stack. It serves for the samples that are read after the thread has ended.
#[derive(Default)]
pub struct OuterFrames {
    cut: Cut,
    words: FxHashMap<u64, u64>,
}

#[derive(PartialEq)]
enum Check {
    Same,
    Changed,
    Unreadable,
}

#[derive(Default)]
pub struct Finisher {
    pub walk: Walk,
    window: Vec<u8>,
}

pub struct CutStack<'a> {
    pub tid: u32,
    pub registers: &'a Registers,
    pub copy: &'a StackCopy<'a>,
    pub cut: Cut,
}

impl CutStack<'_> {
    fn check(&self, host: &mut impl Host) -> Check {
        let mut check = Check::Changed;
        for (address, value) in self.cut.0.into_iter().flatten() {
            let mut word = [0; 8];
            if host.read_memory(self.tid, address, &mut word) != word.len() {
                return Check::Unreadable;
            }
            if u64::from_le_bytes(word) != value {
                return Check::Changed;
            }
            check = Check::Same;
        }
        check
    }
}

impl Finisher {
    /// For a thread that waits until its stack has been read. Nothing needs comparing, and a walk that reaches no root,
    /// as on a coroutine's stack, is still right as far as it goes.
    pub fn finish_still(&mut self, stack: &CutStack, code: &mut impl CodeMap, host: &mut impl Host) -> Stop {
        self.walk_live(stack, code, host).0
    }

    /// Returns whether `self.walk` now holds the whole stack.
    pub fn finish(
        &mut self,
        stack: &CutStack,
        outer: &mut OuterFrames,
        code: &mut impl CodeMap,
        host: &mut impl Host,
    ) -> bool {
        let mut check = stack.check(host);
        if check == Check::Same {
            let (stop, words) = self.walk_live(stack, code, host);
            check = stack.check(host);
            if stop == Stop::Root && check == Check::Same {
                *outer = OuterFrames { cut: stack.cut, words };
                return true;
            }
        }
        let mut remembered = |address| stack.copy.word(address).or_else(|| outer.words.get(&address).copied());
        check == Check::Unreadable
            && outer.cut == stack.cut
            && unwind(stack.registers, code, &mut remembered, &mut self.walk) == Stop::Root
    }

    /// Also returns the words that were read from the process.
    fn walk_live(
        &mut self,
        stack: &CutStack,
        code: &mut impl CodeMap,
        host: &mut impl Host,
    ) -> (Stop, FxHashMap<u64, u64>) {
        let mut words = FxHashMap::default();
        let (mut start, mut filled) = (0, 0);
        let window = &mut self.window;
        window.resize(WINDOW, 0);
        let mut memory = |address: u64| {
            stack.copy.word(address).or_else(|| {
                if address < start || address - start + 8 > filled as u64 {
                    (start, filled) = (address, host.read_memory(stack.tid, address, window));
                }
                let value = u64::from_le_bytes(*window[..filled].get((address - start) as usize..)?.first_chunk()?);
                words.insert(address, value);
                Some(value)
            })
        };
        (unwind(stack.registers, code, &mut memory, &mut self.walk), words)
    }
}
