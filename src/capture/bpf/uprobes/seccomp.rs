//! Finds out whether return probes would kill a program that uses seccomp.
//!
//! Since Linux 6.11 a probed function returns through the system call `uretprobe`. Until a fix in 6.14, which stable
//! kernels got too, seccomp filtered it like any other, and a program that denied it was killed or crashed.

use crate::capture::{host, procfs, ptrace, system};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};

const PASSES_FILTERS: u8 = b'p';
const IS_FILTERED: u8 = b'f';

static GOT_SIGILL: AtomicBool = AtomicBool::new(false);

/// Whether return probes may be used. Any program can enter seccomp at any moment, with a return probe pending, so the
/// answer holds for every target or for none.
pub fn return_probes_are_safe() -> bool {
    let Some(uretprobe) = host::URETPROBE else { return true };
    match try_in_child(uretprobe) {
        Some(verdict) => verdict == PASSES_FILTERS,
        None => !procfs::kernel_setting("osrelease").is_none_or(|release| had_the_fault(&release)),
    }
}

fn had_the_fault(release: &str) -> bool {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    matches!((numbers.next(), numbers.next()), (Some("6"), Some("11" | "12" | "13")))
}

/// Tries the system call under a filter that denies it. `None` if the kernel lacks it, or a sandbox around us is in the
/// way.
fn try_in_child(uretprobe: u32) -> Option<u8> {
    let (mut answer, mut entry) = io::pipe().ok()?;
    let child =
        ptrace::kernel::spawn(&[entry.as_raw_fd()], move || _ = entry.write_all(try_here(uretprobe).as_slice()))
            .ok()?;
    let mut verdict = [0];
    let has_answered = answer.read_exact(&mut verdict).is_ok();
    system::reap(child);
    has_answered.then_some(verdict[0])
}

/// It leaves this process with a filter, so it is only for a child.
fn try_here(uretprobe: u32) -> Option<u8> {
    extern "C" fn note_sigill(_: i32) {
        GOT_SIGILL.store(true, Ordering::Relaxed);
    }
    // SAFETY: zeroes are an empty `sigset_t`, and the handler only stores to an atomic.
    unsafe {
        // A sandbox may kill us for the system call, which must leave no core file.
        libc::prctl(libc::PR_SET_DUMPABLE, 0usize);
        libc::signal(libc::SIGILL, note_sigill as *const () as libc::sighandler_t);
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
    (reaches_kernel(uretprobe) && deny_the_syscall(uretprobe))
        .then(|| if reaches_kernel(uretprobe) { PASSES_FILTERS } else { IS_FILTERED })
}

/// Makes the system call, which the kernel answers with SIGILL since it does not come from a return probe.
fn reaches_kernel(uretprobe: u32) -> bool {
    // SAFETY: the call takes no arguments, and the signal has a handler.
    unsafe { libc::syscall(uretprobe.into()) };
    GOT_SIGILL.swap(false, Ordering::Relaxed)
}

fn deny_the_syscall(uretprobe: u32) -> bool {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        // The system call's number comes first in what a filter reads.
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, uretprobe),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter is live, and has the stated length. Uprobes need CAP_SYS_ADMIN, which also allows this.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const filter) == 0 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_three_releases_are_suspect() {
        let releases =
            ["6.1.0-13-amd64", "6.10.14", "6.11.0-9-generic", "6.12.9+bpo-amd64", "6.13-rc1", "6.14.0", "5.11.0"];
        assert_eq!(releases.map(super::had_the_fault), [false, false, true, true, true, false, false]);
    }
}
