//! Tells the probes what to read for each system call.

use super::layout::{self, PLANS_PER_ABI};
use super::maps::SharedArray;
use crate::capture::CallRequest;
use crate::syscalls::limits::LONGEST_ITEM;
use crate::syscalls::{self, Blocking, COMPAT, MAX_READS, Moment, Plan, Read, What};

/// `uretprobe` and `uprobe`. The kernel's own trampolines make them, and no program may.
const PROBE_CALLS: [u32; 2] = [335, 336];

pub struct Plans(Vec<Plan>);

impl Plans {
    pub const LEN: usize = 2 * PLANS_PER_ABI as usize;

    /// Without `calls` the probes still need to know which calls wait on a descriptor.
    pub fn install(table: &mut SharedArray<layout::Plan>, calls: Option<&CallRequest>) -> Self {
        let numbers = (0..PLANS_PER_ABI).chain(COMPAT..COMPAT + PLANS_PER_ABI);
        let install = |(index, number)| {
            let plan = calls.map(|calls| syscalls::plan(number, calls.buffer_bytes)).unwrap_or_default();
            let is_wanted = calls.and_then(|calls| calls.only.as_ref()).is_none_or(|only| only.contains(&number));
            table.set(index, &encode(number, &plan, is_wanted && !PROBE_CALLS.contains(&number)));
            plan
        };
        Self(numbers.enumerate().map(install).collect())
    }

    #[inline]
    pub fn of(&self, number: u32) -> &Plan {
        let table = if number & COMPAT == 0 { 0 } else { PLANS_PER_ABI };
        &self.0[(table + (number % COMPAT).min(PLANS_PER_ABI - 1)) as usize]
    }
}

fn encode(number: u32, plan: &Plan, is_wanted: bool) -> layout::Plan {
    let mut encoded: layout::Plan = layout::zeroed();
    let flags = [
        (layout::PLAN_SKIP, !is_wanted),
        (
            layout::PLAN_WAITS_ON_DESCRIPTOR,
            matches!(syscalls::blocking(number), Blocking::Descriptor { .. } | Blocking::FileLock),
        ),
        (layout::PLAN_REPLACES_PROGRAM, syscalls::name(number).starts_with("execve")),
    ];
    encoded.flags = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).sum();
    encoded.arguments = plan.arguments;
    for (index, read) in plan.reads.iter().take(MAX_READS).enumerate() {
        encoded.reads[index] = encode_read(read);
        *if read.at == Moment::Entry { &mut encoded.entry_reads } else { &mut encoded.return_reads } |= 1 << index;
    }
    encoded
}

fn encode_read(read: &Read) -> layout::Read {
    let (kind, count_argument, size, unit) = match read.what {
        What::Text => (layout::READ_TEXT, 0, 0, 0),
        What::TextList => (layout::READ_TEXT_LIST, 0, 0, 0),
        What::Descriptor => (layout::READ_DESCRIPTOR, 0, 0, 0),
        What::Bytes(size) => (layout::READ_BYTES, 0, size, 0),
        What::Counted { by, unit, most } => (layout::READ_COUNTED, by, most, unit),
        What::Buffers { by: Some(by), most } => (layout::READ_VECTORS, by, most, 0),
        What::Buffers { by: None, most } => (layout::READ_MESSAGE, 0, most, 0),
    };
    let at_return = (read.at == Moment::Return).into();
    layout::Read { argument: read.argument, kind, at_return, count_argument, size: size.min(LONGEST_ITEM as u16), unit }
}

#[cfg(test)]
mod tests {
    use crate::syscalls::limits::*;

    #[test]
    fn the_probes_have_the_limits_of_the_tables() {
        for (name, limit) in [
            ("LONGEST_ITEM", LONGEST_ITEM),
            ("LONGEST_LISTED_TEXT", LONGEST_LISTED_TEXT),
            ("MOST_LISTED_TEXTS", MOST_LISTED_TEXTS),
            ("MOST_ELEMENTS", MOST_ELEMENTS),
        ] {
            assert!(include_str!("probes/calls.h").contains(&format!("#define {name} {limit}\n")), "{name}");
        }
    }
}
