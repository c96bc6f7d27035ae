//! Which threads and stacks a query keeps.

use super::labels::program_name;
use super::{Functions, Query, QueryError, Result, TimeSpan, some_of};
use crate::profile::{Catalog, Marker, Process, StackId, Thread, ThreadId};
use regex::Regex;

/// The default keeps everything. An event must pass every field, and any one item of a list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    /// Names of processes, programs or threads.
    pub comms: Vec<String>,
    pub time: Option<TimeSpan>,
    /// Keep only stacks that hold a matching function.
    pub focus: Option<Regex>,
    /// Drop stacks that hold a matching function.
    pub ignore: Option<Regex>,
    /// Cut kernel frames off, so that their cost goes to the user function that entered the kernel.
    pub no_kernel: bool,
    /// Let tables of heap metrics name allocator wrappers, and not their callers.
    pub keep_wrappers: bool,
}

impl Filter {
    pub fn picks_tasks(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.comms.is_empty())
    }

    pub fn picks_stacks(&self) -> bool {
        self.focus.is_some() || self.ignore.is_some()
    }

    /// Some events are left out.
    pub fn is_partial(&self) -> bool {
        self.picks_tasks() || self.picks_stacks() || self.time.is_some()
    }

    fn keeps(&self, process: &Process, thread: &Thread) -> bool {
        let is_named = |comm: &String| [&*process.name, program_name(process), &thread.name].contains(&&**comm);
        (self.pids.is_empty() || self.pids.contains(&process.pid))
            && (self.tids.is_empty() || self.tids.contains(&thread.tid))
            && (self.comms.is_empty() || self.comms.iter().any(is_named))
    }

    fn matches(&self, name: &str) -> u8 {
        let flag =
            |regex: &Option<Regex>, flag| if regex.as_ref().is_some_and(|r| r.is_match(name)) { flag } else { 0 };
        flag(&self.focus, FOCUSED) | flag(&self.ignore, IGNORED)
    }
}

const FOCUSED: u8 = 1;
const IGNORED: u8 = 2;

/// A filter, worked out for each thread and stack of a catalog.
pub(super) struct Selection {
    threads: Vec<bool>,
    /// Which patterns each stack matches; empty if there are none.
    stacks: Vec<u8>,
}

impl Selection {
    pub fn new(catalog: &Catalog, functions: &Functions, filter: &Filter) -> Result<Self> {
        let threads: Vec<bool> =
            catalog.threads.iter().map(|thread| filter.keeps(&catalog[thread.process], thread)).collect();
        if filter.picks_tasks() && !threads.contains(&true) {
            let names = some_of(catalog.processes.iter().filter(|process| !process.placeholder).map(|p| &*p.name));
            return Err(QueryError::Unanswerable(format!(
                "no thread matches --pid, --tid and --comm; this file holds {names} (`wallprof info` lists the pids)"
            )));
        }
        let mut stacks = Vec::new();
        if filter.picks_stacks() {
            let by_function: Vec<u8> = functions.iter().map(|(_, function)| filter.matches(&function.name)).collect();
            stacks.push(0);
            for node in &catalog.stacks[1..] {
                let inherited = stacks[node.caller.index()];
                stacks.push(functions.of(node.frame).iter().fold(inherited, |all, id| all | by_function[id.index()]));
            }
        }
        Ok(Self { threads, stacks })
    }
}

impl Query<'_> {
    pub fn keeps_thread(&self, thread: ThreadId) -> bool {
        self.selection.threads[thread.index()]
    }

    /// The stack to show for an event, or `None` if the filter drops it. Patterns see the whole stack, kernel frames
    /// and the `[syscall NAME]` frame included.
    pub(super) fn select(&self, thread: ThreadId, stack: StackId, syscall: Option<u32>) -> Option<StackId> {
        if !self.keeps_thread(thread) {
            return None;
        }
        self.select_stack(stack, syscall)
    }

    /// As [`Self::select`], whatever the thread.
    pub(super) fn select_stack(&self, stack: StackId, syscall: Option<u32>) -> Option<StackId> {
        let stack = or_no_stack(stack);
        if let Some(&matched) = self.selection.stacks.get(stack.index()) {
            let matched = matched | syscall.map_or(0, |number| self.filter.matches(&syscall_frame(number)));
            if matched & IGNORED != 0 || (self.filter.focus.is_some() && matched & FOCUSED == 0) {
                return None;
            }
        }
        Some(self.shown(stack))
    }

    /// Applies `--no-kernel`. The result is never empty.
    pub(super) fn shown(&self, stack: StackId) -> StackId {
        or_no_stack(if self.filter.no_kernel { self.user_part(stack) } else { stack })
    }

    pub(super) fn user_part(&self, mut stack: StackId) -> StackId {
        let catalog = self.catalog;
        while stack != StackId::EMPTY && catalog[catalog[catalog[stack].frame].module].kind.is_kernel() {
            stack = catalog[stack].caller;
        }
        stack
    }
}

fn or_no_stack(stack: StackId) -> StackId {
    if stack == StackId::EMPTY { Marker::NoStack.stack() } else { stack }
}

pub(super) fn syscall_frame(number: u32) -> String {
    format!("[syscall {}]", crate::syscalls::name(number))
}
