//! Safe forms of the system calls that the standard library lacks.

use crate::events::FileIdentity;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::time::Duration;

/// In bytes. On arm64 it depends on the kernel.
pub fn page_size() -> usize {
    // SAFETY: no memory is involved, and this question always has an answer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Turns C's "-1 and `errno`" into a result.
pub fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Nanoseconds of the kernel's `CLOCK_MONOTONIC`, which all events use.
pub fn now() -> u64 {
    static OFFSET: std::sync::LazyLock<i64> = std::sync::LazyLock::new(super::procfs::monotonic_offset);
    (read_clock(libc::CLOCK_MONOTONIC) - *OFFSET) as u64
}

/// How many seconds local time is ahead of UTC, at a number of seconds since 1970. It is 0 if the C library cannot say.
pub fn zone_offset(seconds: i64) -> i64 {
    let mut fields = std::mem::MaybeUninit::<libc::tm>::uninit();
    // SAFETY: Both pointers are valid, and the result is null or points to `fields`, which is then filled in.
    unsafe { libc::localtime_r(&seconds, fields.as_mut_ptr()).as_ref() }.map_or(0, |local| local.tm_gmtoff)
}

/// The CPU time of all our threads so far, in nanoseconds.
pub fn own_cpu_time() -> u64 {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID) as u64
}

/// The CPU time of the calling thread so far, in nanoseconds.
pub fn thread_cpu_time() -> u64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID) as u64
}

#[inline]
fn read_clock(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Sleeps until a descriptor is readable or the time is up.
pub fn wait_readable(descriptors: impl IntoIterator<Item = RawFd>, timeout: Duration) {
    first_readable(descriptors, timeout);
}

/// As `wait_readable`, and returns the first of the descriptors that is readable.
pub fn first_readable(descriptors: impl IntoIterator<Item = RawFd>, timeout: Duration) -> Option<RawFd> {
    let mut entries: Vec<_> =
        descriptors.into_iter().map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as i64, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the pointers are to live values, and the length is that of `entries`.
    unsafe { libc::ppoll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, &timeout, std::ptr::null()) };
    entries.iter().find(|entry| entry.revents != 0).map(|entry| entry.fd)
}

/// Sleeps until one of the two is readable or closed at its other end. Returns whether the first is.
pub fn wait_for_either(first: RawFd, second: RawFd) -> bool {
    let mut entries = [first, second].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    // SAFETY: the pointer and the length are those of `entries`.
    unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, -1) };
    entries[0].revents != 0
}

/// Watches some descriptors for wake-ups. It is readable from the first wake-up until `clear`, however much they hold.
pub struct EdgeWaiter(OwnedFd);

impl EdgeWaiter {
    pub fn new(descriptors: &[BorrowedFd]) -> io::Result<Self> {
        // SAFETY: the descriptor is new, and the pointer is to a live `epoll_event`.
        unsafe {
            let epoll = OwnedFd::from_raw_fd(check(libc::epoll_create1(libc::EPOLL_CLOEXEC))?);
            for descriptor in descriptors {
                let mut event = libc::epoll_event { events: (libc::EPOLLIN | libc::EPOLLET) as u32, u64: 0 };
                check(libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, descriptor.as_raw_fd(), &mut event))?;
            }
            Ok(Self(epoll))
        }
    }

    pub fn clear(&self) {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 8];
        // SAFETY: the pointer and the length are those of `events`.
        unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), events.len() as i32, 0) };
    }
}

impl AsRawFd for EdgeWaiter {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Reads another process's memory. Returns how many bytes came before the first that could not be read.
pub fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let theirs = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: the kernel writes only inside `buffer`, and checks the other address itself.
    unsafe { libc::process_vm_readv(tid as i32, &ours, 1, &theirs, 1, 0) }.max(0) as usize
}

/// Fills `buffer` with parts of another process's memory, each given by its address and length, in one system call.
pub fn read_memory_parts(tid: u32, parts: &[(u64, usize)], buffer: &mut [u8]) -> std::io::Result<usize> {
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let theirs = |&(address, iov_len): &(u64, usize)| libc::iovec { iov_base: address as *mut libc::c_void, iov_len };
    let theirs = Vec::from_iter(parts.iter().map(theirs));
    // SAFETY: the kernel reads only `theirs`, writes only inside `buffer`, and checks the other addresses itself.
    let len = unsafe { libc::process_vm_readv(tid as i32, &ours, 1, theirs.as_ptr(), theirs.len() as _, 0) };
    usize::try_from(len).map_err(|_| std::io::Error::last_os_error())
}

/// A copy of our own vDSO. It is read in place, since containers may forbid `process_vm_readv`.
pub fn own_vdso() -> Option<Vec<u8>> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let (vdso, _) = super::procfs::mappings(&maps).find(|(mapping, _)| mapping.is_vdso())?;
    // SAFETY: the kernel says that this range is our vDSO, which is readable and never unmapped.
    Some(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, vdso.len as usize) }.to_vec())
}

pub fn send_signal(pid: u32, signal: i32) {
    // SAFETY: no memory is involved. Zero, which would mean our whole group, is never a child's id.
    unsafe { libc::kill(pid as i32, signal) };
}

/// Waits for a child of ours to end, and discards its status.
pub fn reap(pid: u32) {
    // SAFETY: a null pointer asks for no status.
    unsafe { libc::waitpid(pid as i32, std::ptr::null_mut(), 0) };
}

