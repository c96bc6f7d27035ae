//! What this machine lets the current process do.
//!
//! Settings alone do not tell, since seccomp and security modules refuse silently, so perf events are tried for real,
//! on this process.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::capabilities;
use super::event_names::{Counter, Pmus};
use super::perf::event::{self, PerfEvent, Scope};
use super::procfs::{Status, kernel_number, kernel_setting};

/// The findings. `None` stands for a setting that this kernel lacks or hides, or for a limit that is unlimited.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    pub kernel_release: String,
    /// The errno that refused to sample this process in user mode.
    pub user_sampling_error: Option<i32>,
    pub may_sample_kernel: bool,
    pub sees_kernel_addresses: bool,
    pub has_hardware_pmu: bool,
    pub may_count_cycles: bool,
    pub perf_event_paranoid: Option<i64>,
    pub kptr_restrict: Option<i64>,
    pub max_sample_rate: Option<i64>,
    pub ptrace_scope: Option<i64>,
    /// In bytes; `None` also where a capability lifts the limit.
    pub locked_memory_limit: Option<u64>,
    /// The hard limit, up to which a process may raise its own.
    pub open_files_limit: Option<u64>,
    pub cpus: u64,
    pub has_btf: bool,
    pub has_bpf_capabilities: bool,
    pub has_seccomp_filter: bool,
    /// Why a child of ours may not be traced, and the remedy.
    pub ptrace_refusal: Option<String>,
}

impl Permissions {
    pub fn of_this_process() -> Self {
        let status = Status::own().unwrap_or_default();
        let limits = fs::read_to_string("/proc/self/limits").unwrap_or_default();
        let limit = |name, column| word_after(&limits, name, column)?.parse().ok();
        // Capabilities gained by entering a user namespace count for neither perf events nor eBPF.
        let uid_map = fs::read_to_string("/proc/self/uid_map");
        let in_first_namespace = uid_map.map_or(true, |map| map.split_whitespace().eq(["0", "0", "4294967295"]));
        let held = capabilities::held().filter(|_| in_first_namespace).unwrap_or(0);
        let may_watch_kernel = event::may_watch_kernel();
        let pmus = Pmus::system();
        let opens = |counter: &Counter| {
            let cpu = counter.cpus.iter().flatten().next().copied();
            PerfEvent::open(&event::attributes(counter), Scope::Ourselves, cpu).is_ok()
        };
        let cycles = pmus.parse("cycles").map(|cycles| cycles.counters).unwrap_or_default();
        Self {
            kernel_release: kernel_setting("osrelease").unwrap_or_default(),
            user_sampling_error: may_watch_kernel.as_ref().err().and_then(|error| error.raw_os_error()),
            may_sample_kernel: may_watch_kernel.unwrap_or(false),
            sees_kernel_addresses: sees_kernel_addresses(),
            has_hardware_pmu: pmus.has_hardware_counters(),
            may_count_cycles: cycles.iter().any(opens),
            perf_event_paranoid: kernel_number("perf_event_paranoid"),
            kptr_restrict: kernel_number("kptr_restrict"),
            max_sample_rate: kernel_number("perf_event_max_sample_rate"),
            ptrace_scope: kernel_number("yama/ptrace_scope"),
            locked_memory_limit: limit("Max locked memory", 0).filter(|_| held & capabilities::IPC_LOCK == 0),
            open_files_limit: limit("Max open files", 1),
            cpus: event::online_cpus().len() as u64,
            has_btf: Path::new(super::bpf::BTF_PATH).exists(),
            has_bpf_capabilities: capabilities::allow_probes(held),
            ptrace_refusal: super::ptrace::try_out().err(),
            has_seccomp_filter: status.field("Seccomp") == Some("2"),
        }
    }
}

fn word_after<'a>(text: &'a str, label: &str, index: usize) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().nth(index)
}

/// A reader without the right sees every address as zero. Per-CPU symbols lie at zero for everyone.
fn sees_kernel_addresses() -> bool {
    let Ok(symbols) = File::open("/proc/kallsyms") else { return false };
    let mut lines = BufReader::new(symbols).lines().map_while(Result::ok);
    lines.find(|line| line.contains(" T ")).is_some_and(|line| !line.trim_start_matches('0').starts_with(' '))
}
