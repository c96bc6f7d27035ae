//! Tells the probes what to read for each system call.

use super::layout::{self, FIRST_SYSCALL, PLANS_PER_ABI, SYSCALL_COMPAT};
use super::maps::SharedArray;
use super::processor::NAMELESS_EXECS;
use crate::arch::kernel_number;
use crate::capture::SyscallRequest;
use crate::capture::blocked::{waits_on_descriptor, waits_on_semaphore};
use crate::capture::host::PROBE_SYSCALLS;
use crate::syscalls::limits::LONGEST_ITEM;
use crate::syscalls::{self, MAX_READS, Moment, Plan, Read, What};

/// The plan of every system call, in the order of the probes' table: first the native ones, then the 32-bit ones.
pub struct Plans(Vec<Plan>);

impl Plans {
    pub const LEN: usize = 2 * PLANS_PER_ABI as usize;

    /// Fills the probes' table. Even if no system calls are recorded, they need to know which ones wait on a
    /// descriptor.
    pub fn install(table: &mut SharedArray<layout::Plan>, wanted: Option<&SyscallRequest>) -> Self {
        let numbers = [FIRST_SYSCALL, FIRST_SYSCALL + SYSCALL_COMPAT].into_iter().flat_map(|id| id..id + PLANS_PER_ABI);
        let install = |(index, number)| {
            let plan = wanted.map(|wanted| syscalls::plan(number, wanted.buffer_bytes)).unwrap_or_default();
            let is_wanted = wanted.and_then(|wanted| wanted.only.as_ref()).is_none_or(|only| only.contains(&number));
            table.set(index, &encode(number, &plan, is_wanted && !PROBE_SYSCALLS.contains(&number)));
            plan
        };
        Self(numbers.enumerate().map(install).collect())
    }

    #[inline]
    pub fn of(&self, number: u32) -> &Plan {
        let table = if number & SYSCALL_COMPAT == 0 { 0 } else { PLANS_PER_ABI };
        &self.0[(table + kernel_number(number).min(PLANS_PER_ABI - 1)) as usize]
    }
}

pub fn replaces_program(number: u32) -> bool {
    syscalls::name(number).starts_with("execve") || NAMELESS_EXECS.contains(&number)
}

fn encode(number: u32, plan: &Plan, is_wanted: bool) -> layout::Plan {
    let mut encoded: layout::Plan = layout::zeroed();
    let flags = [
        (layout::PLAN_SKIP, !is_wanted),
        (layout::PLAN_WAITS_ON_DESCRIPTOR, waits_on_descriptor(number)),
        (layout::PLAN_WAITS_ON_SEMAPHORE, waits_on_semaphore(number)),
        (layout::PLAN_REPLACES_PROGRAM, replaces_program(number)),
    ];
    encoded.flags = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).sum();
    encoded.arguments = plan.arguments;
    for (index, read) in plan.reads.iter().take(MAX_READS).enumerate() {
        encoded.reads[index] = encode_read(read);
        let mask = if read.at == Moment::Entry { &mut encoded.entry_reads } else { &mut encoded.return_reads };
        *mask |= 1 << index;
    }
    encoded
}

fn encode_read(read: &Read) -> layout::Read {
    let (kind, count_argument, size, unit) = match read.what {
        What::Text => (layout::READ_TEXT, 0, 0, 0),
        What::TextList => (layout::READ_TEXT_LIST, 0, 0, 0),
        What::Descriptor => (layout::READ_DESCRIPTOR, 0, 0, 0),
        What::MessageLengths => (layout::READ_MESSAGE_LENGTHS, 0, 0, 0),
        What::Bytes(size) => (layout::READ_BYTES, 0, size, 0),
        What::Counted { by, unit, most } => (layout::READ_COUNTED, by, most, unit),
        What::Buffers { by: Some(by), most } => (layout::READ_VECTORS, by, most, 0),
        What::Buffers { by: None, most } => (layout::READ_MESSAGE, 0, most, 0),
    };
    let at_return = (read.at == Moment::Return).into();
    layout::Read { argument: read.argument, kind, at_return, count_argument, size: size.min(LONGEST_ITEM as u16), unit }
}
