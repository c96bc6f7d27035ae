//! Finds the thread that could end a blocked thread's wait.

use crate::arch::abi_of;
use crate::capture::blocked::Blocked;
use crate::capture::procfs::{self, Status, Task};
use crate::capture::system;
use crate::events::FileKind;
use crate::syscalls::{self, Blocking};
use rustc_hash::FxHashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

/// Where glibc keeps ids, as offsets into `pthread_mutex_t` and `pthread_rwlock_t`. Its debuggers depend on them.
const MUTEX_OWNER: u64 = 8;
const RWLOCK_WRITER: u64 = 24;
/// A rwlock is aligned to 8 bytes. Its waiters sleep on the word at this offset, or on the next.
const RWLOCK_FIRST_FUTEX: u64 = 8;
/// In a 32-bit program its alignment does not tell those two words apart. The writer is this far past the second, and
/// as far past the first are flags: the lock's kind, which is below 3, and above that byte whether it is shared.
const RWLOCK_32_WRITER_PAST_FUTEX: u64 = 16;
const RWLOCK_32_FLAGS: u32 = 0x103;

/// What a thread waits for, where another can be to blame.
pub enum Awaited {
    Futex(Futex),
    FileLock(Holder),
    /// The end of a child process.
    Child(Holder),
    /// Whoever has the pipe's other end.
    Pipe(Holder),
    Other,
}

/// The kernel does not know what a futex stands for. So here is its holder for each thing that it could be, and the
/// waiter's stack decides between them.
pub struct Futex {
    pub has_timeout: bool,
    pub as_mutex: Holder,
    pub as_rwlock: Holder,
    /// `pthread_join` waits on a word that holds the thread's id.
    pub as_join: Holder,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Unknown,
    /// Nothing but this thread can end the wait.
    Thread(u32),
    /// Any thread of this process can, or another process as well.
    Process(u32),
    /// The lock names an id that no live thread has where it should.
    Absent(u32),
}

/// The threads that are looked at.
pub struct Family {
    tasks: Vec<Task>,
    /// Our id for a thread, by its pid namespace and its id there.
    ids: FxHashMap<(PathBuf, u32), u32>,
    /// The processes that have each end of a pipe, by the pipe's name and whether the end is for writing.
    pipe_ends: Option<FxHashMap<(PathBuf, bool), Vec<u32>>>,
}

fn namespace_of(tid: u32) -> PathBuf {
    fs::read_link(format!("/proc/{tid}/ns/pid")).unwrap_or_default()
}

impl Family {
    pub fn new(tasks: &[Task]) -> Self {
        let entry =
            |task: &Task| Some(((namespace_of(task.tid), Status::of(task.tid)?.last_number("NSpid")?), task.tid));
        Self { tasks: tasks.into(), ids: tasks.iter().filter_map(entry).collect(), pipe_ends: None }
    }

    pub fn awaited(&mut self, task: &Task, blocked: &Blocked) -> Awaited {
        let Some(syscall) = blocked.syscall.filter(|_| !blocked.stopped) else { return Awaited::Other };
        let [first, second, ..] = blocked.arguments;
        let is_pipe = blocked.file.as_ref().is_some_and(|file| file.kind == FileKind::Pipe);
        match (&*syscalls::name(syscall), syscalls::blocking(syscall)) {
            ("futex" | "futex_time64", _) => {
                let is_32_bit = abi_of(syscall).is_some_and(|abi| abi.word == 4);
                Awaited::Futex(self.futex(task, blocked.arguments, is_32_bit))
            }
            ("wait4" | "waitpid", _) => Awaited::Child(self.child(task, Some(first as i32).filter(|&pid| pid > 0))),
            ("waitid", _) => Awaited::Child(self.child(task, (first as u32 == libc::P_PID).then_some(second as i32))),
            (_, Blocking::FileLock) => {
                Awaited::FileLock(file_lock_holder(task, first as i32).unwrap_or(Holder::Unknown))
            }
            (_, Blocking::Descriptor { writes }) if is_pipe => {
                Awaited::Pipe(self.pipe_peer(task, first as i32, writes))
            }
            _ => Awaited::Other,
        }
    }

    /// Our id for the thread that `viewer` knows as `id`.
    fn translate(&self, viewer: &Task, id: u32) -> Option<u32> {
        let namespace = namespace_of(viewer.tid);
        let is_as_ours = namespace == namespace_of(std::process::id());
        self.ids.get(&(namespace, id)).copied().or(Some(id).filter(|&id| is_as_ours && procfs::state(id).is_some()))
    }

