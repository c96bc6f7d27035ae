//! Lets go of a process that is about to trace itself, since a thread can have only one tracer.
//!
//! LeakSanitizer does that at exit, and ends the program with an error if it cannot. It first starts a helper with
//! `CLONE_UNTRACED`, as crash handlers do too. We hold that system call until all the other threads are released.

use super::host;
use super::kernel::{self, SyscallStop};
use super::link::{Kind, Who};
use super::tracees::{Tracees, name_of};
use crate::syscalls;
use object::{Object, ObjectSymbol};

/// Whether the process will check for leaks at its exit. It may be about to start, or be running.
pub fn has_leak_checker(tid: u32) -> bool {
    let read =
        |name| String::from_utf8_lossy(&std::fs::read(format!("/proc/{tid}/{name}")).unwrap_or_default()).into_owned();
    let environment = read("environ");
    let preloaded = environment.split('\0').find(|variable| variable.starts_with("LD_PRELOAD=")).unwrap_or_default();
    let is_preloaded = ["libasan", "liblsan", "libclang_rt.asan"].iter().any(|name| preloaded.contains(name));
    !environment.contains("detect_leaks=0") && (is_preloaded || links_leak_checker(tid).unwrap_or(false))
}

fn links_leak_checker(tid: u32) -> Option<bool> {
    let file = object::ReadCache::new(std::fs::File::open(format!("/proc/{tid}/exe")).ok()?);
    let program = object::read::elf::ElfFile64::<object::Endianness, _>::parse(&file).ok()?;
    // Sanitizers start from this section. Few other programs have it, so few are searched.
    program.section_by_name(".preinit_array")?;
    let mut names = program.dynamic_symbols().chain(program.symbols()).filter_map(|symbol| symbol.name().ok());
    Some(names.any(|name| name == "__asan_init" || name == "__lsan_init"))
}

fn starts_untraced_helper(stop: &SyscallStop) -> bool {
    stop.step == libc::PTRACE_SYSCALL_INFO_ENTRY
        && stop.arguments[0] & libc::CLONE_UNTRACED as u64 != 0
        && syscalls::name(host::syscall_number(stop)) == "clone"
}

#[derive(Default)]
pub struct Releases {
    /// The threads that asked for a helper. Each stays stopped until the others of its process are released.
    held: Vec<Who>,
}

impl Releases {
    /// Starts to release the process if this system call starts an untraced helper. If it returns true, the thread must
    /// stay stopped.
    pub fn begins(&mut self, tracees: &mut Tracees, who: Who, stop: &SyscallStop, is_filtered: bool) -> bool {
        // A filtered target cannot be released, since the system calls that our filter picks would fail without us.
        if !starts_untraced_helper(stop) || is_filtered {
            return false;
        }
        for (&tid, thread) in
            tracees.threads.iter_mut().filter(|(tid, thread)| thread.pid == who.pid && **tid != who.tid)
        {
            thread.is_leaving = true;
            kernel::interrupt(tid);
        }
        self.held.push(who);
        true
    }

    /// Lets the held threads go whose process has no other traced thread left.
    pub fn release_those_ready(&mut self, tracees: &mut Tracees) {
        let threads = &tracees.threads;
        let is_waited_for =
            |pid| threads.values().any(|other| other.pid == pid && other.is_leaving && !other.has_ended);
        for who in Vec::from_iter(self.held.extract_if(.., |who| !is_waited_for(who.pid))) {
            release(tracees, who, 0, &name_of(who.pid));
            tracees.processes.remove(&who.pid);
        }
    }
}

pub fn release(tracees: &mut Tracees, who: Who, signal: i32, name: &[u8]) {
    tracees.settle_stopped(who);
    tracees.link.send(who, Kind::Released, &[], name);
    tracees.link.flush();
    tracees.threads.remove(&who.tid);
    kernel::detach(who.tid, signal);
}

/// Handles a stop at a system call that is watched and not recorded. Our own interrupt must not make it fail.
pub fn pass_syscall(tracees: &mut Tracees, who: Who, stop: &SyscallStop, was_interrupted: bool) {
    tracees.settle_if_due(who);
    let Some(thread) = tracees.threads.get_mut(&who.tid) else { return };
    let was_disturbed = std::mem::replace(&mut thread.is_disturbed, was_interrupted) || was_interrupted;
    if stop.step == libc::PTRACE_SYSCALL_INFO_EXIT && was_disturbed && stop.number as i64 == -i64::from(libc::EINTR) {
        kernel::interrupt(who.tid);
    }
}
