//! Finishes a stack whose copy ends before its root, from the memory of the live process.
//!
//! The thread has run on since the copy was made. Its outer frames are still the same as long as it has not returned
//! through the outermost frames of the copy, so their return addresses are compared before and after reading. All of an
//! interpreter's frames share a few return addresses, so in a virtual machine the words that name them are compared too.

use crate::binary::{CodeMap, Memory, Stop, Walk, Word, unwind};
use crate::events::StackCopy;
use crate::resolve::host::Host;
use rustc_hash::{FxHashMap, FxHashSet};

/// How many bytes of a live stack are read at once.
const WINDOW: usize = 32 << 10;
/// The most unused pages that are touched for one thread.
const TOUCH_LIMIT: usize = 256;

/// In a virtual machine, how many of the last words that a walk read are compared. That covers about three frames.
pub const COMPARED_VM_WORDS: usize = 12;

/// An address, and the word that was there.
type Slot = (u64, u64);

/// The last two return addresses that a walk took from the copy.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct LastReturns([Option<Slot>; 2]);

impl LastReturns {
    pub fn masked(self, word_mask: u64) -> Self {
        Self(self.0.map(|slot| slot.map(|(address, value)| (address, value & word_mask))))
    }
}

/// Lets the unwinder read a copy, and remembers what it read.
pub struct CopyMemory<'a> {
    pub copy: &'a StackCopy<'a>,
    pub last_returns: LastReturns,
    pub words: &'a mut Vec<Slot>,
}

impl Memory for CopyMemory<'_> {
    #[inline]
    fn read(&mut self, address: u64, purpose: Word) -> Option<u64> {
        let value = self.copy.word(address)?;
        self.words.push((address, value));
        if purpose == Word::ReturnAddress {
            self.last_returns.0 = [self.last_returns.0[1], Some((address, value))];
        }
        Some(value)
    }
}

/// The words that finished a thread's last partial copy. They serve for the samples that are read after the thread has
/// ended, if those copies end in the same frames.
#[derive(Default)]
pub struct OuterFrames {
    last_returns: LastReturns,
    last_words: Vec<Slot>,
    words: FxHashMap<u64, u64>,
    /// The addresses at which copies have ended, and after which we have touched the memory.
    touched: FxHashSet<u64>,
}

/// Whether the live stack still holds the copy's last return addresses.
#[derive(PartialEq)]
enum Check {
    Same,
    Changed,
    Unreadable,
}

/// Walks a stack again, reading from the live process what its copy lacks.
#[derive(Default)]
pub struct Finisher {
    pub walk: Walk,
    window: Vec<u8>,
    page_size: u64,
}

/// A copy whose walk ran out of memory before the root.
pub struct PartialCopy<'a> {
    pub tid: u32,
    pub copy: &'a StackCopy<'a>,
    pub last_returns: LastReturns,
    /// More words that must be the same. Empty outside a virtual machine.
    pub last_words: &'a [Slot],
    /// The bits of a word that belong to a return address. In a 32-bit program the rest is an argument.
    pub word_mask: u64,
}

impl PartialCopy<'_> {
    fn check(&self, host: &mut impl Host) -> Check {
        let mut check = Check::Changed;
        for (address, value) in self.last_returns.0.iter().flatten().chain(self.last_words).copied() {
            let mut word = [0; 8];
            if host.read_memory(self.tid, address, &mut word) != word.len() {
                return Check::Unreadable;
            }
            if u64::from_le_bytes(word) & self.word_mask != value {
                return Check::Changed;
            }
            check = Check::Same;
        }
        check
    }
}

impl Finisher {
    pub fn new(page_size: u64) -> Self {
        Self { page_size, ..Self::default() }
    }

    /// Finishes the stack of a thread that waits until it has been read. Nothing needs comparing, and a walk that
    /// reaches no root, as on a coroutine's stack, is still right as far as it goes.
    pub fn finish_still(&mut self, stack: &PartialCopy, code: &mut impl CodeMap, host: &mut impl Host) -> Stop {
        self.walk_live(stack, code, host).0
    }

    /// Finishes the stack of a thread that has run on. Returns whether `self.walk` now holds the whole stack.
    pub fn finish(
        &mut self,
        stack: &PartialCopy,
        outer: &mut OuterFrames,
        code: &mut impl CodeMap,
        host: &mut impl Host,
    ) -> bool {
        let mut check = stack.check(host);
        if check == Check::Same {
            let (stop, words) = self.walk_live(stack, code, host);
            check = stack.check(host);
            if stop == Stop::Root && check == Check::Same {
                (outer.last_returns, outer.words) = (stack.last_returns, words);
                stack.last_words.clone_into(&mut outer.last_words);
                return true;
            }
        }
        self.touch_missing_page(stack, outer, host);
        let mut remembered = |address| stack.copy.word(address).or_else(|| outer.words.get(&address).copied());
        check == Check::Unreadable
            && (outer.last_returns, &outer.last_words[..]) == (stack.last_returns, stack.last_words)
            && unwind(stack.copy.registers, code, &mut remembered, &mut self.walk) == Stop::Root
    }

    /// The kernel stops copying at a page that was never used, such as one inside a large local array. Reading it maps
    /// the shared page of zeros there, so that later copies get past it.
    fn touch_missing_page(&mut self, stack: &PartialCopy, outer: &mut OuterFrames, host: &mut impl Host) {
        let Some(first) = stack.copy.segments.first() else { return };
        let end = first.address.wrapping_add(first.len as u64);
        if end.is_multiple_of(self.page_size) && outer.touched.len() < TOUCH_LIMIT && outer.touched.insert(end) {
            self.window.resize(WINDOW, 0);
            host.read_memory(stack.tid, end, &mut self.window);
        }
    }

    /// Walks the copy and then the live memory. Returns why the walk stopped, and the words that were read from the
    /// process.
    fn walk_live(
        &mut self,
        stack: &PartialCopy,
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
        (unwind(stack.copy.registers, code, &mut memory, &mut self.walk), words)
    }
}
