//! The two stops of a system call.

use super::arguments::Values;
use super::filter::{self, Installer};
use super::kernel::{self, CallStop};
use super::link::{ABSENT, Kind, Who};
use super::tracer::Tracer;
use super::x86_64::{self, Registers};
use crate::capture::{CallRequest, blocked, system};
use crate::syscalls::{self, COMPAT, Moment, Plan};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// No call that maps code has a higher number.
const MAPPING_CALLS_END: u32 = 512;
const PROTECTION_ARGUMENT: usize = 2;

/// What to do about the calls of one number.
struct Handling {
    /// `None` if it is not wanted.
    plan: Option<Plan>,
    waits_on_descriptor: bool,
    may_map_code: bool,
    is_exec: bool,
}

pub struct OpenCall {
    handling: Rc<Handling>,
    values: Values,
    /// A mask of the plan's reads that failed at the entry.
    unread: u8,
    /// Our interrupt came just as the call began.
    is_disturbed: bool,
}

pub struct Calls {
    request: CallRequest,
    follows_mappings: bool,
    handlings: FxHashMap<u32, Rc<Handling>>,
    installer: Option<Installer>,
    pub is_filtered: bool,
}

fn may_map_code(number: u32) -> bool {
    matches!(&*syscalls::name(number), "mmap" | "mmap2" | "mprotect" | "pkey_mprotect")
}

/// A target's own filter may ask for a tracer. It would have found none, and so must its call fail.
pub fn refuse_if_foreign(tid: u32, stop: &CallStop) -> bool {
    let is_foreign = stop.filter_data != filter::MARK;
    Registers::of(tid).filter(|_| is_foreign).inspect(|registers| registers.skip_call(tid)).is_some()
}

impl Calls {
    pub fn new(request: &CallRequest, wants_filter: bool, follows_mappings: bool) -> Self {
        let installer = request.only.as_ref().filter(|_| wants_filter).map(|only| {
            let numbers = (0..MAPPING_CALLS_END).chain(COMPAT..COMPAT + MAPPING_CALLS_END);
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
                is_exec: syscalls::name(number).starts_with("execve"),
            })
        };
        self.handlings.entry(number).or_insert_with(work_out).clone()
    }
}

impl Tracer {
    pub fn call_stop(&mut self, who: Who, was_interrupted: bool) {
        let (Some(stop), Some(calls)) = (kernel::call_stop(who.tid), &mut self.calls) else { return };
        match stop.step {
            libc::PTRACE_SYSCALL_INFO_EXIT => {
                let result = stop.number as i64;
                if let Some(is_filtered) =
                    calls.installer.as_mut().and_then(|installer| installer.returned(who.tid, result))
                {
                    (calls.installer, calls.is_filtered) = (None, is_filtered);
                    if is_filtered {
                        kernel::expect_filter(who.tid);
                    }
                }
                self.returned(who, result, was_interrupted);
            }
            libc::PTRACE_SYSCALL_INFO_SECCOMP if stop.filter_data != filter::MARK => {
                refuse_if_foreign(who.tid, &stop);
                self.report_held(who);
            }
            _ => self.entered(who, &stop, was_interrupted),
        }
    }

    fn entered(&mut self, who: Who, stop: &CallStop, is_disturbed: bool) {
        let (Some(registers), Some(calls)) = (Registers::of(who.tid), &mut self.calls) else { return };
        let number = x86_64::call_number(stop);
        let (handling, wants_stack) = (calls.handling(number), !calls.request.without_stacks);
        if self.is_dormant && !handling.is_exec {
            return;
        }
        if let Some(installer) = &mut calls.installer {
            return installer.replace_call(who.tid, registers);
        }
        let (values, mut unread) = (Values::new(who, number, stop.arguments), 0);
        self.settle_if_due(who);
        if let Some(plan) = &handling.plan {
            if !self.is_dormant && wants_stack {
                self.send_stack(who, &registers);
            }
            let items = values.read(plan, |_, read| read.at == Moment::Entry);
            let file = items.first_file.filter(|_| handling.waits_on_descriptor).map_or(ABSENT, |kind| kind as u64);
            let mut words = [number.into(), file, 0, 0, 0, 0, 0, 0, (!self.is_alone() && !self.is_dormant).into()];
            let count = plan.arguments.into();
            words[2..][..count].copy_from_slice(&values.words[..count]);
            unread = items.unread;
            // Last, so that the call's duration leaves out as much of our own work as it can.
            self.link.send(who, Kind::Enter, &words, &items.data);
        } else {
            self.report_held(who);
        }
        if let Some(thread) = self.threads.get_mut(&who.tid) {
            thread.call = Some(OpenCall { handling, values, unread, is_disturbed });
        }
    }

    fn returned(&mut self, who: Who, result: i64, was_interrupted: bool) {
        let time = system::now();
        let call = self.threads.get_mut(&who.tid).and_then(|thread| thread.call.take());
        if !self.is_alone() && !self.is_dormant {
            self.link.send_at(time, who, Kind::Held, &[], &[]);
        }
        let Some(OpenCall { handling, mut values, unread, is_disturbed }) = call else { return };
        let has_failed = (-4095..0).contains(&result);
        if let Some(plan) = &handling.plan {
            values.words[usize::from(syscalls::RESULT)] = result as u64;
            // After `exec` the addresses mean something else.
            let unread = if handling.is_exec && !has_failed { 0 } else { unread };
            let items =
                values.read(plan, |index, read| unread >> index & 1 == 1 || read.at == Moment::Return && !has_failed);
            self.link.send_at(time, who, Kind::Return, &[result as u64], &items.data);
        }
        if handling.may_map_code && !has_failed && values.words[PROTECTION_ARGUMENT] & libc::PROT_EXEC as u64 != 0 {
            self.report_mappings(who);
        }
        if (is_disturbed || was_interrupted) && result == -i64::from(libc::EINTR) {
            // Only at that kind of stop can the kernel be told to repeat the call.
            kernel::interrupt(who.tid);
        }
    }
}
