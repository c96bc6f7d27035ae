//! What /proc says about running tasks.

use super::Target;
use super::proc_stat::Stat;
use crate::events::{FileIdentity, Mapping};
use std::fs;

/// A thread, as the kernel calls it.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    pub parent_pid: u32,
    pub name: Vec<u8>,
}

/// A setting under /proc/sys/kernel.
pub fn kernel_setting(name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok().map(|text| text.trim().to_owned())
}

/// A setting under /proc/sys/kernel that is a number.
pub fn kernel_number(name: &str) -> Option<i64> {
    kernel_setting(name)?.parse().ok()
}

/// How far our time namespace's monotonic clock is ahead of the kernel's, in nanoseconds.
pub fn monotonic_offset() -> i64 {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let fields = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let mut numbers = fields.split_whitespace().map(|number| number.parse().unwrap_or(0));
    numbers.next().unwrap_or(0) * 1_000_000_000 + numbers.next().unwrap_or(0)
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Includes threads that have ended and are not yet reaped.
pub fn thread_ids(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// Returns the task, and whether it is alive. `None` if it is gone altogether.
pub(super) fn read_task(pid: u32, tid: u32) -> Option<(Task, bool)> {
    let stat = Stat::of_thread(pid, tid)?;
    let is_alive = stat.is_alive();
    Some((Task { pid, tid, parent_pid: stat.parent_pid, name: stat.name }, is_alive))
}

/// When a process started, in clock ticks since boot. Ids are reused, but an id and this time name one process.
pub fn start_time(pid: u32) -> Option<u64> {
    Some(Stat::of_process(pid)?.start_time)
}

/// Where a title has overwritten the end of the arguments, the kernel reads on to the next NUL. That may be the end of
/// a long title, or of the first environment variable, which no recording may hold.
pub fn without_environment(pid: u32, command_line: &[u8]) -> &[u8] {
    let text = command_line.strip_suffix(&[0]).unwrap_or(command_line);
    if text.contains(&0) || !text.contains(&b'=') {
        return command_line;
    }
    let room = Stat::of_process(pid).map_or(0, |stat| stat.argument_bytes as usize);
    match text.split_at_checked(room) {
        Some((title, excess)) if excess.contains(&b'=') => title,
        _ => command_line,
    }
}

/// The thread that traces `tid` through ptrace, or zero if none does. `None` if `tid` is gone.
pub(super) fn tracer_of(tid: u32) -> Option<u32> {
    status_field(tid, "TracerPid")?.parse().ok()
}

/// /proc/TID/status as it was at one moment, for reading several of its fields.
#[derive(Default)]
pub struct Status(String);

impl Status {
    pub fn of(tid: u32) -> Option<Self> {
        Self::read(&format!("/proc/{tid}/status"))
    }

    /// Our own, which is found even where /proc shows another pid namespace.
    pub fn own() -> Option<Self> {
        Self::read("/proc/self/status")
    }

    fn read(path: &str) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned()))
    }

    /// The line with that name, without the name.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    /// The last number of a field that has several: the innermost id of `NSpid`, or the id for files of `Uid`.
    pub fn last_number(&self, name: &str) -> Option<u32> {
        self.field(name)?.split_whitespace().next_back()?.parse().ok()
    }
}

/// One line of /proc/TID/status, without its name.
pub fn status_field(tid: u32, name: &str) -> Option<String> {
    Status::of(tid)?.field(name).map(str::to_owned)
}

