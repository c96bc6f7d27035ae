//! Loads the probes into the kernel and attaches them. Nothing is pinned, so all of it ends with our process.

use super::layout::{SLOT_COUNT, SLOT_FIRST_PROBE};
use super::layout::{scope, stage};
use super::maps::SharedArray;
use super::ring::Ring;
use super::{kernel_types, program_info};
use crate::capture::Target;
use crate::capture::system::{self, check};
use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Array, HashMap, Map, MapData};
use aya::programs::{Iter, Program, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader, Pod};
use std::io::Read;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::thread;

pub const NEWS_SIZE: usize = 4 << 20;
const DESCRIPTORS_NEEDED: u64 = 128;
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("probes/probes.o");
pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const SYS_ADMIN: u64 = 1 << 21;
const SAMPLER: &str = "wallprof_sample";
const ADOPTER: &str = "wallprof_adopt";

/// Each program and its tracepoint. The end of an interrupt is attached before its start, so that none stays open.
const FOR_WAITS: [(&str, &str); 6] = [
    ("wallprof_timer_exit", "hrtimer_expire_exit"),
    ("wallprof_timer_entry", "hrtimer_expire_entry"),
    ("wallprof_softirq_exit", "softirq_exit"),
    ("wallprof_softirq_entry", "softirq_entry"),
    ("wallprof_softirq_raise", "softirq_raise"),
    ("wallprof_waking", "sched_waking"),
];
const ALWAYS: [(&str, &str); 3] = [
    ("wallprof_switch", "sched_switch"),
    ("wallprof_fork", "sched_process_fork"),
    ("wallprof_exec", "sched_process_exec"),
];
const FOR_CALLS: [(&str, &str); 3] =
    [("wallprof_return", "sys_exit"), ("wallprof_enter", "sys_enter"), ("wallprof_signal", "signal_deliver")];

pub struct Settings {
    pub target: Target,
    pub ring_size: usize,
    pub records_calls: bool,
    pub records_waits: bool,
    pub attaches: bool,
    pub copies_every_stack: bool,
    pub takes_no_stack: bool,
    pub wanted_processes: usize,
    pub has_uprobes: bool,
    pub counts_calls: bool,
    pub sampled_bytes: u64,
}

/// A quick test for the usual refusals. The error gives the cause and the fix.
pub fn check_allowed() -> Result<()> {
    // Running out halfway would look like some other failure.
    if system::raise_limit(libc::RLIMIT_NOFILE) < DESCRIPTORS_NEEDED {
        bail!("it needs more open files than are allowed; raise `ulimit -n`");
    }
    const MAP_CREATE: i32 = 0;
    const RING_BUFFER: u32 = 27;
    let attributes = [RING_BUFFER, 0, 0, 4096];
    // SAFETY: the attributes are live and of the stated size, and the descriptor is new.
    let created = unsafe {
        let fd = check(libc::syscall(libc::SYS_bpf, MAP_CREATE, &attributes, size_of_val(&attributes)));
        fd.map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    };
    match created.map_err(|error| error.raw_os_error()) {
        Err(Some(libc::EMFILE)) => bail!("too many files are open; raise `ulimit -n`"),
        Err(Some(libc::ENOSYS | libc::EINVAL)) => {
            bail!("this kernel or sandbox lacks it; it needs Linux 5.17 or later")
        }
        _ if lacks_capabilities() => bail!("it needs root, or CAP_BPF and CAP_PERFMON; run wallprof with sudo"),
        Err(_) => {
            bail!("a container or security policy forbids it; run wallprof outside, or in a privileged container")
        }
        Ok(_) if !Path::new(BTF_PATH).exists() => {
            bail!("there is no {BTF_PATH}; use a kernel with CONFIG_DEBUG_INFO_BTF")
        }
        Ok(_) => Ok(()),
    }
}

/// eBPF's own capabilities allow neither uprobes nor opening the files that a process has mapped.
pub fn may_use_uprobes() -> bool {
    capabilities().is_none_or(|held| held & SYS_ADMIN != 0)
}

fn capabilities() -> Option<u64> {
    u64::from_str_radix(&crate::capture::procfs::status_field(std::process::id(), "CapEff")?, 16).ok()
}

fn lacks_capabilities() -> bool {
    const PERFMON_AND_BPF: u64 = 3 << 38;
    capabilities().is_some_and(|held| held & SYS_ADMIN == 0 && held & PERFMON_AND_BPF != PERFMON_AND_BPF)
}

