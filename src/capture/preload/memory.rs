//! The shared memory, as words that the target may change at any moment.

use super::layout::WORDS;
use crate::capture::system::SharedMemory;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Memory(SharedMemory);

impl Memory {
    /// The file's size must be sealed, or the target could make our reads fault.
    pub fn map(file: &File) -> io::Result<Self> {
        SharedMemory::map(file, 0, WORDS * 8, true).map(Self)
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping has that many aligned words, lives as long as `self`, and is only used atomically.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), WORDS) }
    }

    #[inline]
    pub fn get(&self, index: usize) -> u64 {
        self.words()[index].load(Ordering::Acquire)
    }

    /// Writing what is there already would take the cache line from the target for nothing.
    #[inline]
    pub fn set(&self, index: usize, value: u64) {
        if self.get(index) != value {
            self.words()[index].store(value, Ordering::Release);
        }
    }

    pub fn copy_out(&self, start: usize, len: usize, out: &mut Vec<u64>) {
        let source = &self.words()[start..start + len];
        out.reserve(len);
        // SAFETY: both ranges are valid and apart. If the target writes meanwhile, we get some mix of old and new
        // bits, and any bits are a `u64`.
        unsafe {
            out.as_mut_ptr().add(out.len()).copy_from_nonoverlapping(source.as_ptr().cast(), len);
            out.set_len(out.len() + len);
        }
    }
}

pub fn as_bytes(words: &[u64]) -> &[u8] {
    // SAFETY: the bytes are those of the slice, and have no alignment to keep.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
