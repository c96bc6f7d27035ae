//! The names of errors and signals.

use super::constants::{self, Constants};
use std::borrow::Cow;
use syscalls::Errno;

/// The error that a call's raw result stands for, if it is one.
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

/// The program never sees these: the kernel runs the call again, or makes them `EINTR`.
pub(super) fn is_restart(errno: u32) -> bool {
    matches!(errno, 512..=514 | 516)
}

fn named(constants: &Constants, value: u32) -> String {
    let mut name = String::new();
    constants.write(value.into(), &mut name);
    name
}

pub fn signal_name(number: u32) -> String {
    match number {
        33..=64 => format!("SIGRT_{}", number - 32),
        _ => named(&constants::SIGNAL, number),
    }
}

/// Why a signal was sent.
pub fn signal_code_name(signal: u32, code: i32) -> String {
    let constants = match (signal as i32, code) {
        (libc::SIGCHLD, 1..=6) => &constants::CLD,
        (libc::SIGSEGV, 1..=4) => &constants::SEGV,
        _ => &constants::SI,
    };
    named(constants, code as u32)
}
