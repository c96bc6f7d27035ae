//! Makes the library and the shared memory, and arranges for a launched command to inherit them.

use super::first_program;
use super::layout::{self, RUNTIME_VARIABLE};
use super::watchdog::Watchdog;
use crate::capture::system::check;
use crate::events::RUNTIME_LIBRARY_NAME;
use anyhow::{Context, Result};
use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

const PRELOADED_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwallprof.so"));
pub const STATIC_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwallprof.a"));
/// Linker flags that send the program's calls to the allocator through the static library.
pub const LINK_FLAGS: &str = "-Wl,--undefined=__wrap_malloc,--wrap=malloc,--wrap=free,--wrap=calloc,--wrap=realloc,\
    --wrap=memalign,--wrap=aligned_alloc,--wrap=posix_memalign,--wrap=valloc,--wrap=pvalloc";

/// The lowest number for the two inherited descriptors: out of the way of programs that expect low ones to be free, and
/// within the usual limit.
const PREFERRED_DESCRIPTOR: u64 = 1000;

/// What the library is to report.
#[derive(Clone, Copy, Default)]
pub struct RuntimeRequest {
    /// The mean bytes between sampled allocations, or zero for all of them.
    pub heap: Option<u64>,
    /// Python's small objects count as allocations too.
    pub small_objects: bool,
    pub calls: bool,
}

/// The library and the shared memory, as files that a command which is launched afterwards inherits.
pub struct Runtime {
    pub request: RuntimeRequest,
    pub(super) memory: File,
    _library: File,
    _watchdog: Watchdog,
}

fn memory_file(name: &CStr, flags: u32) -> io::Result<File> {
    let flags = flags | libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name ends in NUL, and the descriptor is new. Old C libraries have no function for this call.
    unsafe { Ok(File::from_raw_fd(check(libc::syscall(libc::SYS_memfd_create, name.as_ptr(), flags))? as i32)) }
}

fn seal(file: &File, seals: i32) -> io::Result<()> {
    // SAFETY: the request takes no pointer.
    check(unsafe {
        libc::fcntl(
            file.as_raw_fd(),
            libc::F_ADD_SEALS,
            seals | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL,
        )
    })
    .map(drop)
}

/// Copies the two descriptors to consecutive numbers that stay open across `exec`.
fn inheritable_pair(first: &File, second: &File) -> io::Result<(File, File)> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    // SAFETY: the request takes no pointer, and the descriptor is new.
    let copy = |file: &File, lowest: i32| unsafe {
        check(libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, lowest)).map(|fd| File::from_raw_fd(fd))
    };
    let mut lowest = PREFERRED_DESCRIPTOR.min(limit.rlim_cur.saturating_sub(8)) as i32;
    loop {
        let first = copy(first, lowest)?;
        lowest = first.as_raw_fd() + 1;
        let second = copy(second, lowest)?;
        if second.as_raw_fd() == lowest {
            return Ok((first, second));
        }
    }
}

impl Runtime {
    /// Makes the two files, and names them in our own environment, which the command inherits. So call it before any
    /// thread starts, and before the fork. The loader of a 32-bit `command` would complain of the library, and so
    /// is not told of it.
    pub fn prepare(request: RuntimeRequest, command: Option<&OsStr>) -> Result<Self> {
        Self::create(request, !command.is_some_and(first_program::is_32_bit))
            .context("cannot make the shared memory; check `ulimit -n`, `ulimit -f`, `ulimit -u` and vm.memfd_noexec")
    }

    fn create(request: RuntimeRequest, preloads: bool) -> io::Result<Self> {
        // Kernels before 6.3 lack the flag, and need none.
        let library =
            memory_file(RUNTIME_LIBRARY_NAME, libc::MFD_EXEC).or_else(|_| memory_file(RUNTIME_LIBRARY_NAME, 0));
        let (mut library, memory) = (library?, memory_file(c"wallprof", 0)?);
        library.write_all(PRELOADED_LIBRARY)?;
        seal(&library, libc::F_SEAL_WRITE)?;
        memory.set_len(layout::words(request.calls) as u64 * 8)?;
        seal(&memory, 0)?;
        let (library, memory) = inheritable_pair(&library, &memory)?;

        let (descriptor, inodes) = (library.as_raw_fd(), (library.metadata()?.ino(), memory.metadata()?.ino()));
        let address = format!("{descriptor}:{}:{}:{}", std::process::id(), inodes.0, inodes.1);
        // Our library goes first, so that the user's own allocator is the one that we pass calls on to.
        let mut preload = OsString::from(format!("/proc/self/fd/{descriptor}"));
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            preload.extend([":".into(), others]);
        }
        // SAFETY: there is no other thread yet.
        unsafe {
            std::env::set_var(RUNTIME_VARIABLE, address);
            if preloads {
                std::env::set_var("LD_PRELOAD", preload);
            }
        }
        Ok(Self { request, _watchdog: Watchdog::start(&memory)?, memory, _library: library })
    }
}
