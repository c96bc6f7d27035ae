//! A word that tells the target, without a system call, whether we are still alive.
//!
//! It is a robust futex, which the kernel marks when its owner ends, however that happens. The owner is a thread of
//! its own with a list of its own, since the C library would keep list pointers where the target can write.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

/// The kernel's `robust_list_head`.
#[repr(C)]
struct RobustList {
    first: *const Entry,
    /// From an entry to its word.
    word_offset: isize,
    pending: usize,
}

#[repr(C)]
struct Entry {
    next: *const RobustList,
}

/// The thread that owns the word. Dropping this ends the thread, and so marks the word.
pub struct Heartbeat {
    /// What the word holds while we live.
    pub value: u64,
    end: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Heartbeat {
    /// Drop it before the memory of `word` is unmapped.
    pub fn start(word: &AtomicU64) -> io::Result<Self> {
        let address = word.as_ptr() as isize;
        let ((stop, stopped), (report, started)) = (channel::<()>(), channel());
        let own_word = move || {
            // The kernel reads the list after this function has returned.
            let entry = Box::leak(Box::new(Entry { next: std::ptr::null() }));
            let word_offset = address - &raw const *entry as isize;
            entry.next = Box::leak(Box::new(RobustList { first: &raw const *entry, word_offset, pending: 0 }));
            // SAFETY: the list is never freed, and this thread takes no robust mutex of the C library's.
            let tid = unsafe {
                let result = libc::syscall(libc::SYS_set_robust_list, entry.next, size_of::<RobustList>());
                crate::capture::system::check(result).map(|_| libc::syscall(libc::SYS_gettid))
            };
            let _ = report.send(tid);
            let _ = stopped.recv();
        };
        let thread = std::thread::Builder::new().name("heartbeat".into()).spawn(own_word)?;
        let value = started.recv().map_err(io::Error::other)?? as u64;
        word.store(value, Ordering::Release);
        Ok(Self { value, end: Some((stop, thread)) })
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.end.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