/// The verifier's log can run to megabytes, and its last lines have the reason.
fn refused(program: &str, error: ProgramError) -> anyhow::Error {
    if std::env::var_os("WALLPROF_VERIFIER_LOG").is_some() {
        eprintln!("{error}");
    }
    let reason = match &error {
        ProgramError::LoadError { io_error, verifier_log } => {
            let log = verifier_log.to_string();
            let is_statistics =
                |line: &&str| ["processed ", "stack depth", "verification time"].iter().any(|s| line.starts_with(s));
            log.lines()
                .rfind(|line| !line.is_empty() && !is_statistics(line))
                .map_or(io_error.to_string(), str::to_owned)
        }
        other => format!("{:#}", anyhow!("{other}")),
    };
    anyhow!("the kernel refused the probe {program} ({reason}); it needs Linux 5.17 or later, without lockdown")
}

/// All of them, and those that the probes name.
fn read_kernel_types() -> Result<(Btf, Btf)> {
    let bytes = std::fs::read(BTF_PATH)?;
    let all = Btf::parse(&bytes, Default::default())?;
    let named = kernel_types::named_in(OBJECT, &bytes).unwrap_or_else(|| all.clone());
    Ok((all, named))
}

pub struct Probes {
    object: Ebpf,
    /// Enough to relocate the probes with. Its ids may not be the kernel's.
    pub kernel_types: Btf,
    tracepoints: Vec<(&'static str, &'static str)>,
}

impl Probes {
    pub fn load(settings: &Settings) -> Result<Self> {
        check_allowed()?;
        let size = settings.ring_size as u64;
        let (wake_after_bytes, room_for_stacks) = ((size / 8).min(256 << 10), size / 4 * 3);
        let [records_calls, attaches, copies] =
            [settings.records_calls, settings.attaches, settings.copies_every_stack].map(u32::from);
        let records_waits = u32::from(settings.records_waits);
        let takes_no_stack = u32::from(settings.takes_no_stack);
        let has_uprobes = u32::from(settings.has_uprobes);
        let (areas, probed) = if settings.has_uprobes { (SLOT_COUNT as u32, 32_768) } else { (SLOT_FIRST_PROBE, 1) };
        let (scope, cgroup_id) = match &settings.target {
            Target::Launched(_) | Target::Running(_) => (scope::TREE, 0),
            Target::Cgroup(cgroup) => (scope::CGROUP, cgroup.id),
            Target::Machine => (scope::MACHINE, 0),
        };
        let recorder_pid = std::process::id();
        let (mut loader, types) = thread::scope(|scope| {
            let reader = thread::Builder::new().spawn_scoped(scope, read_kernel_types);
            (EbpfLoader::new(), reader.ok().and_then(|reader| reader.join().ok()).unwrap_or_else(read_kernel_types))
        });
        let (all_types, kernel_types) = types.with_context(|| format!("cannot read {BTF_PATH}"))?;
        let object = loader
            .btf(Some(&kernel_types))
            .override_global("scope", &scope, true)
            .override_global("cgroup_id", &cgroup_id, true)
            .override_global("recorder_pid", &recorder_pid, true)
            .override_global("has_uprobes", &has_uprobes, true)
            .override_global("sampled_bytes", &settings.sampled_bytes, true)
            .map_max_entries("areas", areas)
            .map_max_entries("probed_programs", probed)
            .map_max_entries("probed_threads", probed)
            .map_max_entries("arcs", if settings.counts_calls { 1 << 17 } else { 1 })
            .override_global("records_waits", &records_waits, true)
            .override_global("takes_no_stack", &takes_no_stack, true)
            .override_global("wake_after_bytes", &wake_after_bytes, true)
            .override_global("room_for_stacks", &room_for_stacks, true)
            .override_global("records_calls", &records_calls, true)
            .override_global("attaches", &attaches, true)
            .override_global("copies_every_stack", &copies, true)
            .map_max_entries("bulk", settings.ring_size as u32)
            .map_max_entries("wanted", settings.wanted_processes.max(1) as u32)
            .verifier_log_level(aya::VerifierLogLevel::DEBUG)
            .load(OBJECT)
            .context("the probes do not load here; try a smaller --buffer-size")?;
        let for_waits = FOR_WAITS.into_iter().filter(|_| settings.records_waits);
        let tracepoints =
            for_waits.chain(ALWAYS).chain(FOR_CALLS.into_iter().filter(|_| settings.records_calls)).collect();
        drop(loader);
        let mut probes = Self { object, kernel_types, tracepoints };
        for (name, hook) in probes.tracepoints.clone().into_iter().chain([(SAMPLER, ""), (ADOPTER, "task")]) {
            let loaded = match probes.object.program_mut(name).with_context(|| format!("there is no probe {name}"))? {
                Program::RawTracePoint(program) => program.load(),
                Program::BtfTracePoint(program) => program.load(hook, &all_types),
                Program::PerfEvent(program) => program.load(),
                Program::Iter(program) => program.load(hook, &all_types),
                _ => Err(ProgramError::UnexpectedProgramType),
            };
            loaded.map_err(|error| refused(name, error))?;
        }
        Ok(probes)
    }

