//! A small process that looks after the target's threads while they wait for the recorder.
//!
//! The library makes no system call that a sandbox might kill it for, so by itself it can only spin. The watchdog tells
//! a waiting thread when it may sleep instead, keeps the time for it, and lends the recorder the priority of a
//! real-time thread that waits. It is a process so that it goes on when the recorder is stopped.

use super::identify::Claim;
use super::layout::{SLOTS, header, slot, slot_field, state};
use super::memory::Memory;
use crate::capture::procfs;
use crate::capture::system::{self, check};
use std::fs::File;
use std::io;
use std::time::Duration;

/// The time between two looks while waits are frequent, and so the longest that a thread spins before it may sleep.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// The same at other times.
const IDLE_PAUSE: Duration = Duration::from_millis(10);
/// Waits count as frequent for this many nanoseconds after the last one began.
const BUSY_FOR: u64 = 50_000_000;
/// A recorder that has not run for this many nanoseconds, while a thread waits, is being kept from the CPU by other
/// threads.
const STARVED_AFTER: u64 = 100_000_000;
const HIGHEST_PRIORITY: i32 = 99;

/// The watchdog's process, which is killed when this is dropped.
pub struct Watchdog {
    pid: u32,
}

impl Watchdog {
    /// Call it before any thread starts, from the thread that will record.
    pub fn start(shared: &File) -> io::Result<Self> {
        let recorder = std::process::id();
        // SAFETY: there is no other thread, so the child may do all that we may. It never returns.
        let pid = unsafe {
            let pid = check(libc::fork())?;
            if pid == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                libc::prctl(libc::PR_SET_NAME, c"heap-watchdog".as_ptr());
                // Out of reach of Ctrl-C and Ctrl-Z.
                libc::setsid();
                if let (Ok(memory), true) = (Memory::map(shared), libc::getppid() as u32 == recorder) {
                    watch(&memory, recorder);
                }
                libc::_exit(0);
            }
            pid
        };
        Ok(Self { pid: pid as u32 })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        system::send_signal(self.pid, libc::SIGKILL);
        system::reap(self.pid);
    }
}

/// A thread's seccomp mode, and its number of filters where the kernel tells.
#[derive(PartialEq)]
struct Sandbox(String, Option<String>);

impl Sandbox {
    fn of(tid: u32) -> Option<Self> {
        let status = procfs::Status::of(tid)?;
        Some(Self(status.field("Seccomp")?.into(), status.field("Seccomp_filters").map(String::from)))
    }

    /// Filters are inherited and only ever added. So a thread with as many as we have, in a container for example, has
    /// the very ones under which we sleep ourselves.
    fn allows_sleep(&self, own: Option<&Self>) -> bool {
        self.0 == "0" || (self.1.is_some() && Some(self) == own)
    }
}

/// A slot's wait, as last seen.
#[derive(Clone, Copy, Default)]
struct Wait {
    number: u64,
    /// Zero unless its thread is real-time.
    priority: i32,
}

fn watch(memory: &Memory, recorder: u32) -> ! {
    let (own_sandbox, own_priority) = (Sandbox::of(std::process::id()), take_highest_priority());
    let mut waits = Vec::new();
    let (mut begun, mut busy_at, mut round, mut round_at) = (0, system::now(), 0, 0);
    let (mut lent, mut highest) = (system::RECORDER_PRIORITY, None);
    loop {
        let now = system::now();
        memory.set(header::CLOCK, now);
        if std::mem::replace(&mut begun, memory.get(header::WAITS)) != begun {
            busy_at = now;
        }
        if std::mem::replace(&mut round, memory.get(header::ROUNDS)) != round {
            round_at = now;
        }
        let is_busy = now - busy_at < BUSY_FOR;
        if is_busy || highest.is_some() {
            waits.resize((memory.get(header::SLOTS_USED) as usize).clamp(waits.len(), SLOTS), Wait::default());
            waits.iter_mut().enumerate().for_each(|(index, wait)| attend(memory, index, wait, own_sandbox.as_ref()));
            highest = waits.iter().filter(|wait| wait.number != 0).map(|wait| wait.priority + 1).max();
        }
        let wanted =
            if highest.is_some() && now - round_at > STARVED_AFTER { own_priority } else { highest.unwrap_or(0) };
        // The recorder must stay below our own priority, or we could not run to lower it again.
        let wanted = wanted.min(own_priority - 1).max(system::RECORDER_PRIORITY);
        if std::mem::replace(&mut lent, wanted) != wanted {
            system::set_priority(recorder, wanted);
        }
        std::thread::sleep(if is_busy || highest.is_some() { BUSY_PAUSE } else { IDLE_PAUSE });
    }
}

/// Answers a slot's wait if that is new. The answer is good for one sleep, which follows within microseconds.
fn attend(memory: &Memory, index: usize, wait: &mut Wait, own_sandbox: Option<&Sandbox>) {
    let field = |field| memory.get(slot_field(index, field));
    let number = field(slot::WAIT);
    if number == wait.number {
        return;
    }
    let tid = match field(slot::STATE) {
        _ if number == 0 => None,
        state::ACTIVE => Some(field(slot::OUTER_TID) as u32),
        state::GREETING => Some(Claim::in_slot(memory, index)).filter(Claim::is_literal).map(|claim| claim.tid),
        _ => return *wait = Wait::default(),
    };
    *wait = Wait { number, priority: tid.map_or(0, system::priority_of) };
    if tid.and_then(Sandbox::of).is_some_and(|sandbox| sandbox.allows_sleep(own_sandbox)) {
        memory.set(slot_field(index, slot::MAY_SLEEP_IN), number);
    }
}

/// Returns the real-time priority that we were allowed, or zero.
fn take_highest_priority() -> i32 {
    let limit = system::raise_limit(libc::RLIMIT_RTPRIO).min(HIGHEST_PRIORITY as u64) as i32;
    [HIGHEST_PRIORITY, limit].into_iter().find(|&priority| system::run_in_real_time(priority)).unwrap_or(0)
}
