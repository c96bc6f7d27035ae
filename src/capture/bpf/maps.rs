//! Arrays that we share with the probes through memory, so that changing one takes no system call.

use crate::capture::system::SharedMemory;
use aya::Pod;
use std::io;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

/// An eBPF array, mapped into our memory.
pub struct SharedArray<T> {
    memory: SharedMemory,
    len: usize,
    entries: PhantomData<T>,
}

impl<T: Pod> SharedArray<T> {
    pub fn map(map: BorrowedFd, len: usize) -> io::Result<Self> {
        const { assert!(size_of::<T>().is_multiple_of(8), "the kernel would pad each entry") };
        Ok(Self { memory: SharedMemory::map(&map, 0, len * size_of::<T>(), true)?, len, entries: PhantomData })
    }

    fn entry(&self, index: usize) -> *mut T {
        assert!(index < self.len);
        self.memory.as_ptr().cast::<T>().wrapping_add(index)
    }

    /// Reads an entry, which a probe may be writing.
    pub fn get(&self, index: usize) -> T {
        // SAFETY: the entry is inside the mapping and aligned, and any bits are a valid `Pod`.
        unsafe { self.entry(index).read_volatile() }
    }

    /// Writes an entry. A probe may see it half written.
    pub fn set(&mut self, index: usize, value: &T) {
        // SAFETY: the entry is inside the mapping and aligned, and no reference to it exists.
        unsafe { self.entry(index).copy_from_nonoverlapping(value, 1) }
    }

    /// Writes an entry that starts with a 32-bit id. A probe that sees the same id before and after reading an entry
    /// has seen all of one value. The id inside `value` must be zero.
    pub fn publish(&mut self, index: usize, id: u32, value: &T) {
        self.withdraw(index);
        fence(Ordering::Release);
        self.set(index, value);
        self.id(index).store(id, Ordering::Release);
    }

    /// Sets the 32-bit id at the start of an entry to zero.
    pub fn withdraw(&mut self, index: usize) {
        self.id(index).store(0, Ordering::Relaxed);
    }

    fn id(&self, index: usize) -> &AtomicU32 {
        // SAFETY: the entry is inside the mapping, aligned, and at least eight bytes long.
        unsafe { AtomicU32::from_ptr(self.entry(index).cast()) }
    }
}

impl SharedArray<u64> {
    pub fn word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: the word is inside the mapping and aligned, and `set` cannot run while it is borrowed.
        unsafe { AtomicU64::from_ptr(self.entry(index)) }
    }
}
