//! Takes the signals that would end us as data, so that a recording is always closed first.

use super::system::check;
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

/// A signal that asks us to stop.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub number: i32,
    /// Whether it came from the terminal, which sends its signals to the target as well.
    pub from_terminal: bool,
}

/// The blocked signals, as a queue that can be polled.
pub struct Signals {
    queue: File,
    /// The mask that we were started with, which a child must get back.
    pub(super) original_mask: libc::sigset_t,
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: zeroes are a valid `sigaction`, and the call only fills it in.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    /// Call it before any thread starts, since threads inherit the mask.
    pub fn take_over() -> io::Result<Self> {
        // With SIGXFSZ blocked, a file size limit shows as a failed write. Under `nohup` a hang-up must stay harmless.
        let always = [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT, libc::SIGCHLD, libc::SIGXFSZ];
        let wanted = always.into_iter().chain(Some(libc::SIGHUP).filter(|&signal| !is_ignored(signal)));
        // SAFETY: zeroes are a valid, empty `sigset_t`; all pointers are to live values; the descriptor is new.
        unsafe {
            let (mut mask, mut original_mask) = std::mem::zeroed();
            for signal in wanted {
                libc::sigaddset(&mut mask, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &mask, &mut original_mask);
            let fd = check(libc::signalfd(-1, &mask, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Self { queue: File::from_raw_fd(fd), original_mask })
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.queue.as_raw_fd()
    }

    /// The next signal that asks us to stop. Others only wake us.
    pub fn next_request_to_stop(&mut self) -> Option<Received> {
        loop {
            let mut info = [0; size_of::<libc::signalfd_siginfo>()];
            self.queue.read_exact(&mut info).ok()?;
            let field = |index: usize| i32::from_ne_bytes(info.as_chunks().0[index]);
            let (number, code) = (field(0), field(2));
            if !matches!(number, libc::SIGCHLD | libc::SIGXFSZ) {
                return Some(Received { number, from_terminal: code == libc::SI_KERNEL });
            }
        }
    }
}
