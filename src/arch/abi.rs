//! One way of making system calls: their numbers, their flags and the layout of their structs.
//!
//! The same number means different system calls in different ABIs. So events and recordings hold an **id**: the
//! kernel's number in the low 16 bits, and above them an index that no two ABIs share, even on different processors.
//! An id can thus be named without knowing where it came from, even in a merged recording.

use super::linux::Constants;

const IDS_PER_ABI: u32 = 1 << 16;
/// No ABI's ids have this bit.
const UNKNOWN_ABI: u32 = 1 << 31;

pub struct Abi {
    /// The id of its system call 0: a multiple of 65,536. Recordings hold ids, so this can never change.
    pub first_id: u32,
    /// The `AUDIT_ARCH_*` value by which seccomp and ptrace name it.
    pub audit_architecture: u32,
    /// The size of a `long` or a pointer, in bytes.
    pub word: usize,
    /// The name of the system call that has this number in the kernel.
    pub name_of: fn(u32) -> Option<&'static str>,
    /// Tables of the system calls that only it has, or whose arguments differ from the usual ones. A later table wins.
    /// `syscalls/signature.rs` explains their notation.
    pub signatures: &'static [&'static str],
    /// Finds a set of constants whose values depend on the processor, by the name that tables use for it.
    pub own_constants: fn(&str) -> Option<&'static Constants>,
    /// The flags of `open`, which `fcntl` and `openat2` take too.
    pub open_flags: &'static Constants,
    pub stat: StatLayout,
    /// The `struct stat64` of a 32-bit ABI. In a 64-bit one it is the same as `stat`.
    pub stat64: StatLayout,
    /// The last field of `struct epoll_event`, which some ABIs pack and others align.
    pub epoll_data: Field,
    /// The `SA_*` flags.
    pub signal_action_flags: &'static Constants,
    /// The last field of the kernel's `struct sigaction`.
    pub signal_action_mask: Field,
}

/// Where a field lies in a struct, in bytes.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: usize,
    pub width: usize,
}

impl Field {
    pub fn end(self) -> usize {
        self.offset + self.width
    }
}

/// The fields of a `struct stat` that are shown. `size` comes after `mode`.
#[derive(Clone, Copy)]
pub struct StatLayout {
    pub mode: Field,
    pub size: Field,
}

impl Abi {
    /// A program may put any number in the register, so all that are too large share the last id.
    #[inline]
    pub fn id(&self, kernel_number: u64) -> u32 {
        self.first_id + kernel_number.min(u64::from(IDS_PER_ABI) - 1) as u32
    }

    #[inline]
    pub fn has(&self, id: u32) -> bool {
        id.wrapping_sub(self.first_id) < IDS_PER_ABI
    }
}

/// The number that the program gave to the kernel.
#[inline]
pub fn kernel_number(id: u32) -> u32 {
    id % IDS_PER_ABI
}

/// An id with the same kernel number that belongs to no ABI, and so gets no name.
#[inline]
pub fn of_unknown_abi(id: u32) -> u32 {
    id | UNKNOWN_ABI
}
