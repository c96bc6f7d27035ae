//! Says why the kernel refused a perf event, and what to do about it.

use crate::capture::event_names::EventSpec;
use crate::capture::procfs;
use std::io;

pub fn is_denied(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM))
}

/// Why perf events cannot be used here at all, if that is so. A lack of descriptors is no such reason.
pub fn prohibition() -> Option<String> {
    let error = super::may_watch_kernel().err()?;
    (!matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))).then(|| forbidden(&error))
}

/// Explains why not even an event on ourselves opens.
pub fn forbidden(error: &io::Error) -> String {
    match procfs::kernel_number("perf_event_paranoid") {
        _ if error.raw_os_error() == Some(libc::EMFILE) => on_task(error, std::process::id()),
        None => "this kernel has no perf events; use one built with CONFIG_PERF_EVENTS".into(),
        Some(level @ 3..) if error.raw_os_error() == Some(libc::EACCES) => format!(
            "perf events are forbidden, since kernel.perf_event_paranoid is {level}; \
             run `sudo sysctl kernel.perf_event_paranoid=2`, or run wallprof as root"
        ),
        Some(_) => format!(
            "perf events are forbidden by a sandbox or security policy ({error}); \
             allow perf_event_open, in Docker with `--cap-add PERFMON`, or run wallprof outside"
        ),
    }
}

/// Explains why an event on a thread did not open.
pub fn on_task(error: &io::Error, tid: u32) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => {
            "too many open files: each CPU and attached thread needs a few; raise the limit with `ulimit -n`".into()
        }
        _ if is_denied(error) => format!(
            "no permission to record process {tid}, which is another user's or has changed its credentials; \
             run wallprof with sudo"
        ),
        _ => format!("cannot open a perf event on process {tid}: {error}; `wallprof doctor` says what is allowed"),
    }
}

/// Explains why an event on a whole CPU did not open.
pub fn on_cpu(error: &io::Error, cpu: u32) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => on_task(error, std::process::id()),
        _ if is_denied(error) => "-a and --cgroup need root, or CAP_PERFMON; run wallprof with sudo".into(),
        Some(libc::ENOENT | libc::EBADF) => {
            "this cgroup lacks the perf_event controller; unmount that from version 1 if it is there, or else enable any \
             controller in the root, as with `echo +pids > /sys/fs/cgroup/cgroup.subtree_control`"
                .into()
        }
        _ => format!("cannot open a perf event on CPU {cpu}: {error}; `wallprof doctor` says what is allowed"),
    }
}

/// Why one event cannot be used on a machine where others can.
pub fn unavailable(spec: &EventSpec, error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENODEV) if spec.needs_hardware => {
            "this machine has no hardware counters for it, as is usual in a virtual machine".into()
        }
        _ if is_denied(error) => KERNEL_ONLY.into(),
        _ => format!("the kernel cannot sample or count it here ({error})"),
    }
}

pub const KERNEL_ONLY: &str = "it happens in the kernel, which only root or kernel.perf_event_paranoid=1 lets us see";
