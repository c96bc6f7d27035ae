//! Safe forms of the system calls that the standard library lacks.

use crate::events::FileIdentity;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::time::Duration;

pub const PAGE_SIZE: usize = 4096;

/// Turns C's "-1 and `errno`" into a result.
pub fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Nanoseconds of the kernel's `CLOCK_MONOTONIC`, which all events use.
pub fn now() -> u64 {
    static OFFSET: std::sync::LazyLock<i64> = std::sync::LazyLock::new(super::procfs::monotonic_offset);
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - *OFFSET) as u64
}

/// Sleeps until a descriptor is readable or the time is up.
pub fn wait_readable(descriptors: impl IntoIterator<Item = RawFd>, timeout: Duration) {
    let mut entries: Vec<_> =
        descriptors.into_iter().map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as i64, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the pointers are to live values, and the length is that of `entries`.
    unsafe { libc::ppoll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, &timeout, std::ptr::null()) };
}

/// A descriptor that is readable from when one of some others is woken until `clear`, whatever those hold.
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

/// Returns how many bytes came before the first that could not be read.
pub fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let theirs = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: the kernel writes only inside `buffer`, and checks the other address itself.
    unsafe { libc::process_vm_readv(tid as i32, &ours, 1, &theirs, 1, 0) }.max(0) as usize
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

/// Lets the calling thread run ahead of busy targets, where that is allowed. New threads do not inherit it.
pub fn prefer_this_thread() {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the pointer is to a live `sched_param`.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, &priority) };
}

pub fn stop_preferring_this_thread() {
    let priority = libc::sched_param { sched_priority: 0 };
    // SAFETY: the pointer is to a live `sched_param`.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_OTHER | libc::SCHED_RESET_ON_FORK, &priority) };
}

/// Memory that we share with the kernel or a target. It is unmapped on drop.
pub struct SharedMemory {
    start: NonNull<u8>,
    len: usize,
}

impl SharedMemory {
    pub fn map(file: &impl AsRawFd, offset: usize, len: usize, writable: bool) -> io::Result<Self> {
        let protection = if writable { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_READ };
        Self::map_with(file.as_raw_fd(), offset, len, protection, libc::MAP_SHARED)
    }

    fn map_with(fd: RawFd, offset: usize, len: usize, protection: i32, flags: i32) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, protection, flags, fd, offset as i64) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        Ok(Self { start: start.ok_or_else(io::Error::last_os_error)?, len })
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
    let memory = SharedMemory::map_with(file.as_raw_fd(), 0, PAGE_SIZE, libc::PROT_NONE, libc::MAP_PRIVATE).ok()?;
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let address = memory.as_ptr() as u64;
    let mapping = super::procfs::mappings(&maps).find(|(m, _)| (m.start..m.start + m.len).contains(&address))?.0;
    match mapping.identity {
        FileIdentity::Inode { major, minor, inode } => Some(FileIdentity::Inode { major, minor, inode }),
        _ => None,
    }
}

/// The CPU time of all our threads so far, in nanoseconds.
pub fn own_cpu_time() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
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

pub fn peer_is_us_or_root(socket: &impl AsRawFd) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the pointers are to live values, and the length is that of `peer`.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len) == 0
            && [0, libc::geteuid()].contains(&peer.uid)
    }
}

/// Returns freed memory to the kernel, which glibc may otherwise keep for ever.
pub fn give_back_memory() {
    // SAFETY: it touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
