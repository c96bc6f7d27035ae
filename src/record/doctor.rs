//! The checks of `wallprof doctor`: what this machine allows, and how to allow more.

use crate::capture::permissions::Permissions;
use std::io;

const DEFAULT_RATE: i64 = 999;
const LOCKED_BYTES_PER_CPU: u64 = 4 << 20;

/// How much of a source or feature can be had.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Ok,
    Limited,
    Missing,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Limited => "limited",
            Self::Missing => "missing",
        }
    }
}

/// All that was found out about this machine.
pub struct Diagnosis {
    pub checks: Vec<Check>,
    /// Whether at least one source works.
    pub can_record: bool,
    /// Plain facts about the machine, by name. Null stands for one that the kernel lacks or hides.
    pub settings: Vec<(&'static str, serde_json::Value)>,
}

/// One source or feature, and what was found about it.
pub struct Check {
    pub name: &'static str,
    /// Whether it is a way to record, as opposed to a feature of recordings.
    pub source: bool,
    pub finding: Finding,
}

/// The outcome of one check.
pub struct Finding {
    pub status: Status,
    pub detail: String,
    /// What the user can do to get more, usually a command.
    pub fix: Option<String>,
}

impl Finding {
    fn new(status: Status, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), fix: None }
    }

    fn fix(self, command: impl Into<String>) -> Self {
        Self { fix: Some(command.into()), ..self }
    }
}

type Examine = fn(&Permissions) -> Finding;

const SOURCES: &[(&str, Examine)] = &[("eBPF", bpf), ("perf events", perf_events), ("ptrace", ptrace)];
const FEATURES: &[(&str, Examine)] = &[
    ("kernel stacks", kernel_stacks),
    ("kernel names", kernel_names),
    ("hardware counters", hardware_counters),
    ("sample rate", sample_rate),
    ("locked memory", locked_memory),
    ("open files", open_files),
];

/// Runs every check, with the permissions of this process.
pub fn diagnose() -> Diagnosis {
    let machine = Permissions::of_this_process();
    let examine = |table: &'static [(&str, Examine)], source| {
        table.iter().map(|(name, examine)| Check { name, source, finding: examine(&machine) }).collect::<Vec<_>>()
    };
    let mut checks = examine(SOURCES, true);
    checks.extend(examine(FEATURES, false));
    let can_record = checks.iter().any(|check| check.source && check.finding.status != Status::Missing);
    Diagnosis { checks, can_record, settings: settings(&machine).into() }
}

