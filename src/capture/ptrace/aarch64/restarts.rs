//! Has a system call made again that our stop made fail with EINTR.
//!
//! On arm64 the kernel has settled a system call's fate, and forgotten it, before it stops a thread for a signal or for
//! us. So we recognise the call by the instruction behind the thread, and step back over that ourselves. Two things
//! follow. A signal that is handled before the call starts again must still make it fail. And a thread that has just
//! returned from a handler looks the same, though its EINTR is one that the program must see.

use super::requests;
use super::{Registers, SYSCALL_NUMBER, arm};
use crate::arch::aarch64::syscalls::{INSTRUCTION_LEN, NATIVE};
use crate::capture::{procfs, system};

/// `svc #0` in each instruction set.
const SVC: &[u8] = &0xd400_0001u32.to_le_bytes();
const ARM_SVC: &[u8] = &0xef00_0000u32.to_le_bytes();
const THUMB_SVC: &[u8] = &0xdf00u16.to_le_bytes();
const _: () = assert!(SVC.len() as u64 == INSTRUCTION_LEN);

/// How many handlers may be inside each other.
const MOST_HANDLERS: usize = 4;
/// A signal frame has the general registers within this many bytes of its top, with the widest vectors in use.
const SIGNAL_FRAME_REACH: u64 = 16 << 10;

/// What is remembered of one thread.
#[derive(Default)]
pub struct Restarts {
    /// Its registers when we last stepped back, before and after.
    stepped_back: Option<Box<[Registers; 2]>>,
    /// Its registers when it last took signals at a system call, the newest last.
    signalled: Vec<Registers>,
    /// We do not see its signals, since it is let go after this one stop.
    is_visited: bool,
    /// We have seen it take a signal or enter a system call. Until then it may be in a handler that we know nothing of.
    has_history: bool,
}

impl Restarts {
    pub fn for_one_stop() -> Self {
        Self { is_visited: true, ..Self::default() }
    }

    /// The system call that is about to fail with EINTR for the sake of this stop, and the first four arguments of a
    /// native one. The first is not known. A 32-bit call is given as the native one that waits in the same way.
    pub fn interrupted_syscall(&self, registers: &Registers) -> Option<(u32, [u64; 4])> {
        let words = &registers.words;
        let result = if registers.is_native { words[0] as i64 } else { (words[0] as i32).into() };
        if result != -i64::from(libc::EINTR) || !registers.follows_syscall() {
            return None;
        }
        let is_owed = self.signalled.iter().any(|earlier| earlier.are_in_same_call(registers))
            || is_due_to_signal(registers.tid, self.is_visited)
            || !self.has_history && has_left_signal_frame(registers);
        match registers.is_native {
            _ if is_owed => None,
            true => Some((NATIVE.id(words[usize::from(SYSCALL_NUMBER)]), [0, words[1], words[2], words[3]])),
            false => {
                let number = native_twin(words[arm::SYSCALL_NUMBER])?;
                Some((NATIVE.id(number as u64), [0, words[1], words[2], words[3]]))
            }
        }
    }

    pub fn restart(&mut self, tid: u32, failed: Registers) {
        let Some(first) = requests::first_argument_of_last_syscall(tid) else { return };
        let mut again = failed;
        again.words[0] = first;
        again.words[failed.ip_place()] -= failed.syscall_instruction().len() as u64;
        again.write(tid);
        self.stepped_back = Some(Box::new([failed, again]));
    }

    /// Call it before a signal is delivered.
    pub fn note_signal(&mut self, tid: u32, registers: Registers, is_ignored: impl FnOnce() -> bool) {
        // The kernel steps back too, and decides only after this stop whether the call is to fail.
        if !(registers.follows_syscall() || registers.has_syscall_at(registers.ip())) || is_ignored() {
            return;
        }
        if let Some([failed, _]) =
            self.stepped_back.take().map(|both| *both).filter(|it| it[1].words == registers.words)
        {
            failed.write(tid);
        }
        self.signalled.retain(|earlier| !earlier.are_in_same_call(&registers));
        self.signalled.drain(..(self.signalled.len() + 1).saturating_sub(MOST_HANDLERS));
        self.signalled.push(registers);
        self.has_history = true;
    }

