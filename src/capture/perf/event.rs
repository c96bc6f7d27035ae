//! One open perf event.

use crate::capture::event_names::{Counter, parse_cpu_list};
use crate::capture::system::check;
use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

pub type Attributes = sys::perf_event_attr;

/// Whom an event watches.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    /// A thread, and the tasks that it starts.
    Family(u32),
    /// A thread alone.
    Thread(u32),
    /// The calling thread alone.
    Ourselves,
    /// Whichever task is on the event's CPU.
    Anyone,
    /// Whichever task is on the event's CPU, if it is in or below the cgroup whose open folder this is.
    Cgroup(RawFd),
}

/// An event's count, with the nanoseconds for which it was enabled and for which it really counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
    /// Records that found their buffer full. Zero before Linux 6.0.
    pub lost: u64,
}

/// An event to open on each thread of a target, or on each CPU for a cgroup or the machine.
#[derive(Clone)]
pub struct Wanted {
    pub attributes: Attributes,
    pub cpu: Option<u32>,
}

pub fn online_cpus() -> Vec<u32> {
    let listed = parse_cpu_list(std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default().trim());
    if !listed.is_empty() {
        return listed;
    }
    // Sandboxes often lack /sys.
    let stat = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok()).collect()
}

/// All CPUs, including those that are offline.
pub fn present_cpus() -> Vec<u32> {
    let listed = parse_cpu_list(std::fs::read_to_string("/sys/devices/system/cpu/present").unwrap_or_default().trim());
    if listed.is_empty() { online_cpus() } else { listed }
}

pub fn software(config: sys::perf_sw_ids) -> Counter {
    Counter { kind: sys::PERF_TYPE_SOFTWARE, config: config.into(), config1: 0, config2: 0, cpus: None }
}

/// A disabled event on the common clock, which counts in user mode only.
pub fn attributes(counter: &Counter) -> Attributes {
    let mut attributes = Attributes { size: size_of::<Attributes>() as u32, ..Attributes::default() };
    (attributes.type_, attributes.config) = (counter.kind, counter.config);
    attributes.__bindgen_anon_3.config1 = counter.config1;
    attributes.__bindgen_anon_4.config2 = counter.config2;
    attributes.read_format =
        (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING | sys::PERF_FORMAT_LOST).into();
    attributes.set_disabled(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_exclude_callchain_kernel(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes
}

/// An open event. The kernel ends it when this is dropped.
pub struct PerfEvent {
    file: File,
    /// `None` for an event that follows a task to any CPU.
    pub cpu: Option<u32>,
    pub follows_task: bool,
}

impl PerfEvent {
    pub fn open(attributes: &Attributes, scope: Scope, cpu: Option<u32>) -> io::Result<Self> {
        let mut attributes = *attributes;
        let pid = match scope {
            Scope::Family(tid) | Scope::Thread(tid) => tid as i32,
            Scope::Ourselves => 0,
            Scope::Anyone => -1,
            Scope::Cgroup(folder) => folder,
        };
        let cgroup_flag = if matches!(scope, Scope::Cgroup(_)) { sys::PERF_FLAG_PID_CGROUP } else { 0 };
        attributes.set_inherit(matches!(scope, Scope::Family(_)).into());
        let follows_task = !matches!(scope, Scope::Anyone | Scope::Cgroup(_));
        let open = |attributes: &mut Attributes| {
            let (only_on, flags) = (cpu.map_or(-1, |cpu| cpu as i32), (sys::PERF_FLAG_FD_CLOEXEC | cgroup_flag).into());
            // SAFETY: the attributes are live and state their own size, and the descriptor is new.
            let file = unsafe { File::from_raw_fd(check(perf_event_open(attributes, pid, only_on, -1, flags))?) };
            io::Result::Ok(Self { file, cpu, follows_task })
        };
        loop {
            match open(&mut attributes) {
                Err(error) if concede(&mut attributes, &error) => {}
                result => return result,
            }
        }
    }

    pub fn set_enabled(&self, enabled: bool) {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is a perf event, and neither request takes a pointer.
        unsafe { request(self.as_raw_fd(), 0) };
    }

    /// Sends this event's records to the buffer of `owner`.
    pub fn redirect(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are perf events.
        check(unsafe { ioctls::SET_OUTPUT(self.as_raw_fd(), owner.as_raw_fd()) }).map(drop)
    }

    /// Has an eBPF program take each sample, in place of a buffer.
    pub fn run_on_sample(&self, program: RawFd) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the kernel checks the other.
        check(unsafe { ioctls::SET_BPF(self.as_raw_fd(), program as u32) }).map(drop)
    }

    /// Has each sample send a signal to a thread, in place of filling a buffer.
    pub fn signal_on_sample(&self, tid: u32, signal: i32) -> io::Result<()> {
        // The numbers of `F_SETSIG`, `F_SETOWN_EX` and `F_OWNER_TID`.
        let (set_signal, set_owner, owner) = (10, 15, [0, tid as i32]);
        // SAFETY: the only pointer is to two live integers, which is what `struct f_owner_ex` is.
        unsafe {
            check(libc::fcntl(self.as_raw_fd(), set_signal, signal))?;
            check(libc::fcntl(self.as_raw_fd(), set_owner, owner.as_ptr()))?;
            check(libc::fcntl(self.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC)).map(drop)
        }
    }

    /// The id in its records, and in those of the copies that children inherit.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is a perf event, and the pointer is to a live `u64`.
        check(unsafe { ioctls::ID(self.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    /// Reads the counts, summed over the copies that children inherited.
    pub fn read(&self) -> io::Result<Reading> {
        let mut words = [[0; 8]; 4];
        let len = (&self.file).read(words.as_flattened_mut())?;
        let [count, enabled, running, lost] = words.map(u64::from_ne_bytes);
        if len == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(Reading { count, enabled, running, lost }) }
    }
}

/// Gives up one more thing that may have caused the error, and that the event can do without. False if none is left.
fn concede(attributes: &mut Attributes, error: &io::Error) -> bool {
    let is_generic = matches!(attributes.type_, sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE);
    let lost = u64::from(sys::PERF_FORMAT_LOST);
    match error.raw_os_error() {
        // Older kernels count no losses.
        Some(libc::EINVAL) if attributes.read_format & lost != 0 => attributes.read_format &= !lost,
        // Some PMUs cannot tell a hypervisor's events apart.
        Some(libc::EINVAL) if attributes.exclude_hv() == 1 => attributes.set_exclude_hv(0),
        // Apple's cores cannot count in guests, and must be told not to.
        Some(libc::EOPNOTSUPP) if attributes.exclude_guest() == 0 => attributes.set_exclude_guest(1),
        // Arm's driver long took no PMU in the high half. Without one, the kernel finds the PMU of the CPU by itself.
        Some(libc::ENOENT) if is_generic && attributes.config >> 32 != 0 => {
            attributes.config &= u64::from(u32::MAX);
        }
        _ => return false,
    }
    true
}

impl AsRawFd for PerfEvent {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

/// Whether we may see what the kernel does for our targets. An error means that perf events are forbidden.
pub fn may_watch_kernel() -> io::Result<bool> {
    let mut probe = attributes(&software(sys::PERF_COUNT_SW_DUMMY));
    PerfEvent::open(&probe, Scope::Ourselves, None)?;
    probe.set_exclude_kernel(0);
    Ok(PerfEvent::open(&probe, Scope::Ourselves, None).is_ok())
}
