//! The shared memory, as words that the target may change at any moment.

use crate::capture::system::SharedMemory;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

/// The mapping. `layout` gives the index of each word.
pub struct Memory {
    mapping: SharedMemory,
    len: usize,
}

impl Memory {
    /// The file's size must be sealed, or the target could make our reads fault.
    pub fn map(file: &File) -> io::Result<Self> {
        let len = file.metadata()?.len() as usize / 8;
        Ok(Self { mapping: SharedMemory::map(file, 0, len * 8, true)?, len })
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping has that many aligned words, lives as long as `self`, and is only used atomically.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), self.len) }
    }

    #[inline]
    pub fn get(&self, index: usize) -> u64 {
        self.words()[index].load(Ordering::Acquire)
    }

    /// Writes only if the value differs, since a write takes the cache line away from the target.
    #[inline]
    pub fn set(&self, index: usize, value: u64) {
        if self.get(index) != value {
            self.words()[index].store(value, Ordering::Release);
        }
    }

    /// Changes a word only if it has the `old` value, and returns whether it had.
    pub fn replace(&self, index: usize, old: u64, new: u64) -> bool {
        self.words()[index].compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    /// Wakes up to `count` of the threads that sleep on a word.
    pub fn wake(&self, index: usize, count: usize) {
        // SAFETY: the kernel only compares the address, which is that of a live word.
        unsafe { libc::syscall(libc::SYS_futex, self.words()[index].as_ptr(), libc::FUTEX_WAKE, count as i32) };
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
