//! Cuts the time of each process with generated code into spans, inside which an address is one frame.

use super::files::{JitFiles, Site};
use crate::events::Mapping;
use crate::profile::FrameId;
use crate::resolve::{Host, Resolver};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

const SHORTEST_EPOCH: u64 = 50_000_000;
/// Each epoch has stacks of its own. Growing with the program's age, they number under 300 in an hour.
const EPOCHS_PER_AGE: u64 = 32;

pub struct Epoch {
    site: Site,
    program_start: u64,
    pub frames: RefCell<FxHashMap<u64, FrameId>>,
}

impl Epoch {
    pub fn site(&self) -> Site {
        Site { files: self.site.files.clone(), during: self.site.during.clone() }
    }
}

pub struct Epochs {
    pids: FxHashSet<u32>,
    next_end: u64,
}

impl Default for Epochs {
    fn default() -> Self {
        Self { pids: FxHashSet::default(), next_end: u64::MAX }
    }
}

/// A compiler maps its jitdump as code, so that profilers hear of it.
fn is_jitdump(mapping: &Mapping) -> bool {
    let name = mapping.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

/// The kernel's own pages, such as `[vsyscall]` and `[uprobes]`, have bracketed names too.
fn may_be_generated(mapping: &Mapping) -> bool {
    let path = mapping.path;
    !mapping.has_file() && (!path.starts_with(b"[") || path.starts_with(b"[anon") || path == b"[heap]")
}

impl<H: Host> Resolver<H> {
    pub(in crate::resolve) fn look_for_jit(&mut self, pid: u32, tid: u32, mapping: &Mapping, time: u64) {
        let is_dump = is_jitdump(mapping);
        if (is_dump || may_be_generated(mapping)) && self.epoch_of(pid).is_none() {
            self.begin_jit(pid, time);
        }
        if is_dump
            && let Some(epoch) = self.epoch_of(pid)
            && let Some(file) = self.host.open_jitdump(tid, mapping)
        {
            let _ = epoch.site.files.dump.set(file);
        }
    }

    /// The parent's files say nothing of what the child does to its copy of the code.
    pub(in crate::resolve) fn fork_jit(&mut self, pid: u32, parent_pid: u32, time: u64) {
        let both = self.epoch_of(pid).zip(self.epoch_of(parent_pid));
        if pid != parent_pid && both.is_some_and(|(child, parent)| Rc::ptr_eq(&child, &parent)) {
            self.begin_jit(pid, time);
        }
    }

    #[inline]
    pub(in crate::resolve) fn end_epochs(&mut self, time: u64) {
        if time < self.epochs.next_end {
            return;
        }
        for pid in std::mem::take(&mut self.epochs).pids {
            let Some(epoch) = self.epoch_of(pid).filter(|_| self.is_live(pid)) else { continue };
            if epoch.site.during.end <= time {
                self.begin_epoch(pid, epoch.site.files.clone(), epoch.program_start, time);
            } else {
                self.watch_epoch(pid, epoch.site.during.end);
            }
        }
    }

    fn epoch_of(&self, pid: u32) -> Option<Rc<Epoch>> {
        self.tasks.process(pid)?.space.epoch().cloned()
    }

    fn begin_jit(&mut self, pid: u32, time: u64) {
        let map = self.host.perf_map(pid, self.origin.saturating_add(time));
        self.begin_epoch(pid, Arc::new(JitFiles { map, dump: OnceLock::new() }), time, time);
    }

    fn begin_epoch(&mut self, pid: u32, files: Arc<JitFiles>, program_start: u64, time: u64) {
        let end = time.saturating_add((time.saturating_sub(program_start) / EPOCHS_PER_AGE).max(SHORTEST_EPOCH));
        let Some(process) = self.tasks.process_mut(pid) else { return };
        let site = Site { files, during: time..end };
        process.space.set_epoch(Epoch { site, program_start, frames: RefCell::default() });
        self.members.remap(pid, &process.space);
        self.watch_epoch(pid, end);
    }

    fn watch_epoch(&mut self, pid: u32, end: u64) {
        self.epochs.pids.insert(pid);
        self.epochs.next_end = self.epochs.next_end.min(end);
    }
}
