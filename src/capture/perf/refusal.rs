//! Says why the kernel refused a perf event, and what to do about it.

use crate::capture::event_names::{EventSpec, Pmus};
use crate::capture::{Target, procfs};
use std::io;

pub fn is_denied(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM))
}

/// Whether the error is one that a PMU gives for an event that it lacks.
pub fn is_unsupported(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV | libc::EINVAL | libc::EOPNOTSUPP))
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
pub fn on_cpu(error: &io::Error, target: &Target, cpu: u32) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => on_task(error, std::process::id()),
        _ if is_denied(error) => "-a and --cgroup need root, or CAP_PERFMON; run wallprof with sudo".into(),
        Some(libc::ENOENT | libc::EBADF) if matches!(target, Target::Cgroup(_)) => {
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
        Some(libc::EMFILE | libc::ENFILE) => on_task(error, std::process::id()),
        Some(libc::ENOENT | libc::ENODEV) if spec.needs_hardware && Pmus::system().has_hardware_counters() => {
            "this processor has no hardware counters for it, though it has some for other events".into()
        }
        Some(libc::ENOENT | libc::ENODEV) if spec.needs_hardware => {
            "this machine has no hardware counters for it, as is usual in a virtual machine".into()
        }
        _ if is_denied(error) && spec.is_machine_wide => {
            "it counts for the whole machine, which only root or kernel.perf_event_paranoid=0 lets us see".into()
        }
        _ if is_denied(error) => KERNEL_ONLY.into(),
        _ => format!("the kernel cannot sample or count it here ({error})"),
    }
}

/// Why an event that `stat` counts has no stacks.
pub fn only_counted(spec: &EventSpec) -> String {
    let cause = match spec.is_machine_wide {
        true => "it counts for the whole machine, outside the cores, so it belongs to no thread or stack",
        false => "the kernel can count it, but not take samples of it",
    };
    let is_plain = spec.text.chars().all(|letter| letter.is_alphanumeric() || "/._-,:=".contains(letter));
    let word = if is_plain { spec.text.clone() } else { format!("'{}'", spec.text.replace('\'', r"'\''")) };
    format!("{cause}; get its total with `wallprof stat -e {word} -- CMD`")
}

pub const KERNEL_ONLY: &str = "it happens in the kernel, which only root or kernel.perf_event_paranoid=1 lets us see";
