//! Tables of system calls.

mod blocking;
mod constants;
pub mod data;
mod invocation;
mod names;
mod plan;
mod select;
mod signature;
mod structs;
mod values;

pub use blocking::{Blocking, blocking};
pub use invocation::Invocation;
pub use names::{errno_name, errno_of, signal_code_name, signal_name};
pub use plan::{MAX_READS, Moment, Plan, RESULT, Read, What, limits, plan};
pub use select::select;

use std::borrow::Cow;

/// Marks the number of a 32-bit call, here and in a recording.
pub const COMPAT: u32 = 1 << 16;

/// Above every number that a kernel gives out.
const NUMBERS_PER_ABI: u32 = 1024;

/// A call that this build does not know goes by its number.
pub fn name(number: u32) -> Cow<'static, str> {
    known_name(number).map_or_else(|| format!("syscall_{}", number & !COMPAT).into(), Cow::Borrowed)
}

fn all_numbers() -> impl Iterator<Item = u32> {
    (0..NUMBERS_PER_ABI).chain(COMPAT..COMPAT + NUMBERS_PER_ABI)
}

fn known_name(number: u32) -> Option<&'static str> {
    let is_compat = number & COMPAT != 0;
    let number = number & !COMPAT;
    let known = match is_compat {
        true => syscalls::x86::Sysno::new(number as usize).map(|call| call.name()),
        false => syscalls::x86_64::Sysno::new(number as usize).map(|call| call.name()),
    };
    known.map(|name| name.trim_start_matches("r#"))
}

/// Of all the calls that have names: the 64-bit ones in rising order, then the 32-bit ones.
fn numbers() -> impl Iterator<Item = u32> {
    all_numbers().filter(|&number| known_name(number).is_some())
}

#[cfg(test)]
mod tests {
    use super::{COMPAT, name};

    #[test]
    fn numbers_are_named_by_their_own_table() {
        assert_eq!(name(1), "write");
        assert_eq!(name(1 + COMPAT), "exit");
        assert_eq!(name(9999), "syscall_9999");
    }
}
