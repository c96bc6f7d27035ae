//! The names of system calls, errors and signals.

use crate::arch::linux::{self, Constants, sets};
use crate::arch::{self, kernel_number};
use std::borrow::Cow;
use syscalls::Errno;

/// No kernel gives out a number as high as this.
pub(super) const NUMBERS_PER_ABI: u32 = 1024;

/// System calls that are newer than the `syscalls` crate's tables. New ones get the same number in every ABI.
const NEWEST_SYSCALLS: [(u32, &str); 3] = [(470, "listns"), (471, "rseq_slice_yield"), (472, "fchroot")];

/// A system call that this build does not know, or one of an unknown processor, goes by its number.
pub fn name(id: u32) -> Cow<'static, str> {
    known_name(id).map_or_else(|| format!("syscall_{}", kernel_number(id)).into(), Cow::Borrowed)
}

pub(super) fn known_name(id: u32) -> Option<&'static str> {
    let number = kernel_number(id);
    let known = (arch::abi_of(id)?.name_of)(number);
    let newest = || NEWEST_SYSCALLS.iter().find(|syscall| syscall.0 == number).map(|syscall| syscall.1);
    // The crate spells `break` as the raw identifier that it is in Rust.
    known.map(|name| name.trim_start_matches("r#")).or_else(newest)
}

/// Every id that a kernel may give out in a known ABI, whether or not it has a name here.
pub(super) fn all_numbers() -> impl Iterator<Item = u32> {
    arch::abis().flat_map(|abi| abi.first_id..abi.first_id + NUMBERS_PER_ABI)
}

/// The ids of all system calls that have names, in rising order.
pub fn numbers() -> impl Iterator<Item = u32> {
    all_numbers().filter(|&id| known_name(id).is_some())
}

/// The error that a system call's raw result stands for, if it is one.
pub fn errno_of(result: i64) -> Option<u32> {
    (-4095..0).contains(&result).then(|| -result as u32)
}

/// `ENOENT`, or `E4000` for a number that has no name.
pub fn errno_name(errno: u32) -> Cow<'static, str> {
    Errno::new(errno as i32).name().map_or_else(|| format!("E{errno}").into(), Cow::Borrowed)
}

pub(super) fn errno_message(errno: u32) -> &'static str {
    if is_restart(errno) {
        "Interrupted by a signal"
    } else {
        Errno::new(errno as i32).description().unwrap_or("Unknown")
    }
}

/// Whether this is one of the `ERESTART…` errors. The program never sees them: the kernel runs the system call again,
/// or makes them `EINTR`.
pub(super) fn is_restart(errno: u32) -> bool {
    matches!(errno, 512..=514 | 516)
}

fn named(constants: &Constants, value: u32) -> String {
    let mut name = String::new();
    constants.write(value.into(), &mut name);
    name
}

/// Real-time signals are counted from the kernel's first, which is 32, as in `SIGRT_2`.
pub fn signal_name(number: u32) -> String {
    match number {
        33..=64 => format!("SIGRT_{}", number - 32),
        _ => named(&sets::SIGNAL, number),
    }
}

/// The name of an `si_code`, which says why a signal was sent. Small codes mean something else for each signal.
pub fn signal_code_name(signal: u32, code: i32) -> String {
    let constants = match (signal as i32, code) {
        (linux::SIGCHLD, 1..=6) => &sets::CLD,
        (linux::SIGSEGV, 1..=4) => &sets::SEGV,
        _ => &sets::SI,
    };
    named(constants, code as u32)
}

#[cfg(test)]
mod tests {
    use super::name;
    use crate::arch::of_unknown_abi;
    use crate::arch::x86_64::syscalls::COMPAT;

    #[test]
    fn numbers_are_named_by_their_own_table() {
        assert_eq!(name(1), "write");
        assert_eq!(name(COMPAT.id(1)), "exit");
        assert_eq!(name(9999), "syscall_9999");
        assert_eq!([1, 470].map(of_unknown_abi).map(name), ["syscall_1", "syscall_470"]);
    }
}
