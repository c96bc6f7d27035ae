//! Loads the probes into the kernel and attaches them. Nothing is pinned, so all of it ends with our process.

use super::command::{self, RAW_TRACEPOINT_PROGRAM, TO_ITERATOR};
use super::layout::{self, SLOT_COUNT, SLOT_FIRST_PROBE};
use super::maps::SharedArray;
use super::object::{Code, Use};
use super::permission::check_allowed;
use super::processor::{self, FAULT_TRACEPOINTS};
use super::program_info;
use super::ring::Ring;
use crate::capture::Target;
use crate::capture::system::page_size;
use anyhow::{Context, Result};
use aya::Pod;
use aya::maps::{HashMap, Map, MapData};
use std::io::Read;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::thread;

/// The programs that take samples: for the timers, for counters and for tracepoints.
pub const CLOCK_SAMPLER: &str = "wallprof_sample";
pub const COUNTER_SAMPLER: &str = "wallprof_counter";
pub const TRACEPOINT_SAMPLER: &str = "wallprof_tracepoint";
/// The programs of `fault_hooks`.
pub const FAULT_COUNTER: &str = "wallprof_fault";
pub const WRITE_FAULT_PROBE: &str = "wallprof_write_fault";
const ADOPTER: &str = "wallprof_adopt";
const RESUMER: &str = "wallprof_resume";
/// The one program at a tracepoint that needs the types of its arguments.
const FORK_PROBE: &str = "wallprof_fork";

/// The kernel's numbers for kinds of programs, and for attaching to a tracepoint with types.
const BREAKPOINT_PROGRAM: u32 = 2;
const TRACEPOINT_PROGRAM: u32 = 5;
const PERF_EVENT_PROGRAM: u32 = 7;
const TYPED_PROGRAM: u32 = 26;
const TO_TYPED_TRACEPOINT: u32 = 23;

/// The part of a ring that stacks may not fill, as far as that is between an eighth and a quarter of it.
const ROOM_FOR_EVENTS: u64 = 4 << 20;
/// The most threads that have programs checked at once.
const MOST_LOADERS: usize = 4;

/// Each program and its tracepoint. The end of an interrupt is attached before its start, so that none stays open.
const FOR_WAITS: [(&str, &str); 6] = [
    ("wallprof_timer_exit", "hrtimer_expire_exit"),
    ("wallprof_timer_entry", "hrtimer_expire_entry"),
    ("wallprof_softirq_exit", "softirq_exit"),
    ("wallprof_softirq_entry", "softirq_entry"),
    ("wallprof_softirq_raise", "softirq_raise"),
    ("wallprof_waking", "sched_waking"),
];
const FOR_SWITCHES: (&str, &str) = ("wallprof_switch", "sched_switch");
const WITHOUT_SWITCHES: (&str, &str) = ("wallprof_exit", "sched_switch");
const ALWAYS: [(&str, &str); 2] = [(FORK_PROBE, "sched_process_fork"), ("wallprof_exec", "sched_process_exec")];
const FOR_TIMERS: (&str, &str) = ("wallprof_tick", "hrtimer_expire_entry");
const FOR_SYSCALLS: [(&str, &str); 3] =
    [("wallprof_return", "sys_exit"), ("wallprof_enter", "sys_enter"), ("wallprof_signal", "signal_deliver")];
const FOR_PAGES_AT_RETURN: (&str, &str) = ("wallprof_pages_return", "sys_exit");
const FOR_PAGE_COUNTS: (&str, &str) = ("wallprof_page_count", "rss_stat");
const FOR_PAGES_BY_THREAD: (&str, &str) = ("wallprof_mappings_unlocked", "mmap_lock_released");

/// What is fixed before the probes are loaded, so that the verifier can drop the code that it rules out.
pub struct Settings {
    pub target: Target,
    pub ring_size: usize,
    /// How many `-e` events were asked for.
    pub events: usize,
    /// For how many CPUs the probes say when a timer is needed. Zero if timers always run.
    pub switched_timers: usize,
    pub takes_samples: bool,
    pub records_syscalls: bool,
    /// Each system call is reported as it begins too.
    pub announces_syscalls: bool,
    pub records_waits: bool,
    pub follows_pages: bool,
    pub sees_switches: bool,
    /// The target is running already, and was not launched by us.
    pub attaches: bool,
    pub copies_every_stack: bool,
    pub takes_no_stack: bool,
    pub takes_scripts: bool,
    /// The most processes that `adopt` can be given.
    pub wanted_processes: usize,
    pub has_uprobes: bool,
    pub counts_calls: bool,
    /// The mean bytes between the allocations that uprobes report, or zero for all of them.
    pub sampled_bytes: u64,
}