    fn program(&mut self, name: &str) -> Result<&mut Program> {
        self.object.program_mut(name).with_context(|| format!("there is no probe {name}"))
    }

    pub fn attach(&mut self) -> Result<()> {
        for (name, tracepoint) in self.tracepoints.clone() {
            let attached = match self.program(name)? {
                Program::RawTracePoint(program) => program.attach(tracepoint).map(drop),
                Program::BtfTracePoint(program) => program.attach().map(drop),
                _ => Err(ProgramError::UnexpectedProgramType),
            };
            attached.with_context(|| format!("this kernel lacks the tracepoint {tracepoint}"))?;
        }
        Ok(())
    }

    pub fn sampler(&mut self) -> Result<RawFd> {
        Ok(self.program(SAMPLER)?.fd()?.as_fd().as_raw_fd())
    }

    /// Makes targets of all threads of these processes.
    pub fn adopt(&mut self, pids: &[u32]) -> Result<()> {
        let mut wanted: HashMap<_, u32, u32> = self.object.map_mut("wanted").context("a map is missing")?.try_into()?;
        pids.iter().try_for_each(|pid| wanted.insert(pid, 1, 0))?;
        let adopter: &mut Iter = self.program(ADOPTER)?.try_into()?;
        let link = adopter.attach()?;
        let mut tasks = adopter.take_link(link)?.into_file()?;
        // The kernel gives up after a million tasks without output, and asks to be called again.
        while tasks.read(&mut [0]).err().is_some_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {}
        Ok(())
    }

    /// Makes targets of all threads in the cgroup or the machine, and of those that come later.
    pub fn adopt_all(&mut self) -> Result<()> {
        self.adopt(&[])?;
        self.enter_stage(stage::ADMITS)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.enter_stage(stage::STOPPED)
    }

    fn enter_stage(&mut self, next: u32) -> Result<()> {
        let mut stage: Array<_, u32> = self.object.map_mut(".bss").context("a map is missing")?.try_into()?;
        Ok(stage.set(0, next, 0)?)
    }

    pub fn set_mode(&mut self, bits: u32) -> Result<()> {
        let mut mode: Array<_, u32> = self.object.map_mut(".data").context("a map is missing")?.try_into()?;
        Ok(mode.set(0, bits, 0)?)
    }

    pub fn descriptor(&self, map: &str) -> Result<BorrowedFd<'_>> {
        match self.object.map(map) {
            Some(
                Map::Array(data)
                | Map::RingBuf(data)
                | Map::HashMap(data)
                | Map::LruHashMap(data)
                | Map::PerCpuArray(data),
            ) => Ok(data.fd().as_fd()),
            _ => bail!("there is no map {map}"),
        }
    }

    pub fn array<T: Pod>(&self, map: &str, len: usize) -> Result<SharedArray<T>> {
        Ok(SharedArray::map(self.descriptor(map)?, len)?)
    }

    pub fn ring(&self, map: &str, size: usize) -> Result<Ring> {
        Ok(Ring::map(self.descriptor(map)?, size)?)
    }

    pub fn take_hash<K: Pod, V: Pod>(&mut self, map: &str) -> Result<HashMap<MapData, K, V>> {
        Ok(self.object.take_map(map).with_context(|| format!("there is no map {map}"))?.try_into()?)
    }

    /// How often the kernel did not run a probe because it was running already on that CPU.
    pub fn skipped_runs(&self) -> u64 {
        self.loaded().map(program_info::skipped_runs).sum()
    }

    /// Where the kernel put the probes' machine code. Empty if it hides such addresses.
    pub fn code(&self) -> impl Iterator<Item = Range<u64>> {
        self.loaded().flat_map(program_info::code)
    }

    fn loaded(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.object.programs().filter_map(|(_, program)| Some(program.fd().ok()?.as_fd()))
    }
}