/// Our resident anonymous memory, in bytes.
pub fn own_memory() -> Option<u64> {
    let kibibytes = status_field(std::process::id(), "RssAnon")?;
    Some(kibibytes.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

/// The kernel's letter for a thread's state: `R`, `S`, `T`, `Z`…
pub fn state(tid: u32) -> Option<char> {
    status_field(tid, "State")?.chars().next()
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status_field(tid, "Tgid")?.parse().ok()
}

/// The processes and their descendants, parents first. Our own process is left out, since it is never a target.
pub fn with_descendants(roots: &[u32]) -> Vec<u32> {
    let mut others: Vec<_> = numbered_entries("/proc").into_iter().filter_map(|pid| read_task(pid, pid)).collect();
    others.retain(|(task, _)| task.pid != std::process::id());
    let mut family: Vec<u32> = Vec::new();
    family.extend(others.extract_if(.., |(task, _)| roots.contains(&task.pid)).map(|(task, _)| task.pid));
    let mut visited = 0;
    while let Some(&parent) = family.get(visited) {
        family.extend(others.extract_if(.., |(task, _)| task.parent_pid == parent).map(|(task, _)| task.pid));
        visited += 1;
    }
    family
}

/// The live threads of the processes, in their order, with each main thread first.
pub fn threads_of(pids: &[u32]) -> Vec<Task> {
    let threads = |&pid: &u32| {
        let tasks = thread_ids(pid).into_iter().filter_map(move |tid| read_task(pid, tid));
        tasks.filter_map(|(task, is_alive)| is_alive.then_some(task))
    };
    pids.iter().flat_map(threads).collect()
}

/// What has become of `tasks`: without those that have ended, and with the readable ones that they have started.
/// A list made before events are enabled misses forks, and keeps tasks whose exit will never be reported.
pub fn family_now(tasks: &[Task]) -> Vec<Task> {
    let mut roots: Vec<u32> = tasks.iter().map(|task| task.pid).collect();
    roots.dedup();
    let mut family = with_descendants(&roots);
    family.retain(|pid| roots.contains(pid) || fs::File::open(format!("/proc/{pid}/maps")).is_ok());
    // `with_descendants` gives its roots by id, and ids wrap around.
    family.sort_by_key(|pid| roots.iter().position(|root| root == pid).unwrap_or(usize::MAX));
    threads_of(&family)
}

/// The live threads of a cgroup or of the machine, by process, with each main thread first.
pub fn threads_in(target: &Target) -> Vec<Task> {
    let Target::Cgroup(cgroup) = target else { return threads_of(&numbered_entries("/proc")) };
    let tasks = cgroup.thread_ids().into_iter().filter_map(|tid| read_task(process_of(tid)?, tid));
    let mut tasks = Vec::from_iter(tasks.filter_map(|(task, is_alive)| is_alive.then_some(task)));
    tasks.sort_by_key(|task| (task.pid, task.tid != task.pid));
    tasks
}

/// Whether we are in the first pid namespace, and so see the whole machine and not only a container.
pub fn sees_every_process() -> bool {
    const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
    fs::read_link("/proc/self/ns/pid").map_or(true, |link| link.as_os_str() == FIRST_PID_NAMESPACE)
}

/// Each line of a `maps` file, and whether it is executable.
pub fn mappings(maps: &[u8]) -> impl Iterator<Item = (Mapping<'_>, bool)> {
    maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || std::str::from_utf8(fields.next()?).ok();
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let ((start, end), rights, offset) = (text()?.split_once('-')?, text()?, hex(text()?)?);
        let ((major, minor), inode) = (text()?.split_once(':')?, text()?.parse().ok()?);
        let identity = FileIdentity::Inode { major: hex(major)? as u32, minor: hex(minor)? as u32, inode };
        let path = Mapping::without_deleted_suffix(fields.next().unwrap_or_default().trim_ascii_start());
        let start = hex(start)?;
        Some((Mapping { start, len: hex(end)?.checked_sub(start)?, offset, path, identity }, rights.contains('x')))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_keep_spaces_in_paths_and_lose_the_deleted_suffix() {
        let maps = b"1000-3000 r-xp 00002000 fe:01 77     /tmp/a b (deleted)\n4000-5000 rw-p 00000000 00:00 0 \n";
        let found: Vec<_> = mappings(maps).map(|(m, code)| (m.start, m.len, m.offset, m.path, code)).collect();
        assert_eq!(found, [(0x1000, 0x2000, 0x2000, &b"/tmp/a b"[..], true), (0x4000, 0x1000, 0, b"", false)]);
    }
}