impl Settings {
    pub fn counter_ring_size(&self) -> usize {
        if self.events > 0 { self.ring_size } else { page_size() }
    }

    /// The values of the probes' constants, by name.
    fn constants(&self) -> Vec<(&'static str, Vec<u8>)> {
        let (scope, cgroup_id) = match &self.target {
            Target::Launched(_) | Target::Running(_) => (layout::SCOPE_TREE, 0),
            Target::Cgroup(cgroup) => (layout::SCOPE_CGROUP, cgroup.id),
            Target::Machine => (layout::SCOPE_MACHINE, 0),
        };
        let size = self.ring_size as u64;
        let wide = [
            ("cgroup_id", cgroup_id),
            ("sampled_bytes", self.sampled_bytes),
            ("wake_after_bytes", (size / 8).min(256 << 10)),
            ("room_for_stacks", size - ROOM_FOR_EVENTS.clamp(size / 8, size / 4)),
        ];
        let narrow = [
            ("scope", scope),
            ("recorder_pid", std::process::id()),
            ("has_uprobes", self.has_uprobes.into()),
            ("records_waits", self.records_waits.into()),
            ("sees_switches", self.sees_switches.into()),
            ("takes_no_stack", self.takes_no_stack.into()),
            ("takes_scripts", self.takes_scripts.into()),
            ("records_syscalls", self.records_syscalls.into()),
            ("announces_syscalls", self.announces_syscalls.into()),
            ("attaches", self.attaches.into()),
            ("copies_every_stack", self.copies_every_stack.into()),
        ];
        let wide =
            wide.into_iter().chain(processor::constants()).map(|(name, value)| (name, value.to_ne_bytes().into()));
        wide.chain(narrow.map(|(name, value)| (name, value.to_ne_bytes().into()))).collect()
    }

    /// The lengths of the maps that depend on the request.
    fn lengths(&self) -> Vec<(&'static str, u32)> {
        let (areas, probed) = if self.has_uprobes { (SLOT_COUNT as u32, 32_768) } else { (SLOT_FIRST_PROBE, 1) };
        let for_spans = if self.has_uprobes { layout::span::SPAN_PLACES } else { 1 };
        vec![
            ("areas", areas),
            ("python_walks", areas),
            ("paged_spaces", if self.follows_pages { 32_768 } else { 1 }),
            ("paging_threads", if self.follows_pages { 32_768 } else { 1 }),
            ("probed_programs", probed),
            ("probed_threads", probed),
            ("span_losses", for_spans),
            ("span_returns", for_spans),
            ("edges", if self.counts_calls { 1 << 17 } else { 1 }),
            ("bulk", self.ring_size as u32),
            ("counter_samples", self.counter_ring_size() as u32),
            ("counter_totals", if self.events > 0 { 8192 } else { 1 }),
            ("tracepoint_hits", self.events as u32 + 1),
            ("cpu_timers", self.switched_timers.max(1) as u32),
            ("timer_requests", page_size() as u32),
            ("wanted", self.wanted_processes.max(1) as u32),
        ]
    }

    /// The programs that stay attached throughout, each with its tracepoint.
    fn lasting_tracepoints(&self) -> Vec<(&'static str, &'static str)> {
        let for_waits = FOR_WAITS.into_iter().filter(|_| self.records_waits);
        let for_time = if self.sees_switches { FOR_SWITCHES } else { WITHOUT_SWITCHES };
        let for_timers = (self.switched_timers > 0).then_some(FOR_TIMERS);
        for_waits.chain([for_time]).chain(ALWAYS).chain(for_timers).collect()
    }
}

/// Has the kernel check and compile a program, for the use that its name implies.
fn load_one(code: &Code, program: &str) -> Result<OwnedFd> {
    let (program_type, attach_type, hook) = match program {
        ADOPTER | RESUMER => (TYPED_PROGRAM, TO_ITERATOR, code.hooks.tasks),
        FORK_PROBE => (TYPED_PROGRAM, TO_TYPED_TRACEPOINT, code.hooks.fork),
        WRITE_FAULT_PROBE => (BREAKPOINT_PROGRAM, 0, 0),
        CLOCK_SAMPLER | COUNTER_SAMPLER | FAULT_COUNTER => (PERF_EVENT_PROGRAM, 0, 0),
        TRACEPOINT_SAMPLER => (TRACEPOINT_PROGRAM, 0, 0),
        _ => (RAW_TRACEPOINT_PROGRAM, 0, 0),
    };
    code.load(program, Use { program_type, attach_type, hook })
}