fn settings(machine: &Permissions) -> [(&'static str, serde_json::Value); 7] {
    [
        ("kernel", machine.kernel_release.as_str().into()),
        ("perf_event_paranoid", machine.perf_event_paranoid.into()),
        ("kptr_restrict", machine.kptr_restrict.into()),
        ("ptrace_scope", machine.ptrace_scope.into()),
        ("seccomp_filter", machine.has_seccomp_filter.into()),
        ("btf", machine.has_btf.into()),
        ("bpf_capabilities", machine.has_bpf_capabilities.into()),
    ]
}

fn bpf(machine: &Permissions) -> Finding {
    match crate::capture::bpf::check_allowed().map_err(|refusal| refusal.to_string()) {
        Ok(()) if machine.user_sampling_error.is_some() => Finding::new(Status::Missing, "it needs perf events too"),
        Ok(()) => Finding::new(Status::Ok, "system calls, waits with stacks and wakers, short processes"),
        Err(refusal) => match refusal.split_once("; ") {
            Some((cause, fix)) => Finding::new(Status::Missing, cause).fix(fix),
            None => Finding::new(Status::Missing, refusal),
        },
    }
}

fn perf_events(machine: &Permissions) -> Finding {
    let Some(errno) = machine.user_sampling_error else {
        return Finding::new(Status::Ok, "CPU samples, counters and switch times");
    };
    let missing = |detail: &str| Finding::new(Status::Missing, detail);
    match machine.perf_event_paranoid {
        // The setting refuses with EACCES; container runtimes answer EPERM or ENOSYS.
        _ if machine.has_seccomp_filter && errno != libc::EACCES => missing("a seccomp filter refuses perf_event_open")
            .fix("allow it in the sandbox; for a container: docker run --cap-add PERFMON"),
        None => missing("this kernel has no perf events").fix("boot a kernel built with CONFIG_PERF_EVENTS"),
        Some(level @ 3..) => {
            missing(&format!("perf_event_paranoid is {level}")).fix("sudo sysctl kernel.perf_event_paranoid=2")
        }
        Some(_) => missing(&format!("perf_event_open fails: {}", io::Error::from_raw_os_error(errno)))
            .fix("run with sudo, or look for an SELinux or AppArmor denial in: sudo dmesg"),
    }
}

fn ptrace(machine: &Permissions) -> Finding {
    if let Some(refusal) = &machine.ptrace_refusal {
        let (cause, fix) = refusal.split_once("; ").unwrap_or((refusal, "run with sudo"));
        return Finding::new(Status::Missing, cause).fix(fix);
    }
    let detail = "system calls without eBPF, and samples without perf events";
    match machine.ptrace_scope {
        Some(1..) if !machine.has_bpf_capabilities => {
            Finding::new(Status::Limited, format!("{detail}, but not with -p"))
                .fix("sudo sysctl kernel.yama.ptrace_scope=0")
        }
        _ => Finding::new(Status::Ok, detail),
    }
}

fn kernel_stacks(machine: &Permissions) -> Finding {
    if machine.may_sample_kernel {
        Finding::new(Status::Ok, "samples in kernel mode have kernel frames")
    } else if machine.user_sampling_error.is_some() {
        Finding::new(Status::Missing, "they need perf events")
    } else {
        Finding::new(Status::Missing, "time in the kernel shows as one row")
            .fix("sudo sysctl kernel.perf_event_paranoid=1")
    }
}

fn kernel_names(machine: &Permissions) -> Finding {
    if machine.sees_kernel_addresses {
        return Finding::new(Status::Ok, "from /proc/kallsyms");
    }
    // An ordinary user sees addresses only when both settings allow it.
    let mut fix = String::from("sudo sysctl kernel.kptr_restrict=0");
    if machine.perf_event_paranoid.is_some_and(|level| level > 1) {
        fix += " kernel.perf_event_paranoid=1";
    }
    Finding::new(Status::Missing, "/proc/kallsyms hides its addresses").fix(fix)
}

fn hardware_counters(machine: &Permissions) -> Finding {
    if machine.may_count_cycles {
        Finding::new(Status::Ok, "-e cycles, -e instructions and the like")
    } else if machine.has_hardware_pmu {
        Finding::new(Status::Missing, "the CPU has them, but opening one fails")
    } else {
        Finding::new(Status::Missing, "none, as in most virtual machines; CPU time does not need them")
    }
}

fn sample_rate(machine: &Permissions) -> Finding {
    match machine.max_sample_rate {
        None => Finding::new(Status::Missing, "it needs perf events"),
        Some(rate @ DEFAULT_RATE..) => Finding::new(Status::Ok, format!("up to {rate} Hz")),
        Some(rate) => Finding::new(Status::Limited, format!("up to {rate} Hz, below the default of {DEFAULT_RATE}"))
            .fix("sudo sysctl kernel.perf_event_max_sample_rate=10000"),
    }
}

fn locked_memory(machine: &Permissions) -> Finding {
    let wanted = machine.cpus * LOCKED_BYTES_PER_CPU;
    match machine.locked_memory_limit {
        None => Finding::new(Status::Ok, "unlimited"),
        Some(bytes) if bytes >= wanted => Finding::new(Status::Ok, format!("{} KiB", bytes >> 10)),
        Some(bytes) => Finding::new(Status::Limited, format!("{} KiB; small buffers lower the rate", bytes >> 10))
            .fix(format!("sudo prlimit --pid $$ --memlock={wanted}")),
    }
}

fn open_files(machine: &Permissions) -> Finding {
    // Each CPU takes a descriptor for each event, and every mapped file is kept open.
    let wanted = 1024 + machine.cpus * 8;
    match machine.open_files_limit {
        None => Finding::new(Status::Ok, "unlimited"),
        Some(files) if files >= wanted => Finding::new(Status::Ok, files.to_string()),
        Some(files) => Finding::new(Status::Limited, format!("{files}; too few for many threads or libraries"))
            .fix(format!("sudo prlimit --pid $$ --nofile={}", wanted.max(65536))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(errno: i32, paranoid: Option<i64>, has_seccomp_filter: bool) -> String {
        let user_sampling_error = Some(errno);
        let machine = Permissions {
            user_sampling_error,
            perf_event_paranoid: paranoid,
            has_seccomp_filter,
            ..Default::default()
        };
        perf_events(&machine).fix.unwrap()
    }

    #[test]
    fn the_fix_follows_the_cause_of_a_refusal() {
        assert_eq!(refused(libc::EACCES, Some(3), false), "sudo sysctl kernel.perf_event_paranoid=2");
        assert_eq!(refused(libc::EACCES, Some(4), true), "sudo sysctl kernel.perf_event_paranoid=2");
        assert!(refused(libc::EPERM, Some(3), true).contains("--cap-add PERFMON"));
        assert!(refused(libc::EACCES, Some(2), false).contains("SELinux"));
        assert!(refused(libc::ENOSYS, None, false).contains("CONFIG_PERF_EVENTS"));
    }

    #[test]
    fn locked_memory_is_judged_per_cpu() {
        let on = |cpus| locked_memory(&Permissions { cpus, locked_memory_limit: Some(8 << 20), ..Default::default() });
        assert_eq!(on(2).status, Status::Ok);
        assert_eq!(on(64).fix.unwrap(), "sudo prlimit --pid $$ --memlock=268435456");
    }
}
