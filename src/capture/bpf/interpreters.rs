//! Tells the probes which programs have CPython.

use super::loader::Probes;
use crate::capture::proc_stat::Stat;
use crate::capture::procfs;
use crate::events::InterpreterChange;
use crate::runtimes::python::Layout;
use anyhow::Result;
use aya::maps::{HashMap, MapData};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// How soon to look again at a process that is in the middle of its `exec`.
const EXEC_PATIENCE: Duration = Duration::from_millis(1);

/// The probes' table of layouts. A program's key holds for its forks too, which so have script frames from their first
/// instruction. Entries are never removed: the kernel drops the one that was used longest ago.
pub struct Interpreters {
    table: HashMap<MapData, u64, [u64; Layout::WORDS]>,
    /// By pid, those that are not in the table yet. `exec` maps a program before it sets what its key is made of.
    pending: FxHashMap<u32, Layout>,
}

impl Interpreters {
    pub fn new(probes: &Probes) -> Result<Self> {
        Ok(Self { table: probes.hash("interpreters")?, pending: FxHashMap::default() })
    }

    pub fn follow(&mut self, change: &InterpreterChange) {
        match change.layout.filter(|_| !change.is_inherited) {
            Some(layout) => self.pending.insert(change.pid, layout),
            None => self.pending.remove(&change.pid),
        };
    }

    /// Returns whether the table has a new entry. If a process has called `exec` since, the probes find no frames.
    pub fn enter_pending(&mut self) -> bool {
        let mut has_news = false;
        self.pending.retain(|&pid, layout| {
            let Some(stat) = stat_with_addresses(pid) else { return false };
            let is_in_exec = stat.code_end == 0;
            if !is_in_exec {
                has_news |= self.table.insert(stat.stack_top ^ stat.code_end << 16, layout.to_words(), 0).is_ok();
            }
            is_in_exec
        });
        has_news
    }

    /// How soon `enter_pending` must be called again.
    pub fn patience(&self) -> Duration {
        if self.pending.is_empty() { Duration::MAX } else { EXEC_PATIENCE }
    }
}

/// That of any live thread, since a main thread that has ended shows no addresses.
fn stat_with_addresses(pid: u32) -> Option<Stat> {
    procfs::thread_ids(pid).into_iter().filter_map(|tid| Stat::of_thread(pid, tid)).find(|stat| stat.stack_top != 0)
}
