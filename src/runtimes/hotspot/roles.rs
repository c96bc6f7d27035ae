//! The functions of libjvm.so that say why a thread waits.
//!
//! To the kernel, every wait in HotSpot is one for a futex. The functions around it tell a monitor from a safepoint or a
//! sleep. They are local symbols, so this needs the file's symbol table.

use crate::binary::Binary;
use std::ops::{BitOr, Range};

/// What a function does, or all that the functions of a stack do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Roles(u16);

impl Roles {
    pub const NONE: Self = Self(0);
    /// Starts each thread that the JVM creates.
    pub const STARTS_THREAD: Self = Self(1);
    pub const CALLS_JAVA: Self = Self(1 << 1);
    /// The loop of a thread that collects beside the program.
    pub const RUNS_COLLECTOR: Self = Self(1 << 2);
    /// A collection, as the VM thread carries it out.
    pub const COLLECTS: Self = Self(1 << 3);
    /// Finds memory in the Java heap, or asks for a collection outright.
    pub const NEEDS_HEAP: Self = Self(1 << 4);
    /// Asks the VM thread for an operation, and waits until that is done.
    pub const REQUESTS: Self = Self(1 << 5);
    /// An operation that visits threads one by one, without a safepoint.
    pub const SHAKES_HANDS: Self = Self(1 << 6);
    pub const STOPS_AT_SAFEPOINT: Self = Self(1 << 7);
    /// Takes one of the JVM's own mutexes.
    pub const TAKES_MUTEX: Self = Self(1 << 8);
    pub const ENTERS_MONITOR: Self = Self(1 << 9);
    pub const SLEEPS: Self = Self(1 << 10);
    /// Waits on a futex that belongs to the thread, whatever it waits for.
    pub const PARKS: Self = Self(1 << 11);
    /// Any function of a file without a symbol table.
    pub const UNKNOWN: Self = Self(1 << 12);

    /// Whether it has any of those.
    pub fn has(self, roles: Self) -> bool {
        self.0 & roles.0 != 0
    }

    /// Whether a stack is that of a compiler, a collector or another thread that runs no Java.
    pub fn is_of_own_thread(self) -> bool {
        self.has(Self::STARTS_THREAD) && !self.has(Self::CALLS_JAVA)
    }
}

impl BitOr for Roles {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The operations that `-Xlog:gc` counts as pauses begin so.
const COLLECTIONS: [&str; 10] = [
    "VM_G1",
    "VM_Parallel",
    "VM_Serial",
    "VM_GenCollect",
    "VM_CollectFor",
    "VM_Z",
    "VM_X",
    "VM_Shenandoah",
    "VM_CGC",
    "VM_CMS",
];
/// Methods that several collectors have begin so.
const ALLOCATORS: [&str; 8] = [
    "mem_allocate",
    "allocate_new_tlab",
    "attempt_allocation",
    "alloc_page",
    "handle_alloc_failure",
    "handle_requested_gc",
    "pace_for_alloc",
    "satisfy_failed_metadata_allocation",
];

fn role(class: &str, method: &str) -> Roles {
    let begins = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    match (class, method) {
        ("Thread", "call_run") => Roles::STARTS_THREAD,
        ("JavaCalls", "call_helper") => Roles::CALLS_JAVA,
        ("ConcurrentGCThread", "run") => Roles::RUNS_COLLECTOR,
        (_, "doit") if begins(class, &COLLECTIONS) => Roles::COLLECTS,
        ("", "JVM_GC") | ("GCLocker", _) | ("ShenandoahHeap", "allocate_memory") => Roles::NEEDS_HEAP,
        // A thread waits here for the page of an object that ZGC is moving.
        ("ZRelocateQueue", "add_and_wait") | ("ZForwarding" | "XForwarding", "retain_page" | "wait_page_released") => {
            Roles::NEEDS_HEAP
        }
        (_, "collect") if class.ends_with("Heap") => Roles::NEEDS_HEAP,
        _ if begins(method, &ALLOCATORS) => Roles::NEEDS_HEAP,
        ("VMThread", "execute" | "wait_until_executed") => Roles::REQUESTS,
        ("Handshake", "execute") => Roles::SHAKES_HANDS,
        // Without eBPF, the stack of a sleeping thread may end at the barrier.
        ("SafepointSynchronize", "block") | ("LinuxWaitBarrier", "wait") => Roles::STOPS_AT_SAFEPOINT,
        ("Mutex" | "Monitor", _) if begins(method, &["lock", "ILock"]) => Roles::TAKES_MUTEX,
        ("ObjectMonitor", _) if begins(method, &["enter", "Enter", "reenter", "Reenter"]) => Roles::ENTERS_MONITOR,
        ("", "JVM_Sleep" | "JVM_SleepNanos") => Roles::SLEEPS,
        ("Parker" | "PlatformEvent", "park" | "park_nanos") => Roles::PARKS,
        _ => Roles::NONE,
    }
}

/// The last two parts of a mangled C++ name. A name of C has an empty class.
fn class_and_method(symbol: &str) -> (&str, &str) {
    let Some(mut rest) = symbol.strip_prefix("_ZNK").or_else(|| symbol.strip_prefix("_ZN")) else {
        return ("", symbol);
    };
    let mut parts = ("", "");
    loop {
        let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let Some((part, after)) = digits.parse().ok().and_then(|len| after.split_at_checked(len)) else { return parts };
        (parts, rest) = ((parts.1, part), after);
    }
}

/// The role of the function with that symbol.
fn role_of_symbol(symbol: &[u8]) -> Roles {
    let (class, method) = class_and_method(str::from_utf8(symbol).unwrap_or_default());
    role(class, method)
}

/// The functions of one libjvm.so that have a role, in the order of their addresses.
pub struct JvmRoles(Vec<(Range<u64>, Roles)>);

impl JvmRoles {
    /// `None` for any other file.
    pub fn find(binary: &Binary, file_name: &[u8]) -> Option<Self> {
        if file_name != b"libjvm.so" {
            return None;
        }
        let mut functions = Vec::new();
        binary.for_each_symbol(|symbol, place, _| match role_of_symbol(symbol) {
            Roles::NONE => {}
            role => functions.push((place, role)),
        });
        functions.sort_by_key(|(place, _)| (place.start, place.end));
        // The exported functions alone would give a sleep's safepoints to the sleep.
        if !functions.iter().any(|(_, role)| *role == Roles::STOPS_AT_SAFEPOINT) {
            functions = vec![(0..u64::MAX, Roles::UNKNOWN)];
        }
        Some(Self(functions))
    }

    pub fn at(&self, address: u64) -> Roles {
        let before = self.0[..self.0.partition_point(|(place, _)| place.start <= address)].last();
        before.filter(|(place, _)| place.contains(&address)).map_or(Roles::NONE, |&(_, role)| role)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_known_by_class_and_method() {
        for (symbol, role) in [
            ("_ZN2os13PlatformEvent4parkEl.part.0", Roles::PARKS),
            ("_ZN13ObjectMonitor6EnterIEP10JavaThread.cold", Roles::ENTERS_MONITOR),
            ("_ZN25VM_G1CollectForAllocation4doitEv", Roles::COLLECTS),
            ("_ZN13VM_ThreadDump4doitEv", Roles::NONE),
            ("JVM_GC", Roles::NEEDS_HEAP),
            ("_ZN99999999999999999999999JVM_GC", Roles::NONE),
            ("_ZN1é", Roles::NONE),
        ] {
            assert_eq!(role_of_symbol(symbol.as_bytes()), role, "{symbol}");
        }
    }
}
