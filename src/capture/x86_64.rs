//! How x86-64 passes a system call's arguments.

use crate::events::RawRegisters;
use crate::syscalls::COMPAT;

/// By DWARF number.
const ARGUMENT_REGISTERS: [usize; 6] = [5, 4, 1, 10, 8, 9];

/// The call and the registers that a line of /proc/TID/syscall reveals. `vfork` keeps its return address in one.
pub fn blocked_in(number: i64, arguments: &[u64], sp: u64, ip: u64) -> (Option<u32>, RawRegisters) {
    let is_compat = (sp | ip) >> 32 == 0;
    let mut registers = RawRegisters::default();
    registers.set(RawRegisters::SP, sp);
    registers.set(RawRegisters::IP, ip);
    if !is_compat {
        ARGUMENT_REGISTERS.into_iter().zip(arguments).for_each(|(number, &value)| registers.set(number, value));
    }
    (u16::try_from(number).ok().map(|number| u32::from(number) | if is_compat { COMPAT } else { 0 }), registers)
}
