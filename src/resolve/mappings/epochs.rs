//! Divides the time of each process with generated code into [`Epoch`]s.

use crate::events::Mapping;
use crate::profile::ModuleId;
use crate::resolve::clock::Clock;
use crate::resolve::heap::Reporters;
use crate::resolve::host::Host;
use crate::resolve::jit_files::{JitFiles, Site};
use crate::resolve::names::{Epoch, Modules};
use crate::resolve::tasks::Tasks;
use rustc_hash::FxHashSet;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

/// In nanoseconds.
const SHORTEST_EPOCH: u64 = 50_000_000;
/// Each epoch has stacks of its own, so there must not be many. An epoch lasts for the program's age divided by this,
/// which makes under 300 of them in an hour.
const EPOCHS_PER_AGE: u64 = 32;

/// Begins a process's next epoch when its present one ends. The epoch itself is kept in the process's address space,
/// so each change must also reach the copy that its reporters use.
pub struct Epochs {
    clock: Clock,
    /// The processes that have generated code.
    pids: FxHashSet<u32>,
    /// The earliest end of any epoch, so that most events cost one comparison.
    next_end: u64,
}

/// A compiler maps its jitdump as code, so that profilers hear of it.
fn is_jitdump(mapping: &Mapping) -> bool {
    let name = mapping.file_name();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

/// The kernel's own pages, such as `[vsyscall]` and `[uprobes]`, have bracketed names too.
fn may_be_generated(mapping: &Mapping) -> bool {
    let path = mapping.path;
    !path.starts_with(b"[") || path.starts_with(b"[anon") || path == b"[heap]"
}

fn epoch_of(pid: u32, tasks: &Tasks) -> Option<Rc<Epoch>> {
    tasks.process(pid)?.space.epoch().cloned()
}

impl Epochs {
    pub fn new(clock: Clock) -> Self {
        Self { clock, pids: FxHashSet::default(), next_end: u64::MAX }
    }

    /// Whether this mapping, which is of `module`, is a sign that its process generates code.
    pub fn are_needed_for(mapping: &Mapping, module: ModuleId, modules: &Modules) -> bool {
        is_jitdump(mapping) || modules.is_anonymous(module) && may_be_generated(mapping)
    }

    /// Gives the process its first epoch, unless it has one.
    pub fn follow(&mut self, pid: u32, time: u64, tasks: &mut Tasks, reporters: &mut Reporters, host: &mut impl Host) {
        if epoch_of(pid, tasks).is_none() {
            self.begin_program(pid, time, tasks, reporters, host);
        }
    }

    /// If the mapping is of a jitdump, opens that file for the store to read.
    pub fn open_if_jitdump(pid: u32, tid: u32, mapping: &Mapping, tasks: &Tasks, host: &mut impl Host) {
        if is_jitdump(mapping)
            && let Some(epoch) = epoch_of(pid, tasks)
            && let Some(file) = host.open_jitdump(tid, mapping)
        {
            let _ = epoch.site.files.dump.set(file);
        }
    }

    /// Gives a forked child epochs of its own, since the parent's files say nothing of what it does to its copy of the
    /// code.
    pub fn fork(
        &mut self,
        pid: u32,
        parent_pid: u32,
        time: u64,
        tasks: &mut Tasks,
        reporters: &mut Reporters,
        host: &mut impl Host,
    ) {
        let both = epoch_of(pid, tasks).zip(epoch_of(parent_pid, tasks));
        if pid != parent_pid && both.is_some_and(|(child, parent)| Rc::ptr_eq(&child, &parent)) {
            self.begin_program(pid, time, tasks, reporters, host);
        }
    }

    /// Replaces each epoch that is over by `time` with the next.
    #[inline]
    pub fn advance(&mut self, time: u64, tasks: &mut Tasks, reporters: &mut Reporters) {
        if time >= self.next_end {
            self.replace_ended(time, tasks, reporters);
        }
    }

    fn replace_ended(&mut self, time: u64, tasks: &mut Tasks, reporters: &mut Reporters) {
        self.next_end = u64::MAX;
        for pid in std::mem::take(&mut self.pids) {
            let Some(epoch) = epoch_of(pid, tasks).filter(|_| tasks.is_live(pid)) else { continue };
            if epoch.site.during.end <= time {
                self.begin_epoch(pid, epoch.site.files.clone(), epoch.program_start, time, tasks, reporters);
            } else {
                self.watch(pid, epoch.site.during.end);
            }
        }
    }

    fn begin_program(
        &mut self,
        pid: u32,
        time: u64,
        tasks: &mut Tasks,
        reporters: &mut Reporters,
        host: &mut impl Host,
    ) {
        let map = host.perf_map(pid, self.clock.event_time(time));
        self.begin_epoch(pid, Arc::new(JitFiles { map, dump: OnceLock::new() }), time, time, tasks, reporters);
    }

    fn begin_epoch(
        &mut self,
        pid: u32,
        files: Arc<JitFiles>,
        program_start: u64,
        time: u64,
        tasks: &mut Tasks,
        reporters: &mut Reporters,
    ) {
        let age = time.saturating_sub(program_start);
        let end = time.saturating_add((age / EPOCHS_PER_AGE).max(SHORTEST_EPOCH));
        let Some(process) = tasks.process_mut(pid) else { return };
        let site = Site { files, during: time..end };
        process.space.set_epoch(Epoch { site, program_start, frames: RefCell::default() });
        reporters.remap(pid, &process.space);
        self.watch(pid, end);
    }

    fn watch(&mut self, pid: u32, end: u64) {
        self.pids.insert(pid);
        self.next_end = self.next_end.min(end);
    }
}