    fn futex(&self, task: &Task, [address, operation, value, timeout, ..]: [u64; 6], is_32_bit: bool) -> Futex {
        let word = |address| {
            let mut bytes = [0; 4];
            system::read_memory(task.tid, address, &mut bytes);
            u32::from_ne_bytes(bytes)
        };
        let is_private = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
        let holder = |id: u32, must_share_process: bool| {
            let is_eligible = |&tid: &u32| !must_share_process || procfs::process_of(tid) == Some(task.pid);
            match self.translate(task, id).filter(is_eligible) {
                Some(tid) => Holder::Thread(tid),
                None if must_share_process && (1..=libc::FUTEX_TID_MASK).contains(&id) => Holder::Absent(id),
                None => Holder::Unknown,
            }
        };
        // With priority inheritance, the word itself has the owner.
        let inherits = matches!(operation as i32 & libc::FUTEX_CMD_MASK, libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2);
        let owner = if inherits { word(address) & libc::FUTEX_TID_MASK } else { word(address + MUTEX_OWNER) };
        let rwlock = (address & !7).wrapping_sub(RWLOCK_FIRST_FUTEX);
        let writer = match is_32_bit.then(|| word(address + RWLOCK_32_WRITER_PAST_FUTEX)) {
            // In a pid namespace, that could as well be the id of a thread.
            Some(id @ 1..) if id & !RWLOCK_32_FLAGS == 0 && matches!(holder(id, true), Holder::Thread(_)) => 0,
            Some(flags) if flags & !RWLOCK_32_FLAGS == 0 => word(address + RWLOCK_32_WRITER_PAST_FUTEX + 4),
            Some(writer) => writer,
            None => word(rwlock.wrapping_add(RWLOCK_WRITER)),
        };
        Futex {
            has_timeout: timeout != 0,
            as_mutex: holder(owner, is_private),
            as_rwlock: holder(writer, is_private),
            as_join: match holder(value as u32, true) {
                joined @ Holder::Thread(_) if !is_private && joined != Holder::Thread(task.tid) => joined,
                _ => Holder::Unknown,
            },
        }
    }

    /// `named` is the pid that the thread asked for, if it waits for one child and not for any.
    fn child(&self, task: &Task, named: Option<i32>) -> Holder {
        let mut children = self.tasks.iter().filter(|it| it.parent_pid == task.pid && it.tid == it.pid);
        let pid = match named {
            Some(pid) => self.translate(task, pid as u32),
            None => children.next().filter(|_| children.next().is_none()).map(|child| child.pid),
        };
        pid.map_or(Holder::Unknown, process)
    }

    fn pipe_peer(&mut self, task: &Task, descriptor: i32, writes: bool) -> Holder {
        let Ok(pipe) = fs::read_link(format!("/proc/{}/fd/{descriptor}", task.tid)) else { return Holder::Unknown };
        let ends = self.pipe_ends.get_or_insert_with(|| pipe_ends(&self.tasks));
        match ends.get(&(pipe.clone(), !writes)).map(Vec::as_slice) {
            Some(&[pid]) if pid == task.pid => Holder::Unknown,
            // Anyone may yet open a named pipe.
            Some(&[pid]) if pipe.is_absolute() => Holder::Process(pid),
            Some(&[pid]) => process(pid),
            _ => Holder::Unknown,
        }
    }
}

fn process(pid: u32) -> Holder {
    match procfs::threads_of(&[pid]).len() {
        0 => Holder::Absent(pid),
        1 => Holder::Thread(pid),
        _ => Holder::Process(pid),
    }
}

fn pipe_ends(tasks: &[Task]) -> FxHashMap<(PathBuf, bool), Vec<u32>> {
    let mut ends: FxHashMap<_, Vec<u32>> = FxHashMap::default();
    for task in tasks.iter().filter(|task| task.tid == task.pid) {
        for entry in fs::read_dir(format!("/proc/{}/fd", task.pid)).into_iter().flatten().flatten() {
            // The mode of the link itself says how the descriptor was opened.
            let (Ok(name), Ok(link)) = (fs::read_link(entry.path()), entry.metadata()) else { continue };
            for (writes, bit) in [(false, libc::S_IRUSR), (true, libc::S_IWUSR)] {
                let pids = ends.entry((name.clone(), writes)).or_default();
                if link.permissions().mode() & bit != 0 && !pids.contains(&task.pid) {
                    pids.push(task.pid);
                }
            }
        }
    }
    ends
}

/// A line of /proc/locks reads `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE START END`. Those who wait for it follow
/// under the same number, after an arrow. A lock of an open file description has the pid -1.
fn file_lock_holder(task: &Task, descriptor: i32) -> Option<Holder> {
    let about = fs::read_to_string(format!("/proc/{}/fdinfo/{descriptor}", task.tid)).ok()?;
    let inode = about.lines().find_map(|line| line.strip_prefix("ino:"))?.trim();
    let (locks, our_pid) = (fs::read_to_string("/proc/locks").ok()?, task.pid.to_string());
    let lines = Vec::from_iter(locks.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    let held = lines.iter().filter_map(|line| match line[..] {
        [number, "->", _, _, _, pid, file, ..] if pid == our_pid && file.rsplit(':').next() == Some(inode) => {
            lines.iter().find(|held| held.first() == Some(&number))?.get(4)?.parse().ok()
        }
        _ => None,
    });
    // Threads of one process that wait for different ranges of a file cannot be told apart.
    match Vec::from_iter(held)[..] {
        [pid, ref others @ ..] if others.iter().all(|&other| other == pid) => Some(process(pid)),
        _ => None,
    }
}