/// Raises a limit as far as we may, and returns it.
pub fn raise_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe {
        libc::getrlimit(resource, &mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(resource, &limit);
    }
    limit.rlim_max
}

/// The lowest real-time priority: ahead of ordinary threads, and behind all that asked for real time themselves.
pub const RECORDER_PRIORITY: i32 = 1;

/// Gives the calling thread a real-time priority, which new threads do not inherit. Returns whether that was allowed.
pub fn run_in_real_time(priority: i32) -> bool {
    set_policy(libc::SCHED_FIFO, priority)
}

fn set_policy(policy: i32, priority: i32) -> bool {
    let priority = libc::sched_param { sched_priority: priority };
    // SAFETY: the pointer is to a live `sched_param`.
    unsafe { libc::sched_setscheduler(0, policy | libc::SCHED_RESET_ON_FORK, &priority) == 0 }
}

/// Lets the calling thread run ahead of busy targets, where that is allowed.
pub fn prefer_this_thread() {
    run_in_real_time(RECORDER_PRIORITY);
}

pub fn stop_preferring_this_thread() {
    set_policy(libc::SCHED_OTHER, 0);
}

/// A thread's real-time priority, or zero if it is an ordinary thread or is gone.
pub fn priority_of(tid: u32) -> i32 {
    let mut parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: the pointer is to a live `sched_param`.
    unsafe { libc::sched_getparam(tid as i32, &mut parameters) };
    parameters.sched_priority
}

/// Changes the priority of a real-time thread. The kernel refuses that for an ordinary one, which stays as it is.
pub fn set_priority(tid: u32, priority: i32) {
    // SAFETY: the pointer is to a live `sched_param`.
    unsafe { libc::sched_setparam(tid as i32, &libc::sched_param { sched_priority: priority }) };
}

/// Memory that we share with the kernel or a target. It is unmapped on drop.
pub struct SharedMemory {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and not to the thread that made it.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    pub fn map(file: &impl AsRawFd, offset: usize, len: usize, writable: bool) -> io::Result<Self> {
        let protection = if writable { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_READ };
        Self::map_with(file.as_raw_fd(), offset, len, protection, libc::MAP_SHARED)
    }

    /// Maps the start of a file for reading, for a file that refuses shared mappings.
    pub fn map_privately(file: &impl AsRawFd, len: usize) -> io::Result<Self> {
        Self::map_with(file.as_raw_fd(), 0, len, libc::PROT_READ, libc::MAP_PRIVATE)
    }

    fn map_with(fd: RawFd, offset: usize, len: usize, protection: i32, flags: i32) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, protection, flags, fd, offset as i64) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        Ok(Self { start: start.ok_or_else(io::Error::last_os_error)?, len })
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the range that `mmap` gave, and borrows of it end with `self`.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// The device and inode that the kernel would report for a mapping of `file`. On overlayfs and btrfs they differ
/// from what `stat` says.
pub fn identity_when_mapped(file: &File) -> Option<FileIdentity<'static>> {
    let memory = SharedMemory::map_with(file.as_raw_fd(), 0, page_size(), libc::PROT_NONE, libc::MAP_PRIVATE).ok()?;
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let address = memory.as_ptr() as u64;
    let mapping = super::procfs::mappings(&maps).find(|(m, _)| (m.start..m.start + m.len).contains(&address))?.0;
    match mapping.identity {
        FileIdentity::Inode { major, minor, inode } => Some(FileIdentity::Inode { major, minor, inode }),
        _ => None,
    }
}

/// Files that `create` makes are 0600 from their first moment. Call it before any thread starts.
pub fn with_private_files<T>(create: impl FnOnce() -> T) -> T {
    // SAFETY: no memory is involved.
    let set_mask = |mask| unsafe { libc::umask(mask) };
    let usual = set_mask(0o177);
    let created = create();
    set_mask(usual);
    created
}

fn peer_of(socket: &impl AsRawFd) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the pointers are to live values, and the length is that of `peer`.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    };
    (result == 0).then_some(peer)
}

/// Whether the process at the other end of a Unix socket belongs to our user or to root.
pub fn peer_is_us_or_root(socket: &impl AsRawFd) -> bool {
    // SAFETY: it has no arguments and cannot fail.
    peer_of(socket).is_some_and(|peer| [0, unsafe { libc::geteuid() }].contains(&peer.uid))
}

/// The process at the other end of a Unix socket. `None` if it is outside our pid namespace.
pub fn peer_pid(socket: &impl AsRawFd) -> Option<u32> {
    peer_of(socket).map(|peer| peer.pid as u32).filter(|&pid| pid != 0)
}

/// Returns freed memory to the kernel, which glibc may otherwise keep for ever.
pub fn give_back_memory() {
    // SAFETY: it touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the pages of our own code, for a process that is about to sleep for long. The kernel maps far more of them
/// than are run, and brings back from the file those that are needed again.
pub fn give_back_code() {
    // The linker defines these at the start of the program's image and at the end of its code.
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _etext: u8;
    }
    let (start, end) = (&raw const __ehdr_start, &raw const _etext);
    let len = end.addr().saturating_sub(start.addr()) / page_size() * page_size();
    // SAFETY: linkers put all writable data after the code, so each of these pages is the same as in the file.
    unsafe { libc::madvise(start.cast_mut().cast(), len, libc::MADV_DONTNEED) };
}
