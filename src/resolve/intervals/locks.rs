//! Names the futex or the semaphore that a thread waits for.

use super::shared_memory::SharedMemory;
use crate::arch::linux;
use crate::events::LockArguments;
use crate::profile::{FutexName, LockHint, ModuleId, TextId};
use crate::resolve::host::Host;
use crate::resolve::names::{AddressSpace, Modules};
use crate::resolve::output::Output;
use crate::syscalls;
use rustc_hash::FxHashMap;

const FUTEX_PRIVATE: u32 = 128;
const FUTEX_OPERATION: u32 = 0x7f;
/// A robust mutex holds its owner's id and this bit.
const FUTEX_WAITERS: u32 = 1 << 31;
/// A plain mutex holds this while it has waiters.
const CONTENDED: u32 = 2;
/// Thread ids are below the kernel's `PID_MAX_LIMIT`. Smaller values than these are those of rwlocks.
const THREAD_IDS: std::ops::Range<u32> = 4..1 << 22;
const MOST_REMEMBERED: usize = 1 << 16;

/// The thread that waits, and where names are found and kept.
pub struct Waiter<'a, H> {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub parent: &'a dyn Fn() -> Option<u32>,
    pub space: &'a AddressSpace,
    pub modules: &'a Modules,
    pub host: &'a mut H,
    pub output: &'a mut Output,
}

#[derive(Default)]
pub struct LockNames {
    /// By pid, stamp of the address space, and address. Only memory that is not shared is in here.
    recent: FxHashMap<(u32, u64, u64), TextId>,
    variables: FxHashMap<(ModuleId, u64), TextId>,
    shared: SharedMemory,
}

impl LockNames {
    /// For a wait whose reason is a lock, and which has no file.
    pub fn of(&mut self, syscall: u32, arguments: LockArguments, waiter: Waiter<impl Host>) -> (LockHint, TextId) {
        let LockArguments { lock, operation, value } = arguments;
        match syscalls::name(syscall).trim_end_matches("_time64") {
            // A futex that is taken up again still has its arguments in the registers.
            "futex" | "restart_syscall" => match hint(operation, value) {
                LockHint::Join => (LockHint::Join, TextId::default()),
                hint => (hint, self.futex(lock, operation & FUTEX_PRIVATE == 0, waiter)),
            },
            "futex_wait" => (LockHint::Futex, self.futex(lock, true, waiter)),
            "futex_waitv" => (LockHint::Futex, TextId::default()),
            "semop" | "semtimedop" => {
                let number = if value == LockArguments::UNREAD { String::new() } else { format!(":{value}") };
                (LockHint::SystemV, waiter.output.text(&format!("semid:[{}{number}]", lock as i32)))
            }
            _ => Default::default(),
        }
    }

    fn futex(&mut self, address: u64, may_be_shared: bool, waiter: Waiter<impl Host>) -> TextId {
        let Waiter { pid, tid, time, parent, space, modules, host, output } = waiter;
        let key = (pid, space.stamp(), address);
        if let Some(&name) = self.recent.get(&key) {
            return name;
        }
        let in_file = space.regions().iter().find_map(|region| {
            let inside = address.wrapping_sub(region.bias);
            modules.binary(region.module)?.is_loaded_at(inside).then_some((region.module, inside))
        });
        // A process that has ended most likely had the mapping from its parent.
        let ask = || host.data_mapping(tid, address).or_else(|| host.data_mapping(parent()?, address));
        let name = if let Some((module, inside)) = in_file {
            let new = || modules.file(module).map(|file| output.variable(module, file, inside)).unwrap_or_default();
            *self.variables.entry((module, inside)).or_insert_with(new)
        } else if let Some(name) = may_be_shared.then(|| self.shared.name(pid, address, time, ask)).flatten() {
            return output.text(&name);
        } else {
            output.text(&FutexName::At(address, &format!("pid {pid}")).to_string())
        };
        if self.recent.len() >= MOST_REMEMBERED {
            self.recent.clear();
        }
        self.recent.insert(key, name);
        name
    }
}

fn hint(operation: u32, value: u32) -> LockHint {
    match ((operation & FUTEX_OPERATION) as i32, value) {
        (linux::FUTEX_LOCK_PI | linux::FUTEX_LOCK_PI2, _) | (linux::FUTEX_WAIT, CONTENDED) => LockHint::Mutex,
        (linux::FUTEX_WAIT, _) if value & FUTEX_WAITERS != 0 && THREAD_IDS.contains(&(value ^ FUTEX_WAITERS)) => {
            LockHint::Mutex
        }
        (linux::FUTEX_WAIT_BITSET, 0) => LockHint::Counter,
        // The kernel wakes those who join a thread as if the futex were shared.
        (linux::FUTEX_WAIT_BITSET, _) if operation & FUTEX_PRIVATE == 0 && THREAD_IDS.contains(&value) => {
            LockHint::Join
        }
        _ => LockHint::Futex,
    }
}
