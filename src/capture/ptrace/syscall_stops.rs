//! Handles the two stops of a system call, at its entry and at its return.

use super::arguments::Values;
use super::filter::{self, Installer};
use super::handling::{Handling, OpenSyscall};
use super::host::{self, Registers};
use super::kernel::{self, SyscallStop};
use super::link::{ABSENT, Kind, Who};
use super::tracees::Tracees;
use crate::capture::{HOST, SyscallRequest, blocked, system};
use crate::syscalls::{self, Moment};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// No system call that maps code has a higher number.
const MAPPING_SYSCALLS_END: u32 = 512;
const PROTECTION_ARGUMENT: usize = 2;

/// The part of the tracer that records system calls.
pub struct SyscallStops {
    request: SyscallRequest,
    /// The tracer must see `mmap` and `mprotect` even if they are not wanted, since no perf events report mappings.
    follows_mappings: bool,
    handlings: FxHashMap<u32, Rc<Handling>>,
    /// It is there until the seccomp filter is in place, or has failed.
    installer: Option<Installer>,
    pub is_filtered: bool,
}

fn may_map_code(number: u32) -> bool {
    matches!(&*syscalls::name(number), "mmap" | "mmap2" | "mprotect" | "pkey_mprotect")
}

/// Makes the system call fail if the target's own seccomp filter asked for this stop. Without us that filter would have
/// found no tracer, and the kernel would have answered ENOSYS.
pub fn refuse_if_foreign(tid: u32, stop: &SyscallStop) -> bool {
    let is_foreign = stop.filter_data != filter::MARK;
    Registers::of(tid).filter(|_| is_foreign).inspect(|registers| registers.skip_syscall(tid)).is_some()
}

impl SyscallStops {
    pub fn new(request: &SyscallRequest, wants_filter: bool, follows_mappings: bool) -> Self {
        let installer = request.only.as_ref().filter(|_| wants_filter).map(|only| {
            let numbers = HOST.abis.iter().flat_map(|abi| abi.first_id..abi.first_id + MAPPING_SYSCALLS_END);
            let for_mappings = numbers.filter(|&number| follows_mappings && may_map_code(number));
            Installer::new(only.iter().copied().chain(for_mappings).collect())
        });
        Self {
            request: request.clone(),
            follows_mappings,
            handlings: FxHashMap::default(),
            installer,
            is_filtered: false,
        }
    }

    fn handling(&mut self, number: u32) -> Rc<Handling> {
        let work_out = || {
            let is_wanted = self.request.only.as_ref().is_none_or(|only| only.contains(&number));
            Rc::new(Handling {
                plan: is_wanted.then(|| syscalls::plan(number, self.request.buffer_bytes)),
                waits_on_descriptor: blocked::waits_on_descriptor(number),
                may_map_code: self.follows_mappings && may_map_code(number),
                is_futex: syscalls::name(number) == "futex",
                is_exec: syscalls::name(number).starts_with("execve"),
            })
        };
        self.handlings.entry(number).or_insert_with(work_out).clone()
    }

    pub fn handle(&mut self, tracees: &mut Tracees, who: Who, stop: &SyscallStop, was_interrupted: bool) {
        match stop.step {
            libc::PTRACE_SYSCALL_INFO_EXIT => {
                let result = stop.number as i64;
                if let Some(is_filtered) =
                    self.installer.as_mut().and_then(|installer| installer.returned(who.tid, result))
                {
                    (self.installer, self.is_filtered) = (None, is_filtered);
                    if is_filtered {
                        kernel::expect_filter(who.tid);
                    }
                }
                self.returned(tracees, who, result, was_interrupted);
            }
            libc::PTRACE_SYSCALL_INFO_SECCOMP if stop.filter_data != filter::MARK => {
                refuse_if_foreign(who.tid, stop);
                tracees.report_held(who);
            }
            _ => self.entered(tracees, who, stop, was_interrupted),
        }
    }

    fn entered(&mut self, tracees: &mut Tracees, who: Who, stop: &SyscallStop, is_disturbed: bool) {
        let Some(registers) = Registers::of(who.tid) else { return };
        let number = host::syscall_number(stop);
        let (handling, wants_stack) = (self.handling(number), !self.request.without_stacks);
        if tracees.is_dormant && !handling.is_exec {
            return;
        }
        if let Some(installer) = &mut self.installer {
            return installer.replace_syscall(who.tid, registers);
        }
        let (values, mut unread) = (Values::new(who, number, stop.arguments), 0);
        tracees.settle_if_due(who);
        if let Some(plan) = &handling.plan {
            if !tracees.is_dormant && wants_stack {
                let operation = stop.arguments[1] as i32 & libc::FUTEX_CMD_MASK;
                let waits = handling.is_futex && matches!(operation, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
                tracees.send_stack(who, &registers, waits);
            }
            let items = values.read(plan, |_, read| read.at == Moment::Entry);
            let file = items.first_file.filter(|_| handling.waits_on_descriptor).map_or(ABSENT, |kind| kind as u64);
            // The number, the kind of file waited on, six arguments, and whether perf events watch the thread.
            let mut words = [number.into(), file, 0, 0, 0, 0, 0, 0, (!tracees.is_alone && !tracees.is_dormant).into()];
            let count = plan.arguments.into();
            words[2..][..count].copy_from_slice(&values.words[..count]);
            unread = items.unread;
            // This comes last, so that the system call's duration leaves out as much of our own work as it can.
            tracees.link.send(who, Kind::Enter, &words, &items.data);
        } else {
            tracees.report_held(who);
        }
        if let Some(thread) = tracees.threads.get_mut(&who.tid) {
            thread.restarts.note_entry(&registers);
            thread.syscall = Some(OpenSyscall { handling, values, unread, is_disturbed });
        }
    }

    fn returned(&mut self, tracees: &mut Tracees, who: Who, result: i64, was_interrupted: bool) {
        let time = system::now();
        let syscall = tracees.threads.get_mut(&who.tid).and_then(|thread| thread.syscall.take());
        if !tracees.is_alone && !tracees.is_dormant {
            tracees.link.send_at(time, who, Kind::Held, &[], &[]);
        }
        let Some(OpenSyscall { handling, mut values, unread, is_disturbed }) = syscall else { return };
        let has_failed = syscalls::errno_of(result).is_some();
        if let Some(plan) = &handling.plan {
            values.words[usize::from(syscalls::RESULT)] = result as u64;
            // After `exec` the addresses mean something else.
            let unread = if handling.is_exec && !has_failed { 0 } else { unread };
            let items =
                values.read(plan, |index, read| unread >> index & 1 == 1 || read.at == Moment::Return && !has_failed);
            tracees.link.send_at(time, who, Kind::Return, &[result as u64], &items.data);
        }
        if handling.may_map_code && !has_failed && values.words[PROTECTION_ARGUMENT] & libc::PROT_EXEC as u64 != 0 {
            tracees.report_mappings(who);
        }
        if (is_disturbed || was_interrupted) && result == -i64::from(libc::EINTR) {
            // Our interrupt caused the EINTR. We interrupt again, since only at that kind of stop can the kernel be
            // told to repeat the system call.
            kernel::interrupt(who.tid);
        }
    }
}
