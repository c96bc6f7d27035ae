//! Which threads and stacks a query keeps.

use super::functions::Functions;
use super::time::TimeSpan;
use crate::profile::{Catalog, Process, StackId, Thread, ThreadId};
use crate::query::error::{nearest, some_of};
use crate::query::{QueryError, Result, escape, program_name};
use regex::Regex;
use std::collections::BTreeSet;

/// Which events to keep. The default keeps all. An event must pass every field, and any one item of a list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    /// Names of processes, programs or threads.
    pub comms: Vec<String>,
    pub time: Option<TimeSpan>,
    /// Keep only what happened inside spans that took longer than this many nanoseconds, on their threads.
    pub slower_than: Option<u64>,
    /// The same for this many of the longest spans.
    pub slowest_spans: Option<usize>,
    /// Keep only stacks that hold a matching function.
    pub focus: Option<Regex>,
    /// Drop stacks that hold a matching function.
    pub ignore: Option<Regex>,
    /// Leave out waits for work, and the system calls in which they happen.
    pub no_idle: bool,
    /// Leave kernel frames out, so that their cost goes to the user function that entered the kernel.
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

    pub fn picks_spans(&self) -> bool {
        self.slower_than.is_some() || self.slowest_spans.is_some()
    }

    /// Whether the filter may leave events out.
    pub fn is_partial(&self) -> bool {
        self.picks_spans() || self.picks_tasks() || self.picks_stacks() || self.no_idle || self.time.is_some()
    }

    /// Takes the spaces off each name, and drops empty ones, unless some task has just that name.
    pub(super) fn trim_names(&mut self, catalog: &Catalog) {
        if self.comms.is_empty() {
            return;
        }
        let known = task_names(catalog);
        let meant = self.comms.iter().map(|name| if known.contains(&**name) { name } else { name.trim() });
        let meant = Vec::from_iter(meant.filter(|name| !name.is_empty()).map(String::from));
        // If all names are empty they stay, since a list without names would keep everything.
        if !meant.is_empty() {
            self.comms = meant;
        }
    }

    /// A sentence for each id and name that no task in the file has.
    pub(super) fn unmatched_tasks(&self, catalog: &Catalog) -> Vec<String> {
        let pids = self.pids.iter().filter(|&&pid| catalog.processes.iter().all(|process| process.pid != pid));
        let tids = self.tids.iter().filter(|&&tid| catalog.threads.iter().all(|thread| thread.tid != tid));
        let mut lines = Vec::from_iter(pids.map(|pid| format!("--pid {pid} matches no process")));
        lines.extend(tids.map(|tid| format!("--tid {tid} matches no thread")));
        let known = if self.comms.is_empty() { BTreeSet::new() } else { task_names(catalog) };
        for name in self.comms.iter().filter(|name| !known.contains(name.as_str())) {
            let near = nearest(&name.to_lowercase(), known.iter().copied());
            let hint = near.map_or_else(String::new, |near| format!(" (did you mean `{near}`?)"));
            lines.push(format!("--comm `{name}` matches no process or thread{hint}"));
        }
        lines
    }

    fn keeps(&self, process: &Process, thread: &Thread) -> bool {
        let is_named = |comm: &String| names_of(process, thread).contains(&&**comm);
        (self.pids.is_empty() || self.pids.contains(&process.pid))
            && (self.tids.is_empty() || self.tids.contains(&thread.tid))
            && (self.comms.is_empty() || self.comms.iter().any(is_named))
    }

    /// Which of the two patterns a function's name matches, as the bits `FOCUSED` and `IGNORED`.
    fn matches(&self, name: &str) -> u8 {
        let flag =
            |regex: &Option<Regex>, flag| if regex.as_ref().is_some_and(|r| r.is_match(name)) { flag } else { 0 };
        flag(&self.focus, FOCUSED) | flag(&self.ignore, IGNORED)
    }
}

/// The names that `--comm` knows a thread by.
fn names_of<'a>(process: &'a Process, thread: &'a Thread) -> [&'a str; 3] {
    [&process.name, program_name(process), &thread.name]
}

fn task_names(catalog: &Catalog) -> BTreeSet<&str> {
    catalog.threads.iter().flat_map(|thread| names_of(&catalog[thread.process], thread)).collect()
}

const FOCUSED: u8 = 1;
const IGNORED: u8 = 2;

/// A filter, worked out for each thread and stack of a catalog.
pub struct Selection {
    /// Whether each thread is kept.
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
            let causes: String =
                filter.unmatched_tasks(catalog).iter().map(|line| format!("; {}", escape(line))).collect();
            return Err(QueryError::Unanswerable(format!(
                "no thread matches --pid, --tid and --comm{causes}; this file holds {names} (`wallprof info` lists the pids)"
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

    #[inline]
    pub fn keeps_thread(&self, thread: ThreadId) -> bool {
        self.threads[thread.index()]
    }

    /// Whether a stack passes `--focus` and `--ignore`, with the frame of its system call if it has one.
    #[inline]
    pub fn keeps_stack(&self, filter: &Filter, stack: StackId, syscall: Option<u32>) -> bool {
        let Some(&matched) = self.stacks.get(stack.index()) else { return true };
        let matched = matched | syscall.map_or(0, |number| filter.matches(&syscall_frame(number)));
        matched & IGNORED == 0 && (filter.focus.is_none() || matched & FOCUSED != 0)
    }
}

/// The name of the frame that stands for a system call at the end of a stack.
pub fn syscall_frame(number: u32) -> String {
    format!("[syscall {}]", crate::syscalls::name(number))
}