/// Checking programs is most of the start-up, and the kernel does it on the thread that asks.
fn load_in_parallel(code: &Code, names: Vec<&'static str>) -> Result<Vec<(&'static str, OwnedFd)>> {
    let waiting = Mutex::new(names.into_iter());
    let load_some = || -> Result<Vec<_>> {
        let names = std::iter::from_fn(|| waiting.lock().ok()?.next());
        names.map(|name| Ok((name, load_one(code, name)?))).collect()
    };
    thread::scope(|scope| {
        let count = thread::available_parallelism().map_or(1, usize::from).min(MOST_LOADERS);
        let helpers: Vec<_> = (1..count).flat_map(|_| thread::Builder::new().spawn_scoped(scope, load_some)).collect();
        let mut programs = load_some()?;
        for helper in helpers {
            programs.extend(helper.join().ok().context("a thread that loads probes crashed")??);
        }
        Ok(programs)
    })
}

/// The loaded programs and their maps.
pub struct Probes {
    lasting_links: Vec<OwnedFd>,
    /// Empty in a pause.
    syscall_links: Vec<OwnedFd>,
    code: Code,
    maps: std::collections::HashMap<String, MapData>,
    programs: Vec<(&'static str, OwnedFd)>,
    /// Where the uprobes' programs are, which are loaded apart from the rest.
    pub uprobe_code: Vec<Range<u64>>,
    records_syscalls: bool,
    mode: u32,
}

impl Drop for Probes {
    /// Links are closed last first. Taking the earlier of two programs off a tracepoint waits for a grace period.
    fn drop(&mut self) {
        self.lasting_links.drain(..).rev().for_each(drop);
    }
}

impl Probes {
    pub fn load(settings: &Settings) -> Result<Self> {
        check_allowed()?;
        let constants = settings.constants();
        let constants: Vec<_> = constants.iter().map(|(name, value)| (*name, &value[..])).collect();
        let (code, maps) = Code::bind(&constants, &settings.lengths())?;
        let for_syscalls = FOR_SYSCALLS.into_iter().filter(|_| settings.records_syscalls);
        let at_tracepoints = for_syscalls.chain(settings.lasting_tracepoints()).map(|(program, _)| program);
        let mut names: Vec<_> =
            settings.takes_samples.then_some(CLOCK_SAMPLER).into_iter().chain(at_tracepoints).collect();
        names.push(ADOPTER);
        // The largest goes first, so that no thread is left with it at the end.
        names.sort_by_key(|&name| name != FOR_SWITCHES.0);
        Ok(Self {
            programs: load_in_parallel(&code, names)?,
            lasting_links: Vec::new(),
            syscall_links: Vec::new(),
            code,
            maps,
            uprobe_code: Vec::new(),
            records_syscalls: settings.records_syscalls,
            mode: 0,
        })
    }

    fn program(&self, name: &str) -> Result<BorrowedFd<'_>> {
        let found = self.programs.iter().find(|program| program.0 == name);
        Ok(found.with_context(|| format!("there is no probe {name}"))?.1.as_fd())
    }

    fn link_all(&self, tracepoints: &[(&str, &str)]) -> Result<Vec<OwnedFd>> {
        let link = |&(name, tracepoint): &(&str, &str)| {
            command::link_to_tracepoint(self.program(name)?, (name != FORK_PROBE).then_some(tracepoint))
                .with_context(|| format!("this kernel lacks the tracepoint {tracepoint}"))
        };
        tracepoints.iter().map(link).collect()
    }

    pub fn attach(&mut self, settings: &Settings) -> Result<()> {
        self.lasting_links = self.link_all(&settings.lasting_tracepoints())?;
        if settings.follows_pages {
            let by_thread = self.code.hooks.counts_pages_by_thread.then_some(FOR_PAGES_BY_THREAD);
            let faults = FAULT_TRACEPOINTS.iter().copied();
            for probe in [FOR_PAGES_AT_RETURN].into_iter().chain(faults).chain([FOR_PAGE_COUNTS]).chain(by_thread) {
                self.load_program(probe.0)?;
                let links = self.link_all(&[probe])?;
                self.lasting_links.extend(links);
            }
        }
        self.attach_to_syscalls().map(drop)
    }