    /// Call it at the entry of a system call, which shows that an earlier one from the same place is over.
    pub fn note_entry(&mut self, registers: &Registers) {
        (self.stepped_back, self.has_history) = (None, true);
        self.signalled.retain(|earlier| earlier.stack_pointer() != registers.stack_pointer());
    }
}

impl Registers {
    fn syscall_instruction(&self) -> &'static [u8] {
        match self.is_native {
            true => SVC,
            false if self.words[arm::FLAGS] & arm::THUMB != 0 => THUMB_SVC,
            false => ARM_SVC,
        }
    }

    fn has_syscall_at(&self, address: u64) -> bool {
        // An aligned word cannot reach beyond the mapping.
        requests::peek_code(self.tid, address & !7)[address as usize % 8..].starts_with(self.syscall_instruction())
    }

    fn follows_syscall(&self) -> bool {
        self.has_syscall_at(self.ip().wrapping_sub(self.syscall_instruction().len() as u64))
    }

    /// A system call changes only the first register, and whether the thread stands before or behind it.
    fn are_in_same_call(&self, other: &Self) -> bool {
        let others = 1..self.ip_place();
        self.words[others.clone()] == other.words[others] && self.ip().abs_diff(other.ip()) <= INSTRUCTION_LEN
    }
}

/// Whether a handler is about to run. With `has_unseen_past`, also whether one may just have run: its frame may be on
/// another stack, and a needless EINTR does less harm than a call with a wrong argument.
fn is_due_to_signal(tid: u32, has_unseen_past: bool) -> bool {
    // Faults interrupt no system call, and the C library's own two signals are rare.
    let harmless = [libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, 32, 33];
    let harmless: u64 = harmless.iter().map(|signal| 1u64 << (signal - 1)).sum();
    let Some(status) = procfs::Status::of(tid) else { return false };
    let mask = |field| status.field(field).and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
    (mask("SigPnd") | mask("ShdPnd")) & !mask("SigBlk") & mask("SigCgt") != 0
        || has_unseen_past && mask("SigCgt") & !harmless != 0
}

/// Whether these very registers lie below the stack pointer, where `rt_sigreturn` would have taken them from.
fn has_left_signal_frame(registers: &Registers) -> bool {
    let width = if registers.is_native { 8 } else { 4 };
    let words = registers.words[..=registers.ip_place()].iter();
    let wanted = Vec::from_iter(words.flat_map(|word| word.to_le_bytes().into_iter().take(width)));
    // A stack may begin within that reach.
    (0..3).any(|halvings| {
        let mut below = vec![0; (SIGNAL_FRAME_REACH >> halvings) as usize];
        let start = registers.stack_pointer().wrapping_sub(below.len() as u64);
        let len = system::read_memory(registers.tid, start, &mut below);
        below[..len].windows(wanted.len()).any(|bytes| bytes == wanted)
    })
}

/// For the system calls of 32-bit Arm that any stop makes fail.
fn native_twin(number: u64) -> Option<libc::c_long> {
    Some(match number {
        3 | 145 => libc::SYS_read,
        4 | 146 => libc::SYS_write,
        177 | 421 => libc::SYS_rt_sigtimedwait,
        245 => libc::SYS_io_getevents,
        252 | 346 => libc::SYS_epoll_pwait,
        285 | 366 => libc::SYS_accept,
        289 | 290 | 296 | 374 => libc::SYS_sendto,
        291 | 292 | 297 | 365 | 417 => libc::SYS_recvfrom,
        298 => libc::SYS_semop,
        312 | 420 => libc::SYS_semtimedop,
        426 => libc::SYS_io_uring_enter,
        441 => libc::SYS_epoll_pwait2,
        _ => return None,
    })
}