    /// Returns whether they were detached until now.
    pub fn attach_to_syscalls(&mut self) -> Result<bool> {
        let is_needed = self.records_syscalls && self.syscall_links.is_empty();
        if is_needed {
            self.syscall_links = self.link_all(&FOR_SYSCALLS)?;
        }
        Ok(is_needed)
    }

    /// While any probe is attached there, every system call on the machine takes the kernel's slow path.
    pub fn detach_from_syscalls(&mut self) {
        self.syscall_links.clear();
    }

    /// Loads a program unless that has been done. Each costs start-up time, so only those that are needed are loaded.
    pub fn load_program(&mut self, name: &'static str) -> Result<RawFd> {
        if self.program(name).is_err() {
            self.programs.push((name, load_one(&self.code, name)?));
        }
        Ok(self.program(name)?.as_raw_fd())
    }

    pub fn load_uprobe(&self, name: &str, attach_type: u32) -> Result<OwnedFd> {
        self.code.load(name, Use { program_type: BREAKPOINT_PROGRAM, attach_type, hook: 0 })
    }

    /// Makes targets of all threads of these processes.
    pub fn adopt(&mut self, pids: &[u32]) -> Result<()> {
        let mut wanted = self.hash::<u32, u32>("wanted")?;
        pids.iter().try_for_each(|pid| wanted.insert(pid, 1, 0))?;
        self.run_for_each_task(ADOPTER)
    }

    /// Brings the targets' states up to date after a pause. What that means depends on the mode.
    pub fn resume(&mut self) -> Result<()> {
        self.run_for_each_task(RESUMER)
    }

    fn run_for_each_task(&mut self, program: &'static str) -> Result<()> {
        self.load_program(program)?;
        let mut tasks = command::open_iterator(self.program(program)?)?;
        // The kernel gives up after a million tasks without output, and asks to be called again.
        while tasks.read(&mut [0]).err().is_some_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {}
        Ok(())
    }

    /// Makes targets of all threads in the cgroup or the machine, and of those that come later.
    pub fn adopt_all(&mut self) -> Result<()> {
        self.adopt(&[])?;
        self.enter_stage(layout::STAGE_ADMITS)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.enter_stage(layout::STAGE_STOPPED)
    }

    fn enter_stage(&mut self, next: u32) -> Result<()> {
        Ok(command::set_only_value(self.map(".bss")?, &next.to_ne_bytes(), false)?)
    }

    /// `HAS_SCRIPTS` stays once it is set.
    pub fn set_mode(&mut self, bits: u32) -> Result<()> {
        self.mode = self.mode & layout::mode::HAS_SCRIPTS | bits;
        Ok(command::set_only_value(self.map(".data")?, &self.mode.to_ne_bytes(), false)?)
    }

    /// Until now, no stack has paid for the search for its program's interpreter.
    pub fn look_for_scripts(&mut self) -> Result<()> {
        self.set_mode(self.mode | layout::mode::HAS_SCRIPTS)
    }

    fn map(&self, name: &str) -> Result<&MapData> {
        self.maps.get(name).with_context(|| format!("there is no map {name}"))
    }

    pub fn descriptor(&self, map: &str) -> Result<BorrowedFd<'_>> {
        Ok(self.map(map)?.fd().as_fd())
    }

    pub fn array<T: Pod>(&self, map: &str, len: usize) -> Result<SharedArray<T>> {
        Ok(SharedArray::map(self.descriptor(map)?, len)?)
    }

    pub fn ring(&self, map: &str, size: usize) -> Result<Ring> {
        Ok(Ring::map(self.descriptor(map)?, size)?)
    }

    pub fn hash<K: Pod, V: Pod>(&self, map: &str) -> Result<HashMap<MapData, K, V>> {
        let data = MapData::from_fd(self.descriptor(map)?.try_clone_to_owned()?)?;
        Ok(Map::from_map_data(data)?.try_into()?)
    }

    /// How often the kernel did not run a probe because it was running already on that CPU.
    pub fn skipped_runs(&self) -> u64 {
        self.loaded().map(program_info::skipped_runs).sum()
    }

    /// Where the kernel put the probes' machine code. Empty if it hides such addresses.
    pub fn code(&self) -> impl Iterator<Item = Range<u64>> {
        self.loaded().flat_map(program_info::code).chain(self.uprobe_code.iter().cloned())
    }

    fn loaded(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.programs.iter().map(|(_, program)| program.as_fd())
    }
}
